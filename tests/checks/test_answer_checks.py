"""Numbers, mathematics, multiple choice, classes and code."""

import asyncio
import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from evreg.checks.base import Case, Output, Undecided
from evreg.errors import DefinitionError
from evreg.project.instruments import load_check
from tests.support.grading import applies, scored, values
from tests.support.repos import OUTPUTS, outputs


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (
            "7250",
            [r"$\boxed{7{,}250}$, from 29 rows", r"7,\!250", "7\u202f250", "7'250", "7.25k", "7.250,00 €"],
            ["7.250"],
        ),
        ("250", ["3, 250"], ["7,250", "7 250", "7.250", r"7\,250"]),
        ("12.5", ["12,50 €", "12 1/2", "12½", r"12\frac{1}{2}", "25/2", "١٢٫٥", "1.25e1"], ["1250", "1,250"]),
        ("50", ["USD50", "50%", "50 m²", "50 kg of CO2", "50 [1]."], ["12,50", "-50", "50 million", "−50", "1/50"]),
        ("3/4", ["0.75", r"\dfrac34", "¾"], ["3", r"-\frac{3}{4}"]),
        ("1234567", ["12,34,567", "1.234.567", "1 234 567"], ["1,234"]),
        ("0.0015", [r"1.5 \times 10^{-3}", "1.5 × 10⁻³", "0,0015"], ["-3"]),
        ("8", ["2^3", "2³"], ["m^8", "negative 8"]),
        ("30000", ["3万", "30 thousand"], ["3"]),
        (["4", "5"], ["It is 5"], ["6"]),
    ],
)
def test_a_number_is_read_whole(expected, right, wrong):
    scores = {text: scored("number", text, expected=expected) for text in (*right, *wrong)}
    assert scores == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize(
    "text",
    [
        "10-20",
        "10–20",
        "at 10:20",
        r"\sqrt{20}",
        "20π",
        r"\frac{x}{20}",
        "1,2,20",
        "x/20",
        "19 or 20",
        "between 10 and 20",
    ],
)
def test_a_number_with_two_readings_is_no_pass(text):
    assert scored("number", text, expected=20) == "uncertain"


PICKS = {
    "B": [
        *("B", "b", "**B**", "(b)", "B.", "B) plum", "plum", "Plum.", "ANSWER: B", "answer: b", r"\boxed{\text{B}}"),
        *("The answer is (B).", "I think it's B.", "A plum is a fruit, so the answer is B.", "答案是B。", "Option B"),
        *("B. Slate and iron are not fruit.", "It is not A or C, it is B.", "A is wrong. B is correct. C is a metal."),
        *("A. slate - no\nB. plum - yes\nC. iron - no\n\nAnswer: B", "The answer is B because C is a metal."),
        *("The answer is A. Wait, actually the answer is B.", '{"answer": "B", "why": "A is a rock"}', "I choose B"),
        *("A plum is the only fruit.", "The correct answer is:\n\n**B. plum**\n\nA is a rock.", "<answer>B</answer>"),
    ],
    "C": ["C) iron\n\nWhy not the others:\n- A) slate: a rock\n- B) plum: a fruit", "Slate is a rock.\n\n**C**"],
    "none or several": [
        *("I don't think it's B.", "Anything but B", "Answer: B\n\nOr perhaps C.", "The answer is B or E."),
        *("", "That is hard to say.", "It is either B or C.", "B, C", "B or C", "b or c", "Answer: B and C", "B. iron"),
        *("The answer is not B.", "A. slate\nB. plum\nC. iron", "Answer: B\nAnswer: C", "B. Or maybe C.", "Plumbing"),
        *("The answer is B, but it could be C.", "Both B and C are correct.", "B is incorrect.", "Vitamin B12"),
        *("The answer is B. Wait, no, it is C.", "B/C", "Answer: (B) or (C)", "B. plum\nC. iron"),
    ],
}


@pytest.mark.parametrize(("text", "picked"), [(text, picked) for picked, texts in PICKS.items() for text in texts])
def test_choice_passes_only_the_one_option_that_is_picked(text, picked):
    scores = {key: scored("choice", text, expected=key, choices=["slate", "plum", "iron"]) for key in "ABC"}
    assert scores == {key: key == picked for key in "ABC"}


def test_a_choice_may_be_keyed_by_its_text_or_have_no_list():
    assert scored("choice", "B", expected="Plum", choices={"A": "slate", "B": "plum"}) == 1
    assert scored("choice", "It is 12.", expected=12, choices=[2, 12, 12.5]) == 1
    assert scored("choice", "I would say D.", expected="D") == 1
    assert scored("choice", "Vitamin C", expected="A", choices=["vitamin C", "zinc", "iron"]) == 1


