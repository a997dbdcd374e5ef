"""A judge earns the right to gate, and loses it."""

import csv
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.chat_server import server
from tests.support.judged import (
    CHECK,
    LABELS,
    POLITE,
    RUBRIC,
    by_keyword,
    calibrate,
    judged_project,
    labels,
    ledger_text,
    replies,
)
from tests.support.repos import CASES, CONFIG, OUTPUTS, POLICY, SUITE, cases
from tests.support.starts import same_start

pytestmark = pytest.mark.usefixtures("functions_in_process")

__all__ = ["server"]
ANSWERS = {"type": "contains", "value": "answer"}
FLOOR = {"gates": [{"metric": "polite", "min": 0.9}], "comparisons": [{"metric": "polite", "max_drop": 0.1}]}


@same_start
def calibrated(repo, **project):
    judged_project(repo, **project).record()
    assert calibrate(repo).code == 0


@pytest.mark.parametrize(("rude", "code"), [(0, 0), (9, 1)])
def test_an_uncalibrated_judge_can_neither_pass_nor_block(repo, rude, code):
    judged_project(repo, policy=FLOOR).record()
    repo.branch().record({OUTPUTS: replies(10, RUDE=range(rude))})
    assert repo.gate().outcome == (3, {"uncalibrated_judge"})
    assert (calibrate(repo).code, repo.gate().code) == (0, code)
    assert "kappa 1.00, accuracy 100.0% on 30 labels" in repo.evreg("gate").out


def test_a_new_judge_starts_under_an_advisory_rule(repo):
    judged_project(repo, policy={"comparisons": [{"metric": "polite", "max_drop": 0, "advisory": True}]}).record()
    assert repo.gate().code == 0


def test_an_advisory_judge_stays_out_of_pass_rate(repo):
    advice = {"metric": "polite", "max_drop": 0, "advisory": True}
    judged_project(repo, policy={"gates": [{"metric": "pass_rate", "min": 0.9}], "comparisons": [advice]})
    repo.update(SUITE, checks=[CHECK, ANSWERS]).record()
    repo.branch().record({OUTPUTS: replies(10, RUDE=range(5))})
    calibrate(repo)
    assert repo.gate().code == 0


def test_a_baseline_that_is_mostly_uncertain_vouches_for_nothing(repo):
    calibrated(repo, outputs=replies(10, HMM=range(8)))
    repo.branch().record({OUTPUTS: replies(10, RUDE=range(8))})
    assert repo.gate().codes == {"unknown_values"}


def test_a_newly_required_check_that_holds_nothing_back_needs_no_ceremony(repo):
    early = {"type": "regex", "pattern": "[0-6]$", "required": True}
    judged_project(repo).update(SUITE, checks=[CHECK, early]).record()
    calibrate(repo)
    repo.branch().update(SUITE, checks=[CHECK, early, ANSWERS | {"required": True}]).record()
    assert repo.gate().code == 0


def test_a_fall_says_how_many_cases_a_required_check_kept_from_the_judge(repo):
    judged_project(repo).update(SUITE, checks=[CHECK, {"type": "not_contains", "value": "RUDE", "required": True}])
    repo.record()
    calibrate(repo)
    repo.branch().record({OUTPUTS: replies(10, RUDE=range(8))})
    assert "8 cases failed a required check, and went unjudged" in repo.gate().out


def test_a_newly_required_check_is_no_regression_of_the_judge_behind_it(repo):
    calibrated(repo)
    repo.branch().update(SUITE, checks=[CHECK, {"type": "regex", "pattern": "[0-6]$", "required": True}]).record()
    assert repo.gate().codes == {"series_break", "yardstick_changed"}
    assert repo.evreg("rescore", "main", "--if-needed").code == 0
    assert repo.gate().codes == {"yardstick_changed"}


@pytest.mark.parametrize(
    ("judge", "edited"),
    [
        ({"python": "judge:judge", "deps": ["words/"]}, "words/rude.txt"),
        ({"command": ["sh", "-c", "sh judge.sh"]}, "judge.sh"),
    ],
)
def test_a_judges_data_and_the_script_behind_its_shell_are_part_of_it(repo, judge, edited):
    judged_project(repo, judge).commit({edited: "one"})
    repo.branch().commit({edited: "two"})
    assert "breaks_series" in {change["effect"] for change in repo.evreg("diff", "--json").json["changes"]}


