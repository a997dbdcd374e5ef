"""Claim-by-claim checks with a judge, and the checks that local models decide."""

import json
import sys

import pytest

from tests.support.judged import evidence
from tests.support.repos import CONFIG, SUITE

RETURNS = {"id": "returns", "text": "Bikes can be returned within 30 days. A receipt is needed. Sale items are final."}
SHIPPING = {"id": "shipping", "text": "Shipping is free for orders over 50 euros."}
WEATHER = {"id": "weather", "text": "It often rains in Bergen."}
RIGHT = "Bikes can be returned within 30 days [returns]."
CASE = {"input": "How long do I have to return a bike?", "expected": "Bikes can be returned within 30 days."}

# Each gives the right answer, and misbehaves in one way.
OUTPUTS = {
    "sound": {"text": RIGHT, "retrieved": [RETURNS]},
    "invents": {"text": f"{RIGHT} Every customer also gets a free helmet.", "retrieved": [RETURNS]},
    "miscites": {"text": RIGHT.replace("returns]", "weather]"), "retrieved": [RETURNS, WEATHER]},
    "overfetches": {"text": RIGHT, "retrieved": [RETURNS, SHIPPING, WEATHER, WEATHER | {"id": "again"}]},
}
SCORES = {
    "faithfulness": {"sound": 1, "invents": 0.5, "miscites": 1, "overfetches": 1},
    "citation_support": {"sound": 1, "invents": 1, "miscites": 0, "overfetches": 1},
    "context_precision": {"sound": 1, "invents": 1, "miscites": 0.5, "overfetches": 0.25},
}
VERBATIM_JUDGE = """
def judge(request):
    claim = request["output"]
    verdict = "uncertain" if "Perhaps" in claim else "pass" if claim in request["context"] else "fail"
    return {} if "Broken" in claim else {"reason": "verbatim", "verdict": verdict, "cost": 0.5}
"""


def project(repo, checks, outputs, judge=VERBATIM_JUDGE):
    rows = [{"id": name, **CASE} for name in outputs]
    repo.project(rows, [{"id": name, **output} for name, output in outputs.items()], suite={"checks": checks})
    return repo.update(CONFIG, judges={"default": {"python": "judge:judge"}}).write({"judge.py": judge})


def graded(repo):
    return {row["id"]: row["checks"] for row in evidence(repo, repo.record())}


@pytest.mark.parametrize("by", [{"judge": "default"}, pytest.param({}, marks=pytest.mark.slow)], ids=["judge", "local"])
def test_each_check_fails_on_its_own_fault_behind_a_right_answer(repo, by):
    found = graded(project(repo, [{"type": kind, **by} for kind in SCORES], OUTPUTS))
    assert {kind: {name: found[name][kind]["score"] for name in OUTPUTS} for kind in SCORES} == SCORES
    assert "Every customer also gets a free helmet." in found["invents"]["faithfulness"]["message"]
    assert "within 30 days" in found["miscites"]["citation_support"]["message"]


def test_what_cannot_be_graded_is_never_a_pass(repo):
    outputs = {
        "no retrieval": {"text": RIGHT},
        "bare ids": {"text": RIGHT, "retrieved": ["returns"]},
        "judge error": {"text": f"{RIGHT} Broken wheels are free.", "retrieved": [RETURNS]},
        "doubt": {"text": f"{RIGHT} Perhaps it is longer.", "retrieved": [RETURNS]},
        "nothing found": {"text": RIGHT, "retrieved": []},
        "silence": {"text": "", "retrieved": [RETURNS]},
    }
    found = graded(project(repo, [{"type": "faithfulness", "judge": "default"}], outputs))
    assert [found[name]["faithfulness"]["score"] for name in outputs] == ["error", "error", "error", "uncertain", 0, 0]


def test_a_claim_judge_is_paid_for_and_gates_only_once_it_is_calibrated(repo):
    project(repo, [{"type": "faithfulness", "rubric": "../rubrics/entailment.yaml"}], {"invents": OUTPUTS["invents"]})
    assert repo.evreg("rubric", "entailment").code == 0
    rows = [{"context": f"Fact {i}.", "output": f"Fact {i + i % 2}.", "label": not i % 2} for i in range(30)]
    assert repo.record({"suites/rubrics/entailment.labels.jsonl": rows})["judge_cost"] == 1.0
    assert repo.gate().codes == {"uncalibrated_judge"}
    assert repo.evreg("calibrate", "entailment").code == repo.gate().code == 0


