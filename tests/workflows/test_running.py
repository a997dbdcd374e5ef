"""Each kind of system, and what becomes of its faults."""

import json
import socket
import sys
import textwrap
from collections import Counter

import pytest

import evreg
from tests.support.repos import CASES, CONFIG, OUTPUTS, POLICY, SUITE, Repo, cases, outputs
from tests.support.servers import serving


def python_system(repo, source, rows=None, *, suite=None, **system):
    repo.project(rows or cases(6), system={"python": "app:answer", **system}, suite=suite)
    return repo.write({"app.py": "import asyncio, os, time\n" + textwrap.dedent(source)})


def samples(repo, run, case):
    return repo.evreg("show", run["id"], "--case", case, "--json").json["samples"]


def score(run):
    return round(run["metrics"]["correct"]["value"] * run["metrics"]["correct"]["n"]), run["metrics"]["correct"][
        "errors"
    ]


@pytest.mark.parametrize("define", ["def", "async def"])
def test_a_function_gets_the_stimulus_and_nothing_else(repo, define):
    rows = cases(1, plan="gold", solution="secret", category="x", context_ref="kb.md")
    source = f"{define} answer(case):\n    print('noise')\n    return {{'text': 'yes', 'state': case}}"
    python_system(repo, source, rows, suite={"vars": ["plan"], "answer_key": ["solution"]}).commit({"kb.md": "facts"})

    (run,) = repo.process("run", "--json").json["runs"]
    received = samples(repo, run, "c000")[0]["output"]["state"]
    assert received == {"id": "c000", "input": "question 0", "plan": "gold", "context_ref": "kb.md", "context": "facts"}


def test_what_evreg_sets_for_its_own_libraries_does_not_reach_the_system(repo):
    python_system(repo, "answer = lambda case: os.environ.get('PYDANTIC_DISABLE_PLUGINS', 'yes')", cases(1)).commit()
    assert score(repo.process("run", "--json").json["runs"][0]) == (1, 0)


QUICK_FAULTS = {
    "os._exit(1)": "crash",
    "raise SystemExit(0)": "exception",
    "1 / 0": "exception",
    "return None": "malformed",
    "return {'text': 'yes', 'cost': float('nan')}": "malformed",
}


@pytest.mark.parametrize(
    ("define", "faults"),
    [
        ("def", QUICK_FAULTS | {"time.sleep(600)": "timeout"}),
        ("def", {"import ctypes; ctypes.PyDLL(None).sleep(600)": "timeout"}),  # holds the GIL, as a regex can
        ("async def", {"await asyncio.sleep(600)": "timeout"}),
        ("async def", {"time.sleep(600)": "timeout"}),
    ],
)
def test_a_faulty_call_is_a_stored_outcome_that_spares_the_others(repo, define, faults):
    branches = "".join(f"    if case['id'] == 'c00{n}':\n        {fault}\n" for n, fault in enumerate(faults, start=1))
    source = f"{define} answer(case):\n{branches}    return 'yes'"
    run = python_system(repo, source, cases(len(faults) + 3), timeout=1).record()
    kinds = [samples(repo, run, f"c00{n + 1}")[0]["error"]["kind"] for n in range(len(faults))]
    assert (score(run), kinds) == ((3, len(faults)), list(faults.values()))


def test_calls_overlap_up_to_the_limit_and_latency_excludes_queueing(repo):
    source = """
        running = 0
        async def answer(case):
            global running
            running += 1
            started, seen = time.perf_counter(), running
            await asyncio.sleep(0.05)
            running -= 1
            return {"text": "yes", "state": [seen, (time.perf_counter() - started) * 1000]}
    """
    run = python_system(repo, source, cases(30), concurrency=3).record()
    rows = [samples(repo, run, case)[0] for case in ("c002", "c029")]
    assert max(row["output"]["state"][0] for row in rows) == 3
    assert all(row["latency_ms"] == pytest.approx(row["output"]["state"][1], abs=200) for row in rows)


