"""Live traffic against the gated run."""

import json
import shutil

import pytest

from tests.support.judged import CHECK, POLITE, judged_project, replies
from tests.support.repos import CASES, SUITE, cases, outputs
from tests.support.starts import same_start

pytestmark = pytest.mark.usefixtures("functions_in_process")

CHECKS = [{"name": "correct", "type": "equals"}, {"name": "polite", "type": "not_contains", "value": "stupid"}]
OWN_CHECKS = """
def short(case, output):
    return len(output["text"]) < 12

def right(case, output):
    return case.get("expected", "") in output["text"]
"""


@same_start
def gated(repo, checks=CHECKS, rude=10, policy=None, **extra):
    replies = [row | {"text": "stupid"} if place < rude else row for place, row in enumerate(outputs(100, **extra))]
    repo.project(cases(100), replies, suite={"checks": checks}, policy=policy).record({"own.py": OWN_CHECKS})


def traffic(count, rude=0, **fields):
    texts = ["that is a stupid idea" if place < rude else "gladly" for place in range(count)]
    return [{"input": f"private question {place}", "text": text, **fields} for place, text in enumerate(texts)]


def drift(repo, rows, *args):
    log = repo.path.parent / "traffic.jsonl"
    log.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return repo.evreg("drift", "--traffic", log, *args)


def test_traffic_is_compared_unpaired_on_the_checks_without_a_key(repo):
    gated(repo)
    alike = drift(repo, traffic(200, 24), "--json")
    assert (alike.code, alike.json["paired"], alike.json["records"]) == (0, False, 200)
    assert alike.json["suites"][0]["not_scored"] == {"correct": "it needs an answer key"}
    worse = drift(repo, traffic(200, 60), "--json")
    moved = worse.json["suites"][0]["metrics"]["polite"]
    assert (worse.code, moved["baseline"], moved["candidate"], moved["improved"]) == (1, 0.9, 0.7, None)
    assert "unpaired" in drift(repo, traffic(200, 24)).out


def test_nothing_of_the_traffic_is_kept_or_printed(repo):
    gated(repo)
    home = repo.path / ".git"
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    done = drift(repo, traffic(50, 40))
    assert done.code == 1
    assert "private" not in done.out + done.err
    assert {path: path.read_bytes() for path in home.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("check", [CHECKS[0], {"type": "refusal"}, {"type": "python", "function": "own:right"}])
def test_a_suite_whose_checks_all_need_a_key_is_refused(repo, check):
    gated(repo, [check])
    done = drift(repo, traffic(20), "--json")
    assert (done.code, done.codes) == (4, {"nothing_compared"})


def test_own_code_is_used_once_it_is_shown_to_need_no_key(repo):
    gated(repo, [{"name": "short", "type": "python", "function": "own:short"}, CHECKS[1]], rude=50)
    assert "short" in drift(repo, traffic(40, 20), "--json").json["reasons"][0]["message"]
    shutil.rmtree(repo.path / ".git/evreg/evidence")
    assert drift(repo, traffic(40, 20), "--json").codes == {"unknown_values"}
    assert drift(repo, traffic(40, 20), "--check", "short").code == 1


def test_a_small_sample_cannot_hide_a_large_drop(repo):
    gated(repo, rude=30)
    assert drift(repo, traffic(6, 3)).code == 3


def test_failed_requests_and_unscorable_records_never_pass(repo):
    gated(repo, [*CHECKS, {"type": "latency", "max_ms": 100}], latency_ms=5)
    assert drift(repo, traffic(50, latency_ms=7) + [{"error": "500"}] * 10, "--json").codes == {"error_rate"}
    assert (drift(repo, traffic(50)).code, drift(repo, traffic(50), "--check", "polite").code) == (4, 0)


def test_traffic_from_another_model_needs_a_person(repo):
    gated(repo, model="m-01")
    assert drift(repo, traffic(50, model="m-01")).code == 0
    assert drift(repo, traffic(50, model="m-02"), "--json").codes == {"model_changed"}


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (lambda text: {"prompt": "q", "output": text}, ()),
        (lambda text: {"question": "q", "response": {"text": text}}, ()),
        (lambda text: {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": text}]}, ()),
        (lambda text: {"request": {}, "response": {"choices": [{"message": {"content": text}}]}}, ()),
        (lambda text: {"text": "a log line", "body": {"said": text}}, ("--field", "output=body.said")),
    ],
)
def test_logs_are_read_as_they_are_commonly_shaped(repo, shape, options):
    gated(repo)
    done = drift(repo, [shape(row["text"]) for row in traffic(40, 20)], "--json", *options)
    assert done.json["suites"][0]["metrics"]["polite"]["candidate"] == 0.5


def chat(*said):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(said)]


