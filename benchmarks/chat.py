"""Where the time of 1,000 chat calls of 200 ms, 64 at a time, goes.

python -m benchmarks.chat [--repeats N] [EVREG ...]

Several builds take turns, so that they meet the same load. The calls alone need 3.2 s.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from statistics import median

from benchmarks.cost import write
from benchmarks.peers.timing import HERE, commit, git, scratch

CALLS = 1000
PHASES = ("wall", "before the first request", "first request to last reply", "after the last reply", "CPU")


def _files(origin: str) -> dict[str, str]:
    system = {"chat": {"base_url": f"{origin}/v1"}, "model": {"id": "gpt-4o-mini"}, "concurrency": 64}
    cases = ({"input": f"What is {n} + 1?", "expected": str(n + 1)} for n in range(CALLS))
    return {
        ".evreg/config.yaml": json.dumps({"systems": {"bot": system}}),
        "suites/sums/suite.yaml": "cases: cases.jsonl\nchecks: [{type: equals}]",
        "suites/sums/cases.jsonl": "\n".join(map(json.dumps, cases)),
    }


def _seconds(evreg: Path, origin: str) -> list[float]:
    """One figure for each of `PHASES`."""
    with scratch() as folder:
        write(folder, _files(origin))
        git(folder, "init")
        git(folder, "config", "user.email", "bench@example.com")
        commit(folder)
        env = {"HOME": str(folder), "PATH": os.environ["PATH"]}
        started, cpu_before = time.monotonic(), sum(os.times()[2:4])
        subprocess.run([evreg.absolute(), "run"], cwd=folder, env=env, check=True, capture_output=True)
        wall, cpu = time.monotonic() - started, sum(os.times()[2:4]) - cpu_before
    with urllib.request.urlopen(f"{origin}/stats") as reply:
        seen = json.load(reply)
    assert (seen["requests"], seen["peak_in_flight"]) == (CALLS, 64), seen
    before = seen["first_request"] - started
    return [wall, before, seen["span_s"], wall - before - seen["span_s"], cpu]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs="*", type=Path, default=[Path(sys.executable).with_name("evreg")])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with subprocess.Popen([sys.executable, HERE / "mock_server.py"], stdout=subprocess.PIPE) as server:
        try:
            origin = f"http://127.0.0.1:{int(server.stdout.readline())}"
            rounds = [[_seconds(build, origin) for build in args.builds] for _ in range(args.repeats)]
        finally:
            server.terminate()
    print(f"| Median seconds | {' | '.join(PHASES)} |\n|---|{'---|' * len(PHASES)}")
    for build, runs in zip(args.builds, zip(*rounds, strict=True), strict=True):
        print(f"| {build} |", *(f"{median(phase):.2f} |" for phase in zip(*runs, strict=True)))


if __name__ == "__main__":
    main()
