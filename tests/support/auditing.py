"""Projects with a model card, and the clone that an auditor makes of one."""

import re

from tests.support import ROOT
from tests.support.repos import Repo, cases, outputs
from tests.support.starts import same_start

TEMPLATE = "reports/card.md.j2"
CARD = "reports/card.md"
DEFAULT_TEMPLATE = (ROOT / "reports/model-card.md.j2").read_bytes()
CLAIM = 'It gets {{ claim("qa", "correct") }} right.\n'
SECRET = "zanzibar"


def split_cases(count=20):
    """The first half is billing, and the rest shipping."""
    return [case | {"category": "billing" if i < count // 2 else "shipping"} for i, case in enumerate(cases(count))]


@same_start
def carded(repo, template=CLAIM, **project):
    """Commit a card for a run that gets 17 of 20 right, with every miss in billing. Returns the run."""
    repo.project(split_cases(), outputs(20, wrong=[0, 1, 2]), system={"model": {"id": "model-1"}}, **project)
    run = repo.record({TEMPLATE: template})
    render(repo)
    repo.commit(message="Render the card")
    return run


def render(repo, template=None):
    done = repo.write({TEMPLATE: template} if template else {}).evreg("card", TEMPLATE)
    assert done.code == 0, done
    return (repo.path / CARD).read_text()


def edit(repo, old, new, name=CARD):
    text = (repo.path / name).read_text()
    assert old in text
    (repo.path / name).write_text(text.replace(old, new, 1))


def citations(text):
    return re.findall(r"evreg:[^\s`]+", text)


@same_start
def with_held_out_cases(repo, wrong=(0,)):
    """Ten of twenty cases are held out, and `SECRET` is in their every text. Returns the held-out run."""
    hidden = {"input": f"about {SECRET}", "expected": f"{SECRET} yes", "holdout": True}
    rows = [case | hidden if i < 10 else case for i, case in enumerate(cases(20))]
    replies = [
        reply | {"text": f"{SECRET} {reply['text']}"} if i < 10 else reply for i, reply in enumerate(outputs(20, wrong))
    ]
    repo.project(rows, replies, policy={"holdout": True}).record()
    return repo.run("--holdout")


def squash(repo, branch="change"):
    repo.git("switch", "-q", "main")
    repo.git("merge", "-q", "--squash", branch)
    commit = repo.commit(message="Squashed")
    repo.git("branch", "-q", "-D", branch)
    return commit


def publish(repo):
    """Push the current branch, the ledger and the evidence to a bare repository beside this one."""
    remote = repo.path.with_name("remote.git")
    if not remote.exists():
        Repo.create(remote, "--bare")
        repo.git("remote", "add", "origin", remote.as_uri())
    repo.git("push", "-q", "origin", "HEAD")
    done = repo.evreg("push")
    assert done.code == 0, done
    return Repo(remote)


def clone(remote, *options, name="clone"):
    remote.git("clone", "-q", *options, remote.path.as_uri(), remote.path.with_name(name))
    return Repo(remote.path.with_name(name))


def edit_ledger(remote, pattern, old, new):
    """Replace the first `old` in the one ledger file that matches `pattern` and holds it."""
    ledger = clone(remote, "--branch", "evreg-ledger", name="ledger")
    (path,) = (path for path in ledger.path.glob(pattern) if old in path.read_text())
    edit(ledger, old, new, path)
    ledger.commit()
    ledger.git("push", "-q")
