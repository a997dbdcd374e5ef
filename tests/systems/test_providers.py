"""One table of behaviours, which every provider must show."""

import json

import pytest
from pydantic import TypeAdapter

from evreg.errors import RunStopped
from evreg.systems.providers.base import PROVIDERS
from tests.support.calling import ask, ask_each, dicts_in
from tests.support.chat_server import DROP, HALF, SIGNATURE, Fails, Says

PRICE = {"input": 1, "output": 10, "cache_read": 0.5, "cache_write": 2}
ONE_CALL = 0.0002
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOLS = {"look": {"result": "found", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}}


def error(status, message, headers=None, **fields):
    return Fails(status, json.dumps({"error": {"message": message, **fields}}), headers or {})


def assert_fits_the_sdks_type(request):
    """Pydantic checks a list only as it is read, and so the result is serialised."""
    from anthropic.types import MessageParam
    from openai.types.chat import ChatCompletionMessageParam
    from openai.types.responses import ResponseInputItemParam

    route = request.path.rpartition("/")[2]
    kind = {"messages": MessageParam, "responses": ResponseInputItemParam}.get(route, ChatCompletionMessageParam)
    adapter = ADAPTERS[route] = ADAPTERS.get(route) or TypeAdapter(list[kind])
    for message in adapter.validate_python(request.messages):
        if not isinstance(content := message.get("content") or "", str):
            assert len(list(content)) > 0


ADAPTERS = {}


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def system(server, provider):
    def settings(chat=None, params=None, **more):
        model = {"id": "scripted-1", "params": params or {}}
        return server.spec(provider, chat, **{"model": model, "price": PRICE, "retries": 0, **more})

    return settings


def test_a_finished_reply_is_the_answer_with_its_thinking_apart(server, system):
    server.script, server.served = [Says("yes", thinking="Hmm.")], "scripted-1-0501"
    output = ask(system()).output
    assert (output["text"], output["thinking"], output["model"]) == ("yes", "Hmm.", "scripted-1-0501")
    assert not output.keys() & {"truncated", "refusal"} and SIGNATURE not in json.dumps(output)


def test_a_reply_that_did_not_finish_is_an_error_and_is_paid_for(server, system):
    reasons = ["error", "abort", "pause_turn", "in_progress", "brand_new_reason", None]
    server.script = [Says("So far", finish=reason) for reason in reasons]
    server.script.append(Says("So far", raw={"error": {"code": 502, "message": "the model went away"}}))
    calls = ask_each(system(concurrency=1), [{"input": "q"}] * 7)
    assert [(call.output, call.cost) for call in calls] == [(None, pytest.approx(ONE_CALL))] * 7
    assert "brand_new_reason" in calls[4].error["message"] and "went away" in calls[6].error["message"]


def test_a_cut_off_reply_is_marked_and_one_without_an_answer_is_an_error(server, system):
    server.script = [Says("ye", cut_off=True), Says("", cut_off=True), Says("Hm", cut_off=True, calls=[("look", {})])]
    marked, *others = ask_each(system(concurrency=1), [{"input": "q"}] * 3)
    assert marked.output["truncated"] and all("token limit" in call.error["message"] for call in others)


def test_a_refusal_is_an_output_whichever_way_it_arrives(server, system):
    server.script = [
        error(403, "x requires moderation. Your input was flagged", metadata={"reasons": ["illicit"]}),
        Says("", filtered=True),
        Says("", refusal="I cannot."),
        error(400, "The prompt was filtered.", innererror={"code": "ResponsibleAIPolicyViolation"}),
        error(400, "Output blocked by content filtering policy", type="invalid_request_error"),
        error(200, "Blocked.", code="content_policy_violation"),
    ]
    calls = ask_each(system(concurrency=1), [{"input": "a long enough question"}] * 6)
    assert [call.output["refusal"] for call in calls] == [True] * 6
    assert all(call.cost > 0 for call in calls)


