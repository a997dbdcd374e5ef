"""Which inputs a run belongs to, and when it is a draft or partial."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evreg.hashing import canonical, digest, digest_settings
from tests.support.repos import CASES, CONFIG, EVREG, OUTPUTS, Repo, cases

APP = {"app/main.py": "from helper import WORD\nanswer = lambda case: WORD\n", "helper.py": "WORD = 'yes'\n"}
HASHES = ("suite_hash", "model_hash", "inputs_hash")
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def hashes(run):
    return [run[name] for name in HASHES]


@given(st.dictionaries(st.text(), values, max_size=5))
def test_key_order_changes_no_hash(mapping):
    assert digest(mapping) == digest(dict(reversed(mapping.items())))


@given(values, values)
def test_different_values_have_different_hashes(one, other):
    assert one == other or digest(one) != digest(other)


def test_the_canonical_form_is_fixed():
    assert canonical({"b": [1, 0.1, None], "a": "é\ud800"}) == b'{"a":"\\u00e9\\ud800","b":[1,0.1,null]}'
    assert digest_settings({"temperature": 0}) == digest_settings({"temperature": 0.0})


def test_an_amended_message_keeps_the_run_and_a_rebase_onto_other_code_does_not(repo):
    repo.project(system={"python": "app.main:answer"}).record(APP)
    repo.branch().record({"app/more.py": ""})
    repo.git("commit", "--amend", "-m", "reworded")
    assert repo.gate().code == 0

    repo.git("checkout", "-q", "main")
    repo.record({"app/other.py": ""})
    repo.git("rebase", "main", "change")
    assert (repo.gate().codes, repo.gate().json["next_commands"]) == ({"missing_run"}, ["evreg run"])


def test_an_ancestors_run_never_stands_in_for_the_baseline(repo):
    repo.project().record()
    repo.commit({"code.py": ""})
    repo.branch().record({"more.py": ""})
    assert (repo.gate().code, repo.gate().json["next_commands"]) == (4, ["evreg run --at main"])


def test_if_needed_reuses_a_run_until_an_input_changes(repo):
    repo.project(cases(2), system={"python": "app.main:answer"}).record(APP)
    for path, reused in (("README.md", True), ("docs/README.md", False)):
        repo.commit({path: ""})
        assert repo.run("--if-needed")["reused"] == reused


def test_line_ends_on_checkout_change_nothing_but_content_does(repo, tmp_path):
    model = {"id": "m", "files": ["prompt.txt", "weights.bin"]}
    repo.project(system={"model": model})
    first = repo.record({"prompt.txt": "one\ntwo\n", "weights.bin": b"\0\1\r\n"})
    repo.git("clone", "-q", "-c", "core.autocrlf=true", ".", tmp_path / "windows")
    windows = Repo(tmp_path / "windows")
    assert b"\r\n" in (windows.path / "prompt.txt").read_bytes()
    assert (hashes(windows.run()), windows.run()["status"]) == (hashes(first), "complete")

    assert windows.record({"weights.bin": b"\0\1\n"})["model_hash"] != first["model_hash"]
    assert (
        windows.record({CASES: cases(20, context="a\r\nb")})["suite_hash"]
        != repo.record({CASES: cases(20, context="a\nb")})["suite_hash"]
    )


def test_a_declared_variable_is_part_of_the_model_and_is_not_stored(repo, monkeypatch):
    monkeypatch.setenv("REGION", "the-north-pole")
    first = repo.project(system={"env": ["REGION"]}).record()
    monkeypatch.setenv("REGION", "elsewhere")
    second = repo.run("--if-needed")
    assert (second["reused"], second["model_hash"] == first["model_hash"]) == (False, False)
    assert "north-pole" not in repo.git("--git-dir=.git/evreg/ledger.git", "log", "-p", "--all")


def test_the_ledger_holds_no_case_text_or_output(repo):
    repo.project(
        [{"id": "a", "input": "xyzzy1", "expected": "xyzzy2", "note": "xyzzy3"}], [{"id": "a", "text": "xyzzy4"}]
    ).record()
    assert "xyzzy" not in repo.git("--git-dir=.git/evreg/ledger.git", "log", "-p", "--all")


@pytest.mark.parametrize("option", ["--object-format=sha256", "--template="])
def test_a_project_in_a_subfolder(tmp_path, option):
    top = Repo.create(tmp_path / "top", option)
    inner = Repo(top.path / "services/bot").project()
    inner.record()
    top.branch().commit({"services/bot/README.md": ""})
    assert inner.evreg("gate", cwd="suites").code == 0
    top.commit({"lib/shared.py": ""})
    assert inner.gate().code == 4


class TestDrafts:
    @pytest.mark.parametrize(
        ("files", "status"),
        [
            ({"app/main.py": "answer = lambda case: 'no'"}, "draft"),
            ({"app/untracked.py": ""}, "draft"),
            ({"suites/qa/more.jsonl": None}, "draft"),
            ({"suites/qa/ignored.jsonl": cases(4)[3:]}, "complete"),
            ({"app/__pycache__/main.cpython-311.pyc": b"", "notes.txt": ""}, "complete"),
        ],
    )
    def test_only_uncommitted_inputs_make_a_draft(self, repo, files, status):
        repo.project(cases(2), system={"python": "app.main:answer", "deps": ["app/"]}, suite={"cases": "*.jsonl"})
        repo.commit(APP | {"suites/qa/more.jsonl": cases(3)[2:], ".gitignore": "ignored*"})
        assert repo.write(files).run()["status"] == status

    @pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
    def test_an_edit_hidden_from_git_status_makes_a_draft(self, repo, flag):
        repo.project().commit()
        repo.git("update-index", flag, OUTPUTS)
        assert repo.write({OUTPUTS: [{"id": "c000", "text": "no"}]}).run()["status"] == "draft"

    def test_a_named_file_that_git_ignores_makes_a_draft(self, repo):
        assert repo.project().record({".gitignore": OUTPUTS})["status"] == "draft"

    def test_a_failing_git_status_is_not_a_clean_tree(self, repo):
        repo.project().commit()
        (repo.path / ".git/index").write_bytes(b"broken")
        done = repo.evreg("run")
        assert (done.code, "git status failed" in done.err) == (2, True)

    def test_redirected_output_makes_no_draft(self, repo):
        repo.project().commit()
        with (repo.path / "run.json").open("w") as file:
            subprocess.run([EVREG, "run", "--json"], cwd=repo.path, stdout=file, check=True)
        assert repo.read("run.json")["runs"][0]["status"] == "complete"

    def test_a_draft_is_found_only_as_the_workspace_and_is_adopted_once_committed(self, repo, tmp_path):
        source = f"def answer(case):\n    open({str(tmp_path / 'calls')!r}, 'a').write('.')\n    return 'yes'\n"
        repo.project(cases(3), system={"python": "app:answer"}).record({"app.py": source})
        draft = repo.branch().write({"app.py": source + "# edited\n"}).run()
        assert repo.gate("workspace", "main").json["suites"][0]["candidate_run"] == draft["id"]

        repo.commit()
        assert (repo.gate().code, repo.gate(draft["id"], "main").code) == (4, 4)
        adopted = repo.run("--if-needed")
        assert (adopted["status"], repo.gate().code, (tmp_path / "calls").read_text()) == ("complete", 0, "......")


class TestPartialRuns:
    @pytest.mark.parametrize("filters", [("--limit", "1"), ("--where", "id=c003")])
    def test_a_trial_is_never_taken_for_the_finished_run(self, repo, filters):
        repo.project().commit()
        trial = repo.run(*filters)
        assert (trial["status"], trial["metrics"]["correct"]["n"], repo.gate().code) == ("partial", 1, 4)
        assert repo.run("--if-needed")["metrics"]["correct"]["n"] == 20

    @pytest.mark.parametrize(
        "meddling",
        [
            "open('kb.md', 'w').write('edited')",
            "open('kb.md', 'w').write('edited'); open('kb.md', 'w').write('text')",
            "open('new.py', 'w')",
            "os.system('git checkout -q other')",
        ],
    )
    def test_inputs_that_change_under_a_run_make_it_partial(self, repo, meddling):
        repo.project(cases(1), system={"python": "app:answer"})
        repo.commit({"kb.md": "text", "app.py": f"import os\ndef answer(case):\n    {meddling}\n    return 'yes'\n"})
        repo.branch("other").commit({"README.md": ""})
        repo.git("checkout", "-q", "main")
        assert repo.run()["status"] == "partial"


def test_log_lists_newest_first_and_show_explains_a_case(repo):
    first = repo.project().record()
    second = repo.record({OUTPUTS: [{"id": row["id"], "text": "\x1b[2Jno\n::error::x"} for row in cases(20)]})
    assert [run["id"] for run in repo.evreg("log", "--json").json["runs"]] == [second["id"], first["id"]]

    shown = repo.evreg("show", second["id"][:8], "--case", "c004").out
    assert all(part in shown for part in ("question 4", "\\x1b[2Jno", 'expected "yes"'))
    assert "::error" not in shown


def test_init_works_at_once_and_overwrites_nothing(repo):
    assert repo.evreg("init").code == 0
    assert repo.record()["metrics"]["pass_rate"]["value"] == 1
    assert repo.evreg("gate").code == 0
    repo.write({CONFIG: "# mine"})
    assert (repo.evreg("init", "--json").json["written"], (repo.path / CONFIG).read_text()) == ([], "# mine")


def test_a_script_that_may_no_longer_run_is_another_input(repo):
    repo.project(cases(2), system={"command": ["./answer.sh"]}).write({"answer.sh": "#!/bin/sh\necho yes\n"})
    (repo.path / "answer.sh").chmod(0o755)
    repo.record()
    (repo.path / "answer.sh").chmod(0o644)
    assert repo.gate("workspace", "main").codes == {"missing_run"}
    repo.branch().commit()
    assert repo.gate().codes == {"missing_run"}


def test_a_submodule_is_measured_as_each_commit_has_it_or_not_at_all(repo, tmp_path):
    library = Repo.create(tmp_path / "kb")
    library.commit({"answer.txt": "yes"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.path, "kb")
    repo.project(cases(2), system={"command": ["sh", "-c", "cat kb/answer.txt || echo unsure"]}).commit()
    Repo(repo.path / "kb").commit({"answer.txt": "no"})
    assert repo.branch().record()["metrics"]["correct"]["value"] == 0
    assert repo.run("--at", "main")["metrics"]["correct"]["value"] == 1

    without = repo.clone("without")
    assert without.run("--at", "HEAD~1")["metrics"]["correct"]["value"] == 1
    unpushed = without.evreg("run")
    assert (unpushed.code, "git submodule update --init kb" in unpushed.err) == (2, True)


def test_a_module_that_a_check_reaches_through_sys_path_is_part_of_it(repo):
    check = "import sys\nsys.path.append('tools/lib')\nfrom grading import score\n"
    repo.project(suite={"checks": [{"type": "python", "function": "mine:score"}]})
    repo.commit({"mine.py": check, "tools/lib/grading.py": "score = lambda case, output: False\n"})
    repo.branch().commit({"tools/lib/grading.py": "score = lambda case, output: True\n"})
    assert "breaks_series" in {change["effect"] for change in repo.evreg("diff", "--json").json["changes"]}
