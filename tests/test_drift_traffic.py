"""Live traffic against the gated run."""

import json
import shutil

import pytest

from tests.repos import cases, outputs

CHECKS = [{"name": "correct", "type": "equals"}, {"name": "polite", "type": "not_contains", "value": "stupid"}]
OWN_CHECKS = """
def short(case, output):
    return len(output["text"]) < 12

def right(case, output):
    return case.get("expected", "") in output["text"]
"""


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


def test_an_unreadable_log_is_bad_input(repo):
    gated(repo)
    lacking = drift(repo, [*traffic(2), {"input": "q", "said": "a"}])
    assert (lacking.code, "traffic.jsonl:3" in lacking.err, "--field text=" in lacking.err) == (2, True, True)
    assert [drift(repo, rows).code for rows in ([], ["text"])] == [2, 2]
    assert "polite" in drift(repo, traffic(2), "--check", "polit").err
