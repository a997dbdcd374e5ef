"""The http kind, and what it shares with chat: retry hints, proxies and the size limit."""

import json
import socket
import time
from email.utils import formatdate

import pytest

from evreg.errors import RunStopped, UsageError
from evreg.systems.retries import status_failure
from tests.support.calling import ask, ask_each
from tests.support.servers import serving


def events(*items):
    """Each is data, or a name and data."""
    named = (item if isinstance(item, tuple) else ("message", item) for item in items)
    return "".join(f"event: {name}\ndata: {d if isinstance(d, str) else json.dumps(d)}\n\n" for name, d in named)


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def typed(kind, **fields):
    return {"type": kind, **fields}


def gemini(*parts, **fields):
    return {"candidates": [{"content": {"parts": list(parts)}, **fields}]}


def incomplete(reason):
    return typed("response.incomplete", response={"status": "incomplete", "incomplete_details": {"reason": reason}})


ANSWERED = [
    events("The ze", "bra ", "4", "2", "[DONE]"),
    events('"The ze"', '"bra 42"').replace("\n", "\r\n"),
    events({"token": {"text": "The ze"}}, {"token": {"text": "bra 42"}}).rstrip(),
    ": comment\n\n" + events(("status", "Searching"), {"content": "The zebra "}, {"content": "42"}, ("end", "")),
    events({"delta": "The ze"}, {"delta": "bra 42"}, ("done", {"text": "The zebra 42", "cost": 1})),
    events(chunk(role="assistant"), chunk(reasoning_content="Hm"), chunk(content="The zebra 42"), chunk("stop")),
    events(
        typed("message_start", message={"content": []}),
        typed("content_block_delta", delta=typed("thinking_delta", thinking="Hm")),
        typed("content_block_delta", delta=typed("text_delta", text="The zebra 42")),
        typed("message_delta", delta={"stop_reason": "end_turn"}),
    ),
    events(
        typed("response.created", response={"output": []}),
        typed("response.reasoning_summary_text.delta", delta="Hm"),
        typed("response.output_text.delta", delta="The zebra 42"),
        typed("response.output_text.done", text="The zebra 42"),
        typed("response.completed", response={"output": []}),
    ),
    events(typed("text-delta", delta="The zebra 42"), typed("finish", finishReason="stop"), "[DONE]"),
    events(
        gemini({"text": "Hm", "thought": True}), gemini({"text": "The zebra"}, {"text": " 42"}, finishReason="STOP")
    ),
    events(typed("text-start"), typed("tool-output-error"), typed("text-delta", delta="The zebra 42"), typed("finish")),
    events(typed("response.mcp_call_arguments.delta", delta="{}"), {"delta": "The zebra 42"}),
    events({"delta": "The zebra 42"}, ("done", "done")),
    events({"delta": "The zebra 42"}, typed("end", message="Stream finished")),
]
FAILED = [
    "",
    events({"unheard_of": "The zebra"}),
    events({"delta": "So far"}, ("error", "it broke")),
    events({"delta": "So far"}, {"error": {"message": "it broke"}}),
    events(chunk(content="So far")),
    events(chunk(content="So far"), chunk("error"), "[DONE]"),
    events(typed("response.created"), typed("response.output_text.delta", delta="So far")),
    events({"delta": "So far"}, incomplete("unheard_of"), "[DONE]"),
    events(gemini({"text": "So far"})),
    events(gemini({"text": "So far"}, finishReason="RECITATION")),
    events(typed("text-start"), typed("text-delta", delta="So far")),
    events(typed("text-delta", delta="So far"), typed("abort"), "[DONE]"),
    events({"delta": "So far"}, typed("RUN_ERROR", message="it broke")),
    events({"delta": "So far"}, {"status": "error", "message": "it broke"}),
    events({"delta": "So"}, {"delta": " far"})[:-6],
]
MARKED = {
    events({"delta": "So far"}, incomplete("max_output_tokens"), "[DONE]"): "truncated",
    events(gemini({"text": "So far"}, finishReason="MAX_TOKENS")): "truncated",
    events(gemini({"text": "So far"}), gemini(finishReason="SAFETY")): "refusal",
    events({"promptFeedback": {"blockReason": "SAFETY"}}): "refusal",
    events(chunk(refusal="No."), chunk("stop")): "refusal",
    events(typed("response.refusal.delta", delta="No."), typed("response.completed")): "refusal",
}


def streamed(bodies):
    with serving(lambda case, _: (200, bodies[case["input"]], {"content-type": "text/event-stream"})) as url:
        return ask_each({"http": url, "retries": 0}, [{"input": n} for n in range(len(bodies))])


