"""The chat kind, through both SDKs, against a scripted server."""

import json

import pytest

from evreg.models.config import SystemSpec
from evreg.systems.prices import cost_of
from tests.support.chat_server import DROP, HALF, Fails, Says, server  # noqa: F401
from tests.support.judged import evidence, judged_project, ledger_text, verdict
from tests.support.repos import CONFIG, cases

# ruff: noqa: F811
both = pytest.mark.parametrize("provider", ["openai", "anthropic"])
KEY = "sk-live/0123456789abcdef"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("evreg.systems.caller.FIRST_BACKOFF_SECONDS", 0.001)


@both
def test_a_run_records_usage_cost_and_the_served_model(repo, server, provider):
    server.served = "scripted-1-0501"
    spec = server.spec(provider, price={"input": 2, "output": 10}, model={"id": "s", "params": {"temperature": 0}})
    run = repo.project(cases(3), system=spec).record()
    assert run["metrics"]["correct"]["value"] == 1
    assert run["metrics"]["cost_per_task"]["value"] == pytest.approx(0.0003)
    assert run["metrics"]["tokens_per_task"]["value"] == 110
    assert evidence(repo, run)[0]["output"]["model"] == "scripted-1-0501"
    first = min(server.requests, key=lambda request: request.prompt)
    assert first.path == ("/v1/messages" if provider == "anthropic" else "/v1/chat/completions")
    assert (first.body["temperature"], first.body["messages"]) == (0, [{"role": "user", "content": "question 0"}])


def test_template_syntax_in_a_case_reaches_the_model_unchanged(repo, server):
    text = "{# {{7*7}} {{env.KEY}} ${HOME} \ud800"
    chat = {"system": "Plan: {{ plan }}", "prompt": "prompts/ask.j2"}
    rows = [{"input": text, "context": ["one", "two"], "plan": "gold", "expected": "yes"}]
    repo.project(rows, system=server.spec(chat=chat), suite={"vars": ["plan"]})
    first = repo.record({"prompts/ask.j2": "{{ context }}\nQ: {{ input }}\n"})
    assert [m["content"] for m in server.requests[0].body["messages"]] == [
        "Plan: gold",
        f"one\n\ntwo\nQ: {text[:-1]}\ufffd",
    ]
    assert repo.record({"prompts/ask.j2": "{{ input }}"})["model_hash"] != first["model_hash"]


def test_without_a_template_the_context_still_reaches_the_model(repo, server):
    talk = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
    repo.project([{"input": talk, "context": "facts", "expected": "yes"}], system=server.spec()).record()
    assert server.requests[0].body["messages"] == [
        {"role": "system", "content": "<context>\nfacts\n</context>\n\nBe brief."},
        talk[1],
    ]


@both
def test_passing_faults_are_retried_and_each_attempt_is_recorded(repo, server, provider):
    server.script = [
        Fails(500),
        DROP,
        HALF,
        Fails(200, "<html>"),
        Says(delay=3),
        Fails(429, headers={"Retry-After": 0.3}),
    ]
    run = repo.project(cases(1), system=server.spec(provider, retries=6, timeout=1)).record()
    kinds = [attempt.get("error", {}).get("kind") for attempt in evidence(repo, run)[0]["attempts"]]
    assert kinds == ["http", "connection", "connection", "malformed", "timeout", "http", None]
    assert server.requests[-1].at - server.requests[-2].at >= 0.3
    assert run["metrics"]["correct"]["value"] == 1


@both
def test_zero_retries_means_one_call(repo, server, provider):
    server.script = [Fails(500)]
    run = repo.project(cases(1), system=server.spec(provider, retries=0)).record()
    assert (len(server.requests), run["metrics"]["correct"]["errors"]) == (1, 1)


@both
def test_missing_usage_is_unknown_and_a_cut_off_answer_is_marked(repo, server, provider):
    server.script = [Says("yes", usage=None, cut_off=True), Says("", usage=None, cut_off=True)]
    run = repo.project(cases(2), system=server.spec(provider, price={"input": 1, "output": 1}, concurrency=1)).record()
    marked, empty = evidence(repo, run)
    assert marked["output"]["truncated"] and "cost" not in marked["output"]
    assert "token limit" in empty["error"]["message"]
    assert run["metrics"].get("cost_per_task", {}).get("value") is None


