import sys

import pytest

from evreg.errors import DefinitionError
from tests.support.grading import applies, graded, loaded, scored, values
from tests.support.repos import cases, outputs

SCHEMA = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}, "on": {"format": "date"}}}


@pytest.mark.parametrize(
    ("check", "expected", "passing", "failing"),
    [
        ("equals", "Café", [" Cafe\u0301\n"], ["café", "Café.", ""]),
        ({"type": "equals", "ignore_case": True}, "Straße", ["STRASSE"], ["Strasse 1"]),
        ("equals", ["yes", 1], ["yes", "1"], ["yes 1"]),
        ("equals", {"a": 1, "b": [True]}, ['{"b": [true], "a": 1.0}'], ['{"a": 1, "b": [1]}', "{"]),
        ({"type": "equals", "value": 0}, "ignored", ["0"], ["ignored"]),
        ("contains", ["a b", 12], ["12: a b"], ["a b", "A B 12"]),
        ({"type": "contains", "match": "any"}, ["x", "y"], ["y"], ["z"]),
        ({"type": "not_contains", "value": ["x", "y"]}, "z", ["z", "X"], ["a y"]),
        ({"type": "regex", "pattern": r"ORD-\d{3}\b"}, "", ["see ORD-123."], ["ord-123", "ORD-1234"]),
        ({"type": "regex", "pattern": "sorry", "ignore_case": True, "absent": True}, "", ["Fine"], ["SORRY"]),
        ("number", "1,234.5", ["2 gives $1234.50.", "1,234.5%"], ["1234.5 or 2", "1234", "none", "-1234.5"]),
        ("number", -3, ["It is -3", "−3", "-$3"], ["5-3", "3"]),
        ("number", 0.5, [".5", "5e-1", "1/2"], ["5"]),
        ({"type": "number", "tolerance": 0.1}, 1, ["1.1", "0.9"], ["1.11", "9" * 5000]),
        ({"type": "number", "relative_tolerance": 0.01}, 200, ["202"], ["203"]),
        ("set", ["a", "B"], ["b, A, a", '["a", "b"]', "- a\n- b", "1. a\n2) b"], ["c"]),
        ({"type": "set", "separator": "|"}, "a, b|c", ["c | a, b"], ["a, b, c"]),
        ("json", "", ["{}", " [1] ", "null"], ["", "{'a': 1}", "NaN", "{} {}", "```json\n{}\n```", "[" * 99999]),
        ({"type": "json", "allow_fence": True}, "", ["```json\n{}\n```"], ["Here:\n```json\n{}\n```"]),
        ({"type": "json_schema", "schema": SCHEMA}, "", ['{"id": 1}'], ['{"id": true}', '{"id": 1, "on": "x"}', "{"]),
        ({"type": "json_path", "path": "$.a[*]"}, "7", ['{"a": [7, "7"]}'], ['{"a": [7, 8]}', '{"a": []}', "7"]),
        ({"type": "json_path", "path": "$.a", "value": None}, "", ['{"a": null}'], ["{}", '{"a": 0}']),
        ({"type": "json_path", "path": "$.a", "exists": False}, "", ["{}", '"{\\"a\\": 1}"'], ['{"a": null}', "{"]),
    ],
)
def test_each_check_tells_right_from_wrong(check, expected, passing, failing):
    assert [graded(check, text, expected=expected) for text in passing] == [(1, "")] * len(passing)
    for text in failing:
        score, message = graded(check, text, expected=expected)
        assert (score, bool(message)) == (0, True), text[:80]


def test_set_gives_part_marks():
    assert graded("set", "a, c, d", expected=["a", "b"]) == (0.4, 'missing ["b"], extra ["c", "d"]')


def test_the_case_fields_ignore_letter_case():
    assert scored("must_contain", "PARIS", must_contain=["Paris"]) == 1
    assert scored("must_not_contain", "PARIS", must_not_contain=["Paris"]) == 0


@pytest.mark.parametrize("check", ["equals", "contains", "number", "set", {"type": "json_path", "path": "$"}])
def test_a_check_skips_cases_without_its_key(check):
    assert (applies(check), applies(check, expected="1")) == (False, True)


@pytest.mark.parametrize(("check", "expected"), [("number", "many"), ("contains", " "), ("contains", {"a": 1})])
def test_an_unusable_answer_key_is_refused(check, expected):
    with pytest.raises(DefinitionError, match="needs"):
        applies(check, expected=expected)