def test_a_filtered_reply_needs_no_message_but_a_call_to_a_tool_needs_its_tool(server, system):
    filtered = {"choices": [{"finish_reason": "content_filter"}], "output": None, "content": None}
    lost = {"choices": [{"finish_reason": "stop"}], "output": None, "content": None}
    server.script = [Says(filtered=True, raw=filtered), Says(raw=lost), Says("", finish="tool_calls")]
    refused, *others = ask_each(system(concurrency=1), [{"input": "q"}] * 3)
    assert refused.output["refusal"] and [call.output for call in others] == [None, None]


def test_a_fault_of_one_case_is_its_error_and_keeps_the_servers_reason(server, system):
    server.script = [
        error(400, "max_tokens is too large for this context length", param="max_tokens"),
        error(400, "Invalid text: 'content_filter insufficient_quota'"),
        Fails(403, "<html>The firewall denied access to this page</html>"),
        error(404, "No endpoints found that support image input"),
        Fails(413, "Too big"),
    ]
    calls = ask_each(system(params={"max_tokens": 5}, concurrency=1), [{"input": "q"}] * 6)
    reasons = ["context length", "Invalid text", "firewall", "image input", "Too big"]
    assert all(reason in call.error["message"] for reason, call in zip(reasons, calls, strict=False))
    assert calls[5].output["text"] == "yes"


def test_a_fault_that_every_case_shares_stops_the_run_with_the_servers_reason(server, system):
    faults = {
        "wants a key|rejected the key": error(401, "Who are you?"),
        "key.*API key not valid": Fails(400, '[{"error": {"message": "API key not valid."}}]'),
        "quota.*Pay up": error(429, "Pay up", code="insufficient_quota"),
        "quota.*too low": error(400, "Your credit balance is too low"),
        "only in v2": error(404, "It is only in v2"),
        "rejects `temperature`": error(400, "`temperature` is deprecated for this model."),
        "pause of 600 s.*Later": error(429, "Later", {"retry-after": 600}),
    }
    for said, fault in faults.items():
        server.script, server.requests = [fault], []
        with pytest.raises(RunStopped, match=said):
            ask_each(system(params={"temperature": 0}, concurrency=1), [{"input": "q"}] * 3)
        assert len(server.requests) == 1


def test_an_unknown_fault_stops_the_run_once_the_first_calls_have_all_met_it(server, system):
    server.answer = lambda request: error(400, f"Something new (request {id(request):020})")
    with pytest.raises(RunStopped, match="Something new"):
        ask_each(system(concurrency=1), [{"input": "q"}] * 30)
    assert len(server.requests) == 8


def test_passing_faults_are_retried_and_those_that_may_be_billed_count(server, system):
    limited = error(429, "Slow down", {"retry-after-ms": 50})
    server.script = [Fails(500), DROP, HALF, Says(finish="error", usage=(10, 1)), limited]
    call = ask(system(retries=5))
    kinds = [attempt.get("error", {}).get("kind") for attempt in call.attempts]
    assert kinds == ["http", "connection", "connection", "unfinished", "http", None]
    assert server.requests[-1].at - server.requests[-2].at >= 0.05
    assert (call.cost, call.output["usage"]["input_tokens"]) == (pytest.approx(3.1 * ONE_CALL), 310)


def test_cached_tokens_have_their_own_prices_and_missing_usage_is_unknown(server, system):
    server.script = [Says(usage=(100, 10), cached=(40, 20)), Says(usage=None), Says(usage=(0, 0))]
    counted, unknown, zeros = ask_each(system(concurrency=1), [{"input": "q"}] * 3)
    assert counted.output["usage"]["input_tokens"] == 100
    assert (counted.cost, unknown.cost, zeros.cost) == (pytest.approx((40 + 20 + 40 + 100) / 1e6), None, None)


