"""The order of a labelling queue, and how answers are merged into a file of labels."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evreg.errors import UsageError
from evreg.features.judging.judgements import Judgement, judge_checks
from evreg.features.judging.label_files import Vote, save_votes
from evreg.features.judging.queue import in_labelling_order
from evreg.models.rubric import Rubric
from evreg.workflows.session import Session
from tests.support.judged import LABELS, POLITE, RUBRIC, judged_project


def judged(verdicts):
    return [Judgement(f"c{n}", RUBRIC, {"output": f"text {n}"}, verdict) for n, verdict in enumerate(verdicts)]


@given(st.lists(st.sampled_from(["pass", "fail", "uncertain", "error"]), max_size=40))
def test_a_queue_has_each_output_once_whatever_order_the_run_had(verdicts):
    items, rubric = judged(verdicts), Rubric(question="Is it polite?")
    ordered = in_labelling_order(items, rubric)
    assert sorted(item.case for item in ordered) == sorted(item.case for item in items)
    decided = len(verdicts) - verdicts.count("error")
    assert in_labelling_order(items[::-1], rubric)[:decided] == ordered[:decided]


def test_rare_failures_come_early_and_are_mixed_with_passes():
    first = in_labelling_order(judged(["pass"] * 500 + ["fail"] * 20), Rubric(question="Is it polite?"))[:40]
    verdicts = [item.verdict for item in first]
    assert verdicts.count("fail") == 20 and 5 < "".join(verdicts).count("passfail") < 20


def vote(repo, data, reviewer, answer):
    session = Session(repo.path)
    grader = judge_checks(session, "qa")["polite"].grader
    return save_votes(session, [Vote(Judgement("c1", RUBRIC, data), grader, reviewer, answer)])[0]


def test_other_lines_keep_their_bytes_and_the_label_follows_the_majority(repo):
    kept = '\ufeff{"output":  "é\u2028", "label": "pass"}\r\n\r\n{"output": "b", "label": "fail"}'.encode()
    judged_project(repo).commit({LABELS: kept})

    found = []
    for reviewer, answer in (("ana", "pass"), ("bo", "fail"), ("cy", "fail")):
        vote(repo, {"input": " ", "output": "\ud800"}, reviewer, answer)
        start, _, last = (repo.path / LABELS).read_bytes().removesuffix(b"\r\n").rpartition(b"\r\n")
        assert start == kept
        found.append(json.loads(last).get("label"))

    assert found == ["pass", None, "fail"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({RUBRIC: POLITE | {"labels": "polite.csv"}}, "only into JSONL"),
        ({RUBRIC: '{question: "Is it polite?"}'}, "names no file for its labels"),
    ],
)
def test_labels_that_calibrate_would_not_find_are_refused(repo, files, message):
    judged_project(repo).commit(files)
    with pytest.raises(UsageError, match=message):
        vote(repo, {"output": "text"}, "ana", "pass")
    assert repo.git("status", "--short") == ""
