"""The chat kind, through both SDKs, against a scripted server."""

import json

import pytest

from evreg.errors import DefinitionError
from evreg.models.config import SystemSpec
from evreg.systems.prices import cost_of
from tests.support.calling import ask, ask_each
from tests.support.chat_server import Fails, Says
from tests.support.judged import evidence, judged_project, ledger_text, verdict
from tests.support.repos import CONFIG, cases

both = pytest.mark.parametrize("provider", ["openai", "anthropic"])
KEY = "sk-live/0123456789abcdef"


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


def test_without_a_template_the_context_still_reaches_the_model(server):
    talk = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
    ask(server.spec(), input=talk, context="facts")
    assert server.requests[0].body["messages"] == [
        {"role": "system", "content": "<context>\nfacts\n</context>\n\nBe brief."},
        talk[1],
    ]


@both
def test_a_bad_key_stops_the_run_at_once(repo, server, provider, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    server.answer = lambda request: Fails(401, f"bad key {KEY}")
    repo.project(cases(50), system=server.spec(provider, {"api_key_env": "MINE"}, concurrency=2)).commit()
    done = repo.evreg("run")
    assert done.code == 2 and "rejected the key in MINE" in done.err and KEY not in done.err
    assert len(server.requests) <= 2
    assert any(KEY in server.requests[0].headers.get(name, "") for name in ("x-api-key", "authorization"))


def test_a_judge_that_is_down_stops_the_run_after_its_first_calls(repo, server):
    server.answer = lambda request: Fails(503, "Down")
    judged_project(repo, server.spec(retries=0, concurrency=1), count=30).commit()
    done = repo.evreg("run")
    assert done.code == 2 and "all failed alike: HTTP 503" in done.out + done.err and len(server.requests) < 20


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


@pytest.mark.parametrize(
    ("chat", "message"),
    [
        ({"base_url": "localhost:80"}, "not an address"),
        ({"api_key": "sk-123"}, "api_key_env"),
        ({"api_key_env": "${KEY}"}, "name of a variable"),
        ({"provider": "antropic"}, "Did you mean 'anthropic'?"),
        ({"provider": "azure", "base_url": None}, "needs a `base_url`"),
        ({"headers": {"X-Team": "caf\xe9"}}, "the header X-Team"),
        ({"prompt": "{{ input"}, "invalid template"),
        ({"prompt": "missing.j2"}, "missing.j2"),
    ],
)
def test_bad_settings_are_explained(repo, server, chat, message):
    repo.project(cases(1), system=server.spec(chat=chat)).commit()
    done = repo.evreg("run")
    assert done.code == 2 and message in done.err and not server.requests


def test_lint_names_a_provider_that_does_not_exist(repo, server):
    repo.project(cases(1), system=server.spec("gemini")).commit()
    assert "no provider 'gemini'" in repo.evreg("lint").out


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


def test_requests_are_paced(server):
    ask_each(server.spec(requests_per_minute=300), [{"input": "q"}] * 4)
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


def test_a_call_that_times_out_is_retried_and_counts_as_much_as_the_answer(server):
    ask(server.spec())  # the server's first reply is slow
    server.script = [Says(delay=2), Fails(200, "<html>")]
    call = ask(server.spec(timeout=0.5, price={"input": 1e4, "output": 0}))
    assert [attempt.get("error", {}).get("kind") for attempt in call.attempts] == ["timeout", "malformed", None]
    assert call.cost == 3


def test_thinking_that_only_the_total_counts_is_paid_for_and_a_stated_cost_is_used(server):
    server.answer = lambda request: Says(
        raw={"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 110, "cost": 0.25}}
    )
    assert (ask(server.spec()).cost, ask(server.spec(price={"input": 0, "output": 1e4})).cost) == (0.25, 1)


def test_a_completed_response_that_used_up_its_token_limit_is_marked_as_cut_off(server):
    server.script = [Says(usage=(9, 5)), Says(usage=(9, 4))]
    system = server.spec("openai-responses", model={"id": "m", "params": {"max_output_tokens": 5}})
    assert ["truncated" in ask(system).output for _ in range(2)] == [True, False]


def test_a_completed_response_whose_message_is_not_is_an_error(server):
    message = {"type": "message", "status": "incomplete", "content": [{"type": "output_text", "text": "So far"}]}
    server.script = [Says(raw={"output": [message]})]
    assert ask(server.spec("openai-responses")).error["kind"] == "unfinished"


def test_a_tool_loop_is_bounded(server):
    server.answer = lambda request: Says("", calls=[("refund", {})])
    call = ask(server.spec(), input="Refund it", tools={"refund": {"error": "permission"}})
    assert (call.error["kind"], len(server.requests)) == ("tool_loop", 20)
    assert "permission denied" in server.requests[1].prompt


def test_a_prompt_may_lay_out_a_cases_messages_itself(server):
    talk = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    ask(server.spec(chat={"prompt": "{% for m in input %}{{ m.role }}={{ m.content }};{% endfor %}"}), input=talk)
    assert server.requests[0].messages == [{"role": "user", "content": "user=a;assistant=b;"}]


def test_a_conversation_sends_the_same_requests_each_time(server):
    ask_each(server.spec(concurrency=1), [{"turns": ["a", "b"], "context": "facts"}] * 2)
    assert [request.body for request in server.requests[:2]] == [request.body for request in server.requests[2:]]
    assert server.requests[1].messages[0] == {"role": "system", "content": "<context>\nfacts\n</context>"}


@pytest.mark.parametrize(
    "choices", [["plum", 7], {"A": "plum", "B": 7}, {"label": ["A", "B"], "text": ["plum", "7"]}], ids=str
)
def test_choices_are_lettered_once_wherever_they_are_placed(server, choices):
    for chat in ({}, {"prompt": "{{ input }}\n\n{{ choices | lettered }}"}):
        ask(server.spec(chat=chat), input="Which?", choices=choices)
        assert server.requests[-1].messages == [{"role": "user", "content": "Which?\n\nA. plum\nB. 7"}]


@pytest.mark.parametrize(
    ("provider", "written", "path"),
    [
        ("azure", "", "/openai/v1/chat/completions"),
        ("azure", "/?api-version=2024-10-21", "/openai/deployments/scripted-1/chat/completions?api-version=2024-10-21"),
        ("azure", "/openai/deployments/d/chat/completions?v=1", "/openai/deployments/d/chat/completions?v=1"),
        ("azure-responses", "/openai/v1/", "/openai/v1/responses"),
        ("azure-responses", "/openai/responses?api-version=2025-04-01", "/openai/responses?api-version=2025-04-01"),
    ],
)
def test_azure_is_called_at_the_address_that_its_portal_shows(server, monkeypatch, provider, written, path):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    assert ask(server.spec(provider, {"base_url": server.url.removesuffix("/v1") + written})).output["text"] == "yes"
    (request,) = server.requests
    assert (request.path, request.headers["api-key"], "authorization" in request.headers) == (path, KEY, False)


def test_a_schema_that_anthropic_cannot_take_is_named_before_any_call(server):
    with pytest.raises(DefinitionError, match="cannot take this schema"):
        ask(server.spec("anthropic", {"response_schema": {"type": "object", "properties": {"any": {}}}}))
    assert not server.requests


def test_an_installed_package_can_add_a_provider(server, tmp_path, monkeypatch):
    (tmp_path / "shouting.py").write_text(
        "from evreg.systems.providers.base import Completion\n"
        "class Shouting:\n"
        "    default_address, variable_prefix = '', 'SHOUTING'\n"
        "    def __init__(self, connection): self.connection = connection\n"
        "    async def send(self, request):\n"
        "        body = {'model': self.connection.model, 'messages': request.messages}\n"
        "        return (await self.connection.http.post(self.connection.address, json=body)).content\n"
        "    def read(self, reply): return Completion(reply['choices'][0]['message']['content'].upper(), 'stop')\n"
    )
    (package := tmp_path / "shouting-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: shouting\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[evreg.providers]\nshouting = shouting:Shouting\n")
    monkeypatch.syspath_prepend(tmp_path)
    server.script = [Fails(503)]
    assert ask(server.spec("shouting")).output["text"] == "YES"


def test_a_reply_that_ends_in_a_call_that_cannot_be_answered_is_an_error(server):
    half = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{", "status": "incomplete"}
    server.script = [Says(raw={"output": [item]}) for item in ({"type": "mcp_approval_request"}, half)]
    server.script.append(Says("", finish="function_call"))
    calls = [ask(server.spec(provider)) for provider in ("openai-responses", "openai-responses", "openai")]
    assert [call.error["kind"] for call in calls] == ["reported", "unfinished", "reported"]
