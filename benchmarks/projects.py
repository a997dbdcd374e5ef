"""Projects of any size for the benchmark of every command.

Two runs are real: the first commit's and the candidate branch's. Those of the commits between them are copies of the
first with latencies of their own, written straight to the ledger, because making thousands takes too long.
"""

import json
import random
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import evreg
from benchmarks.peers.timing import commit, git
from evreg.hashing import digest_bytes
from evreg.ledger import layout
from evreg.ledger.contents import Objects, read_results, read_suite, result_rows
from evreg.ledger.ledger import encode_record
from evreg.models.records import Run
from evreg.project import inputs
from evreg.stats.summary import summarise
from evreg.workflows.session import Session

SYSTEM = """async def answer(case):
    return "We are sorry." if case["input"].endswith({wrong!r}) else "Your refund for " + case["input"][-10:]
"""
BOT = {"python": "app.bot:answer", "deps": ["app/"], "deterministic": True, "concurrency": 64}
CONFIG = {"evidence": "git", "systems": {"bot": BOT}}
CHECKS = [
    {"type": "contains", "value": "refund"},
    {"type": "not_contains", "value": "sorry"},
    {"type": "regex", "pattern": r"ORD-\d{6}"},
]
DOCS_EVERY = 5  # so often, a commit changes no input and has no run of its own


class Size(NamedTuple):
    cases: int
    commits: int
    slices: int


def _fast_import(repository: Path, branch: str, commits: Iterable[dict[str, bytes]]) -> None:
    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=repository, stdin=subprocess.PIPE) as importer:
        for number, files in enumerate(commits):
            header = (
                f"commit {branch}\ncommitter Bench <bench@example.com> {1_700_000_000 + number} +0000\ndata 4\nEdit\n"
            )
            importer.stdin.write((header + ("" if number else f"from {branch}^0\n")).encode())
            for path, content in files.items():
                importer.stdin.write(b"M 100644 inline %b\ndata %d\n%b\n" % (path.encode(), len(content), content))


def _copied_runs(session: Session, commits: list[str]) -> Iterator[dict[str, bytes]]:
    (first,) = session.ledger.load(Run, list(session.ledger.newest_first("run")))
    suite, generator = read_suite(session.ledger, first), random.Random(1)
    real = read_results(session.ledger, first, suite)
    for position, name in enumerate(commits, start=first.position + 1):
        objects, project = Objects(), session.project_at(name)
        source = project.source_hash("bench")
        changes = {"commit": name, "tree": project.tree.tree_id, "source_hash": source, "inputs_hash": source}
        changes["system_hash"] = inputs.system_hash("", project.system(project.suite("bench")), {})
        if len(real) <= 1000:  # a large suite's copies share the first run's results
            results = {
                case: (replace(sample, latency_ms=round(generator.lognormvariate(7, 0.4), 3)),)
                for case, (sample,) in real.items()
            }
            changes |= {"results": objects.add_rows(result_rows(results)), "metrics": summarise(suite, results)}
            changes["evidence"] = ()
        run = first.record.model_copy(update=changes)
        data = encode_record(run)
        entry = layout.Entry(position, run.kind, digest_bytes(data))
        files = {layout.object_path(digest): content for digest, content in objects.by_hash.items()}
        files |= dict.fromkeys((entry.log_path, *map(entry.index_path, run.index_keys())), layout.ENTRY_CONTENT)
        yield files | {layout.record_path(run.kind, entry.id): data}


def _add_history(repository: Path, count: int) -> None:
    paths = ["app/prompt.txt" if number % DOCS_EVERY else "docs/notes.md" for number in range(1, count)]
    _fast_import(repository, "refs/heads/main", ({path: b"%d\n" % number} for number, path in enumerate(paths)))
    git(repository, "reset", "--hard")
    session = Session(repository, fetch=False)
    commits = session.git.text("rev-list", "--reverse", "main").split()[1:]
    measured = [name for name, path in zip(commits, paths, strict=True) if path.startswith("app/")]
    _fast_import(session.ledger.store.path, layout.SHARED, _copied_runs(session, measured))
    git(session.ledger.store.path, "gc", "--quiet")


def build(repository: Path, size: Size) -> None:
    """Main has `size.commits` commits, and the branch `candidate` breaks another tenth of the cases."""
    cases = (
        {"id": f"c{n}", "input": f"What of my return for ORD-{n:06d}", "category": f"k{n % size.slices}", "source": "s"}
        for n in range(size.cases)
    )
    files = {
        ".evreg/config.yaml": json.dumps(CONFIG),
        ".gitignore": "__pycache__/\nreports/out/\nreports/card.md\n",
        "app/bot.py": SYSTEM.format(wrong=("0",)),
        "policies/release.yaml": json.dumps({"comparisons": [{"metric": "pass_rate", "max_drop": 0.01}]}),
        "reports/card.md.j2": '{{ table("bench") }}\n\n{{ table("bench", "pass_rate", by="category") }}\n',
        "suites/bench/suite.yaml": json.dumps({"cases": "cases.jsonl", "checks": CHECKS}),
        "suites/bench/cases.jsonl": "".join(json.dumps(case) + "\n" for case in cases),
    }
    files |= {f"lib/part{n // 20}/module{n}.py": f"NUMBER = {n}\n" for n in range(200)}
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    git(repository, "init", "-qb", "main")
    commit(repository)
    evreg.run(cwd=repository)
    _add_history(repository, size.commits)
    git(repository, "switch", "-qc", "candidate")
    (repository / "app/bot.py").write_text(SYSTEM.format(wrong=("0", "1")))
    commit(repository)
    evreg.run(cwd=repository)
