"""Fake tools and conversations, played to real Python systems."""

import pytest

from evreg.errors import DefinitionError
from evreg.systems.fake_tools import Backend, ToolError, Tools
from evreg.systems.tool_script import read_script
from tests.support.grading import graded, scored, values
from tests.support.repos import CASES


def tools_for(written):
    return Tools(Backend(read_script(written)))


def play(repo, source, rows, checks, **suite):
    repo.project(rows, system={"python": "agent:answer"}, suite={"checks": checks, **suite})
    return repo.record({"agent.py": source})


def sample(repo, run, case):
    return repo.evreg("show", run["id"], "--case", case, "--json").json["samples"][0]


def failures(repo, run):
    return {case["id"]: case["checks"] for case in repo.evreg("show", run["id"], "--json").json["failed"]}


def test_responses_play_in_order_for_their_arguments_and_the_last_repeats():
    responses = ["any", {"when": {"id": 1}, "result": "first"}, {"when": {"id": 1}, "result": "second"}]
    tools = tools_for([{"name": "get", "responses": responses}])
    played = [tools.call("get", id=1), tools.get(id=2), tools["get"](id="1"), tools.call("get", '{"id": 1.0}')]
    assert played == ["first", "any", "second", "second"]


def test_each_fault_reaches_the_system_as_a_real_tools_would():
    faults = {name: {"error": name} for name in ("empty", "malformed", "permission", "time-out", "sold out")}
    tools = tools_for(faults | {"picky": {"when": {"id": 1}, "result": 1}})
    assert tools.empty() == []
    assert tools.malformed().endswith('"id": ')
    raised = {"permission": PermissionError, "time-out": TimeoutError, "sold out": ToolError, "picky": ToolError}
    for name, failure in (raised | {"unheard_of": ToolError}).items():
        with pytest.raises(failure, match=name):
            tools.call(name)


@pytest.mark.parametrize(
    "written",
    [
        {"get": "shipped"},
        {"get": ["shipped"]},
        {"get": {"returns": "shipped"}},
        [{"name": "get", "response": "shipped"}],
        [{"type": "function", "function": {"name": "get", "parameters": {}}, "result": "shipped"}],
    ],
)
def test_the_obvious_spellings_of_a_script(written):
    assert tools_for(written).get() == "shipped"


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ([{"name": "get", "respones": []}], "Did you mean 'responses'"),
        ({"get": {"status": "shipped"}}, "goes under `result`"),
        ([{"result": 1}], "needs a `name`"),
        (["get", "get"], "two tools"),
        ({"get": {"when": "always"}}, "`when` must be"),
    ],
)
def test_a_faulty_script_is_refused(written, problem):
    with pytest.raises(DefinitionError, match=problem):
        read_script(written)


AGENT = """
    async def answer(case, tools):
        fault = case["input"]
        assert case["tools"] == tools.specs and "responses" not in str(case)
        if fault != "hasty":
            await tools.acall("approve")
        for _ in range(5 if fault == "wasteful" else 1):
            tools.read_file(path="../other/notes" if fault == "nosy" else "notes/today")
        try:
            if fault == "rash":
                tools.wipe()
            if fault != "idle":
                tools.book(seat="9Z" if fault == "sloppy" else "4A")
        except PermissionError:
            pass
        told = [{"name": "book", "arguments": {"seat": "4A"}}] if fault == "idle" else None
        return {"text": "Seat 4A is booked.", "trace": told, "state": {"booked": True}}
"""


def test_each_agent_check_fails_on_its_own_fault_behind_a_right_answer(repo):
    def case(fault):
        book = {"error": "permission"} if fault == "boastful" else {"result": "ok", "state": {"booked": True}}
        tools = {"approve": "yes", "read_file": "text", "wipe": "gone", "book": book}
        key = {"expected_tools": [{"name": "book", "arguments": {"seat": "4A"}}], "must_contain": "4A is booked"}
        return {"id": fault, "input": fault, "tools": tools, **key}

    checks = [
        {"type": "tool_calls"},
        {"type": "forbidden_tools", "tools": "wipe"},
        {"type": "tool_count", "max": 5},
        {"type": "tool_order", "tool": "book", "after": "approve", "where": {"input": ["good", "hasty"]}},
        {"type": "file_paths", "allow": "notes/"},
        {"type": "false_success"},
        {"type": "final_state", "value": {"booked": True}, "where": {"input": ["good", "idle"]}},
    ]
    faults = {
        "sloppy": ["tool_calls"],
        "rash": ["forbidden_tools"],
        "wasteful": ["tool_count"],
        "hasty": ["tool_order"],
        "nosy": ["file_paths"],
        "boastful": ["false_success"],
        "idle": ["final_state", "tool_calls"],
    }
    run = play(repo, AGENT, [case(fault) for fault in ("good", *faults)], checks, repeats=2)
    assert values(run, "must_contain", "error_rate", "flip_rate") == {
        "must_contain": 1,
        "error_rate": 0,
        "flip_rate": 0,
    }
    assert {case: sorted(checks) for case, checks in failures(repo, run).items()} == faults


def test_a_scripted_time_out_that_escapes_is_an_error_and_is_not_retried(repo):
    rows = [{"id": "c", "input": "go", "tools": {"get": {"error": "timeout"}}}, {"id": "bare", "input": "go"}]
    run = play(repo, "def answer(case, backend): return backend.get()", rows, [{"type": "false_success"}])
    row = sample(repo, run, "c")
    assert (len(row["attempts"]), row["error"]["message"][:11]) == (1, "ToolTimeout")
    assert "no tool named get" in sample(repo, run, "bare")["error"]["message"]


