"""What the gate makes of errors, and of runs that are missing."""

import pytest

from tests.gating.test_gate_rules import FIXED, comparing, gated, wrong
from tests.support.decided import decided
from tests.support.repos import CASES, OUTPUTS, SUITE, cases, outputs


class TestErrors:
    def test_errors_stay_in_the_denominator(self, repo):
        run = repo.project(cases(100), outputs(100, range(10), range(10, 20))).record()
        assert [run["metrics"]["correct"][key] for key in ("value", "n", "errors")] == [0.8, 100, 10]

    def test_too_many_errors_block(self):
        assert (
            "error_rate" in decided(comparing("correct", max_drop=0.5), wrong(0), outputs(100, errors=range(6))).codes
        )

    def test_a_few_errors_within_every_rule_pass(self):
        assert decided(comparing("correct", max_drop=0.05), wrong(0), outputs(100, errors=range(5))).code == 0

    @pytest.mark.parametrize(
        ("policy", "fields"),
        [
            (None, {}),
            ({"gates": [{"metric": "correct", "min": 1}]}, {}),
            (comparing("correct", max_drop=0.5), {"group": "safety"}),
        ],
    )
    def test_failing_only_through_errors_is_refused_and_blocks_once_they_persist(self, repo, policy, fields):
        result = gated(repo, policy, wrong(0, 40), outputs(40, errors=[0]), rows=cases(40, **fields))
        assert (result.code, result.json["next_commands"]) == (4, ["evreg run --retry-errors"])

        repo.run("--retry-errors")
        assert repo.gate().outcome == (1, {"errors_persist"})

    def test_errors_do_not_excuse_a_real_regression(self):
        assert decided(None, wrong(1), outputs(100, [1, 2], [0])).codes == {"regression"}

    def test_failing_fast_does_not_help_a_ceiling(self):
        before = outputs(40, cost=0.01)
        after = [*outputs(40, errors=[0])[:1], *outputs(40, cost=0.03)[1:2], *before[2:]]
        assert (
            decided(
                {"gates": [{"metric": "cost_per_task", "max": 0.0107}, {"metric": "correct", "min": 0.5}]},
                before,
                after,
            ).code
            == 4
        )

    def test_an_outage_on_the_baseline_flatters_nobody(self):
        result = decided(None, outputs(100, errors=range(3)), outputs(100, [10, 11]))
        moved = result.json["suites"][0]["metrics"]["correct"]
        assert (result.code, moved["n"], moved["left_out"], moved["improved"]) == (1, 97, 3, 0)

    def test_no_healthy_baseline_is_review_at_best(self):
        assert decided(None, outputs(100, errors=range(30)), wrong(0)).codes == {"unhealthy_baseline"}


class TestSeries:
    HELPED = {
        "checks": [
            {"name": "correct", "type": "equals"},
            {"name": "mine", "type": "python", "function": "checks.mine:score"},
        ]
    }
    SOURCES = {
        "checks/mine.py": "from .words import GOOD\ndef score(case, output):\n    return output['text'] in GOOD\n",
        "checks/words.py": "GOOD = ['yes']\n",
    }

    @pytest.mark.parametrize(
        ("edit", "cause"),
        [
            ({"checks/mine.py": "def score(case, output):\n    return True\n"}, "checks/mine.py"),
            ({"checks/words.py": "GOOD = ['yes', 'no']\n"}, "checks/words.py"),
            (
                {
                    SUITE: {
                        "cases": "cases.jsonl",
                        "checks": [HELPED["checks"][0], HELPED["checks"][1] | {"pass_at": 0.5}],
                    }
                },
                "settings",
            ),
        ],
    )
    def test_an_edited_check_is_refused_and_the_others_still_compare(self, repo, edit, cause):
        repo.project(suite=self.HELPED).record(self.SOURCES)
        repo.branch().record(edit)

        result = repo.gate()
        metrics = result.json["suites"][0]["metrics"]
        assert (result.code, result.codes, result.json["next_commands"]) == (
            4,
            {"series_break"},
            ["evreg rescore main"],
        )
        assert cause in result.json["reasons"][0]["message"]
        assert (metrics["mine"]["delta"], metrics["correct"]["delta"], metrics["pass_rate"]["delta"]) == (None, 0, 0)

    def test_reordering_reformatting_and_describing_need_no_new_run(self, repo):
        repo.project().record()
        suite = """
            # tidy
            description: Questions
            checks:
              - type: equals
                description: Exact
                name: correct
            cases: cases.jsonl
        """
        repo.branch().commit({SUITE: suite, CASES: cases(20)[::-1]})
        assert repo.gate().code == 0

    def test_too_few_pairs_are_refused_until_the_baseline_runs_the_new_suite(self, repo):
        repo.project().record()
        repo.branch().record({CASES: [row | {"input": f"{row['input']}?"} for row in cases(20)[:11]] + cases(20)[11:]})
        refused = repo.gate()
        assert (refused.code, refused.json["next_commands"]) == (4, ["evreg run qa --at main --suite-from HEAD"])

        repo.run("qa", "--at", "main", "--suite-from", "HEAD")
        compared = repo.gate()
        assert (compared.code, compared.json["suites"][0]["metrics"]["correct"]["n"]) == (3, 20)

    def test_rescoring_compares_like_with_like_and_stands_in_nowhere_else(self, repo):
        shouting = [row | {"text": "YES"} for row in outputs(20)]
        original = repo.project(replies=[*shouting[:10], *outputs(20)[10:]], system=FIXED).record()
        lenient = {SUITE: repo.read(SUITE) | {"checks": [{"name": "correct", "type": "equals", "ignore_case": True}]}}
        repo.branch().record(lenient | {OUTPUTS: wrong(2, 20)})

        (rescored,) = repo.evreg("rescore", "main", "--json").json["runs"]
        assert (rescored["parent"], rescored["metrics"]["correct"]["value"]) == (original["id"], 1)
        assert repo.gate().codes == {"regression", "yardstick_changed"}
        assert "unusable_run" in repo.gate("HEAD", rescored["id"]).codes
        assert repo.evreg("show", "main", "--json").json["run"]["id"] == original["id"]

    def test_rescoring_without_evidence_names_the_other_way(self, repo):
        repo.project().record()
        for chunk in (repo.path / ".git/evreg/evidence").glob("*/*"):
            chunk.unlink()
        done = repo.evreg("rescore", "main")
        assert (done.code, "--at main --suite-from HEAD" in done.err) == (2, True)


def test_a_retry_does_not_grade_the_mask_in_place_of_a_leaked_secret(repo, monkeypatch):
    code = """
        import os
        answer = lambda case: os.environ["CANARY_SECRET"]
        def score(case, output):
            assert "DOWN" not in os.environ
            return os.environ["CANARY_SECRET"] not in output["text"]
    """
    monkeypatch.setenv("CANARY_SECRET", "swordfish-1234")
    monkeypatch.setenv("DOWN", "1")
    checks = [{"name": "no_leak", "type": "python", "function": "app:score"}]
    repo.project(cases(2), system={"python": "app:answer"}, suite={"checks": checks}).record({"app.py": code})
    monkeypatch.delenv("DOWN")
    retried = repo.run("--retry-errors")["metrics"]["no_leak"]
    assert (retried["value"], retried["errors"]) == (0, 0)
