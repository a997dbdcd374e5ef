"""What `gate --run` does about judges."""

import pytest

from tests.support.judged import CHECK, LABELS, POLITE, RUBRIC, judged_project, labels, replies
from tests.support.repos import CASES, CONFIG, OUTPUTS, POLICY, SUITE, cases
from tests.support.servers import serving

pytestmark = pytest.mark.usefixtures("functions_in_process", "ledger_in_packs")

FLOOR = {"gates": [{"metric": "polite", "min": 0.9}], "comparisons": [{"metric": "polite", "max_drop": 0.1}]}
KIND = POLITE | {"question": "Is it kind?"}
ANSWERS = {"name": "answers", "type": "contains", "value": "answer"}
BOT = "answer = lambda case: 'the answer to ' + case['id']"
FLAKY = """
import os, judge
def grade(request):
    assert os.environ.get("DOWN", "never") not in request["output"]
    return judge.judge(request)
"""
PREFERS = """
def prefer(request):
    return {"reason": "manners", "verdict": "B" if "RUDE" in request["output_a"] else "A"}
"""


def gate(repo, *options):
    return repo.gate("HEAD", "main", "--run", *options)


def test_gate_run_calibrates_the_commits_judge_on_the_commits_labels_and_only_once(repo):
    judged_project(repo, policy=FLOOR).record()
    repo.branch().record({OUTPUTS: replies(10, RUDE=range(9))})
    repo.write({LABELS: labels(1, 1)})
    assert gate(repo, "--dry-run").json["plan"]["judge_calls"] == 30
    first, second = gate(repo).json, gate(repo).json
    assert [(result["verdict"], result["calls"]["made"]) for result in (first, second)] == [("block", 30), ("block", 0)]


def test_a_calibration_during_an_outage_is_not_held_against_the_judge(repo, monkeypatch):
    judged_project(repo, {"python": "flaky:grade", "retries": 0}, policy=FLOOR).record({"flaky.py": FLAKY})
    repo.branch().record({OUTPUTS: replies(10, FINE=[1])})
    monkeypatch.setenv("DOWN", "RUDE")
    assert gate(repo).code != 0
    monkeypatch.delenv("DOWN")
    result = gate(repo).json
    assert (result["verdict"], result["calls"]["made"]) == ("pass", 15)


def test_a_new_judge_grades_an_output_that_both_sides_have_only_once(repo):
    unlabelled = {name: text for name, text in POLITE.items() if name != "labels"}
    judged_project(repo, rubric=unlabelled, policy=FLOOR).record()
    repo.branch().commit({RUBRIC: unlabelled | {"question": "Is it kind?"}, OUTPUTS: replies(10, FINE=[1])})
    assert gate(repo).json["calls"]["made"] == 11 + 1  # and the old judge grades the changed output


@pytest.mark.parametrize("main_has_run", [True, False])
@pytest.mark.parametrize(
    "edit",
    [{}, {RUBRIC: KIND}, {RUBRIC: KIND, "bot.py": f"{BOT} + '!'"}, {CASES: cases(5)}],
    ids=["nothing", "rubric", "rubric and app", "cases"],
)
def test_a_dry_run_plans_the_very_calls_that_are_then_made(repo, edit, main_has_run):
    system = {"python": "bot:answer", "deterministic": True, "deps": ["bot.py"]}
    judged_project(repo, count=3, policy=FLOOR, system=system).commit({"bot.py": BOT})
    if main_has_run:
        repo.run()
    repo.branch().commit(edit)
    assert gate(repo, "--dry-run").json["plan"]["calls"] == gate(repo).json["calls"]["made"]


def test_gate_run_pays_for_no_calibration_that_would_not_be_trusted(repo, signers):
    policy = FLOOR | {"trusted_runners": [signers["ci"].email]}
    judged_project(repo, policy=policy).commit({".evreg/allowed_signers": signers["ci"].entry})
    repo.run("--key", signers["ci"].key)
    repo.branch().commit({OUTPUTS: replies(10, FINE=[1])})
    repo.run("--key", signers["ci"].key)
    unsigned = gate(repo)
    assert (unsigned.json["calls"]["made"], "trusted runner" in unsigned.out) == (0, True)
    assert gate(repo, "--key", signers["ci"].key).code == 0


def test_gate_run_judges_the_pairs_for_a_preference_and_a_fresh_clone_only_the_new_pairs(repo, origin):
    pairs = [("kind", "RUDE", "A"), ("RUDE", "kind", "B")] * 15
    rows = [{"id": i, "output_a": f"{a} {i}", "output_b": b, "label": label} for i, (a, b, label) in enumerate(pairs)]
    repo.project(cases(10), replies(10), suite={"checks": [ANSWERS]})
    repo.update(CONFIG, judges={"default": {"python": "judge:prefer"}})
    repo.write({RUBRIC: POLITE | {"kind": "pairwise"}, LABELS: rows, "judge.py": PREFERS})
    repo.commit({POLICY: {"preferences": [{"rubric": "polite", "min": 0.4}]}})
    repo.git("push", "-q", "origin", "main")
    repo.branch().commit({OUTPUTS: replies(10, RUDE=range(4))})
    result = gate(repo)
    assert (result.codes, result.json["calls"]["made"]) == ({"gate_failed"}, 2 * 4 + 2 * 30)
    repo.publish()
    clone = origin.clone("job")
    clone.git("checkout", "-q", "change")
    clone.commit({OUTPUTS: replies(10, RUDE=range(5))})
    assert gate(clone).json["calls"]["made"] == 2


@pytest.mark.usefixtures("functions_in_workers")
@pytest.mark.parametrize(
    "judge",
    [{"python": "judge:missing"}, {"python": "down:judge", "retries": 0}],
    ids=["cannot start", "is down"],
)
@pytest.mark.parametrize(("advisory", "verdict"), [(True, "pass"), (False, "refused")])
def test_a_judge_that_is_out_stops_a_change_only_if_it_binds(repo, judge, advisory, verdict):
    policy = {"comparisons": [{"metric": "polite", "max_drop": 0.1, "advisory": advisory}]}
    judged_project(repo, judge, count=20, policy=policy, system={"python": "bot:answer"}).update(
        SUITE, checks=[ANSWERS, CHECK]
    )
    repo.commit({"down.py": "def judge(request): raise ConnectionError('503')", "bot.py": BOT})
    repo.branch().commit({"bot.py": f"{BOT}  # refactored"})
    assert gate(repo).json["verdict"] == verdict
    assert not advisory or gate(repo).json["calls"]["made"] == 0


def test_a_judge_that_is_down_is_not_asked_about_every_case(repo):
    asked = []

    def down(request, _):
        asked.append(request)
        return 503, "down", {"retry-after": 0}

    with serving(down) as url:
        judged_project(repo, {"http": url}, count=100, policy=FLOOR).commit()
        repo.branch().commit({OUTPUTS: replies(100, FINE=[1])})
        result = gate(repo)
    assert (result.json["verdict"], "503" in result.out) == ("refused", True)
    assert len(asked) < 100, len(asked)
