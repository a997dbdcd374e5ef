"""When a stored reply is used, and when the model is called after all."""

import subprocess
import time
from datetime import timedelta
from itertools import count
from unittest import mock

import pytest

from evreg.models.records import Run
from evreg.systems.recording import store
from evreg.workflows.session import Session
from tests.support.repos import CASES, CONFIG, POLICY, cases

pytestmark = pytest.mark.usefixtures("ledger_in_packs")

CLIENT = """
import json, os, threading, urllib.request
def post(route, timeout=9, **body):
    request = json.dumps({"model": "gpt-4o-mini", **body}).encode()
    return urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + route, request, timeout).read()
def ask(text, **more):
    reply = post("/chat/completions", messages=[{"role": "user", "content": text}], **more)
    return json.loads(reply)["choices"][0]["message"]["content"]
"""
ASKS = 'ask(case["input"])'


def app(expression, comment=""):
    return {"app.py": f"{CLIENT}\ndef answer(case):\n    return {expression}\n# {comment}\n"}


@pytest.fixture
def main(repo, model):
    def record(expression=ASKS, **suite):
        repo.project(cases(3), system={"python": "app:answer"}, suite=suite)
        run = repo.record(app(expression))
        repo.branch()
        model.take()
        return run

    return record


def change(repo, files):
    repo.commit(files)
    return repo.run("--if-needed")


def rows(repo, run):
    session = Session(repo.path)
    return list(session.evidence.rows(session.ledger.by_prefix(Run, run["id"])))


def texts(repo, run):
    return [row["output"]["text"] for row in rows(repo, run)]


def test_only_requests_that_differ_are_sent_and_the_rest_name_mains_samples(repo, model, main):
    first = main()
    second = change(repo, app('ask(case["input"] + "?" * (case["id"] == "c001")).upper() + "!"'))
    assert (model.take(), second["calls"], texts(repo, second)) == (1, {"made": 1, "reused": 2}, ["YES!"] * 3)
    assert [row.get("replays") for row in rows(repo, second)] == [[first["id"], 0], None, [first["id"], 0]]
    assert (second["reused_from"], repo.evreg("verify").code) == ([first["id"]], 0)
    assert f"reused from run {first['id'][:12]}" in repo.evreg("show", second["id"], "--case", "c000").out


def test_repeats_and_equal_requests_within_a_case_keep_their_own_replies(repo, model, main):
    numbers = count()
    model.says = lambda body: f"{next(numbers)} "
    first = main('ask("same") + ask("same")', repeats=2)
    assert texts(repo, change(repo, app('ask("same") + ask("same")', "refactored"))) == texts(repo, first)
    assert (len(set(" ".join(texts(repo, first)).split())), model.take()) == (12, 0)


def test_a_case_with_calls_from_two_commits_is_replayed_from_the_one_that_has_them_all(repo, model, main):
    main()
    first = change(repo, app(f'{ASKS} and ask("more")'))
    second = change(repo, app(f'{ASKS} and ask("more")', "amended"))
    assert (model.take(), {row["replays"][0] for row in rows(repo, second)}) == (3, {first["id"]})


def test_a_dry_run_counts_as_many_model_calls_for_an_answer_as_the_last_run_made(repo, main):
    main(f'{ASKS} and ask("more")')
    assert repo.evreg("run", "--dry-run", "--json").json["system_calls"] == 6


def test_a_plain_run_and_no_cache_call_afresh(repo, model, main):
    main()
    repo.record(app(ASKS, "one"))
    repo.commit(app(ASKS, "two"))
    repo.run("--if-needed", "--no-cache")
    assert model.take() == 6


@pytest.mark.parametrize(
    "expression",
    [
        'ask(case["input"], tools=[{"type": "web_search"}])',
        '(lambda got: [thread := threading.Thread(target=lambda: got.append(ask("x"))), thread.start(), thread.join()] and got[0])([])',  # noqa: E501
        'post("/chat/completions", stream=True, messages=[]) and "yes"',
    ],
    ids=["a provider's own tool", "the app's own thread", "an unfinished stream"],
)
def test_what_cannot_be_recorded_safely_is_called(repo, model, main, expression):
    model.events = 1
    main(expression)
    run = change(repo, app(expression, "refactored"))
    assert (model.take(), run["calls"], run["metrics"]["correct"]["value"]) == (3, {"made": 3, "reused": 0}, 1)
    assert not any(row.get("replays") for row in rows(repo, run))


