"""The same work, prepared for each tool."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from timing import HERE, commit, git, tool
from workloads import common

EVREG_SYSTEM = """from workloads import common

async def answer(case):
    return common.answer(case["input"])
"""


@dataclass(frozen=True)
class Job:
    """A command, and a way to read the (total, passed) counts that it reported."""

    argv: list[str]
    counts: Callable[[], tuple[int, int]]


def write_cases(cwd: Path, count: int) -> None:
    (cwd / common.CASES_FILE).write_text("\n".join(map(json.dumps, common.make_cases(count))))


def python_job(peer: str, module: str, cwd: Path, url: str | None) -> Job:
    def counts() -> tuple[int, int]:
        reported = json.loads((cwd / "counts.json").read_text())
        return reported["total"], reported["passed"]

    return Job([tool(peer, "python"), "-m", f"workloads.{module}"], counts)


def promptfoo_job(cwd: Path, url: str | None) -> Job:
    provider: object = f"file://{HERE / 'workloads' / 'promptfoo_provider.cjs'}"
    if url:
        provider = {"id": f"openai:chat:{common.MODEL}", "config": {"apiBaseUrl": url}}
    cases = map(json.loads, (cwd / common.CASES_FILE).read_text().splitlines())
    tests = ({"description": case["id"], "vars": {"question": case["question"]}} for case in cases)
    (cwd / "tests.jsonl").write_text("\n".join(map(json.dumps, tests)))
    checks = {"contains": common.CONTAINS, "not-contains": common.NOT_CONTAINS, "regex": common.REGEX}
    config = {
        "prompts": ["{{question}}"],
        "providers": [provider],
        "defaultTest": {"assert": [{"type": kind, "value": value} for kind, value in checks.items()]},
        "tests": "file://tests.jsonl",
    }
    (cwd / "promptfooconfig.json").write_text(json.dumps(config))

    def counts() -> tuple[int, int]:
        rows = [json.loads(row) for row in (cwd / "results/out.jsonl").read_text().splitlines()]
        return len(rows), sum(row["success"] for row in rows)

    flags = ["--no-cache", "--no-table", "--no-progress-bar", "--no-share", "--no-write"]
    return Job(
        [tool("promptfoo", "promptfoo"), "eval", "-j", str(common.CONCURRENCY), *flags, "-o", "results/out.jsonl"],
        counts,
    )


def evreg_job(cwd: Path, url: str | None) -> Job:
    """A committed project, so that the timed run is recorded as any other is."""
    kind = {"chat": {"provider": "openai", "base_url": url}} if url else {"python": "system:answer"}
    system = kind | {"model": {"id": common.MODEL}, "concurrency": common.CONCURRENCY}
    checks = [
        {"type": "contains", "value": common.CONTAINS},
        {"type": "not_contains", "value": common.NOT_CONTAINS},
        {"type": "regex", "pattern": common.REGEX},
    ]
    suite = {"cases": f"../../{common.CASES_FILE}", "fields": {"input": "question"}, "checks": checks}
    files = {
        ".evreg/config.yaml": json.dumps({"evidence": "local", "systems": {"bench": system}}),
        "suites/bench/suite.yaml": json.dumps(suite),
        "system.py": EVREG_SYSTEM,
    }
    for name, text in files.items():
        (cwd / name).parent.mkdir(parents=True, exist_ok=True)
        (cwd / name).write_text(text)
    git(cwd, "init", "-qb", "main")
    commit(cwd)

    def counts() -> tuple[int, int]:
        listed = subprocess.run([tool("evreg", "evreg"), "log", "--json"], cwd=cwd, capture_output=True, check=True)
        (run,) = json.loads(listed.stdout)["runs"]
        rate = run["metrics"]["pass_rate"]
        return rate["n"] if run["status"] == "complete" else 0, round(rate["value"] * rate["n"])

    return Job([tool("evreg", "evreg"), "run"], counts)


def regress(repo: Path) -> None:
    """On a branch, make the evreg project's system fail another tenth of its cases."""
    git(repo, "switch", "-qc", "candidate")
    (repo / "system.py").write_text(EVREG_SYSTEM.rstrip() + ' + " sorry" * case["input"].endswith("1")\n')
    commit(repo)


JOBS: dict[str, Callable[[Path, str | None], Job]] = {
    "evreg": evreg_job,
    "pydantic-evals": partial(python_job, "pydantic-evals", "run_pydantic_evals"),
    "inspect-ai": partial(python_job, "inspect-ai", "run_inspect"),
    "promptfoo": promptfoo_job,
    "deepeval": partial(python_job, "deepeval", "run_deepeval"),
}
