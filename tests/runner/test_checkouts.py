"""Main runs in a temporary checkout and the change in the work tree. That difference must not decide a verdict."""

import os
import sys
import textwrap

import pytest

from tests.support.repos import CASES, SUITE, cases

IGNORED = ".env\n.venv/\nnode_modules/\nindex*\ncache/\n*.log\nlocal/*\n!local/.gitkeep\n"


def app(condition, body=""):
    """It answers rightly while the condition holds."""
    source = f"import glob, os, pathlib, shutil\ndef answer(case):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    return {"app/bot.py": f"{source}    return 'yes' if {condition} else 'no'\n"}


def start(repo, files, **system):
    kind = {} if "command" in system else {"python": "app.bot:answer"}
    repo.project(cases(2), system={"deps": ["app/"], "deterministic": True, **kind, **system})
    repo.commit({".gitignore": IGNORED, **files})
    return repo.branch()


def gate(repo, candidate="HEAD"):
    done = repo.gate(candidate, "main", "--run")
    return done.json["verdict"], " ".join(reason["message"] for reason in done.json["reasons"])


@pytest.mark.parametrize(
    ("condition", "named"),
    [
        ("os.path.exists('index.json')", "index.json"),
        ("pathlib.Path('index/part').is_file()", "index/part"),
        ("open('index.json').read()", "index.json"),
        ("open('index/new.log', 'w')", "index"),
        ("glob.glob('index/*')", "index"),
        ("glob.glob('local/*.md')", "local/page.md"),
    ],
)
def test_main_is_not_measured_without_an_ignored_file_that_it_looks_for(repo, condition, named):
    ignored = {"index.json": "{}", "index/part": "x", "local/page.md": "x", "local/.gitkeep": ""}
    start(repo, app(condition) | ignored).commit(app("False"))
    verdict, why = gate(repo)
    assert verdict == "refused"
    assert f"looks for {named}" in why


def test_an_app_that_cannot_be_imported_without_an_ignored_file_is_told_the_same(repo):
    start(repo, {"app/bot.py": "open('index.json')", "index.json": "{}"}).commit(app("True"))
    assert "looks for index.json, which Git ignores" in gate(repo)[1]


def test_a_search_of_the_whole_project_misses_nothing_in_the_git_folder(repo):
    start(repo, app("list(pathlib.Path().rglob('*.py'))")).commit(app("False"))
    assert gate(repo)[0] == "block"


def test_a_command_finds_the_work_trees_python_and_runs_mains_code(repo):
    (python := repo.path / ".venv/bin/python").parent.mkdir(parents=True)
    python.symlink_to(sys.executable)
    start(repo, {"app/bot.py": "print('yes')"}, command=[".venv/bin/python", "app/bot.py"])
    repo.commit({"app/bot.py": "print('no')"})
    assert gate(repo)[0] == "block"


def test_a_run_of_main_in_the_work_tree_lifts_that_refusal(repo):
    start(repo, app("os.path.exists('index.json')") | {"index.json": "{}"}).commit(app("False"))
    assert gate(repo)[0] == "refused"
    repo.git("switch", "-q", "main")
    repo.run()
    repo.git("switch", "-q", "change")
    assert gate(repo)[0] == "block"


def test_main_gets_the_env_file_and_makes_its_own_caches_and_logs(repo):
    body = """
        if not os.path.exists("cache"):
            os.makedirs("cache", exist_ok=True)
        if not (cached := pathlib.Path("cache", case["id"])).exists():
            cached.write_text("main's")
        shutil.copy2(cached, f"{case['id']}.log")
        os.path.exists("app/added.txt"), glob.glob("*"), glob.glob("app/added/*")
    """
    mine = {".env": "KEY=hunter2hunter2", "cache/c000": "mine", "c000.log": "mine"}
    start(repo, app("'KEY' in open('.env').read()", body) | mine | {".venv/bin/x": "", "node_modules/x/x.js": ""})
    repo.commit(app("False") | {"app/added.txt": "", "app/added/page.md": ""})
    assert gate(repo)[0] == "block"
    assert {name: (repo.path / name).read_text() for name in mine} == mine


def test_main_makes_its_own_env_file_where_the_change_edits_the_template(repo):
    files = {".env.example": "MODE=good", "build.sh": "test -f .env || cp .env.example .env"}
    start(repo, app("'good' in open('.env').read()") | files, setup=["sh", "build.sh"], deps=["."])
    repo.commit({".env.example": "MODE=bad", ".env": "MODE=bad"})
    assert gate(repo)[0] == "block"


