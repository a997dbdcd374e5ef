"""Projects whose commits are promoted."""

from tests.support.repos import OUTPUTS, cases, outputs
from tests.support.starts import same_start

SIGNERS = ".evreg/allowed_signers"


@same_start
def started(repo, *signers, **policy):
    """Commit and run a project of 100 cases, all right, in which a change may lose 2 points."""
    system = {"deterministic": True, "model": {"id": "model-1", "files": ["prompt.txt"]}}
    repo.project(cases(100), system=system, policy={"comparisons": [{"metric": "correct", "max_drop": 0.02}]} | policy)
    listed = {SIGNERS: "".join(signer.entry for signer in signers)} if signers else {}
    return repo.record({"prompt.txt": "Be brief.", **listed})


def changed(repo, *wrong):
    """Commit and run a change that gets these cases wrong."""
    return repo.record({OUTPUTS: outputs(100, wrong)})


def promote(repo, *options, revision="HEAD", to="production", code=0):
    done = repo.evreg("promote", revision, "--to", to, *options)
    assert done.code == code, done
    return done


def production(repo, *options):
    done = repo.evreg("status", "--json", *options)
    assert done.code == 0, done
    return done.json["aliases"].get("production")