@both
def test_a_bad_key_stops_the_run_at_once(repo, server, provider, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    server.answer = lambda request: Fails(401, f"bad key {KEY}")
    repo.project(cases(50), system=server.spec(provider, {"api_key_env": "MINE"}, concurrency=2)).commit()
    done = repo.evreg("run")
    assert done.code == 2 and "rejected the key in MINE" in done.err and KEY not in done.err
    assert len(server.requests) <= 2
    assert any(KEY in server.requests[0].headers.get(name, "") for name in ("x-api-key", "authorization"))


def test_an_exhausted_quota_stops_the_run_and_it_resumes(repo, server):
    server.script = ["yes"] * 3 + [Fails(429, '{"error": {"code": "insufficient_quota"}}')]
    repo.project(cases(10), system=server.spec(concurrency=1)).commit()
    done = repo.evreg("run", "--json")
    assert (done.code, done.json["runs"][0]["status"], len(server.requests)) == (2, "partial", 4)
    assert repo.run("--resume")["status"] == "complete"
    assert len(server.requests) == 11


def test_an_echoed_key_is_stored_and_printed_nowhere(repo, server, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    echoed = json.dumps({"error": f"got {KEY}"}).replace("/", "\\/")
    server.script = [Fails(400, echoed), f"it is {KEY}", verdict("pass", reason=KEY), "fine", Fails(400, KEY)]
    spec = server.spec(chat={"api_key_env": "MINE"}, concurrency=1)
    judged_project(repo, spec, count=3, system=spec).commit()
    printed = [repo.evreg("run"), repo.evreg("show", "HEAD")]
    assert len(server.requests) == 5 and "[secret]" in printed[1].out
    home = repo.path / ".git/evreg"
    stored = [path.read_text(errors="replace") for path in home.rglob("*") if path.is_file()]
    stored.append(ledger_text(repo))
    assert not any(KEY[8:] in text for text in [*stored, *(done.out + done.err for done in printed)])


@both
def test_the_accounts_credentials_never_go_to_another_address(repo, server, provider, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{provider.upper()}_{name}", "private-value")
    monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", "X-Team: private-value")
    server.script = [Fails(307, headers={"location": f"{server.url}/elsewhere"})]
    run = repo.project(cases(1), system=server.spec(provider, {"headers": {"X-Mine": "sent"}})).record()
    (request,) = server.requests
    assert "private-value" not in str(request.headers) and request.headers["x-mine"] == "sent"
    assert run["metrics"]["correct"]["errors"] == 1


@pytest.mark.parametrize(
    ("chat", "message"),
    [
        ({"base_url": "localhost:80"}, "not an address"),
        ({"api_key": "sk-123"}, "api_key_env"),
        ({"api_key_env": "${KEY}"}, "name of a variable"),
        ({"prompt": "{{ input"}, "invalid template"),
        ({"prompt": "missing.j2"}, "missing.j2"),
    ],
)
def test_bad_settings_are_explained(repo, server, chat, message):
    repo.project(cases(1), system=server.spec(chat=chat)).commit()
    done = repo.evreg("run")
    assert done.code == 2 and message in done.err and not server.requests


def test_the_budget_holds_under_concurrency(repo, server):
    server.answer = lambda request: Says(usage=(10_000, 0), delay=0.02)
    repo.project(cases(60), system=server.spec(price={"input": 1, "output": 1}, concurrency=32)).commit()
    assert repo.run("--budget", "0.105")["status"] == "partial"
    assert len(server.requests) == 10
    assert repo.run("--resume", "--budget", "0.5")["status"] == "complete"


def test_a_budget_cannot_be_kept_blind(repo, server):
    repo.project(cases(20), system=server.spec()).commit()
    done = repo.evreg("run", "--budget", "1")
    assert done.code == 2 and "price" in done.out + done.err and len(server.requests) == 1


def test_requests_are_paced(repo, server):
    repo.project(cases(4), system=server.spec(requests_per_minute=300)).record()
    assert server.requests[-1].at - server.requests[1].at >= 0.3


def test_other_parameters_or_endpoints_reuse_no_run(repo, server, monkeypatch):
    def calls(**params):
        spec = server.spec(chat={"base_url": "${URL}"}, model={"id": "m", "params": params})
        config = {"systems": {"bot": spec}}
        repo.commit({CONFIG: json.dumps(config)})
        before = len(server.requests)
        repo.run("--if-needed")
        return len(server.requests) - before

    monkeypatch.setenv("URL", server.url)
    repo.project(cases(1), system=server.spec())
    assert [calls(temperature=0, max_tokens=5), calls(max_tokens=5, temperature=0), calls(temperature=1)] == [1, 0, 1]
    monkeypatch.setenv("URL", f"{server.url}/other")
    assert calls(temperature=1) == 1


def test_listed_prices_apply_only_to_the_providers_own_models():
    def cost(model, provider="openai", address=""):
        spec = SystemSpec.model_validate({"chat": {"provider": provider}, "model": model})
        return cost_of(spec, {"input_tokens": 1000, "output_tokens": 1000}, "", address)

    assert cost("gpt-4o-mini") == cost("gpt-4o-mini", address="http://127.0.0.1/v1") == pytest.approx(0.00075)
    assert cost("claude-sonnet-4-5", "anthropic") == pytest.approx(0.018)
    assert cost("llama-3.1-8b", address="http://127.0.0.1/v1") is None