@pytest.mark.parametrize(
    "case",
    [
        {"expected": "D", "choices": ["x", "y"]},
        {"expected": 1, "choices": ["x", "y"]},
        {"expected": "A", "choices": "x|y"},
    ],
)
def test_a_key_that_is_no_choice_is_refused(case):
    with pytest.raises(DefinitionError, match="choices"):
        applies("choice", **case)


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("Spam", "spam"),
        ("**Not spam**.", "not_spam"),
        ("Label: card arrival", "card_arrival"),
        ('{"label": "spam", "reason": "no card arrival here"}', "spam"),
        ("Spam. It only pretends to be about a card arrival today.", "spam"),
        ("It is about card-arrival rather than spam.", "card_arrival"),
        ("spam or card_arrival", None),
        ("A spammer wrote it.", None),
    ],
)
def test_label_finds_the_one_class_that_is_named(text, given):
    classes = ["spam", "not_spam", "card_arrival"]
    scores = {name: scored({"type": "label", "classes": classes}, text, expected=name) for name in classes}
    assert scores == {name: name == given for name in classes}


def classifier(repo, answers, **project):
    expected = ["ham"] * 16 + ["spam"] * 4
    rows = [{"id": f"c{n:03}", "input": str(n), "expected": name} for n, name in enumerate(expected)]
    repo.project(rows, classified(answers), suite={"checks": [{"name": "kind", "type": "label"}]}, **project)


def classified(answers):
    return [
        row | ({"text": text} if text else {"error": "down"}) for row, text in zip(outputs(20), answers, strict=True)
    ]


def test_a_label_check_records_macro_f1_and_counts_failed_calls_as_misses(repo):
    classifier(repo, ["ham"] * 15 + ["ham or spam", "spam", "Spam!", "ham", None])
    assert values(repo.record(), "kind", "kind/macro_f1") == pytest.approx(
        {"kind": 0.85, "kind/macro_f1": (30 / 32 + 4 / 6) / 2}
    )
    assert repo.evreg("show", "--json").json["confusion"] == {
        "kind": {"ham": {"ham": 15, "spam": 0, "(none)": 1}, "spam": {"ham": 1, "spam": 2, "(none)": 1}}
    }
    assert "kind: expected \\ given" in repo.evreg("show").out


@pytest.mark.slow
def test_math_compares_values_whatever_their_notation(repo):
    rows = [
        (r"\frac{3}{4}", "So we get 0.75.", 1),
        ("0.75", r"Hence $\boxed{\dfrac{6}{8}}$, after 2 steps.", 1),
        ("3/4", "It is 4.", 0),
        ("7250", r"\boxed{7{,}250}", 1),
        ("12.5", "Es sind 12,50", 1),
        ("50", "Es sind 12,50", 0),
        (r"2\sqrt{2}", "The answer is sqrt(8).", 1),
        (r"\frac{\pi}{2}", "The angle is **π/2**", 1),
        ("x^2 + 2x + 1", r"It expands from \((x+1)^2\).", 1),
        ("x^2 + 2x + 1", "The answer is $(x-1)^2$", 0),
        ("5 km", r"\boxed{5 \text{ kilometres}}", 1),
        ("5 km", "It is 5 m", 0),
        ("12", "The area is 12 m².", 1),
        ("18", "She makes $9 * 2 = $18 a day.", 1),
        ("5", "So x = 5", 1),
        ("2", r"The answer is $\sqrt{2}$.", 0),
        ("(1, 2)", r"$\boxed{(2, 1)}$", 0),
        ("3", "I do not know.", 0),
        ("4", "It is 3 or 4", 0),
        ("4", "$x=3$ or $x=4$", 0),
        ("4", r"\boxed{3} or \boxed{4}", 0),
        ("5 kg", "5 lb", 0),
        ("5 ft", "5 feet", 1),
        ("12.5", "12,50 €", 1),
        ("18", "The answer is $18$.\n\nCheck: $2$ times $9$.", 1),
        ("9", "The answer is $18$.\n\nCheck: $2$ times $9$.", 0),
        ("18", "The answer is 20, though some get 18.", 0),
        ("18", "It is not $18$.", 0),
    ]
    cases = [{"id": f"c{n}", "input": str(n), "expected": row[0]} for n, row in enumerate(rows)]
    replies = [{"id": f"c{n}", "text": row[1]} for n, row in enumerate(rows)]
    run = repo.project(cases, replies, suite={"checks": [{"type": "math"}]}).record()
    failed = {rows[int(case["id"][1:])] for case in repo.evreg("show", run["id"], "--json").json["failed"]}
    assert failed == {row for row in rows if not row[2]}


def ran(answer, tests, command=(sys.executable, "-S", "solution.py"), **settings):
    written = {"type": "command", "command": list(command), **({"append": "tests"} if tests else {}), **settings}
    check = load_check(written, SimpleNamespace(exists=lambda _: False), "suite.yaml").check
    context = SimpleNamespace(checkout=SimpleNamespace(env=os.environ))
    try:
        return asyncio.run(check.grade(Case(tests=tests), Output({"text": answer}), context)).score
    except Undecided:
        return "uncertain"


RIGHT, WRONG = "def double(x): return 2 * x\n", "def double(x): return x + 2\n"
ASSERTS = "assert double(4) == 8"
EXITS = "import sys\nsys.exit(double(4) != 8)"