class TestSetup:
    @pytest.fixture
    def built(self, repo, tmp_path):
        script = f"echo >> {tmp_path}/setups; [ -f index.txt ] || cat app/kb/* > index.txt"
        files = {"build.sh": script, "app/kb/a.md": "good", "index.txt": "good"}
        start(repo, app("'bad' not in open('index.txt').read()") | files, setup=["sh", "build.sh"])
        return repo

    def test_the_change_is_measured_with_a_fresh_build_and_the_work_tree_keeps_its_own(self, built):
        built.commit({"app/kb/a.md": "bad"})
        assert gate(built)[0] == "block"
        assert (built.path / "index.txt").read_text() == "good"

    def test_uncommitted_work_is_measured_with_a_fresh_build(self, built):
        built.write({"app/kb/b.md": "bad"})
        assert gate(built, "workspace")[0] == "block"
        built.commit()
        built.write({"app/kb/b.md": None, "app/kb/a.md": "better"})
        assert gate(built, "workspace")[0] == "pass"

    def test_an_uncommitted_folder_may_take_the_place_of_a_file(self, built):
        built.commit(app("os.path.isdir('app/notes')") | {"app/notes": ""})
        built.write({"app/notes": None}).write({"app/notes/a.md": ""})
        assert gate(built, "workspace")[0] == "pass"

    def test_the_change_still_has_the_ignored_files_that_setup_does_not_make(self, built):
        built.commit(app("os.path.exists('local/page.md')") | {"local/page.md": ""})
        assert gate(built)[0] == "pass"

    def test_setup_runs_once_for_all_of_a_sides_suites(self, built, tmp_path):
        built.git("switch", "-q", "main")
        built.commit({"suites/more/suite.yaml": built.read(SUITE), "suites/more/cases.jsonl": cases(3)})
        built.branch("later").commit({"app/kb/a.md": "better"})
        assert gate(built)[0] == "pass"
        assert (tmp_path / "setups").read_text() == "\n" * 2

    def test_it_has_the_env_file_and_cannot_change_the_work_trees(self, built):
        built.commit({".env": "A=1\n", "build.sh": ". ./.env && echo $A > index.txt && echo B=2 > .env"})
        assert gate(built)[0] == "pass"
        assert (built.path / ".env").read_text() == "A=1\n"

    def test_it_does_not_build_from_ignored_files_that_it_lacks_until_they_are_lent(self, repo):
        build = "import glob; open('index.txt', 'w').write(' '.join(glob.glob('cache/*')))"
        files = {"build.py": build, "cache/a.md": "", "index.txt": "a.md", "build.sh": f"{sys.executable} build.py"}
        start(repo, app("'a.md' in open('index.txt').read()") | files, setup=["sh", "build.sh"]).run()
        repo.commit({"app/notes.txt": ""})
        verdict, why = gate(repo)
        assert verdict == "refused"
        assert "`setup` looks for cache," in why

        repo.commit({"build.sh": 'ln -s "$EVREG_WORK_TREE/cache" cache; ' + files["build.sh"]})
        assert gate(repo)[0] == "pass"


class TestPathsIntoTheWorkTree:
    PROMPT = "open(os.environ['APP_HOME'] + 'prompt.txt').read() == 'good'"

    @pytest.mark.parametrize(("folder", "verdict"), [("app", "block"), ("linked", "refused")])
    def test_main_never_runs_the_changes_program(self, repo, monkeypatch, tmp_path, folder, verdict):
        (program := repo.write({"app/bot": "#!/bin/sh\necho yes\n"}).path / "app/bot").chmod(0o755)
        start(repo, {}, command=["bot"]).commit({"app/bot": "#!/bin/sh\necho no\n"})
        (tmp_path / "linked").mkdir()
        (tmp_path / "linked/bot").symlink_to(program)
        monkeypatch.setenv("PATH", str((repo.path if folder == "app" else tmp_path) / folder), prepend=os.pathsep)
        assert gate(repo)[0] == verdict

    def test_a_variable_leads_main_to_its_own_files(self, repo, monkeypatch):
        monkeypatch.setenv("APP_HOME", f"{repo.path}/app/")
        start(repo, app(self.PROMPT) | {"app/prompt.txt": "good"}).commit({"app/prompt.txt": "bad"})
        assert gate(repo)[0] == "block"

    def test_a_path_to_a_folder_with_ignored_files_stays_and_serves_while_main_reads_no_edit(self, repo, monkeypatch):
        monkeypatch.setenv("APP_HOME", f"{repo.path}/app/")
        condition = f"{self.PROMPT} and open(os.environ['APP_HOME'] + 'index').read()"
        start(repo, app(condition) | {"app/prompt.txt": "good", "app/index": "x"}).commit({"app/prompt.txt": "bad"})
        verdict, why = gate(repo)
        assert verdict == "refused"
        assert "the work tree's app/prompt.txt" in why

        repo.commit(app("False") | {"app/prompt.txt": "good"})
        assert gate(repo)[0] == "block"


def test_a_branch_that_lacks_the_context_of_mains_new_case_is_told_to_merge(repo):
    start(repo, app("True")).commit(app("1"))
    repo.git("switch", "-q", "main")
    repo.commit({CASES: [*cases(2), cases(3, context_ref="kb/a.txt")[2]], "kb/a.txt": "facts"})
    repo.git("switch", "-q", "change")
    done = repo.gate("HEAD", "main", "--run")
    assert (done.codes, done.json["next_step"]) == ({"behind"}, "git merge main")
    repo.git("merge", "-q", "--no-edit", "main")
    assert gate(repo)[0] == "pass"