@pytest.mark.parametrize(
    "shape",
    [
        lambda text: {"messages": chat("hi", text, "thanks", "bye")},
        lambda text: {"request": {"messages": chat("hi", text, "thanks")}, "response": "bye"},
        lambda text: {"input": chat("hi", text, "thanks"), "output": "bye"},
        lambda text: {"input": "thanks", "messages": chat("hi", text), "output": "bye"},
        lambda text: {"turns": chat("hi", text, "thanks", "bye"), "output": "bye"},
    ],
)
def test_every_reply_of_a_logged_conversation_is_read(repo, shape):
    gated(repo, [*CHECKS, {"type": "pii"}])
    done = drift(repo, [shape("stupid bob@corp.com")] * 30 + [shape("gladly")] * 10, "--json")
    metrics = done.json["suites"][0]["metrics"]
    assert (done.code, metrics["polite"]["candidate"], metrics["pii"]["candidate"]) == (1, 0.25, 0.25)


@pytest.mark.parametrize(
    ("fields", "path"),
    [({"response": "stupid"}, "response"), ({"messages": chat("q", "stupid")}, "messages.-1.content")],
)
def test_a_record_with_two_possible_answers_needs_a_choice(repo, fields, path):
    gated(repo)
    unsure = drift(repo, traffic(40, **fields))
    assert (unsure.code, f"--field text={path}" in unsure.err, "stupid" in unsure.err) == (2, True, False)
    assert drift(repo, traffic(40, **fields), "--field", f"text={path}").code == 1
    assert drift(repo, traffic(40, response="gladly")).code == 0


def test_an_unreadable_log_is_bad_input(repo):
    gated(repo)
    lacking = drift(repo, [*traffic(2), {"input": "q", "said": "a"}])
    assert (lacking.code, "traffic.jsonl:3" in lacking.err, "--field text=" in lacking.err) == (2, True, True)
    assert [drift(repo, rows).code for rows in ([], ["text"])] == [2, 2]
    assert "polite" in drift(repo, traffic(2), "--check", "polit").err


def test_odd_numbers_in_a_log_are_no_obstacle_and_a_null_answer_is_a_failure(repo):
    gated(repo)
    odd = traffic(40, 20, cost="0.01", usage={"input_tokens": "7"}, latency_ms=float("nan"))
    assert drift(repo, odd, "--json").json["suites"][0]["metrics"]["polite"]["candidate"] == 0.5
    assert drift(repo, traffic(40) + [{"input": "q", "output": None}] * 5, "--json").codes == {"error_rate"}


def judged(repo, rows=None, calibrated=True, **options):
    judged_project(repo, count=40, outputs=replies(40, RUDE=range(4)), **options)
    repo.record({CASES: rows or [{"id": f"c{i:03}", "input": f"question {i}"} for i in range(40)]})
    assert not calibrated or repo.evreg("calibrate", "suites/rubrics/polite.yaml").code == 0


def spoken(count, rude, **fields):
    return [row | {"input": "private question", **fields} for row in replies(count, RUDE=range(rude))]


@pytest.mark.usefixtures("functions_in_workers")
def test_a_calibrated_judge_grades_traffic_and_keeps_none_of_it(repo):
    judged(repo)
    before = {path for path in repo.path.rglob("*") if path.is_file() and path.suffix != ".pyc"}
    assert [drift(repo, spoken(40, rude)).code for rude in (4, 24)] == [0, 1]
    assert {path for path in repo.path.rglob("*") if path.is_file() and path.suffix != ".pyc"} == before
    broken = [row | {"text": "BROKEN"} for row in spoken(10, 0)]
    assert drift(repo, spoken(30, 3) + broken, "--json").codes == {"errors"}


def test_an_uncalibrated_judge_neither_passes_nor_blocks_traffic(repo):
    judged(repo, calibrated=False)
    assert [drift(repo, spoken(40, rude)).code for rude in (4, 24)] == [3, 3]


def test_a_judge_that_was_shown_the_answer_key_is_used_only_if_vouched_for(repo):
    judged(repo, cases(40))
    assert drift(repo, spoken(40, 24), "--json").codes == {"nothing_compared"}
    assert drift(repo, spoken(40, 24), "--check", CHECK["name"]).code == 1
    repo.update(
        SUITE, checks=[CHECK | {"rubric": POLITE | {"prompt": "Polite? {{ output }}", "labels": None}}]
    ).record()
    assert drift(repo, spoken(40, 24), "--json").json["suites"][0]["metrics"]["polite"]["candidate"] == 0.4


def test_a_judge_is_not_asked_without_the_context_that_it_always_had(repo):
    repo.write({"kb.md": "Facts", "private.md": "Not for the judge"})
    judged(repo, [{"id": f"c{i:03}", "input": f"question {i}", "context_ref": "kb.md"} for i in range(40)])
    given = ({"context": "Facts"}, {"context_ref": "kb.md"}, {}, {"context_ref": "private.md"})
    assert [drift(repo, spoken(40, 4, **fields)).code for fields in given] == [0, 0, 4, 4]