def test_five_repeats_make_five_calls_and_count_as_one_case(repo):
    source = "calls = iter(range(99))\ndef answer(case):\n    return 'yes' if next(calls) < 3 else 'no'"
    run = python_system(repo, source, cases(1), suite={"repeats": 5}).record()
    values = {name: run["metrics"][name]["value"] for name in ("correct", "pass_all", "pass_any", "flip_rate")}
    assert values == {"correct": 0.6, "pass_all": 0, "pass_any": 1, "flip_rate": 1}
    assert (run["metrics"]["correct"]["n"], len(samples(repo, run, "c000"))) == (1, 5)


def test_repeats_can_be_limited_to_some_cases(repo):
    rows = [cases(2)[0] | {"tags": ["flaky"]}, cases(2)[1]]
    run = python_system(
        repo, "answer = lambda case: 'yes'", rows, suite={"repeats": 3, "repeat_where": {"tags": "flaky"}}
    ).record()
    assert [len(samples(repo, run, case)) for case in ("c000", "c001")] == [3, 1]


def test_a_score_that_is_no_score_is_an_error(repo):
    source = """
        def score(case, output):
            return [1, float("nan"), float("inf"), None, 1.5, -1, "yes"][int(case["id"][1:])]
    """
    repo.project(cases(7), suite={"checks": [{"name": "correct", "type": "python", "function": "grade:score"}]})
    assert score(repo.record({"grade.py": source})) == (1, 6)


def test_a_command_answers_with_text_or_json(repo):
    script = """
        import json, sys
        case = json.load(sys.stdin)["id"]
        print({"c000": "yes", "c001": json.dumps({"text": "yes", "cost": 0.5}), "c002": '{"order": 1}'}[case])
    """
    run = repo.project(cases(4), system={"command": [sys.executable, "bot.py"]}).record({"bot.py": script})
    assert (score(run), run["metrics"]["cost_per_task"]["n"]) == ((2, 1), 1)
    assert samples(repo, run, "c002")[0]["output"]["text"] == '{"order": 1}'
    assert "KeyError" in samples(repo, run, "c003")[0]["error"]["message"]


def test_a_hung_command_is_ended_with_its_children(repo):
    run = repo.project(cases(1), system={"command": ["sh", "-c", "sleep 600 & sleep 600"], "timeout": 0.2}).record()
    assert samples(repo, run, "c000")[0]["error"]["kind"] == "timeout"


def test_passing_http_faults_are_retried_within_bounds_and_each_attempt_is_kept(repo):
    calls = Counter()

    def reply(case, _):
        calls[case["id"]] += 1
        if case["id"] == "c000" and calls["c000"] > 1:
            return 200, {"text": "yes"}
        return (400 if case["id"] == "c002" else 503), "busy", {"retry-after": 0}

    with serving(reply) as url:
        run = repo.project(cases(3), system={"http": url, "retries": 2}).record()
    assert (score(run), calls) == ((1, 2), {"c000": 2, "c001": 3, "c002": 1})
    assert ["error" in attempt for attempt in samples(repo, run, "c000")[0]["attempts"]] == [True, False]


@pytest.mark.parametrize(
    "response", [(500, "Sorry"), (200, "<h1>Log in</h1>", {"content-type": "text/html"}), (200, {"error": "quota"})]
)
def test_an_error_page_is_never_graded(repo, response):
    with serving(lambda *_: response) as url:
        rows = [{"id": "a", "input": "q", "must_not_contain": "password"}]
        run = repo.project(rows, system={"http": url, "retries": 0}, suite={"checks": []}).record()
    assert (run["metrics"]["must_not_contain"]["value"], run["metrics"]["error_rate"]["value"]) == (0, 1)


