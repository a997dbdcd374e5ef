"""A chat model calling a case's fake tools."""

import json

import pytest

from tests.support.chat_server import Says, server
from tests.support.judged import evidence

__all__ = ["server"]
CASE = {"input": "Refund order 7", "tools": {"refund": {"error": "permission"}}, "expected_tools": [{"name": "refund"}]}


def calls_refund(provider):
    if provider == "anthropic":
        block = {"type": "tool_use", "id": "t1", "name": "refund", "input": {"order": 7}}
        return Says(raw={"content": [block], "stop_reason": "tool_use"})
    call = {"id": "t1", "type": "function", "function": {"name": "refund", "arguments": '{"order": 7}'}}
    return Says(
        raw={"choices": [{"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    )


def run(repo, server, provider):
    checks = [{"type": "tool_calls"}, {"type": "false_success"}]
    return repo.project([CASE], system=server.spec(provider), suite={"checks": checks}).record()


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_evreg_plays_the_tool_and_records_the_call_itself(repo, server, provider):
    server.script = [calls_refund(provider), "Your refund has been issued."]
    result = run(repo, server, provider)
    scores = [result["metrics"][name]["value"] for name in ("tool_calls", "false_success", "tokens_per_task")]
    assert scores == [1, 0, 220]
    assert "refund" in json.dumps(server.requests[0].body["tools"])
    assert "ermission" in json.dumps(server.requests[1].body["messages"][-1])
    assert evidence(repo, result)[0]["output"]["trace"][0]["arguments"] == {"order": 7}


def test_the_loop_is_bounded(repo, server):
    server.answer = lambda request: calls_refund("openai")
    assert (run(repo, server, "openai")["metrics"]["error_rate"]["value"], len(server.requests)) == (1, 20)