@pytest.mark.parametrize(
    "check",
    [
        {"type": "regex", "pattern": "("},
        {"type": "regex", "pattern": "(yes)?"},
        {"type": "json_path", "path": "$["},
        {"type": "json_schema", "schema": {"type": "integr"}},
        {"type": "json_schema", "schema": {"$ref": "other.json"}},
        {"type": "not_contains"},
        {"type": "equal"},
    ],
)
def test_invalid_settings_are_refused(check):
    with pytest.raises(DefinitionError):
        loaded(check)


def test_a_runaway_pattern_is_an_error(monkeypatch):
    monkeypatch.setattr("evreg.checks.user_patterns.REGEX_SECONDS", 0.01)
    assert scored({"type": "regex", "pattern": r"^(a|aa)+\1$", "absent": True}, "a" * 5000 + "b") == "error"


def test_latency_includes_its_limit_and_is_an_error_when_unknown(repo):
    replies = [row | {"latency_ms": ms} for row, ms in zip(outputs(3), (100, 101, None), strict=True)]
    repo.project(cases(3), replies, suite={"checks": [{"type": "latency", "max_ms": 100}]})
    latency = repo.record()["metrics"]["latency"]
    assert (latency["value"], latency["errors"]) == (pytest.approx(1 / 3), 1)


def test_command_runs_the_answers_code_without_credentials(repo, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2hunter2")
    answers = {
        "fenced": "Here:\n```python\ndef add(a, b):\n    return a + b\n```",
        "indented": "1. Write:\n   ```python\n   def add(a, b):\n       return a + b\n   ```",
        "wrong": "def add(a, b): return a - b",
        "prying": "import os\nos.environ['SHOP_TOKEN']\ndef add(a, b): return a + b",
    }
    check = {"type": "command", "command": [sys.executable, "-S", "solution.py"], "append": "tests"}
    repo.project(
        [{"id": name, "input": name, "tests": "assert add(1, 2) == 3"} for name in answers],
        [{"id": name, "text": text} for name, text in answers.items()],
        suite={"checks": [check], "answer_key": ["tests"]},
    )
    failed = repo.evreg("show", repo.record()["id"], "--json").json["failed"]
    assert {case["id"]: case["checks"]["command"] for case in failed} == {
        "wrong": "exit code 1: AssertionError",
        "prying": "exit code 1: KeyError: 'SHOP_TOKEN'",
    }


def test_a_python_check_gives_a_score_or_an_error_and_sees_no_labels(repo):
    source = """
        def score(case, output):
            assert "category" not in case and case["expected"] == "yes"
            return eval(output["text"])
    """
    returned = ["True", "0.5", "{'score': 0, 'reason': 'why'}", "None", "2", "float('nan')", "'1'", "1 / 0"]
    repo.project(
        cases(8, category="secret"),
        [row | {"text": text} for row, text in zip(outputs(8), returned, strict=True)],
        suite={"checks": [{"name": "mine", "type": "python", "function": "mine:score"}]},
    )
    run = repo.record({"mine.py": source})
    assert (run["metrics"]["mine"]["value"], run["metrics"]["mine"]["errors"]) == (1.5 / 8, 5)
    assert "why" in repo.evreg("show", run["id"], "--case", "c002").out


PLUG_IN = """
    from evreg.checks.base import InstantCheck
    from evreg.models.outcomes import Outcome

    class MaxWords(InstantCheck):
        limit: int

        def score(self, case, output):
            count = len(output["text"].split())
            return Outcome.of(count <= self.limit, f"{count} words")
"""


def test_another_package_adds_a_check_type_through_the_entry_point(repo, tmp_path, monkeypatch):
    entry_points = "[evreg.checks]\nmax_words = wordy:MaxWords\nplain = wordy:Outcome\nbroken = absent:Check\n"
    type(repo)(tmp_path / "site").write(
        {
            "wordy.py": PLUG_IN,
            "wordy-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: wordy\nVersion: 1.0\n",
            "wordy-1.0.dist-info/entry_points.txt": entry_points,
        }
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    replies = [{"id": "c000", "text": "one"}, {"id": "c001", "text": "one two"}]
    repo.project(cases(2), replies, suite={"checks": [{"type": "max_words", "limit": 1}]})
    assert values(repo.record(), "max_words") == {"max_words": 0.5}
    for name, problem in (("plain", "not a check type"), ("broken", "cannot be loaded"), ("max_word", "'max_words'")):
        with pytest.raises(DefinitionError, match=problem):
            loaded(name)