def test_a_reply_on_which_the_app_failed_is_asked_for_again(repo, model, main):
    model.says = lambda body: "no JSON"
    main(f"json.loads({ASKS})")
    model.says = lambda body: '"yes"'
    assert repo.run("--retry-errors")["metrics"]["correct"]["value"] == 1


def test_a_case_whose_fresh_call_cites_a_replayed_one_is_run_again(repo, model, main):
    chained = (
        'post("/responses", input={!r}, previous_response_id=json.loads(post("/responses", input="a"))["id"]) and "yes"'
    )
    main(chained.format("b"))
    assert change(repo, app(chained.format("b"), "refactored"))["calls"] == {"made": 0, "reused": 6}
    run = change(repo, app(chained.format("c")))
    assert (model.take(), run["calls"], run["metrics"]["correct"]["value"]) == (6, {"made": 6, "reused": 0}, 1)


def test_a_reply_that_took_longer_than_a_new_time_out_is_not_replayed(repo, model, main):
    model.seconds = 0.2
    main()
    repo.update(CONFIG, systems={"bot": {"python": "app:answer", "retries": 0}})
    assert change(repo, app('ask(case["input"], timeout=0.05)'))["metrics"]["error_rate"]["value"] == 1


EMBEDS = 'post("/embeddings", input=case["input"])'
BEDROCK = (
    '__import__("botocore.session").session.Session().create_client("bedrock-runtime", "eu-west-1", '
    'endpoint_url=os.environ["OPENAI_BASE_URL"], aws_access_key_id="a", aws_secret_access_key="b")'
    '.invoke_model(modelId="m", body="{}")'
)


@pytest.mark.parametrize(
    ("expression", "made"),
    [(EMBEDS, 0), (f'{ASKS} and post("/api/chat", messages=[])', 3), (f"{ASKS} and {BEDROCK}", 3)],
    ids=["in its own process", "with Ollama", "with Bedrock"],
)
def test_an_app_that_generates_unrecorded_is_no_replay_and_its_usage_is_unknown(
    repo, model, main, monkeypatch, expression, made
):
    monkeypatch.setattr("tests.support.model_server._gemini", lambda *_: {})  # its reply on any other route
    main(f'{expression} and "yes"')
    run = change(repo, app(f'{expression} and "yes"', "refactored"))
    assert (model.take(), run["calls"], run["cost"]) == (made, {"made": made, "reused": 3}, None)
    assert (run["metrics"]["correct"]["value"], run["metrics"]["tokens_per_task"]["value"]) == (1, None)
    assert not any(row.get("replays") for row in rows(repo, run))


def test_a_case_that_ends_after_retrieval_is_a_replay_with_a_cost_if_others_are_seen_to_generate(repo, main):
    abstains = f'{EMBEDS} and ({ASKS} if case["id"] == "c002" else "unsure")'
    main(abstains)
    run = change(repo, app(abstains, "refactored"))
    assert run["metrics"]["cost_per_task"]["n"] == sum("replays" in row for row in rows(repo, run)) == 3


CEILING = {"gates": [{"metric": "latency_p50", "max": 900}]}


@pytest.mark.parametrize(
    "policy",
    [{}, {"comparisons": [{"metric": "latency_p50", "max_rise": "50%"}]}, CEILING, CEILING | {"stage": "release"}],
)
def test_a_replayed_call_keeps_its_latency(repo, model, main, policy):
    model.seconds = 0.2
    main()
    run = change(repo, app(ASKS, "refactored") | {POLICY: policy})
    assert model.take() == 0 and run["metrics"]["latency_p50"]["value"] >= 200
    assert not policy or run["duration_s"] >= 0.2


def test_once_another_model_is_served_none_of_the_old_ones_replies_stay_in_use(repo, model, main):
    main()
    model.served, model.says = "gpt-4o-mini-next", lambda body: "no"
    run = change(repo, {CASES: cases(4)})
    assert (run["served_models"], run["metrics"]["correct"]["value"]) == (["gpt-4o-mini-next"], 0)
    assert (model.take(), run["calls"]) == (4, {"made": 4, "reused": 0})
    repo.git("checkout", "-q", "-b", "other", "main")
    assert change(repo, app(ASKS, "refactored"))["calls"] == {"made": 3, "reused": 0}


