"""Recorded judges and people's labels from public data sets, through `evreg calibrate`."""

import json
import re

import pytest

from tests.support.chat_server import server
from tests.support.judged import LABELS, POLITE, calibrate, judged_project, verdict
from tests.support.repos import SUITE, read_jsonl

__all__ = ["server"]
pytestmark = pytest.mark.usefixtures("functions_in_process")

FENCED = r"(?s)<data-\w+>\n(.*?)\n</data-"
RECORDED_JUDGE = f"""
    import json, pathlib, re
    SAID = {{tuple(shown): reply for shown, reply in json.loads(pathlib.Path("recorded.json").read_text())}}
    def judge(request):
        return SAID[tuple(re.findall({FENCED!r}, request["input"]))]
"""
PAIRWISE = POLITE | {"kind": "pairwise"}
# Right in the original order, right when swapped, orders that agree, accuracy, kappa in the original order.
LLMBAR = {
    ("natural", "GPT-4/Vanilla"): (95, 96, 95, 0.955, 0.8977),
    ("natural", "GPT-4/CoT"): (94, 95, 91, 0.945, 0.8777),
    ("natural", "ChatGPT/Vanilla"): (80, 83, 71, 0.815, 0.6025),
    ("natural", "ChatGPT/CoT"): (70, 78, 64, 0.740, 0.4268),
    ("gptinst", "GPT-4/Vanilla"): (78, 81, 87, 0.864, 0.6961),
    ("gptinst", "GPT-4/CoT"): (75, 78, 83, 0.832, 0.6311),
    ("gptinst", "ChatGPT/Vanilla"): (25, 24, 57, 0.266, -0.4469),
    ("gptinst", "ChatGPT/CoT"): (28, 26, 54, 0.293, -0.3789),
}


def calibrated(repo, judge, rows):
    judged_project(repo, judge, rubric=PAIRWISE).update(SUITE, checks=[{"type": "equals"}]).commit({LABELS: rows})
    return calibrate(repo).json


def in_our_format(completion, judge):
    """The recorded replies answered the benchmark's own prompt. One that picks neither output stays as it is."""
    pattern = r"Output \(%s\) is better." if judge.endswith("CoT") else r"(?:^|\n) ?Output \(%s\)"
    letter = next((letter for letter in "ab" if re.search(pattern % letter, completion)), None)
    return verdict(letter.upper(), reason=completion) if letter else completion


@pytest.mark.parametrize(
    ("subset", "judge", "through"), [*((*key, "python") for key in LLMBAR), ("natural", "ChatGPT/CoT", "chat")]
)
def test_recorded_judges_get_llmbars_published_figures(repo, server, data, subset, judge, through):
    pairs = {row["id"]: row for row in read_jsonl(data / "llmbar-judges/pairs.jsonl") if row["subset"] == subset}
    recorded = {}
    for row in read_jsonl(data / "llmbar-judges/verdicts.jsonl"):
        if row["judge"] == judge and (pair := pairs.get(row["id"])):
            shown = (pair["output_1"], pair["output_2"])[:: -1 if row["swapped"] else 1]
            recorded[pair["input"], *shown] = in_our_format(row["completion"], judge)
    server.answer = lambda request: recorded[tuple(re.findall(FENCED, request.prompt))]
    repo.write({"recorded.py": RECORDED_JUDGE, "recorded.json": list(recorded.items())})

    rows = [row | {"output_a": row["output_1"], "output_b": row["output_2"]} for row in pairs.values()]
    report = calibrated(repo, server.spec() if through == "chat" else {"python": "recorded:judge"}, rows)
    original, swapped = report["orders"]["original"], report["orders"]["swapped"]
    counts = [
        round(share * len(pairs)) for share in (original["accuracy"], swapped["accuracy"], report["order_agreement"])
    ]
    assert (*counts, round(report["accuracy"], 3), round(original["kappa"], 4)) == LLMBAR[subset, judge]
    assert report["qualified"] == (report["accuracy"] > 0.8)


def test_pandalms_reviewers_agree_as_published(repo, data):
    rows = [
        {
            "id": row["idx"],
            "output_a": json.dumps(row["response1"]),
            "output_b": json.dumps(row["response2"]),
            "labels": {name: row[name] for name in ("annotator1", "annotator2", "annotator3")},
        }
        for row in read_jsonl(data / "pandalm-annotators/pairs.jsonl")
    ]
    report = calibrated(repo, None, rows)
    assert [round(pair["kappa"], 3) for pair in report["reviewers"]] == [0.852, 0.879, 0.862]
    assert (report["n"], report["label_counts"]) == (999, {"A": 422, "B": 472})
