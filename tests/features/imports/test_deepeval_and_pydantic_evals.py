"""The sample files come from the real tools: see the make_*.py scripts beside them."""

import pytest

import evreg
from evreg.features.imports.formats import is_tool_output
from tests.support.importing import EXPORTS, export, gate_between, imported, refused, set_up, values
from tests.support.repos import POLICY

DEEPEVAL, PYDANTIC = "deepeval-baseline.json", "pydantic-evals-baseline.json"


@pytest.fixture
def project(repo):
    return set_up(repo, {POLICY: {"max_error_rate": 0.3}})


def test_deepevals_own_figures_carry_over(project):
    run, theirs = imported(project, EXPORTS / DEEPEVAL), export(DEEPEVAL)
    names = ("exact_match", "polite_geval", "toxicity", "short")
    assert values(run, *names) == [metric["passes"] / 8 for metric in theirs["metricsScores"]]
    assert values(run, "pass_rate", "error_rate", "latency_p50") == [theirs["testPassed"] / 8, 1 / 8, 250]
    assert values(run, "polite_geval_score") == pytest.approx([sum(theirs["metricsScores"][1]["scores"]) / 8])
    assert (run["model"]["id"], run["cost"]) == ("model-baseline", pytest.approx(0.008))
    rows = {(row.case, row.check): row for row in evreg.read_run(cwd=project.path)}
    assert (rows["sum-0", "polite_geval"].message, rows["sum-0", "short"].category) == ("It is rude.", "even")
    assert not any(case.startswith("test_case") for case, _ in rows)


def test_a_deepeval_conversation_is_one_case(project):
    assert values(imported(project, EXPORTS / "deepeval-conversation.json"), "pass_rate") == [1]
    assert {(row.input, row.output) for row in evreg.read_run(cwd=project.path)} == {('["Hello"]', "Good morning")}


def test_a_score_that_passes_below_its_threshold_is_inverted(project):
    older = export(DEEPEVAL)
    for case in older["testCases"]:
        case["metricsData"][2]["score"] = 1 - case["metricsData"][2]["score"]
    assert values(imported(project, {"run.json": older}), "toxicity", "toxicity_score") == [7 / 8, 7 / 8]


def test_pydantic_evals_failures_stay_in_the_denominator(project):
    run = imported(project, EXPORTS / PYDANTIC)
    # Of 8 cases, one is wrong, one's evaluator crashed and one's task failed.
    assert values(run, "EqualsExpected", "short", "pass_rate", "error_rate") == [6 / 8, 6 / 8, 5 / 8, 2 / 8]
    assert values(run, "brevity") == pytest.approx([0.8833333333333333 * 6 / 8])
    assert run["metrics"]["Contains"]["n"] == 2 and values(run, "tokens_per_task", "flip_rate") == [12, 0]
    assert any("'tone' is a label" in note for note in run["notes"])


@pytest.mark.parametrize(("tool", "metric"), [("deepeval", "exact_match"), ("pydantic-evals", "EqualsExpected")])
def test_the_gate_stops_a_regression_on_the_same_cases(project, tool, metric):
    files = [EXPORTS / f"{tool}-{side}.json" for side in ("baseline", "candidate")]
    result = gate_between(project, *files)
    assert result.code in (1, 3) and result.codes <= {"regression", "unconfirmed"}, result
    assert result.json["suites"][0]["metrics"][metric]["regressed"] == 6
    assert all(map(is_tool_output, files))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [(DEEPEVAL, '"threshold": 1.0', '"threshold": 0.0'), (PYDANTIC, '"arguments":["2"]', '"arguments":[""]')],
)
def test_loosening_one_cases_own_grader_is_not_a_pass(project, name, old, new):
    edited = (EXPORTS / name).read_text().replace(old, new, 1)
    assert gate_between(project, EXPORTS / name, {name: edited}).code in (3, 4)


def test_a_damaged_file_is_refused_with_the_place(project):
    assert "testCases.0.metricsData.0.name" in refused(project, {"a.json": {"testCases": [{"metricsData": [{}]}]}})
    assert "holds no results" in refused(project, {"b.json": {"name": "task", "cases": [], "failures": []}})