def test_a_header_that_the_server_echoes_is_stored_nowhere(repo, monkeypatch):
    monkeypatch.setenv("ACCESS", "hunter2-hunter2")
    with serving(lambda case, headers: (200 if case["id"] == "c000" else 401, headers["authorization"])) as url:
        repo.project(cases(2), system={"http": {"url": url, "headers": {"Authorization": "Bearer ${ACCESS}"}}}).record()
    stored = b"".join(path.read_bytes() for path in (repo.path / ".git/evreg/evidence").rglob("*") if path.is_file())
    assert b"hunter2" not in stored
    assert b"Bearer [secret]" in stored


def test_retrying_errors_calls_only_the_errored_cases(repo, monkeypatch, tmp_path):
    source = f"""
        def answer(case):
            open({str(tmp_path / "calls")!r}, "a").write(case["id"] + " ")
            if case["id"] == os.environ.get("DOWN"):
                raise RuntimeError("outage")
            return "yes"
    """
    python_system(repo, source, cases(40)).record()
    monkeypatch.setenv("DOWN", "c007")
    broken = repo.branch().record({"note.txt": ""})
    assert repo.gate().code == 4

    monkeypatch.delenv("DOWN")
    (tmp_path / "calls").unlink()
    mended = repo.run("--retry-errors")
    assert (mended["parent"], (tmp_path / "calls").read_text(), repo.gate().code) == (broken["id"], "c007 ", 0)
    assert repo.run("--retry-errors")["id"] == mended["id"]


def test_the_python_api_returns_typed_results_and_sees_each_edit(repo):
    python_system(repo, "answer = lambda case: 'yes'", deterministic=True).commit()
    assert evreg.run(cwd=repo.path).runs[0].metrics["correct"].value == 1
    repo.branch().commit({"app.py": "answer = lambda case: 'no!'"})
    assert evreg.run("qa", cwd=repo.path).runs[0].metrics["correct"].value == 0

    result = evreg.gate("HEAD", "main", cwd=repo.path)
    assert (result.verdict, result.exit_code) == ("block", 1)
    assert json.loads(result.model_dump_json()) == repo.gate().json


class TestAnotherCommit:
    def test_another_commits_own_code_runs_and_the_repository_is_untouched(self, repo):
        python_system(repo, "answer = lambda case: open('made').read()", setup="sh -c 'printf yes > made'").commit()
        repo.branch().commit({"app.py": "answer = lambda case: 'no'"})
        before = sorted(path for path in repo.path.rglob("*") if "evreg" not in path.relative_to(repo.path).parts)

        run = repo.run("--at", "main")
        assert (score(run), run["commit"], run["status"]) == ((6, 0), repo.git("rev-parse", "main"), "complete")
        assert (
            sorted(path for path in repo.path.rglob("*") if "evreg" not in path.relative_to(repo.path).parts) == before
        )

    @pytest.mark.parametrize("system", [{"python": "app:answer"}, {"command": [sys.executable, "app.py"]}])
    def test_an_editable_install_gives_way_to_that_commits_own_code(self, repo, monkeypatch, system):
        source = """
            def answer(case):
                try:
                    from brain import WORD
                except ImportError:
                    WORD = "fallback"
                return WORD
            if __name__ == "__main__":
                print(answer({}))
        """
        repo.project(cases(2), system=system).commit({"app.py": source, "src/brain.py": "WORD = 'yes'"})
        monkeypatch.setenv("PYTHONPATH", str(repo.path / "src"), prepend=":")
        repo.branch().commit({"src/brain.py": "WORD = 'no'"})

        assert (score(repo.run("--at", "main")), score(repo.run())) == ((2, 0), (0, 0))

    def test_an_outdated_installed_copy_is_refused_in_the_work_tree_too(self, repo, monkeypatch, tmp_path):
        source = "answer = lambda case: 'yes'"
        repo.project(system={"python": "brain:answer"}).commit({"src/brain/__init__.py": source})
        Repo(tmp_path).write({"site-packages/brain/__init__.py": source})
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=":")
        assert (repo.evreg("run").code, repo.evreg("run", "--at", "main").code) == (0, 0)

        repo.commit({"src/brain/__init__.py": "answer = lambda case: 'no'"})
        assert repo.evreg("run").code == 2

    def test_a_script_in_the_work_tree_is_refused(self, repo):
        repo.project(system={"command": ["sh", str(repo.path / "bot.sh")]}).commit({"bot.sh": "echo yes"})
        assert "lies in the work tree" in repo.evreg("run", "--at", "main").err

    def test_a_server_must_be_that_commits(self, repo):
        with serving(lambda *_: (200, "yes")) as url:
            repo.project(system={"http": url}).commit()
            assert "without `start`" in repo.evreg("run", "--at", "main").err
            repo.project(system={"http": url, "start": "sleep 5"}).commit()
            assert "already listens" in repo.evreg("run", "--at", "main").err

    def test_another_commits_server_is_started_and_stopped(self, repo):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        server = f"""
            from http.server import *
            class Handler(BaseHTTPRequestHandler):
                def do_POST(self):
                    self.rfile.read(int(self.headers["content-length"]))
                    self.send_response(200); self.end_headers(); self.wfile.write(b"yes")
            HTTPServer(("127.0.0.1", {port}), Handler).serve_forever()
        """
        system = {"http": f"http://127.0.0.1:{port}/", "start": [sys.executable, "server.py"]}
        repo.project(cases(3), system=system).commit({"server.py": server})
        assert [score(repo.run("--at", "main")) for _ in range(2)] == [(3, 0)] * 2