def test_a_tool_loop_sends_the_models_turn_back_whole(server, system):
    server.script = [Says("", thinking="I look.", calls=[("look", {"n": 1}), ("look", {"n": 2})]), "Done."]
    output = ask(system({"prompt": "Task: {{ input.task }}"}), input={"task": "find"}, tools=TOOLS).output
    first, second = server.requests
    assert_fits_the_sdks_type(second)
    assert TOOLS["look"]["parameters"] in dicts_in(first.body["tools"])
    assert first.messages == second.messages[:1] == [{"role": "user", "content": "Task: find"}]
    assert (json.dumps(second.body).count(SIGNATURE), json.dumps(second.body).count("found")) == (1, 2)
    assert (output["text"], [entry["arguments"] for entry in output["trace"]]) == ("Done.", [{"n": 1}, {"n": 2}])
    assert output["cost"] == pytest.approx(2 * ONE_CALL) and SIGNATURE not in json.dumps(output)


def test_a_conversation_goes_through_the_prompt_and_only_ever_grows(server, system):
    server.script = [Says("Hi.", thinking="Greet."), Says("", calls=[("look", {})]), "Seen.", "B"]
    chat = {"prompt": "{{ context }} | {{ input }}"}
    ask(system(chat), turns=["Hello", "Look", "Which?"], context="Facts", choices=["x", "y"], tools=TOOLS)
    for earlier, later in zip(server.requests, server.requests[1:], strict=False):
        assert later.messages[: len(earlier.messages)] == earlier.messages
    last = server.requests[-1]
    assert_fits_the_sdks_type(last)
    assert (last.messages[0]["content"], last.prompt) == ("Facts | Hello", "Facts | Which?\n\nA. x\nB. y")
    assert SIGNATURE in json.dumps(last.body)


def test_messages_images_and_scripted_tool_calls_arrive_in_the_providers_form(server, system):
    look = {"id": "a", "type": "function", "function": {"name": "look", "arguments": '{"n": 1}'}}
    messages = [
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": "An example"},
        {"role": "assistant", "content": None, "tool_calls": [look]},
        {"role": "tool", "tool_call_id": "a", "content": "seen"},
        {"role": "assistant", "content": "Its answer"},
        {"role": "user", "content": [PICTURE, {"type": "text", "text": "What is it?"}]},
    ]
    ask(system({"system": "You see.", "prompt": "Asked: {{ input }}"}), input=messages)
    (request,) = server.requests
    assert_fits_the_sdks_type(request)
    assert {"role": "user", "content": "An example"} in request.messages
    image, text = request.prompt
    assert "AAAA" in json.dumps(image) and "image" in image["type"] and text["text"] == "Asked: What is it?"
    assert json.dumps("You see.\n\nBe brief.") in json.dumps(request.body)


def test_a_schema_and_the_sdks_extra_options_reach_the_server(server, system):
    item = {"type": "object", "properties": {"n": {"type": "integer"}}}
    schema = {"type": "object", "properties": {"item": {"$ref": "#/definitions/item"}}, "definitions": {"item": item}}
    params = {"top_p": 0.5, "extra_body": {"top_k": 1}, "extra_headers": {"X-A": "b"}, "extra_query": {"c": "d"}}
    ask(system({"response_schema": schema, "base_url": f"{server.url}/?a=1&a=2"}, params))
    (request,) = server.requests
    (sent,) = (part["schema"] for part in dicts_in(request.body) if "schema" in part)
    _, definitions, name = sent["properties"]["item"]["$ref"].split("/")
    assert sent[definitions][name]["properties"] == item["properties"]
    assert (request.body["top_p"], request.body["top_k"], request.headers["x-a"]) == (0.5, 1, "b")
    assert request.path.endswith("?a=1&a=2&c=d") and not any(name.startswith("extra") for name in request.body)


def test_the_accounts_credentials_never_go_to_another_address(server, system, monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC"):
        for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"{vendor}_{name}", "private-value")
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Team: private-value")
    server.script = [Fails(307, headers={"location": f"{server.url}/elsewhere"})]
    assert ask(system({"headers": {"X-Mine": "sent"}})).error
    (request,) = server.requests
    assert "private-value" not in str(request.headers) and request.headers["x-mine"] == "sent"