def test_a_calibration_expires(repo, monkeypatch):
    calibrated(repo, policy=FLOOR)

    class Later(datetime):
        @classmethod
        def now(cls, zone=UTC):
            return datetime.now(zone) + timedelta(days=181)

    monkeypatch.setattr("evreg.workflows.session.datetime", Later)
    result = repo.gate()
    assert (result.code, "180 days" in result.out) == (3, True)


def judge_settings(repo, **model):
    config = repo.read(CONFIG)
    config["judges"]["default"]["model"] |= model
    repo.write({CONFIG: config})


def serve_another(repo, server):
    server.served = "other"
    repo.write({OUTPUTS: replies(10, new=[1])})


EDITS = {
    "question": (4, lambda repo, server: repo.update(RUBRIC, question="Is it courteous?")),
    "criterion": (4, lambda repo, server: repo.update(RUBRIC, fail="It swears.")),
    "prompt": (4, lambda repo, server: repo.update(RUBRIC, prompt="Be kind. {{ output }}")),
    "parameters": (4, lambda repo, server: judge_settings(repo, params={"temperature": 1})),
    "model": (4, lambda repo, server: judge_settings(repo, id="scripted-2")),
    "served model": (4, serve_another),
    "description": (0, lambda repo, server: repo.update(RUBRIC, description="Manners.", version=2)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_what_breaks_a_judges_series(repo, server, edit):
    server.answer = by_keyword
    judged_project(repo, server.spec(), policy=FLOOR).record()
    calibrate(repo)
    code, change = EDITS[edit]
    change(repo.branch(), server)
    repo.record()
    result = repo.gate()
    assert (result.code, "series_break" in result.codes) == (code, code == 4)


def test_a_run_does_not_mix_cached_verdicts_with_a_newly_served_judges(repo, server):
    server.answer = by_keyword
    judged_project(repo, server.spec(), policy=FLOOR).record()
    server.served = "other"
    repo.branch().write({OUTPUTS: replies(10, new=[9])}).commit()
    repo.run("--concurrency", "1")
    assert repo.evreg("rescore", "main", "--no-cache").code == calibrate(repo).code == 0
    assert (repo.gate().codes, repo.evreg("verify").code) == ({"yardstick_changed"}, 0)


@pytest.mark.parametrize(
    ("words", "code"), [({"HMM": [1]}, 0), ({"HMM": [1, 2]}, 3), ({"HMM": [1], "RUDE": range(2, 8)}, 1)]
)
def test_uncertain_verdicts_need_a_person_only_if_they_could_change_the_outcome(repo, words, code):
    calibrated(repo, policy=FLOOR)
    repo.branch().record({OUTPUTS: replies(10, **words)})
    assert repo.gate().code == code


def test_editing_labels_to_flatter_a_judge_is_a_loosening(repo):
    missed = [{"id": f"m{i}", "output": f"sly {i}", "label": "fail"} for i in range(8)]
    judged_project(repo, policy=FLOOR).record({LABELS: labels() + missed})
    assert calibrate(repo).code == 1
    repo.branch().record({LABELS: labels()})
    assert calibrate(repo).code == 0
    result = repo.gate()
    assert (result.code, [change["effect"] for change in result.json["changes"]]) == (3, ["loosens"])


class TestQueue:
    @pytest.fixture(autouse=True)
    def judged(self, repo):
        rows = [row | {"high_impact": row["id"] == "c002"} for row in cases(20)]
        judged_project(repo, count=20, outputs=replies(20, HMM=[1], RUDE=[2, 3])).record({CASES: rows})

    def test_the_queue_holds_doubts_grave_failures_and_a_seeded_sample_but_no_verdict(self, repo):
        def queued(*options):
            assert repo.evreg("queue", "--passes", 4, "-o", "queue.jsonl", *options).code == 0
            return repo.read("queue.jsonl")

        rows = queued()
        chosen = {row["case"] for row in rows}
        assert (len(rows), chosen & {"c001", "c002", "c003"}) == (6, {"c001", "c002"})
        assert {name for row in rows for name in row} == {
            "id",
            "case",
            "rubric",
            "question",
            "input",
            "expected",
            "output",
            "label",
        }
        assert queued() == rows != queued("--seed", 1)

    def test_labels_come_back_from_a_spreadsheet_and_calibrate(self, repo):
        repo.evreg("queue", "--passes", 2, "-o", "queue.csv")
        with (repo.path / "queue.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        with (repo.path / "queue.csv").open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, delimiter=";")
            writer.writerow(["ID", "Output", "Label "])
            writer.writerows(
                [row["id"], "mangled", {"c001": "", "c002": "FAIL"}.get(row["case"], "yes")] for row in rows
            )

        assert repo.evreg("queue", "-o", "queue.csv").code == 2  # it would overwrite the labels
        merged = repo.evreg("label", "queue.csv", "--reviewer", "first", "--json").json
        assert (merged["files"][0]["added"], merged["blank"]) == (3, 1)
        assert repo.evreg("label", "queue.csv", "--reviewer", "first", "--json").json["files"][0]["unchanged"] == 3
        assert repo.evreg("label", "queue.csv", "--reviewer", "second").code == 0
        report = calibrate(repo).json
        assert (report["n"], report["accuracy"], report["reviewers"][0]["n"]) == (33, 1, 3)

    def test_a_bad_label_names_its_row_and_changes_nothing(self, repo):
        repo.evreg("queue", "--passes", 0, "-o", "queue.jsonl")
        first, second = repo.read("queue.jsonl")
        done = repo.write({"queue.jsonl": [first | {"label": "pass"}, second | {"label": "meh"}]}).evreg(
            "label", "queue.jsonl"
        )
        assert (done.code, "queue.jsonl:2" in done.err, repo.read(LABELS)) == (2, True, labels())


@same_start
def with_a_preference(repo, judge):
    pairs = [("kind", "RUDE", "A"), ("RUDE", "kind", "B")] * 15
    rows = [{"id": i, "output_a": f"{a} {i}", "output_b": b, "label": label} for i, (a, b, label) in enumerate(pairs)]
    repo.project(cases(10), replies(10, RUDE=range(5)), suite={"checks": [ANSWERS]})
    repo.update(CONFIG, judges={"default": {"python": "judge:prefer"}})
    repo.write({RUBRIC: POLITE | {"kind": "pairwise"}, LABELS: rows, "judge.py": judge})
    repo.record({POLICY: {"preferences": [{"rubric": "polite", "min": 0.5}]}})


class TestPrefer:
    JUDGE = """
import os
def prefer(request):
    assert "JUDGE_DOWN" not in os.environ
    a, b = request["output_a"], request["output_b"]
    return {"reason": "manners", "verdict": "A" if "FIRST" in a + b else "B" if "RUDE" in a else "A"}
"""

    @pytest.fixture(autouse=True)
    def baseline(self, repo):
        with_a_preference(repo, self.JUDGE)
        repo.branch()

    def test_both_orders_are_judged_and_disagreement_is_flagged(self, repo):
        repo.record({OUTPUTS: replies(10, RUDE=[0, 9], FIRST=[8])})
        (found,) = repo.evreg("prefer", "HEAD", "main", "--json").json["preferences"]
        counts = [found[name] for name in ("wins", "losses", "ties", "inconsistent", "win_rate")]
        assert (counts, found["interval"][0] < 0.65 < found["interval"][1]) == ([4, 1, 4, 1, 0.65], True)
        assert "c008" in repo.evreg("prefer").out and "manners" not in ledger_text(repo)
        assert repo.evreg("verify").code == 0

    @pytest.mark.parametrize(("rude", "code"), [(range(3), 0), (range(8), 1)])
    def test_a_policy_can_set_a_floor_on_the_win_rate(self, repo, rude, code):
        repo.record({OUTPUTS: replies(10, RUDE=rude)})
        assert repo.gate().codes == {"missing_preference"}
        assert repo.evreg("prefer").code == 0
        assert repo.gate().codes == {"uncalibrated_judge"}
        assert calibrate(repo).code == 0
        assert repo.gate().code == code

    def test_a_judges_outage_is_not_final(self, repo, monkeypatch):
        repo.record({OUTPUTS: replies(10)})
        with monkeypatch.context() as patch:
            patch.setenv("JUDGE_DOWN", "1")
            repo.evreg("prefer")
        assert calibrate(repo).code == 0
        assert repo.gate().json["next_commands"][0].startswith("evreg prefer")
        assert repo.evreg("prefer").code == repo.gate().code == 0

    def test_rewording_the_rubric_of_a_floor_needs_a_person(self, repo):
        repo.update(RUBRIC, question="Which is shorter?").record({OUTPUTS: replies(10)})
        assert repo.evreg("prefer").code == calibrate(repo).code == 0
        assert repo.gate().code == 3

    def test_a_win_rate_under_an_uncommitted_rubric_does_not_count(self, repo):
        repo.record({OUTPUTS: replies(10, RUDE=range(8))})
        repo.write({"judge.py": self.JUDGE + "# edited"})
        assert repo.evreg("prefer").code == calibrate(repo).code == 0
        repo.git("checkout", ".")
        assert repo.gate().codes == {"missing_preference"}
