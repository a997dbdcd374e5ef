"""Which requests are the same, and which replies are whole."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evreg.systems.recording.model_api import ModelReply, ModelRequest
from evreg.systems.recording.store import RequestKey

URL = "https://models.example/v1/chat/completions"
BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


def request(body=BODY, url=URL, **headers):
    return ModelRequest.parse(url, [[name, value] for name, value in headers.items()], json.dumps(body).encode())


@given(st.sampled_from(["messages", "temperature", "response_format", "seed"]), VALUES, VALUES)
def test_bodies_that_differ_anywhere_are_different_requests(field, one, other):
    if json.dumps(one, sort_keys=True) != json.dumps(other, sort_keys=True):
        assert request(BODY | {field: one}).identity != request(BODY | {field: other}).identity


def test_credentials_tracing_and_the_order_of_top_level_keys_are_no_part_of_a_request():
    noise = {"Authorization": "Bearer k", "x-api-key": "k", "traceparent": "1", "X-Stainless-Package-Version": "9"}
    url = URL.replace("//", "//user:password@") + "?key=k"
    assert request(dict(reversed(BODY.items())), url, **noise).identity == request().identity


def test_the_address_its_query_other_headers_and_a_schemas_order_are_part_of_a_request():
    different = [
        request(),
        request(url=URL.replace("models", "other")),
        request(url=f"{URL}?api-version=2"),
        request(**{"anthropic-beta": "thinking"}),
        request(BODY | {"response_format": {"reason": 1, "answer": 2}}),
        request(BODY | {"response_format": {"answer": 2, "reason": 1}}),
    ]
    assert len({one.identity for one in different}) == len(different)


@pytest.mark.parametrize(
    ("more", "is_reusable"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, True),
        ({"tools": [{"name": "f", "input_schema": {}}]}, True),
        ({"tools": [{"functionDeclarations": []}]}, True),
        ({"tools": [{"type": "file_search"}]}, False),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, False),
        ({"tools": [{"googleSearch": {}}]}, False),
        ({"conversation": "conv_1"}, False),
        ({"prompt": {"id": "pmpt_1"}}, False),
    ],
)
def test_a_request_is_reusable_unless_the_provider_looks_something_up_for_it(more, is_reusable):
    assert bool(request(BODY | more).identity) == is_reusable


def test_another_kind_of_server_with_a_route_of_the_same_name_is_left_alone():
    assert request({"survey": 1}, "https://forms.example/responses") is None


@pytest.mark.parametrize(
    ("status", "body", "is_whole"),
    [
        (200, '{"choices": [{"finish_reason": "stop"}]}', True),
        (200, 'data: {"choices": [{}]}\r\n\r\ndata: [DONE]\r\n\r\n', True),
        (429, '{"choices": [{"finish_reason": "stop"}]}', False),
        (200, '{"error": {"message": "overloaded"}}', False),
        (200, '{"choices": [{"finish_reason": "error"}]}', False),
        (200, '{"choices": [{"finish_reason": "abort"}]}', False),
        (200, '{"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}', False),
        (200, '{"candidates": [{"finishReason": "STOP"}]}', True),
        (200, '{"choices": []}', False),
        (200, '{"status": "incomplete", "output": [{}]}', False),
        (200, '{"choices": [{"finish_', False),
        (200, "<html>", False),
        (200, 'data: {"choices": [{}]}\n\n', False),
        (200, 'data: {"type": "error"}\n\ndata: [DONE]\n\n', False),
    ],
)
def test_only_a_finished_successful_reply_is_whole(status, body, is_whole):
    assert ModelReply.parse(request(), status, body.encode()).is_whole == is_whole


def test_a_reply_opens_only_with_its_own_request_and_only_if_it_is_undamaged():
    key = RequestKey.of("a request")
    sealed = key.seal(b'"a reply"')
    assert key.unseal(sealed) == "a reply"
    assert [RequestKey.of("another").unseal(sealed), key.unseal(sealed[4:]), key.unseal("?")] == [None] * 3


def test_an_apps_thinking_tokens_and_web_searches_count():
    thought = {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 110}}
    assert ModelReply.parse(request(), 200, json.dumps(thought).encode()).usage["output_tokens"] == 100
    searched = {"output": [{"type": "web_search_call"}], "usage": {"input_tokens": 1, "output_tokens": 1}}
    asked = request(url="https://models.example/v1/responses")
    assert ModelReply.parse(asked, 200, json.dumps(searched).encode()).usage["web_searches"] == 1
