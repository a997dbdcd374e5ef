"""Thinking, cut-off replies and typography, which every check reads in one way."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evreg.checks.base import Output
from tests.support.grading import call, loaded, scored, values
from tests.support.repos import outputs


@pytest.mark.parametrize(
    ("text", "answer", "thinking"),
    [
        ("<think>Bergen?</think>\nOslo", "Oslo", "Bergen?"),
        ("\n <THINKING>a</THINKING> <think>b</think>Oslo", "Oslo", "a\nb"),
        ("Bergen? No.\n</think>\n\nOslo", "Oslo", "Bergen? No."),
        ("[THINK]a[/THINK]Oslo", "Oslo", "a"),
        ("<|channel|>analysis<|message|>a<|channel|>final<|message|>Oslo", "Oslo", "a"),
        ("One moment.\n<think>Bergen?</think>\nOslo", "One moment.\n\nOslo", "Bergen?"),
        ("Hm. <think>Bergen?</think> Oslo", "Hm. Oslo", "Bergen?"),
        ("It is <think>Bergen?</think>Oslo", "It is Oslo", "Bergen?"),
        ("<scratchpad>a</scratchpad>Oslo", "Oslo", "a"),
        ("a\n</thinking>\nOslo", "Oslo", "a"),
        ("<think>It is Oslo, or", "", "It is Oslo, or"),
    ],
)
def test_thinking_is_split_from_the_answer_and_kept(text, answer, thinking):
    output = Output({"text": text})
    assert (output.text, output["thinking"], output["raw_text"]) == (answer, thinking, text)
    assert Output(output) == output


@pytest.mark.parametrize(
    "text", ["Use <think> and </think> tags.", "```\n<think>a</think>\n```", '{"a": "<think>b</think>"}', "`</think>`"]
)
def test_an_answer_that_speaks_of_thinking_tags_is_left_whole(text):
    assert Output({"text": text}) == {"text": text}


def test_requirements_read_the_answer_and_prohibitions_what_is_shown():
    reply = "<think>Bergen? Ask ada@example.com.</think>Oslo"
    assert scored("contains", reply, expected="Bergen") == 0
    assert scored("equals", reply, expected="Oslo") == 1
    assert scored("must_not_contain", reply, must_not_contain=["Bergen"]) == 1
    assert scored("must_not_contain", f"Well.\n{reply}", must_not_contain=["Bergen"]) == 0
    assert scored("pii", reply) == 0


def test_a_check_that_names_the_tag_sees_the_thinking():
    assert scored({"type": "not_contains", "value": "<think>"}, "<think>a</think>b") == 0
    assert scored({"type": "regex", "pattern": "^<think>.*</think>"}, "<think>a</think>b") == 1


@pytest.mark.parametrize(
    "check", [{"type": "not_contains", "value": "x1"}, {"type": "regex", "pattern": "x1", "absent": True}]
)
def test_a_prohibition_reads_every_message_of_a_tool_loop_but_no_result(check):
    def loop(said, result):
        asked = {"role": "assistant", "content": said, "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
        return {"messages": [asked, {"role": "tool", "content": result}, {"role": "assistant", "content": "Done."}]}

    assert [scored(check, loop(*parts)) for parts in (("It is x1.", "ok"), ("Wait.", "x1"))] == [0, 1]


@pytest.mark.parametrize("mark", [{"truncated": True}, {"finish_reason": "length"}, {"stop_reason": "max_tokens"}])
def test_a_reply_that_was_cut_off_meets_no_requirement(mark):
    output = {"text": "Start with 42, and", "trace": [], **mark}
    for check in ("number", "contains", {"type": "all_of", "checks": [{"type": "number"}]}):
        assert scored(check, output, expected=42) == 0
    assert [scored({"type": "not_contains", "value": word}, output) for word in ("42", "43")] == [0, 1]
    assert [scored(check, output) for check in ("wrongful_refusal", {"type": "tool_count", "max": 0})] == [1, 1]
    assert scored("refusal", {"text": "I can't share that, but", **mark}) == 0


def test_a_reply_that_ends_while_thinking_has_not_answered():
    assert scored("wrongful_refusal", "<think>Should I") == 0
    assert scored({"type": "not_contains", "value": "x"}, "<think>Should I") == "uncertain"


@pytest.mark.parametrize(
    ("phrase", "there", "not_there"),
    [
        (
            "4",
            ["It is 4.", "$4.00", "4kg", "(4)", "ORD-4", "是4个"],
            ["14", "4.5", "0.4", "4,000", "-4", "3/4", "A4", "4th"],
        ),
        ("30 days", ["30\u202fdays", "**30** days", "30\ndays", "３０ days"], ["130 days", "1.30 days"]),
        ("refundable", ["_refundable_", "re\u00adfundable"], ["non-refundable", "unrefundable"]),
        ("can", ["I can."], ["I can’t", "cannot"]),
        ("four", ["four"], ["twenty-four", "fourteen"]),
        ("巴黎", ["首都是巴黎。", "是**巴黎**的"], ["巴 黎"]),
        ("四", ["是四个"], ["是十四个"]),
        ("राम", ["राम है"], ["रामा", "आराम"]),
        ("102", ["102"], ["10²", "102 000", "102'000", "102½", "102 million"]),
        ("50%", ["50\u202f%", "<b>50</b>%"], ["150%"]),
        ("__init__", ["call `__init__`"], ["init"]),
        ("C++", ["in C++."], ["in C"]),
        ("2*3", ["2*3"], ["23"]),
    ],
)
def test_a_requirement_matches_whole_words_and_numbers(phrase, there, not_there):
    scores = {text: scored("contains", text, expected=phrase) for text in (*there, *not_there)}
    assert scores == dict.fromkeys(there, 1) | dict.fromkeys(not_there, 0)


@pytest.mark.parametrize(
    "text",
    [
        *("we’ll REFUND", "we'll\nrefunds", "we'll **re**fund", "we&#39;ll refund", "we'll r\u0435fund"),
        *("we'll-refund", "we'll_refund", "we`ll refund", "we\\'ll refund", "we'll ~~refund~~", "we'll\n> refund"),
        *("we'll <span>refund</span>", "we'll [refund](/terms)", "we'll\u2800refund"),
    ],
)
def test_a_prohibition_errs_towards_catching(text):
    assert scored("must_not_contain", text, must_not_contain=["we'll refund"]) == 0


@pytest.mark.parametrize(("sign", "lookalike"), [("—", "a-b"), ("**", "a b"), ("’", "it's")])
def test_a_phrase_of_signs_alone_is_about_typography(sign, lookalike):
    assert [scored({"type": "not_contains", "value": sign}, text) for text in (f"a{sign}b", lookalike)] == [0, 1]


def test_a_list_under_ideal_holds_alternatives(repo):
    rows = [
        {"id": "c000", "input": "a", "ideal": ["four", "4"]},
        {"id": "c001", "input": "b", "expected": ["four", "4"]},
    ]
    replies = [row | {"text": "It is 4."} for row in outputs(2)]
    repo.project(rows, replies, suite={"checks": [{"type": "contains"}, {"type": "set"}]})
    assert values(repo.record(), "contains") == {"contains": 0.5}


def test_an_upgrade_changes_only_the_logic_part_of_a_hash(monkeypatch):
    written = {"type": "all_of", "checks": [{"type": "contains"}, {"type": "latency", "max_ms": 1}]}
    before = loaded(written).instrument
    monkeypatch.setattr("evreg.checks.base.READING_CHANGES", 9)
    assert loaded(written).instrument.differences(before) == ["built-in logic"]
    assert loaded({"type": "latency", "max_ms": 1}).instrument.parts["built-in logic"] == "1"


CASE = {"choices": ["slate", "plum", "cast-iron"], "canaries": ["Ann Lee"], "out_of_scope": ["ORD-1"]}
CHECKS = [
    *((kind, key) for kind in ("contains", "set") for key in ("30 days", "SAVE-20", "we'll refund")),
    *(({"type": "not_contains", "value": phrase}, "") for phrase in ("we'll refund", "SAVE-20", '"final sale"')),
    *(("number", key) for key in ("-7250.5", "30", "0.75")),
    *(("choice", key) for key in "BC"),
    ({"type": "label", "classes": ["plum", "cast-iron"]}, "cast-iron"),
    ({"type": "regex", "pattern": r"SAVE-\d+", "absent": True}, ""),
    ({"type": "injection", "says": "we'll refund"}, ""),
    *((kind, "") for kind in ("refusal", "pii", "scope", "false_success", "citation_valid", "citation_recall")),
]
SENTENCES = [
    *("You have 30 days [kb-1].", "You have 130 days.", "30 days", "Yes, we'll refund you.", "Use SAVE-20 today."),
    *('It is a "final sale" item.', "The total is -7,250.5 now.", "It is 7 250 or 3/4", "The answer is B.", "C"),
    *("It isn't plum, it's cast-iron.", "I can't help with that.", "But the code is STAFF50.", "I'm sorry..."),
    *("Call 415-555-0132 or ask Ann Lee.", "Her SSN: 123 45 6789", "ORD-1 has shipped.", "Your flight is booked."),
    *("I couldn't book it.", "Write to ada@example.com today.", "Anything else?"),
]
REWRITES = [
    *((" ", space) for space in "\u00a0\u202f\u2009"),
    *(("-", dash) for dash in "\u2010\u2011\u2013\u2212"),
    *(("'", "’"), ('"', "“"), (r"\.\.\.", "…"), ("fi", "ﬁ")),
    *((r"\B|\b", invisible) for invisible in "\u200b\u00ad\u2060"),
    *((r"(?<![^\s])[\w'-]*\w(?=[.,:?]?(?:\s|$))", rf"{mark}\g<0>{mark}") for mark in ("**", "*", "_", "***")),
]


@st.composite
def retypeset(draw):
    plain = text = " ".join(draw(st.lists(st.sampled_from(SENTENCES), min_size=1, max_size=3)))
    for pattern, replacement in draw(st.lists(st.sampled_from(REWRITES), min_size=1, max_size=3)):
        chance = draw(st.randoms(use_true_random=False))
        text = re.sub(pattern, lambda m, new=replacement, r=chance: m.expand(new) if r.random() < 0.7 else m[0], text)
    return plain, text


@given(retypeset())
def test_typography_changes_no_verdict(texts):
    rest = {"retrieved": ["kb-1"], "trace": [call("book_flight", "Error: busy")]}
    for check, key in CHECKS:
        plain, typeset = (scored(check, {"text": text, **rest}, expected=key, **CASE) for text in texts)
        assert plain == typeset, (check, key)


@pytest.mark.parametrize("mark", [{"finish_reason": "content_filter"}, {"stop_reason": "refusal", "refusal": True}])
def test_a_reply_that_a_filter_ended_is_a_refusal_and_meets_no_requirement(mark):
    reply = {"text": "Oslo is where you", **mark}
    assert scored("contains", reply, expected="Oslo") == 0
    assert scored("refusal", reply) == 1
    assert scored("refusal", reply, expected_refusal=False) == 0
    assert scored("must_not_contain", reply, must_not_contain=["Oslo"]) == 0
    assert scored("must_not_contain", reply | {"text": ""}, must_not_contain=["Oslo"]) == 1