def damage(repo, run, monkeypatch):
    for path in (repo.path / ".git/evreg/evidence").glob("*/*"):
        path.write_bytes(path.read_bytes().replace(b"yes", b"no!"))


def expire(repo, run, monkeypatch):
    monkeypatch.setattr(store, "LIFETIME", timedelta(0))


def purge(repo, run, monkeypatch):
    assert repo.evreg("purge", run["id"], "--reason", "asked to").code == 0


def distrust(repo, run, monkeypatch):
    monkeypatch.setenv("CI", "true")


@pytest.mark.parametrize("spoil", [damage, expire, purge, distrust])
def test_a_damaged_expired_purged_or_untrusted_run_is_not_built_on(repo, model, main, monkeypatch, spoil):
    spoil(repo, main(), monkeypatch)
    assert change(repo, {CASES: cases(4)})["calls"] == {"made": 4, "reused": 0}
    assert model.take() == 4


def test_another_open_branchs_replies_are_not_used(repo, model, main):
    main()
    change(repo, app('ask("new")'))
    repo.git("checkout", "-q", "-b", "other", "main")
    assert change(repo, app('ask("new")', "on another branch"))["calls"]["reused"] == 0


def test_a_fresh_clone_reuses_replies_whose_requests_are_nowhere_in_the_remote(repo, origin, model, main, monkeypatch):
    marker = "PLANTED-" + "MARKER"
    model.says = lambda body: body["messages"][0]["content"]
    guarded = 'ask("planted-marker".upper()) and "yes"'
    main(guarded)
    repo.git("checkout", "-q", "main")
    repo.publish()
    everything = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=origin.path)
    assert b'"reply"' in everything and marker.encode() not in everything
    clone = origin.clone("job").branch()
    assert change(clone, app(guarded, "refactored"))["calls"] == {"made": 0, "reused": 3}


def test_an_edited_context_file_pays_only_for_its_own_case(repo, model):
    rows = [row | {"context_ref": f"kb/{number}.md"} for number, row in enumerate(cases(3))]
    repo.project(rows, system={"python": "bot:answer", "deps": ["bot.py"]})
    repo.record(
        {"bot.py": "answer = lambda case: case['context']", **{f"kb/{number}.md": "yes" for number in range(3)}}
    )
    run = change(repo, {"kb/1.md": "no"})
    assert (run["calls"], texts(repo, run)) == ({"made": 1, "reused": 2}, ["yes", "no", "yes"])


def test_a_purge_by_age_takes_reused_replies_but_spares_later_runs_that_hold_none_of_them(repo, model, main):
    first = main()
    cutoff = time.time()
    second = change(repo, app(f'{ASKS} and ask("more")'))
    change(repo, app('ask("more")'))
    with mock.patch("evreg.workflows.purge.parse_age", lambda _: timedelta(seconds=time.time() - cutoff)):
        purged = repo.evreg("purge", "--older-than", "1d", "--reason", "retention", "--json").json["records"]
    assert set(purged) == {first["id"], second["id"]}


def test_new_weights_behind_the_same_requests_are_called(repo, model):
    repo.project(cases(3), system={"python": "app:answer", "model": {"files": ["weights.bin"]}})
    repo.record(app(ASKS) | {"weights.bin": "1"})
    assert change(repo, {"weights.bin": "2"})["calls"] == {"made": 3, "reused": 0}


def test_a_withheld_output_keeps_its_failure_in_another_clone(repo, origin, model, main):
    model.says = lambda body: "Write to jane.doe@corp-mail.com" if "0" in body["messages"][0]["content"] else "yes"
    main(checks=[{"name": "private", "type": "pii"}])
    repo.git("checkout", "-q", "main")
    repo.publish()
    run = change(origin.clone("job").branch(), {CASES: cases(4)})
    assert (run["metrics"]["private"]["value"], run["metrics"]["error_rate"]["value"], model.take()) == (0.75, 0, 1)


def test_replayed_calls_take_nothing_from_the_budget(repo, model, main):
    main()
    repo.commit(app(ASKS, "refactored"))
    assert repo.run("--if-needed", "--budget", "0.000001")["status"] == "complete"
