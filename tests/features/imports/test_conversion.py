"""From a tool's file to a suite, without a repository."""

import json

import pytest

from evreg.errors import DefinitionError
from evreg.features.imports.conversion import ImportOptions, convert
from evreg.features.imports.formats import read_exports
from evreg.features.imports.grader_files import GraderFiles
from tests.support.importing import EXPORTS
from tests.support.loading import MemoryTree

PROMPTFOO, INSPECT = "promptfoo-baseline.json", "inspect-baseline.json"
DEEPEVAL, PYDANTIC = "deepeval-baseline.json", "pydantic-evals-baseline.json"


@pytest.fixture
def suites_of(tmp_path, monkeypatch):
    monkeypatch.setattr(GraderFiles, "_scorer_modules", [])

    def read(text):
        (tmp_path / "results.json").write_text(text)
        (export,) = read_exports([tmp_path / "results.json"], GraderFiles(MemoryTree({})), {})
        return [split.suite for split in convert(export, "qa", ImportOptions())]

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