@pytest.mark.parametrize(
    ("files", "arguments", "expected"),
    [
        ({SUITE: "cases: [\n"}, ["run"], "suite.yaml:2"),
        ({CASES: '{"id": "a", "input": "q", "expected": "x"}\n{"id": \n'}, ["run"], "cases.jsonl:2"),
        ({CASES: cases(1) * 2}, ["run"], "cases.jsonl:2"),
        ({CASES: ""}, ["run"], "no cases"),
        ({OUTPUTS: [*outputs(1), {"id": "c001"}]}, ["run"], "outputs.jsonl:2"),
        ({POLICY: "gates:\n  - {metric: correct, mni: 1}\n"}, ["run"], "release.yaml:2"),
        ({POLICY: "comparisons:\n  - {metric: correct, max_drop: 2}\n"}, ["gate"], "from 0 to 1"),
        ({CONFIG: "systems:\n  bot:\n    python: nowhere:answer\n"}, ["run"], "config.yaml:2: cannot import"),
        ({CONFIG: {"systems": {"bot": {"python": "app:f"}}}, "app.py": "{}['KEY']"}, ["run"], "as it was loaded"),
        ({CONFIG: "systems:\n  bot:\n    command: [no-such-program]\n"}, ["run"], "cannot start"),
        ({CONFIG: {"systems": {"bot": {"replay": OUTPUTS, "deps": ["ap/"]}}}}, ["run"], "matches no file"),
        ({CONFIG: {"systems": {"bot": {"replay": "../outside.jsonl"}}}}, ["run"], "outside the repository"),
        ({}, ["run", "qb"], "Did you mean 'qa'"),
        ({}, ["run", "--where", "category=none"], "no case has"),
        ({}, ["run", "--at", "nowhere"], "unknown revision"),
        ({}, ["gate", "HEAD", "nowhere"], "unknown revision"),
    ],
)
def test_bad_input_exits_2_with_its_place_and_remedy_and_records_nothing(repo, files, arguments, expected):
    repo.project().commit(files)
    done = repo.evreg(*arguments)
    assert (done.code, done.out) == (2, "")
    assert expected in done.err
    assert len(done.err.splitlines()) == 2
    assert repo.evreg("log", "--json").json["runs"] == []


def test_no_repository_and_no_commit_are_named(repo, tmp_path):
    assert "git init" in Repo(tmp_path).process("run").err
    done = repo.project().evreg("run")
    assert (done.code, "no commit yet" in done.err) == (2, True)