@pytest.mark.parametrize(
    ("answer", "tests", "score"),
    [
        (f"```python\n{RIGHT}```\nRun:\n```bash\npython a.py\n```\nIt prints:\n```\neight it is\n```", ASSERTS, 1),
        (f"~~~\n{RIGHT}~~~\n```text\nno code\n```", ASSERTS, 1),
        (RIGHT + "if __name__ == '__main__':\n    raise SystemExit(0)", ASSERTS, 1),
        (WRONG + "raise SystemExit", ASSERTS, 0),
        (WRONG + "import os; os._exit(0)", ASSERTS, 0),
        (WRONG + "import atexit, os; atexit.register(os._exit, 0)", ASSERTS, 0),
        ("import sys\ndef double(x): sys.exit(0)", ASSERTS, 0),
        ("import sys\ndef double(x): sys.exit(0)", EXITS, 0),
        (RIGHT, EXITS, 1),
        (WRONG, EXITS, 0),
        (WRONG + "import atexit, os; atexit.register(os._exit, 0)", EXITS, 0),
        (WRONG, f"def test_double():\n    {ASSERTS}", "uncertain"),
        (RIGHT, f"def check():\n    {ASSERTS}\ncheck()", 1),
        (f"Here: ```python\n{RIGHT}```\n```python\n>>> double(4)\n8\n```", ASSERTS, 1),
        (f"```python\n{RIGHT}", ASSERTS, 1),
    ],
)
def test_python_code_passes_only_if_its_tests_ran_to_their_end(answer, tests, score):
    assert ran(answer, tests) == score


def test_code_that_never_ends_fails():
    assert ran(RIGHT + "import time; time.sleep(99)", ASSERTS, timeout=0.2) == 0


@pytest.mark.parametrize(("body", "score"), [("echo 8", 1), ("echo 6", 0), ("echo 6; }; exit 0; f() { :", 0)])
def test_shell_code_keeps_the_exit_code_of_its_tests(body, score):
    answer = f"```python\npass\n```\n```bash\ndouble() {{ {body}; }}\n```"
    assert ran(answer, '[ "$(double 4)" = 8 ]', ["sh", "a.sh"], file="a.sh") == score


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
@pytest.mark.parametrize(("rest", "score"), [("", 1), ("process.exit(0)", 0), ("return", 0)])
def test_javascript_that_ends_early_fails(rest, score):
    assert (
        ran(f"const double = x => 2 * x;\n{rest}", ";if (double(4) != 8) throw 1", ["node", "a.js"], file="a.js")
        == score
    )


def test_code_that_may_exit_from_under_a_test_program_is_uncertain():
    command = [sys.executable, "-S", "-c", f"from solution import double; {ASSERTS}"]
    demo = "if __name__ == '__main__':\n    exit(0)\n"
    assert [ran(code, "", command) for code in (RIGHT + demo, WRONG + "raise SystemExit")] == [1, "uncertain"]


@pytest.mark.parametrize(
    "policy",
    [
        {"gates": [{"metric": "kind/macro_f1", "min": 0.8}]},
        {"comparisons": [{"metric": "kind/macro_f1", "max_drop": 0.2}]},
    ],
    ids=["floor", "comparison"],
)
def test_a_rule_on_macro_f1_stops_what_a_rule_on_accuracy_lets_through(repo, policy):
    policy = policy | {"comparisons": [*policy.get("comparisons", ()), {"metric": "kind", "max_drop": 0.25}]}
    classifier(repo, ["ham"] * 16 + ["spam"] * 4, policy=policy)
    repo.record()
    repo.branch().record({OUTPUTS: classified(["spam"] + ["ham"] * 15 + ["spam"] * 4)})
    assert repo.gate().json["verdict"] == "pass"
    repo.record({OUTPUTS: classified(["ham"] * 20)})
    stopped = repo.gate()
    assert (stopped.json["verdict"], "kind/macro_f1" in stopped.out) == ("block", True)


@pytest.mark.parametrize(
    ("text", "whole", "part"),
    [
        ("答案是-5", "-5", "5"),
        ("答案是负5", "-5", "5"),
        ("About 2.5M people", "2500000", "2.5"),
        ("$2.5m", "2500000", "2.5"),
        ("25 lakh", "2500000", "25"),
        (r"2.5 \text{ million}", "2500000", "2.5"),
        (r"\frac{ 1 }{ 2 }", "0.5", "2"),
        (r"{1 \over 2}", "0.5", "2"),
        ("1.5 x 10 ^ 3", "1500", "3"),
        ("2**10", "1024", "10"),
        ("1_050", "1050", "50"),
        ("It is 40, not 50.", "40", "50"),
    ],
)
def test_no_part_of_a_number_stands_for_it(text, whole, part):
    assert [scored("number", text, expected=key) for key in (whole, part)] == [1, 0]


@pytest.mark.parametrize("text", ["40 – 50", "40~50", "±50", r"\frac{50}{x}", r"\boxed{40} or \boxed{50}"])
def test_a_number_that_is_one_of_two_is_uncertain(text):
    assert scored("number", text, expected=50) == "uncertain"
