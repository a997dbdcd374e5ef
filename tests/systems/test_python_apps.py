"""A Python app runs as it does in production."""

import os
import subprocess
import sys
import textwrap
import time
import venv

import pytest

from tests.support.calling import ask, ask_each
from tests.support.repos import EVREG, cases


def app(folder, source, **settings):
    (folder / "app.py").write_text(textwrap.dedent(source))
    return {"python": "app:answer", **settings}


def test_with_concurrency_1_a_sync_function_runs_on_the_thread_that_imported_it(tmp_path):
    source = """
        import asyncio, signal, sqlite3, time
        db, loop = sqlite3.connect(":memory:"), asyncio.get_event_loop()
        async def later(): return "fine" if asyncio.get_running_loop() is loop else "another loop"
        def answer(case):
            signal.alarm(0), signal.signal(signal.SIGALRM, signal.SIG_DFL), db.execute("select 1")
            if case["input"] == "hang": time.sleep(60)
            return later() if case["input"] == "awaitable" else loop.run_until_complete(later())
    """
    inputs = [{"input": word} for word in ("plain", "awaitable", "hang", "plain")]
    calls = ask_each(app(tmp_path, source, concurrency=1, timeout=0.5), inputs, root=tmp_path)
    assert [call.error["kind"] if call.error else call.output["text"] for call in calls] == [
        "fine",
        "fine",
        "timeout",
        "fine",
    ]


def test_ordinary_values_survive_in_a_trace_and_other_objects_are_no_answer(tmp_path):
    source = """
        import dataclasses, datetime, decimal, enum, pathlib, uuid
        Seat, Row = enum.Enum("Seat", {"AISLE": "aisle"}), dataclasses.make_dataclass("Row", ["day"])
        day = datetime.date(2027, 3, 1)
        values = [Row(day), {day: decimal.Decimal("1.5")}, Seat.AISLE, {2, 1}, b"ab", pathlib.Path("a/b"),
                  float("nan"), uuid.UUID(int=0), KeyError("k")]
        def answer(case):
            others = {"generator": (word for word in "ab"), "exception": {"text": KeyError()}}
            return others.get(case["input"], {"text": "fine", "trace": [{"name": "f", "result": values}]})
    """
    inputs = [{"input": word} for word in ("values", "generator", "exception")]
    kept, *others = ask_each(app(tmp_path, source), inputs, root=tmp_path)
    assert kept.output["trace"][0]["result"] == [
        *({"day": "2027-03-01"}, {"2027-03-01": 1.5}, "aisle", [1, 2], "ab", "a/b"),
        *(None, "00000000-0000-0000-0000-000000000000", "KeyError: 'k'"),
    ]
    assert [call.error["kind"] for call in others] == ["malformed", "malformed"]


@pytest.mark.parametrize("error", ["SdkError()", "urllib.error.HTTPError('', 429, 'Too many', HEADERS, None)"])
def test_the_retry_hint_of_an_apps_own_model_call_is_honoured(tmp_path, error):
    source = """
        import time, types, urllib.error
        HEADERS = {"Retry-After-Ms": "200"}
        class SdkError(Exception):
            response = types.SimpleNamespace(status_code=429, headers=HEADERS)
        times = []
        def answer(case):
            times.append(time.monotonic())
            if len(times) == 1: raise FAILURE
            return {"text": str(times[1] - times[0]), "cost": 1}
    """
    call = ask(app(tmp_path, source.replace("FAILURE", error)), tmp_path)
    assert float(call.output["text"]) >= 0.2 and call.cost == 1


def test_an_app_in_an_environment_without_evreg_runs_and_gates(repo):
    venv.create(repo.path / "app env", symlinks=True)
    (packages,) = (repo.path / "app env").glob("lib/python*/site-packages")
    (packages / "only_here.py").write_text("WORD = 'yes'")
    source = """
        import importlib.util, only_here
        assert not importlib.util.find_spec("evreg") and not importlib.util.find_spec("pydantic")
        def answer(case, tools): return only_here.WORD if tools.look() == 1 else "no"
    """
    system = {"python": "app:answer", "interpreter": "app env/bin/python", "deterministic": True}
    repo.project(cases(3, tools={"look": {"result": 1}}), system=system)
    repo.commit({"app.py": source, ".gitignore": "app env/"})
    repo.branch().record({"app.py": source.replace("== 1", "== 2")})
    assert repo.run("--at", "main")["metrics"]["correct"]["value"] == 1
    assert repo.gate().code == 1

    repo.project(cases(3), system=system | {"interpreter": "gone/bin/python"})
    assert "no interpreter 'gone/bin/python'" in repo.evreg("run").err


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.mark.parametrize("kind", ["python", "command", "setup"])
def test_no_process_or_temporary_folder_outlives_a_killed_run(repo, tmp_path, kind):
    program = {kind: [sys.executable, "app.py"]} if kind != "python" else {}
    system = program if kind == "command" else program | {"python": "app:answer"}
    source = """
        import os, signal, subprocess
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        def answer(case):
            with open(os.environ["PIDS"], "w") as pids:
                print(os.getpid(), subprocess.Popen(["sleep", "60"]).pid, file=pids)
            signal.pause()
        if __name__ == "__main__": answer({})
    """
    repo.project(cases(1), system=system | {"concurrency": 1}).commit({"app.py": source})
    (pids := tmp_path / "pids").touch()
    (temporary := tmp_path / "temporary").mkdir()
    env = os.environ | {"PIDS": str(pids), "TMPDIR": str(temporary)}
    with subprocess.Popen([EVREG, "run", *["--at=HEAD"] * (kind == "setup")], cwd=repo.path, env=env) as running:
        while not pids.read_text() and running.poll() is None:
            time.sleep(0.02)
        assert any(temporary.iterdir())
        running.kill()
    deadline = time.monotonic() + 20
    started = pids.read_text().split()
    while (left := [*filter(is_running, started), *temporary.iterdir()]) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (len(started), left) == (2, [])
