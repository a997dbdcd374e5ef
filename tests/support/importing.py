"""Other tools' results, for tests of `evreg import`.

The files in exports/ were written by promptfoo 0.126.0, Inspect 0.3.299 and lm-evaluation-harness 0.4.13 against
scripted models, and trimmed of fields that evreg does not read.
"""

import json

from tests.support import ROOT
from tests.support.repos import CONFIG, POLICY, read_jsonl

EXPORTS = ROOT / "tests/data/exports"
(LM_RESULTS,) = (EXPORTS / "lm-eval").glob("results_*")
(LM_SAMPLES,) = (EXPORTS / "lm-eval").glob("samples_*")


def export(name):
    return json.loads((EXPORTS / name).read_text())


def lm_eval_files():
    return {LM_RESULTS.name: json.loads(LM_RESULTS.read_text()), LM_SAMPLES.name: read_jsonl(LM_SAMPLES)}


def set_up(repo, files=None):
    """One of the exports' twelve cases always errors."""
    repo.commit({CONFIG: {"evidence": "git"}, POLICY: {"max_error_rate": 0.1}} | (files or {}))
    return repo


def try_import(repo, source, *options):
    """`source` is a path, or files to write outside the repository, of which the first is imported."""
    if isinstance(source, dict):
        repo.write({f"../results/{name}": content for name, content in source.items()})
        source = repo.path.parent / "results" / next(iter(source))
    return repo.evreg("import", source, "--suite", "qa", "--json", *options)


def imported(repo, source, *options):
    done = try_import(repo, source, *options)
    assert done.code == 0, done
    (run,) = done.json["runs"]
    return run


def refused(repo, source, *options):
    done = try_import(repo, source, *options)
    assert done.code == 2, done
    return done.err


def values(run, *names):
    return [run["metrics"][name]["value"] for name in names]


def gate_between(repo, baseline, candidate, *options, change=None):
    imported(repo, baseline, *options)
    repo.branch().commit(change or {"prompt.txt": "edited"})
    imported(repo, candidate, *options)
    return repo.gate()