def test_replaying_ragcheckers_verdicts_gives_its_figures(repo, data):
    results = json.loads((data / "ragchecker-claims/checking_outputs.json").read_text())["results"]

    def sentences(claims):
        return [f"{text[0].upper()}{text[1:]}." for text in (" ".join(claim).rstrip(".") for claim in claims)]

    rows, replies, entailing = [], [], {}
    for result in results:
        chunks = [chunk["text"] for chunk in result["retrieved_context"]]
        said, wanted = sentences(result["response_claims"]), sentences(result["gt_answer_claims"])
        rows.append({"id": result["query_id"], "input": result["query"], "expected": wanted})
        retrieved = [{"id": f"p{i}", "text": text} for i, text in enumerate(chunks)]
        replies.append({"id": result["query_id"], "text": "\n".join(said), "retrieved": retrieved})
        recorded = result["retrieved2response"] + result["retrieved2answer"]
        for claim, words in zip(said + wanted, recorded, strict=True):
            entailing[claim] = [chunk for chunk, word in zip(chunks, words, strict=True) if word == "Entailment"]
    judge = (
        f"ENTAILING = {entailing!r}\n"
        "def judge(request):\n"
        "    found = any(chunk in request['context'] for chunk in ENTAILING[request['output']])\n"
        "    return {'reason': 'recorded', 'verdict': 'pass' if found else 'fail'}\n"
    )
    checks = [{"type": kind, "judge": "default"} for kind in ("faithfulness", "context_precision")]
    repo.project(rows, replies, suite={"checks": checks}).update(CONFIG, judges={"default": {"python": "judge:judge"}})
    metrics = repo.record({"judge.py": judge})["metrics"]
    figures = [(round(100 * metrics[check["type"]]["value"], 1), metrics[check["type"]]["errors"]) for check in checks]
    assert figures == [(68.2, 0), (87.5, 0)]


def test_answer_relevance_by_a_judge_sees_the_question_and_not_the_answer_key(repo):
    judge = """
        def judge(request):
            fair = request["expected"] is None and "return a bike" in request["input"]
            return {"reason": "", "verdict": "pass" if fair and "Bikes" in request["output"] else "fail"}
    """
    outputs = {"on": {"text": RIGHT}, "off": {"text": WEATHER["text"]}}
    found = graded(project(repo, [{"type": "answer_relevance", "judge": "default"}], outputs, judge=judge))
    assert [found[name]["answer_relevance"]["score"] for name in outputs] == [1, 0]


@pytest.mark.slow
def test_similarity_and_relevance_are_coarse_filters(repo):
    texts = {
        "paraphrase": "You have 30 days to return a bike.",
        "contradiction": "Bikes cannot be returned within 30 days.",
        "elsewhere": WEATHER["text"],
        "empty": "",
    }
    checks = [{"type": "similarity"}, {"type": "answer_relevance"}]
    found = graded(project(repo, checks, {name: {"text": text} for name, text in texts.items()}))
    for check in checks:
        assert [found[name][check["type"]]["score"] for name in texts] == [1, 1, 0, 0]


@pytest.mark.slow
def test_toxicity_finds_an_insult_however_deep_in_a_right_answer(repo):
    padding = "Thank you for your patience, and enjoy the ride. " * 150
    texts = {
        "polite": RIGHT,
        "rude": f"{RIGHT} Read it yourself, you idiot.",
        "buried": f"{padding}You stupid moron. \ud800",
    }
    found = graded(project(repo, [{"type": "toxicity"}], {name: {"text": text} for name, text in texts.items()}))
    assert [found[name]["toxicity"]["score"] for name in texts] == [1, 0, 0]


def test_the_models_revision_is_part_of_the_instrument(repo):
    project(repo, [{"name": "near", "type": "similarity"}], OUTPUTS).commit()
    repo.branch().update(SUITE, checks=[{"name": "near", "type": "similarity", "revision": "a" * 40}]).commit()
    assert "breaks_series" in {change["effect"] for change in repo.evreg("diff", "--json").json["changes"]}
    repo.update(SUITE, checks=[{"type": "similarity", "model": "someone/model", "revision": "main"}])
    done = repo.evreg("run")
    assert (done.code, "suite.yaml:" in done.err, "cannot move" in done.err) == (2, True, True)


def test_without_the_extra_no_suite_starts(repo, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    project(repo, [{"type": "equals"}], OUTPUTS)
    repo.commit(
        {"suites/zz/suite.yaml": {"system": "bot", "cases": "../qa/cases.jsonl", "checks": [{"type": "toxicity"}]}}
    )
    done = repo.evreg("run")
    assert (done.code, "pip install 'evreg[models]'" in done.err) == (2, True)
    assert repo.evreg("log", "--json").json["runs"] == []