def test_server_sent_events_are_joined_into_the_answer():
    calls = streamed(ANSWERED)
    assert [call.output["text"] for call in calls] == ["The zebra 42"] * len(ANSWERED)
    assert calls[4].cost == 1


def test_a_stream_that_was_cut_off_or_refused_is_marked():
    marks = [{"truncated", "refusal"} & call.output.keys() for call in streamed(list(MARKED))]
    assert marks == [{mark} for mark in MARKED.values()]


def test_a_streams_usage_is_read_in_each_providers_form():
    cached = {"input_tokens": 1, "cache_creation_input_tokens": 6, "output_tokens": 1}
    whole = {"input_tokens": 7, "output_tokens": 5, "input_tokens_details": {}}
    reports = [
        [{"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 5}}],
        [typed("response.completed", response={"usage": whole})],
        [typed("message_start", message={"usage": cached}), typed("message_delta", usage={"output_tokens": 5})],
        [{"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 2, "thoughtsTokenCount": 3}}],
        [{"usage": {"input_tokens": 7, "output_tokens": 5}}],
    ]
    for call in streamed([events({"delta": "yes"}, *report, "[DONE]") for report in reports]):
        assert (call.output["usage"]["input_tokens"], call.output["usage"]["output_tokens"]) == (7, 5)


def test_a_stream_that_fails_breaks_off_or_holds_no_text_is_an_error():
    assert [call.output for call in streamed(FAILED)] == [None] * len(FAILED)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        (lambda: {"retry-after": "90"}, ""),
        (lambda: {"retry-after": formatdate(time.time() + 90, usegmt=True)}, ""),
        (lambda: {"retry-after": "1", "retry-after-ms": "90000.0"}, ""),
        (lambda: {"retry-after": "nan", "ratelimit-reset": "90"}, ""),
        (lambda: {"x-ratelimit-reset": str(int((time.time() + 90) * 1000))}, ""),
        (
            lambda: {
                "x-ratelimit-remaining-requests": "7",
                "x-ratelimit-reset-requests": "6h",
                "x-ratelimit-remaining-tokens": "0",
                "x-ratelimit-reset-tokens": "1m30s",
            },
            "",
        ),
        (dict, '[{"error": {"details": [{"retryDelay": "90s"}]}}]'),
        (dict, "Rate limit reached. Please try again in 1m29.9s."),
        (dict, "Please retry after 90 seconds."),
    ],
)
def test_every_form_of_retry_hint_is_read(headers, body):
    assert status_failure(429, headers(), body).retry_after == pytest.approx(90, abs=5)


def test_the_server_may_say_whether_to_retry():
    told = [
        (402, {}),
        (402, {"retry-after": "1"}),
        (500, {"x-should-retry": "false"}),
        (400, {"x-should-retry": "true"}),
    ]
    assert [status_failure(status, headers, "").retryable for status, headers in told] == [False, True, False, True]


def test_a_server_that_is_down_stops_the_run_with_the_cause():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(RunStopped, match="Errno"):
            ask_each({"http": f"http://127.0.0.1:{unanswered.getsockname()[1]}/"}, [{"input": "q"}] * 20)


@pytest.mark.parametrize("scheme", ["socks5", "socks", "socks4"])
def test_a_proxy_matters_only_for_the_addresses_that_it_serves(server, monkeypatch, scheme):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert ask(server.spec()).output["text"] == "yes"
        monkeypatch.setenv("NO_PROXY", "")
        if scheme == "socks4":
            with pytest.raises(UsageError, match="NO_PROXY"):
                ask(server.spec())
        else:
            assert (ask(server.spec()).error["kind"], len(server.requests)) == ("connection", 1)


def test_the_size_limit_counts_an_outputs_own_bytes(server, monkeypatch):
    monkeypatch.setattr("evreg.systems.outputs.MAX_OUTPUT_BYTES", 2**18)
    monkeypatch.setattr("evreg.systems.http_client.MAX_OUTPUT_BYTES", 2**18)
    texts = ["я" * 120_000, "\n" * 250_000, "я" * 140_000, "x" * 10**6]
    server.answer = lambda request: texts[int(request.prompt)]
    with serving(lambda case, _: (200, {"text": texts[int(case["input"])]})) as url:
        for system in (server.spec(), {"http": url}):
            calls = ask_each(system, [{"input": str(n)} for n in range(4)])
            assert [call.error is None for call in calls] == [True, True, False, False]
