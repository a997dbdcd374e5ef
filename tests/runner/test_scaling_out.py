"""Shards for a CI matrix, and a real Dask cluster."""

import json
import os
import subprocess
import time

import pytest

from tests.support.repos import EVREG, OUTPUTS, Repo, cases, outputs

APP = """
    import os, time
    from brain import WORD
    def note(event):
        with open(os.environ["LOG"], "a") as log:
            log.write(f"{event}\\n")
    def answer(case):
        note("start")
        time.sleep(0.03)
        note("end")
        return {"text": "no" if case["id"].endswith("3") else WORD, "state": os.getppid()}
"""


def scores(run):
    return {name: metric for name, metric in run["metrics"].items() if "latency" not in name}


def test_shards_count_only_once_all_are_present(repo):
    whole = repo.project(cases(20), outputs(20, [3, 4])).record()
    repo.branch().commit({"note.txt": ""})
    assert [repo.run("--shard", part)["status"] for part in ("1/3", "3/3", "2/4")] == ["partial"] * 3
    assert repo.gate().code == 4

    joined = repo.run("--shard", "2/3")
    assert (joined["status"], scores(joined), repo.gate().code) == ("complete", scores(whole), 0)
    assert repo.evreg("show", joined["id"], "--case", "c004", "--json").json["samples"][0]["output"]["text"] == "no"


def test_a_shard_that_gets_no_case_is_shown_and_joins_the_others(repo):
    repo.project(cases(1), outputs(1)).commit()
    empty = repo.evreg("run", "--shard", "2/2")
    assert (empty.code, "nothing to run" in empty.out) == (0, True), empty
    assert repo.run("--shard", "1/2")["status"] == "complete"
    assert [repo.evreg(command).code for command in ("log", "verify", "gate")] == [0, 0, 0]


def test_shards_of_other_inputs_are_never_joined(repo):
    repo.project().commit()
    repo.run("--shard", "1/2")
    repo.commit({OUTPUTS: outputs(20, [0])})
    assert repo.run("--shard", "2/2")["status"] == "partial"
    assert repo.write({"dirty.py": ""}).evreg("run", "--shard", "1/2").code == 2


def test_shards_pushed_from_a_matrix_are_joined_by_the_gate(repo, tmp_path):
    remote = Repo.create(tmp_path / "remote.git", "--bare")
    repo.project().commit()
    repo.git("push", "-q", remote.path, "main")
    jobs = []
    for name in ("one", "two", "gate"):
        repo.git("clone", "-q", remote.path, tmp_path / name)
        jobs.append(Repo(tmp_path / name))
    for job, part in zip(jobs, ("1/2", "2/2"), strict=False):
        job.run("--shard", part)
    assert [job.evreg("push").code for job in jobs[:2]] == [0, 0]

    result = jobs[2].gate("HEAD", "main", "--run")
    assert (result.code, result.json["suites"][0]["metrics"]["correct"]["n"]) == (0, 20)
    assert result.json["calls"]["made"] == 0
    assert jobs[2].evreg("verify").code == 0


@pytest.mark.slow
class TestCluster:
    @pytest.fixture
    def cluster(self, tmp_path, monkeypatch):
        from distributed import Client, LocalCluster

        # Every worker has a stale copy of the project's package installed.
        Repo(tmp_path).write({"stale/brain/__init__.py": "WORD = 'stale'"})
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "stale"), prepend=os.pathsep)
        monkeypatch.setenv("LOG", str(tmp_path / "log"))
        local = {
            "host": "127.0.0.1",
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        }
        with (
            LocalCluster(n_workers=2, threads_per_worker=4, processes=True, **local) as cluster,
            Client(cluster) as client,
        ):
            yield client

    @staticmethod
    def project(repo, size, package="brain", **system):
        repo.project(cases(size), system={"python": "app:answer", "concurrency": 3, **system})
        repo.commit({"app.py": APP, f"{package}/__init__.py": "WORD = 'yes'"})

    def test_a_killed_worker_loses_and_doubles_nothing(self, repo, cluster, tmp_path):
        self.project(repo, 150)
        command = [EVREG, "run", "--json", "--scheduler", cluster.scheduler.address]
        victim = next(iter(cluster.run(os.getpid).values()))
        with subprocess.Popen(command, cwd=repo.path, stdout=subprocess.PIPE) as running:
            while running.poll() is None and not (
                (tmp_path / "log").exists() and (tmp_path / "log").stat().st_size > 300
            ):
                time.sleep(0.01)
            os.kill(victim, 9)
            (remote,) = json.load(running.stdout)["runs"]

        evidence = [
            json.loads(line) for chunk in (repo.path / ".git/evreg/evidence").glob("*/*") for line in chunk.open()
        ]
        assert [row["id"] for row in evidence] == [row["id"] for row in cases(150)]
        assert len({row["output"]["state"] for row in evidence}) > 1
        assert (remote["status"], scores(remote)) == ("complete", scores(repo.run()))

    def test_limits_hold_across_workers(self, repo, cluster, tmp_path):
        self.project(repo, 40, requests_per_minute=2400)
        run = repo.run("--scheduler", cluster.scheduler.address)
        running = peak = 0
        for event in (tmp_path / "log").read_text().split():
            running += 1 if event == "start" else -1
            peak = max(peak, running)
        assert (peak <= 3, run["duration_s"] >= 39 / 40) == (True, True)

    def test_a_workers_stale_code_is_never_recorded(self, repo, cluster):
        self.project(repo, 3, package="src/brain")
        assert repo.run("--scheduler", cluster.scheduler.address)["metrics"]["correct"]["value"] == 1
