"""Time evreg and its peers side by side, and print one JSON line per measurement.

Start it through loopback.sh. The tools are found under $PEERS_DIR, which install.sh fills.
"""

import argparse
import json
import signal
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from statistics import median

from jobs import JOBS, evreg_job, regress, write_cases
from timing import HERE, Usage, commit, environment, expecting, git, measure, scratch, summarise, tool
from workloads import common

IO_CASES = 1000
IO_LATENCY_S = 0.2
GATE_CASES = 300


@contextmanager
def mock_server() -> Iterator[str]:
    argv = [sys.executable, str(HERE / "mock_server.py"), "--latency", str(IO_LATENCY_S)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def run_once(peer: str, count: int, env: dict[str, str], url: str | None) -> Usage:
    """A run counts only if it reached the right verdicts."""
    with scratch() as cwd:
        write_cases(cwd, count)
        (cwd / "results").mkdir()
        job = JOBS[peer](cwd, url)
        usage = measure(job.argv, cwd, env)
        if (counts := job.counts()) != (count, common.expected_passes(count)):
            raise SystemExit(f"{peer} reported (total, passed) = {counts}:\n{usage.output}")
    return usage


def run_suites(peers: list[str], count: int, repeats: int, *, served: bool) -> None:
    """The tools take turns, so that a change in the machine's speed falls on all alike."""
    runs: dict[str, list[Usage]] = {peer: [] for peer in peers}
    spans: dict[str, list[float]] = {peer: [] for peer in peers}
    with scratch() as home, mock_server() if served else nullcontext() as origin:
        url = origin and f"{origin}/v1"
        if "promptfoo" in peers:  # creates its database outside the timed run
            measure([tool("promptfoo", "promptfoo"), "list", "evals"], home, environment(home))
        for peer in peers * repeats:
            runs[peer].append(run_once(peer, count, environment(home, url), url))
            if origin:
                with urllib.request.urlopen(f"{origin}/stats") as reply:
                    spans[peer].append(json.load(reply)["span_s"])
    for peer in peers:
        extra = {"span_s": median(spans[peer])} if served else {}
        summarise(f"{peer} {'io' if served else 'cpu'} n={count}", runs[peer], **extra)


def run_gates(repeats: int) -> None:
    """evreg compares 300 cases on three checks; DVC compares five aggregates."""
    dvc, evreg = tool("dvc", "dvc"), tool("evreg", "evreg")
    with scratch() as ours, scratch() as theirs, scratch() as home:
        env = environment(home)
        write_cases(ours, GATE_CASES)
        run = evreg_job(ours, None).argv
        expecting(0, measure(run, ours, env))
        regress(ours)
        expecting(0, measure(run, ours, env))

        git(theirs, "init", "-qb", "main")
        for args in ("config --global core.check_update false", "init -q"):
            expecting(0, measure([dvc, *args.split()], theirs, env))
        (theirs / "dvc.yaml").write_text("metrics:\n  - metrics.json\n")
        for branch, accuracy in (("main", 0.9), ("candidate", 0.8)):
            git(theirs, "switch", "-qC", branch)
            metrics = {"accuracy": accuracy, "recall": 0.8, "cost": 1.2, "p50": 210, "p95": 480}
            (theirs / "metrics.json").write_text(json.dumps(metrics))
            commit(theirs)

        rounds = [
            (
                expecting(1, measure([evreg, "gate", "HEAD", "main"], ours, env)),
                expecting(0, measure([dvc, "metrics", "diff", "HEAD", "main"], theirs, env)),
            )
            for _ in range(repeats + 1)
        ]
    for name, runs in zip(("evreg gate", "dvc metrics diff"), zip(*rounds[1:], strict=True), strict=True):
        summarise(name, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["cpu", "io", "gate"])
    parser.add_argument("--peers", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--cases", type=int, default=300, help="for the cpu benchmark")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leaves no peer running
    if args.benchmark == "gate":
        run_gates(args.repeats)
    else:
        served = args.benchmark == "io"
        run_suites(args.peers, IO_CASES if served else args.cases, args.repeats, served=served)


if __name__ == "__main__":
    main()
