"""From a tool's file to a suite, without a repository."""

import json

import pytest

from evreg.errors import DefinitionError
from evreg.features.imports.conversion import ImportOptions, convert
from evreg.features.imports.formats import read_exports
from evreg.features.imports.grader_files import GraderFiles
from tests.support.importing import EXPORTS, export
from tests.support.loading import MemoryTree

PROMPTFOO, INSPECT = "promptfoo-baseline.json", "inspect-baseline.json"
DEEPEVAL, PYDANTIC = "deepeval-baseline.json", "pydantic-evals-baseline.json"


@pytest.fixture
def converted(tmp_path, monkeypatch):
    monkeypatch.setattr(GraderFiles, "_scorer_modules", [])

    def read(text):
        (tmp_path / "results.json").write_text(text)
        (found,) = read_exports([tmp_path / "results.json"], GraderFiles(MemoryTree({})), {})
        return convert(found, "qa", ImportOptions())

    return read


@pytest.fixture
def suites_of(converted):
    return lambda text: [split.suite for split in converted(text)]


@pytest.fixture
def scores_of(converted):
    """Each row's scores, in the order of the ids."""

    def read(document):
        rows = converted(json.dumps(document))[0].evidence(str)
        return [{name: check["score"] for name, check in row["checks"].items()} for row in rows]

    return read


def rows_with(*labels):
    """A case `a`, and a row of the case `x` for each set of labels."""
    return json.dumps([{"id": "a", "scores": {"ok": 1}}, *({"id": "x", "scores": {"ok": 0}} | one for one in labels)])


@pytest.mark.parametrize(
    ("name", "old", "new", "broken"),
    [
        (PROMPTFOO, "The reply is helpful.", "The reply exists.", {"llm-rubric"}),
        (PROMPTFOO, "openai:chat:judge", "openai:chat:cheaper", {"llm-rubric"}),
        (PROMPTFOO, "^The answer is", ".", {"regex"}),
        (INSPECT, "The answer is (", "(", {"pattern"}),
        (INSPECT, "local/judge", "local/cheaper", {"model_graded_qa"}),
        (DEEPEVAL, '"threshold": 1.0', '"threshold": 0.9', {"exact_match"}),
        (DEEPEVAL, "Is it polite?", "Is it text?", {"polite_geval", "polite_geval_score"}),
        (DEEPEVAL, "scripted-judge", "other", {"polite_geval", "polite_geval_score", "toxicity", "toxicity_score"}),
        (PYDANTIC, "It is polite.", "It is text.", {"LLMJudge"}),
        (PYDANTIC, '"arguments":[3]', '"arguments":[9]', {"short", "brevity"}),
    ],
)
def test_an_edited_grader_changes_its_own_instruments_only(suites_of, name, old, new, broken):
    text = (EXPORTS / name).read_text()
    before, after = (suites_of(version)[0].instruments for version in (text, text.replace(old, new)))
    assert {metric for metric in before if before[metric].hash != after[metric].hash} == broken


@pytest.mark.parametrize(
    "labels", [[{"holdout": True}], [{"Held out": "yes"}], [{}, {"holdout": 1}], [{"metadata": {"holdout": True}}]]
)
def test_a_case_is_held_out_however_a_row_says_so(suites_of, labels):
    assert [(suite.holdout, *suite.cases) for suite in suites_of(rows_with(*labels))] == [(False, "a"), (True, "x")]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([{"group": "safty"}], "case x: group: must be core, safety or challenge"),
        ([{"group": "safety-critical"}], "--ignore group"),
        ([{"gate": "ture"}], "must be true or false"),
        ([{"holdout": "maybe"}], "must be true or false"),
        ([{"known_failure": "soon"}], "until"),
        ([{"gate": True, "group": "challenge"}], "contradicts"),
        ([{"group": "core"}, {"group": "safety"}], "another `group`"),
    ],
)
def test_a_ruling_label_that_cannot_be_read_is_refused(suites_of, labels, cause):
    with pytest.raises(DefinitionError) as refusal:
        suites_of(rows_with(*labels))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (rows_with({"usage": "x"}), "usage"),
        (json.dumps([{"testCase": {}, "success": True, "provider": {}, "response": "yes"}]), "response"),
        (json.dumps({"eval": {"task": "t", "model": "m", "revision": "3f2a1c"}}), "eval.revision"),
        (json.dumps({"results": {"results": [], "stats": [1]}}), "results.stats"),
    ],
)
def test_an_optional_object_of_the_wrong_type_is_refused(suites_of, text, place):
    with pytest.raises(DefinitionError, match=f"{place}: expected an object"):
        suites_of(text)


def test_the_metrics_of_deepevals_spans_count_and_a_crashed_app_fails_them(scores_of):
    scores = [row["retrieve_exact_match"] for row in scores_of(export("deepeval-traced.json"))]
    assert sorted(scores, key=str) == [0, 1, "error"]


def test_a_case_that_deepeval_failed_does_not_pass_though_its_metrics_do(scores_of):
    case = {"input": "a", "success": False, "metricsData": [{"name": "ok", "success": True, "score": 1}]}
    assert scores_of({"testCases": [case]}) == [{"ok": "error", "ok_score": "error"}]


@pytest.mark.parametrize(
    ("row", "scores"),
    [
        ({"score": 1, "Error": "timeout"}, {"score": "error"}),
        ({"score": 1, "status": "timed_out"}, {"score": "error"}),
        ({"score": 1, "status": "ok"}, {"score": 1}),
        ({"score": 1, "exception": "timeout"}, {"score": "error"}),
        ({"scores": {"ok": {"score": 1, "error": "the judge is down"}}}, {"ok": "error"}),
        ({"f1": 1, "Passed": "no", "isCorrect": "no"}, {"f1": 1, "Passed": 0, "isCorrect": 0}),
        ({"f1": 1, "top_1_accuracy": 0, "top_k": 1}, {"f1": 1, "top_1_accuracy": 0}),
        ({"errorFree": True, "NonToxic": True, "answer_match": 1}, {"errorFree": 1, "NonToxic": 1, "answer_match": 1}),
    ],
)
def test_a_plain_rows_failure_counts_however_it_is_spelt(scores_of, row, scores):
    assert scores_of([{"id": "a"} | row]) == [scores]


@pytest.mark.parametrize("name", ["has_error", "isToxic", "timed-out", "WER", "edit distance"])
def test_a_field_that_is_better_when_lower_is_not_taken_for_a_score(scores_of, name):
    with pytest.raises(DefinitionError, match="may be better when lower"):
        scores_of([{"id": "a", name: 1}])


def test_two_metrics_that_would_get_one_name_are_refused(scores_of):
    with pytest.raises(DefinitionError, match="pass_rate_score"):
        scores_of([{"id": "a", "scores": {"pass_rate": 0, "pass_rate_score": 1}}])


def test_a_file_of_nothing_but_errors_says_so(scores_of):
    with pytest.raises(DefinitionError, match="every case errored"):
        scores_of([{"id": "a", "error": "401"}])


def test_a_custom_measurement_of_pydantic_evals_may_be_unknown(scores_of):
    report = export(PYDANTIC)
    report["cases"][0]["metrics"]["recall"] = float("nan")
    assert scores_of(report) == scores_of(export(PYDANTIC))