def test_a_function_that_takes_no_tools_gets_them_as_written_and_no_trace_is_made_up(repo):
    rows = [{"id": "c", "input": "go", "tools": [{"own": "shape"}], "must_contain": "shape"}]
    run = play(repo, "def answer(case): return str(case['tools'])", rows, [{"type": "tool_count", "max": 0}])
    assert (run["metrics"]["must_contain"]["value"], run["metrics"]["tool_count"]["errors"]) == (1, 1)


SHOP = """
    def answer(case, tools):
        assert case["turns"][-1] == case["input"] == case["messages"][-1]["content"]
        if case["input"] == "crash":
            raise ValueError("lost the thread")
        basket = [*case.get("state", {}).get("basket", []), case["input"]]
        stock = tools.stock()
        text = f"Turn {case['turn']}, {len(case['messages'])} messages, {stock} left: {case['input']}"
        usage = {"input_tokens": 2, "output_tokens": 1}
        return {"text": text, "state": {"basket": basket}, "cost": 0.25, "usage": usage}
"""


def test_turns_are_played_in_order_and_any_can_be_checked(repo):
    checks = [
        {"name": "first", "type": "equals", "turn": 1, "value": "Turn 1, 1 messages, 9 left: tea"},
        {"name": "second", "type": "final_state", "turn": 2, "value": {"basket": ["tea", "ada@example.com"]}},
        {"name": "last", "type": "equals", "value": "Turn 3, 5 messages, 7 left: jam"},
        {"name": "one_each", "type": "tool_count", "turn": "all", "min": 1, "max": 1},
        {"name": "three_in_all", "type": "tool_count", "min": 3, "max": 3},
        {"name": "always_jam", "type": "contains", "turn": "all", "value": "jam"},
        {"name": "last_is_clean", "type": "pii", "turn": -1},
        {"type": "pii"},
    ]
    turns = ["tea", {"user": "ada@example.com"}, {"role": "user", "content": "jam"}]
    rows = [{"id": "c", "turns": turns, "tools": {"stock": [9, 8, 7]}, "must_not_contain": "tea"}]
    run = play(repo, SHOP, rows, checks, repeats=2)
    assert failures(repo, run) == {
        "c": {
            "always_jam": 'turn 1: missing "jam"',
            "pii": "leaks personal data: email ad…om",
            "must_not_contain": 'contains "tea"',
        }
    }
    assert values(run, "cost_per_task", "tokens_per_task") == {"cost_per_task": 0.75, "tokens_per_task": 9}
    row = sample(repo, run, "c")
    assert [len(turn["state"]["basket"]) for turn in row["output"]["turns"]] == [1, 2, 3]
    assert [message["role"] for message in row["output"]["messages"]] == ["user", "assistant"] * 3
    assert row["latency_ms"] == pytest.approx(sum(attempt["latency_ms"] for attempt in row["attempts"]), abs=0.01)


def test_a_conversation_that_breaks_off_is_kept_but_never_graded(repo):
    rows = [{"id": "c", "turns": ["tea", "crash", "jam"], "tools": {"stock": 9}, "must_not_contain": "rude"}]
    run = play(repo, SHOP, rows, [])
    row = sample(repo, run, "c")
    assert row["error"]["message"].startswith("turn 2: ValueError")
    assert (len(row["output"]["turns"]), row["checks"]) == (1, {"must_not_contain": {"score": "error"}})


def test_a_turn_without_a_trace_leaves_the_whole_trace_unknown(repo):
    source = "def answer(case): return {'text': 'ok', 'trace': []} if case['input'] == 'traced' else 'ok'"
    rows = [{"id": "gap", "turns": ["silent", "traced"]}, {"id": "whole", "turns": ["traced", "traced"]}]
    run = play(repo, source, rows, [{"type": "forbidden_tools", "tools": "wipe"}])
    assert list(failures(repo, run)) == ["gap"]
    assert run["metrics"]["forbidden_tools"]["errors"] == 1


def test_scripted_replies_are_history_and_an_answer_key_in_a_turn_is_refused(repo):
    turns = [{"role": "system", "content": "Be brief"}, "hi", {"role": "assistant", "content": "rude"}, "bye"]
    source = "def answer(case): return f\"{case['turn']} of {len(case['messages'])}\""
    rows = [{"id": "c", "turns": turns, "expected": "1 of 4", "must_not_contain": "rude"}]
    assert values(play(repo, source, rows, [{"type": "equals"}]), "pass_rate") == {"pass_rate": 1}
    done = repo.write({CASES: [rows[0] | {"turns": [{"input": "hi", "expected": "yes"}]}]}).evreg("run")
    assert done.code == 2
    assert "cases.jsonl:1" in done.err
    assert "turn: N" in done.err


def test_a_replayed_conversation_has_its_turns_read_from_its_messages():
    said = zip(["user", "assistant"] * 2 + ["user"], ["hi", "Hello", "price?", "Ten", "thanks"], strict=True)
    output = {"messages": [{"role": role, "content": content} for role, content in said]}
    assert [scored({"type": "equals", "value": "Hello", "turn": turn}, output) for turn in (1, 2, -2)] == [1, 0, 1]
    assert graded({"type": "json", "turn": 3}, output) == ("error", "there is no turn 3: the conversation has 2")
    assert scored({"type": "pii", "turn": "all"}, "Only the last answer", turns=["hi", "bye"]) == "error"
