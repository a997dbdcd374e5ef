"""With a deterministic model, any sequence of edits gets the same results and verdict with reuse as without."""

import os
import random
import shutil
from dataclasses import replace

import pytest

from evreg.ledger.contents import read_results, read_suite
from evreg.workflows.session import Session
from evreg.workflows.sides import open_side
from tests.support.support_bot import EDITS, SupportBot, model_says
from tests.systems.recording import simulated

SEEDS = range(1, int(os.environ.get("EVREG_TEST_SEEDS", "2")) + 1)
STEPS = 5
MORE_EDITS = {
    "undo every fault": lambda bot, _: replace(bot, misparses=False, guesses=False, wrong_page=None),
    "back to the first prompt": lambda bot, _: replace(bot, wording=0),
    "one case fewer": lambda bot, _: replace(bot, cases=bot.cases - 1),
}


def test_replaying_changes_no_verdict_in_the_simulator():
    assert not list(simulated.counterexamples(range(12)))


def verdict_and_scores(repo):
    verdict = repo.gate("HEAD", "main", "--run").json["verdict"]
    session = Session(repo.path)
    run = open_side(session, "HEAD").counted(("support", False))
    results = read_results(session.ledger, run, read_suite(session.ledger, run))
    outputs = {row["id"]: row["output"]["text"] for row in session.evidence.rows(run)}
    return verdict, outputs, {case: [sample.scores for sample in samples] for case, samples in results.items()}


def without_reuse(repo, folder):
    twin = repo.copy(folder)
    shutil.rmtree(folder / ".git/evreg")
    twin.run("--at", "main", "--no-cache")
    twin.run("--no-cache")
    return verdict_and_scores(twin)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_reuse_changes_no_output_score_or_verdict(repo, model, tmp_path, seed):
    chance, model.says = random.Random(seed), model_says
    edits = EDITS | MORE_EDITS
    repo.record((main := SupportBot(cases=12)).evreg_files())
    bot, saved = main, 0
    repo.branch()
    model.take()
    for step in range(STEPS):
        names = chance.sample(sorted(edits), chance.randint(1, 3))
        for name in names:
            bot = edits[name](bot, chance)
        repo.commit(bot.evreg_files())
        with_reuse = verdict_and_scores(repo)
        saved -= model.take()
        assert with_reuse == without_reuse(repo, tmp_path / f"twin{step}"), names
        saved += model.take()
        if (fate := chance.choice(["merge", "abandon", "go on"])) == "merge":
            repo.git("branch", "-f", "main")
            main = bot
        if fate != "go on":
            repo.git("checkout", "-q", "-b", f"change{step}", "main")
            bot = main
    assert saved > 0
