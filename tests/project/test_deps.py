"""Which files are a system's inputs."""

import sys

import pytest

from evreg.ledger.ledger import Ledger
from evreg.project.project import Project
from evreg.workflows.session import Session
from tests.support.loading import MemoryTree
from tests.support.repos import CASES, cases

FILES = {
    "app/bot.py": "",
    "suites/qa/suite.yaml": "cases: cases.jsonl\nchecks: [{type: equals}]",
    "suites/qa/cases.jsonl": '{"id": "a", "input": "q", "expected": "yes"}',
    "suites/other/suite.yaml": "cases: '*.csv'",
}


def inputs(files, deps=""):
    config = f"systems: {{bot: {{python: 'app.bot:answer', {deps}}}}}"
    tree = MemoryTree(FILES | {".evreg/config.yaml": config} | files)
    tree.executables = frozenset()
    project = Project(tree, "")
    return project.system(project.suite("qa"))


@pytest.mark.parametrize(
    ("path", "text", "is_input"),
    [
        ("policies/refunds.md", "", True),
        ("policies/release.yaml", "", False),
        ("reports/prices.md", "", True),
        ("reports/card.md.j2", "", False),
        ("reports/v1.md", "A card.\n<!-- evreg sources {} -->", False),
        ("README.md", "", False),
        ("CHANGELOG.md", "", False),
        ("docs/README.md", "", True),
    ],
)
def test_the_default_deps_leave_out_only_evregs_files_and_prose(path, text, is_input):
    assert (path in inputs({path: text}).files) == is_input


@pytest.mark.parametrize(
    ("deps", "path", "is_input"),
    [
        ("[app/]", "docs/page.md", False),
        ("[app/, '!app/notes/']", "app/notes/a.md", False),
        ("['app/*.py']", "app/new.py", True),
        ("[app/]", "helper.py", True),
        ("[app/]", "requirements.txt", True),
        ("[app/]", "kb.md", True),
    ],
)
def test_beside_its_deps_a_system_depends_on_its_imports_manifests_and_contexts(deps, path, is_input):
    case = '{"input": "q", "expected": "yes", "context_ref": "kb.md"}'
    files = {"app/bot.py": "import helper", CASES: case, "kb.md": "", path: ""}
    assert (path in inputs(files, f"deps: {deps}").files) == is_input


@pytest.mark.parametrize(
    ("path", "deps", "is_input"),
    [
        ("web/package-lock.json", "[app/, '!web/']", False),
        ("web/package-lock.json", "['!web/**']", False),
        ("web/package-lock.json", "[app/]", True),
        ("uv.lock", "[app/, '!*.lock']", True),
        ("app/requirements.txt", "['!app/']", True),
    ],
)
def test_a_manifest_is_an_input_unless_its_whole_folder_is_excluded_and_unused(path, deps, is_input):
    assert (path in inputs({path: ""}, f"deps: {deps}").files) == is_input


def test_other_suites_files_have_no_part_in_the_systems_own_inputs():
    found = inputs({"suites/other/more.csv": "", "suites/rubrics/tone.yaml": "", "suites/other/shop.db": ""})
    assert found.own_files.keys() == {"app/bot.py", "suites/other/shop.db"}


READS = """
    def answer(case):
        return open({!r}).read() and "yes"
    if __name__ == "__main__":
        print(answer(None))
"""


@pytest.mark.parametrize("system", [{"python": "app:answer"}, {"command": [sys.executable, "app.py"]}])
def test_reading_a_tracked_file_outside_deps_stops_the_run_and_names_it(repo, system):
    repo.project(cases(2), system=system | {"deps": ["app.py"]})
    repo.commit({"app.py": READS.format("kb/page.md"), "kb/page.md": "text"})
    for _ in range(2):  # the second attempt must not take up the first one's answers
        done = repo.evreg("run", "--if-needed")
        assert (done.code, "kb/page.md" in done.err) == (2, True)


def test_the_outputs_of_a_system_that_reads_its_suite_are_not_reused_for_another(repo):
    repo.project(cases(2), system={"python": "app:answer"}).record({"app.py": READS.format(CASES)})
    repo.commit({CASES: cases(3)})
    assert repo.run("--if-needed")["calls"] == {"made": 3, "reused": 0}


def test_a_run_filed_under_the_old_default_is_found_until_a_newly_counted_input_changes(repo, monkeypatch):
    repo.project(cases(2)).commit({"policies/refunds.md": "30 days"})
    old, append = Session(repo.path).workspace.old_source_hash("qa"), Ledger.append
    as_released = {"source_hash": old, "inputs_hash": old, "calls": None, "system_hash": None}
    with monkeypatch.context() as patched:
        patched.setattr(
            Ledger, "append", lambda self, run, *more: append(self, run.model_copy(update=as_released), *more)
        )
        repo.run()
    repo.commit({"README.md": "Hello."})
    assert repo.run("--if-needed")["reused"]
    repo.commit({"policies/refunds.md": "none"})
    assert not repo.run("--if-needed")["reused"]
