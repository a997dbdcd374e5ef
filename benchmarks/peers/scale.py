"""How evreg's own cost grows with the ledger and with the suite. Prints one JSON line per measurement.

It imports evreg, so start it with the Python that install.sh put under $PEERS_DIR/evreg.
"""

import argparse
import json
import random
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jobs import evreg_job, regress, write_cases
from timing import Usage, environment, expecting, git, measure, scratch, summarise, tool

from evreg.hashing import digest, digest_bytes
from evreg.ledger import layout
from evreg.ledger.contents import Objects, result_rows
from evreg.ledger.ledger import encode_record
from evreg.stats.summary import summarise as metrics_of
from evreg.workflows.session import Session
from evreg.workflows.sides import open_side

LEDGER_CASES = 300
EXITS = {"run": 0, "gate HEAD main": 1, "diff HEAD main": 0}


def timed(command: str, repo: Path) -> Usage:
    return expecting(
        EXITS.get(command, 0), measure([tool("evreg", "evreg"), *command.split()], repo, environment(repo))
    )


def record_both_sides(repo: Path, cases: int) -> None:
    write_cases(repo, cases)
    evreg_job(repo, None)
    timed("run", repo)
    regress(repo)
    timed("run", repo)


def other_commits_runs(session: Session, count: int) -> Iterator[bytes]:
    """A fast-import stream, one commit a run. Each has its own inputs, latencies and failures."""
    side, generator = open_side(session, "main"), random.Random(1)
    real, first = side.measured(side.counted(("bench", False))), session.ledger.last_position(layout.SHARED) + 1
    for position in range(first, count + 1):
        results = {
            case: (
                replace(
                    sample,
                    latency_ms=round(generator.lognormvariate(7, 0.4), 3),
                    scores={name: score * (generator.random() > 0.02) for name, score in sample.scores.items()},
                ),
            )
            for case, (sample,) in real.results.items()
        }
        objects = Objects()
        names = {name: digest([name, position]) for name in ("commit", "tree", "inputs_hash", "source_hash")}
        stored = {"results": objects.add_rows(result_rows(results)), "metrics": metrics_of(real.suite, results)}
        run = real.run.model_copy(update=names | stored | {"evidence": ()})
        data = encode_record(run)
        entry = layout.Entry(position, run.kind, digest_bytes(data))
        files = {layout.record_path(run.kind, entry.id): data}
        files |= {layout.object_path(name): content for name, content in objects.by_hash.items()}
        files |= dict.fromkeys((entry.log_path, *map(entry.index_path, run.index_keys())), layout.ENTRY_CONTENT)
        yield f"commit {layout.SHARED}\ncommitter evreg <evreg@localhost> {position} +0000\ndata 3\nrun\n".encode()
        yield f"from {layout.SHARED}^0\n".encode() if position == first else b""
        for path, content in files.items():
            yield b"M 100644 inline %b\ndata %d\n%b\n" % (path.encode(), len(content), content)


def grow_ledger(repo: Path, runs: int) -> None:
    session = Session(repo, fetch=False)
    store = session.ledger.store.path
    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=store, stdin=subprocess.PIPE) as importer:
        assert importer.stdin
        importer.stdin.writelines(other_commits_runs(session, runs))
    git(store, "gc", "--quiet")


def first_fetch(repo: Path) -> dict[str, float]:
    """The bytes that a fresh one-branch clone holds under .git/evreg after its first gate."""
    with scratch() as remote, scratch() as clone:
        git(remote, "init", "-qb", "main", "--bare")
        for setting in ("uploadpack.allowFilter", "uploadpack.allowAnySHA1InWant"):  # as Git hosts have them
            git(remote, "config", setting, "true")
        git(repo, "push", str(remote), "main", "candidate")
        git(repo / ".git/evreg/ledger.git", "push", str(remote), layout.SHARED)
        git(clone, "clone", "--depth=1", "--branch=candidate", remote.as_uri(), ".")
        usage = timed("gate HEAD main", clone)
        fetched = sum(path.stat().st_size for path in (clone / ".git/evreg").rglob("*") if path.is_file())
        whole = sum(path.stat().st_size for path in remote.rglob("*.pack"))
    return {"wall_s": round(usage.wall_s, 2), "fetched_mb": round(fetched / 1e6, 2), "remote_mb": round(whole / 1e6)}


def compare(repos: dict[str, Path], commands: list[str], repeats: int) -> None:
    """The repositories take turns, so that a change in the machine's speed falls on both alike."""
    for command in commands:
        rounds = [[timed(command, repo) for repo in repos.values()] for _ in range(repeats)]
        for name, usages in zip(repos, zip(*rounds, strict=True), strict=True):
            summarise(f"{command}, {name}", usages)


def ledgers(runs: int, repeats: int) -> None:
    with scratch() as small, scratch() as large:
        for repo, size in ((small, 10), (large, runs)):
            record_both_sides(repo, LEDGER_CASES)
            grow_ledger(repo, size)
        print(json.dumps({"name": f"first gate in a fresh clone, {runs} runs"} | first_fetch(large)), flush=True)
        compare({"10 runs": small, f"{runs} runs": large}, ["gate HEAD main", "run"], repeats)


def suites(cases: int, repeats: int) -> None:
    with scratch() as small, scratch() as large:
        record_both_sides(small, cases // 10)
        record_both_sides(large, cases)
        compare({f"{cases // 10} cases": small, f"{cases} cases": large}, list(EXITS), repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["ledger", "suite"])
    parser.add_argument("--size", type=int, help="10,000 runs or 100,000 cases by default")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if args.benchmark == "ledger":
        ledgers(args.size or 10_000, args.repeats)
    else:
        suites(args.size or 100_000, args.repeats)
