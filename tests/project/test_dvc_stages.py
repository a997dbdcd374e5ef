"""DVC pipelines: stages upstream of the system, and evreg as a stage."""

import json
import subprocess
from pathlib import Path

import pytest

from evreg.errors import StaleStage
from evreg.workflows.session import Session
from tests.support.repos import EVREG, Repo, cases
from tests.support.stores import dvc, use_dvc

APP = "def answer(case):\n    return open('model/en.txt').read().strip()\n"
STAGES = {
    "prepare": {"cmd": "cat raw.txt > clean.txt", "deps": ["raw.txt", "src"], "outs": ["clean.txt"]},
    "train": {
        "foreach": ["en"],
        "do": {
            "wdir": "${folder}",
            "cmd": "echo ${word} > ${item}.txt",
            "deps": ["../clean.txt"],
            "params": [{"../params.yaml": ["optimiser.rate"]}, {"../all.toml": None}],
            "outs": ["${item}.txt"],
        },
    },
    "unrelated": {"cmd": "cp notes.txt copy.txt", "deps": ["notes.txt"], "outs": ["copy.txt"]},
}
PARAMS = "folder: model\nword: 'yes'\noptimiser: {rate: 1e-3, other: 1}\n"
FILES = {"raw.txt": "rows", "src/a.py": "", "src/b.tmp": "", "notes.txt": "", "all.toml": "a = 1", "model/keep": ""}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    repo = Repo.create(tmp_path_factory.mktemp("trained") / "repo", "--initial-branch=main")
    system = {"python": "app:answer", "deterministic": True, "deps": "app.py", "model": {"files": "model/en.txt"}}
    repo.project(cases(2), system=system).write(FILES | {"app.py": APP, "params.yaml": PARAMS})
    use_dvc(repo, repo.path.with_name("remote"))
    repo.write({"dvc.yaml": {"stages": STAGES}, ".dvcignore": "*.tmp\n"})
    dvc(repo, "add", "raw.txt")
    dvc(repo, "repro")
    return repo


@pytest.fixture
def pipeline(trained, tmp_path):
    repo = trained.copy(tmp_path / "repo")
    repo.commit()
    return repo


def stage_with(name, **settings):
    return {"dvc.yaml": {"stages": STAGES | {name: STAGES[name] | settings}}}


def why_stale(repo):
    try:
        Session(repo.path, fetch=False).project("HEAD").require_fresh_stages()
    except StaleStage as error:
        return f"{error.what}; {error.command}"
    return ""


@pytest.mark.parametrize(
    ("edit", "cause", "stage"),
    [
        ({"params.yaml": PARAMS.replace("1e-3", "0.01")}, "the parameter optimiser.rate", "train@en"),
        ({"params.yaml": PARAMS.replace("'yes'", "'no'")}, "its command", "train@en"),
        ({"all.toml": "a = 1\nb = 2"}, "the parameter b", "train@en"),
        ({"src/a.py": "# edited"}, "src", "prepare"),
        ({"src/new.py": ""}, "src", "prepare"),
        ({"raw.txt.dvc": f"outs:\n- {{md5: {'a' * 32}, hash: md5, path: raw.txt}}"}, "raw.txt", "prepare"),
        (stage_with("prepare", deps=["raw.txt", "src", "notes.txt"]), "notes.txt", "prepare"),
        ({"dvc.yaml": {"stages": {"renamed": STAGES["prepare"], "train": STAGES["train"]}}}, "its command", "renamed"),
    ],
)
def test_a_stage_upstream_of_the_system_that_has_changed_is_stale(pipeline, edit, cause, stage):
    pipeline.commit(edit)
    assert f": {cause} changed after" in why_stale(pipeline)
    assert why_stale(pipeline).endswith(f"dvc repro {stage}")


@pytest.mark.parametrize(
    "edit",
    [
        {"params.yaml": PARAMS.replace("other: 1", "other: 2").replace("1e-3", "0.001")},
        {"notes.txt": "for a stage that the system does not use"},
        {"src/b.tmp": "which DVC ignores"},
        stage_with("prepare", frozen=True) | {"src/a.py": "# edited"},
    ],
)
def test_other_edits_leave_the_stages_fresh_even_where_no_data_was_pulled(pipeline, edit):
    pipeline.commit(edit)
    assert why_stale(pipeline.clone("clone")) == ""


def test_a_stale_stage_is_not_run_but_a_stale_main_can_be_mended(pipeline):
    pipeline.commit({"src/a.py": "# edited"})
    refused = pipeline.evreg("run")
    assert (refused.code, "dvc repro prepare" in refused.err) == (2, True)
    assert pipeline.run("--at", "main")["status"] == "complete"
    assert pipeline.gate().codes == {"stale_stage"}
    dvc(pipeline.branch(), "repro")
    pipeline.record()
    assert pipeline.gate().code == 0


@pytest.mark.slow
def test_evreg_as_a_stage_counts_once_committed_and_feeds_dvc_metrics(pipeline):
    pipeline.write({".evreg/config.yaml": "systems: {bot: {python: 'app:answer', deterministic: true}}"})
    stage = {
        "cmd": f"{EVREG} run --if-needed --metrics scores.json",
        "deps": ["model/en.txt", "suites"],
        "metrics": [{"scores.json": {"cache": False}}],
    }
    pipeline.write({"dvc.yaml": {"stages": STAGES | {"eval": stage}}, ".gitignore": "/*.txt\n__pycache__\n"})
    for word in ("yes", "no"):
        dvc(pipeline.write({"params.yaml": PARAMS.replace("yes", word)}), "repro")
        pipeline.commit()
        assert pipeline.run("--if-needed")["reused"]
    diff = [Path(EVREG).with_name("dvc"), "metrics", "diff", "--json", "HEAD~1"]
    changes = json.loads(subprocess.run(diff, cwd=pipeline.path, capture_output=True).stdout)["scores.json"]
    assert changes["qa.correct"] == {"old": 1, "new": 0, "diff": -1}
