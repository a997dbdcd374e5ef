"""How long each page of `evreg view` takes to open in Chromium, with 10,000 cases a run and 2,000 runs.

Run it with: python -m benchmarks.viewer FOLDER
The project is built in FOLDER, and used again if it is there.
"""

import random
import sys
import time
from pathlib import Path

from evreg.features.history.log import newest_runs
from evreg.workflows.session import Session
from evreg.workflows.sides import run_named
from tests.support.browser import chromium, served_by_process
from tests.support.judged import CHECK, judged_project
from tests.support.repos import CASES, OUTPUTS, SUITE, Repo

SIZE, RUNS, SEARCHED = 10_000, 2_000, 120
WORDS = [f"word{number}" for number in range(3000)]


def replies(seed: int) -> list[dict[str, object]]:
    """Answers of about 600 characters, a tenth of them wrong."""
    generator = random.Random(seed)

    def text() -> str:
        return ("RUDE no " if generator.random() < 0.1 else "yes ") + " ".join(generator.choices(WORDS, k=70))

    return [{"id": f"c{number}", "text": text(), "cost": 0.001} for number in range(SIZE)]


def add_history(repo: Repo) -> None:
    """A commit and a record for each run. The records repeat one real run's results, to save an hour of building."""
    real = run_named(Session(repo.path), "HEAD").record
    for number in range(RUNS - 7):
        # No page looks up the older runs by their inputs, so only the newer ones need commits of their own.
        if number >= RUNS - 7 - SEARCHED:
            repo.commit({"prompt.txt": f"version {number}"}, f"Edit the prompt, take {number}")
            session = Session(repo.path)
            own = {"commit": session.history.head(), "source_hash": session.project("HEAD").source_hash("qa")}
        else:
            session, own = Session(repo.path), {"commit": f"{number:040x}", "source_hash": f"{number:064x}"[::-1]}
        session.ledger.append(real.model_copy(update=own | {"system_hash": own["source_hash"]} | session.stamp()))


def build(folder: Path) -> None:
    repo = Repo.create(folder, "--initial-branch=main")
    repo.git("config", "user.email", "dev@example.com")
    repo.git("config", "user.name", "Dev")
    rows = [{"id": f"c{n}", "input": f"question {n}", "expected": "yes", "category": f"t{n % 12}"} for n in range(SIZE)]
    judged_project(repo, outputs=replies(0)).update(SUITE, checks=[{"name": "correct", "type": "contains"}, CHECK])
    repo.record({CASES: rows})
    add_history(repo)
    for number in (1, 2):  # each edit to the suite makes a history pair two runs case by case
        repo.record({CASES: rows[:-number]})
    assert repo.evreg("exp", "run", "-S", "model.id=small,medium,large").code == 0
    repo.branch().record({OUTPUTS: replies(1)})


def main(folder: Path) -> None:
    if not folder.exists():
        build(folder)
    run = next(newest_runs(Session(folder))).id
    pages = ["", "runs", "runs?page=40", "history?revision=main", f"case?run={run}&id=c5000", "experiments", "queues"]
    pages += [f"label?suite=qa&check=polite&run={run}"] * 2 + ["run?name=main", "compare?candidate=HEAD&baseline=main"]
    with served_by_process(Repo(folder)) as viewer, chromium() as browser:
        tab = browser.new_page()
        for page in pages:
            start = time.perf_counter()
            response = tab.goto(viewer.address(page), timeout=0)
            assert response and response.ok, page
            print(f"{time.perf_counter() - start:5.2f} s  /{page[:40]}")
        for typed in ("word17", "word17 word29"):
            start = time.perf_counter()
            tab.fill("[name=search]", typed)
            found = tab.inner_text("[role=status]")
            print(f"{time.perf_counter() - start:5.2f} s  search for {typed}: {found}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
