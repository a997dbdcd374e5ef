"""Time the commands on projects of several sizes, and print a Markdown table: python -m benchmarks.commands"""

import argparse
import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.peers.timing import QUIET, Usage, git, measure, scratch
from benchmarks.projects import Size, build

SIZES = {
    "small": Size(cases=300, commits=10, slices=8),
    "long": Size(cases=300, commits=2500, slices=8),
    "medium": Size(cases=10_000, commits=100, slices=100),
    "large": Size(cases=100_000, commits=10, slices=1000),
}
# In an order in which each can run, with the exit codes that mean it did its work.
COMMANDS = {
    "gate HEAD main": {1},
    "gate HEAD main --run": {1},
    "confirm HEAD main": {0},
    "diff HEAD main": {0},
    "log": {0},
    "log --metric pass_rate": {0},
    "log --metric pass_rate --all": {0},
    "show": {0},
    "show --case c1": {0},
    "report HEAD main": {0},
    "power": {0},
    "drift": {0, 4},
    "lint": {0},
    "coverage": {0},
    "card": {0},
    "trace reports/card.md": {0},
    "export -f csv": {0},
    "verify": {0},
    "run --dry-run": {0},
    "run --if-needed": {0},
    "rescore main --if-needed": {0},
    "promote main --to production": {0},
    "status": {0},
    "exp run -S model.id=a,b --limit 100": {0},
    "exp show main HEAD": {0},
    "purge --older-than 1y --reason Test --dry-run": {0},
    "python: evreg.gate('HEAD', 'main')": {0},
    "python: evreg.read_run('HEAD')": {0},
    "push": {0},
    "pull": {0},
    "run": {0},
    "import ../scores.jsonl --suite imported": {0},
    "add-case --input Hello --reason Test --source test --dry-run": {0},
}


def _timed(evreg: Path, command: str, repository: Path) -> Usage:
    env = QUIET | {"HOME": str(repository.parent), "LANG": "C.UTF-8", "PATH": os.environ["PATH"]}
    argv = [str(evreg), *shlex.split(command)]
    if command.startswith("python: "):
        argv = [str(evreg.with_name("python")), "-c", f"import evreg; {command.removeprefix('python: ')}"]
    usage = measure(argv, repository, env)
    if usage.exit_code not in COMMANDS[command]:
        raise SystemExit(f"`{evreg} {command}` exited {usage.exit_code}:\n{usage.output}")
    return usage


def _copy(project: Path, folder: Path, size: Size) -> Path:
    """With a remote of its own, so that no measurement changes the project that was built."""
    repository = Path(shutil.copytree(project, folder / "project", symlinks=True))
    git(repository, "status")  # a copy's index is out of date
    git(folder, "init", "-qb", "main", "--bare", "remote.git")
    git(repository, "remote", "add", "origin", (folder / "remote.git").as_uri())
    git(repository, "push", "-q", "origin", "main")
    rows = ({"id": f"c{n}", "output": "yes", "scores": {"correct": n % 2}} for n in range(size.cases))
    (folder / "scores.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return repository


def _cell(usages: list[Usage], cpu: bool) -> str:
    seconds = median(usage.cpu_s if cpu else usage.wall_s for usage in usages)
    return f"{seconds:.2f} s, {median(usage.rss_mib for usage in usages):.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--only", nargs="+", default=[""], help="time only the commands that start like these")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="CPU time, which a busy machine affects less")
    parser.add_argument("--keep", type=Path, help="build the projects in this folder, or use those that are there")
    parser.add_argument("--evreg", type=Path, default=Path(sys.executable).with_name("evreg"), help="another build")
    args = parser.parse_args()
    rows: dict[str, list[str]] = {command: [] for command in COMMANDS if command.startswith(tuple(args.only))}
    for name in args.sizes:
        with scratch() as folder:
            if not (project := (args.keep or folder) / name).exists():
                build(project, SIZES[name])
            repository = _copy(project, folder, SIZES[name])
            for command, cells in rows.items():
                cells.append(_cell([_timed(args.evreg, command, repository) for _ in range(args.repeats)], args.cpu))
                print(f"{name}: {command}: {cells[-1]}", file=sys.stderr)
    print(f"| Command | {' | '.join(args.sizes)} |\n|---|{'---|' * len(args.sizes)}")
    for command, cells in rows.items():
        print(f"| `{command}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
