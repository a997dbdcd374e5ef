"""Suites from YAML, JSON and JSONL: what is kept as typed, what is refused, and what a hash ignores."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evreg.project import documents
from evreg.workflows.session import Session
from tests.support.loading import WRITERS, json_lines, load, load_files, only_case, refusal
from tests.support.repos import CASES, CONFIG, POLICY, SUITE

GOOD = '{"id": "a", "input": "q", "expected": "yes"}\n'


@pytest.mark.parametrize("character", ["\u2028", "\u2029", "\x85"])
def test_unicode_line_separators_do_not_split_a_record(character):
    row = {"input": f"one{character}two", "expected": "x"}
    assert only_case("cases.jsonl", json_lines([row])).stimulus["input"] == row["input"]


def test_a_list_value_is_one_case_with_a_list():
    case = only_case("cases.yaml", "- {input: q, expected: [a, b], plan: [x, y]}", vars=["plan"])
    assert (case.key["expected"], case.stimulus["plan"]) == (["a", "b"], ["x", "y"])


@pytest.mark.parametrize(
    "typed", ["no", "Yes", "off", "010", "1:30", "2026-01-02", "1.10", "1e3", "0x1F", "1_000", "-0"]
)
def test_yaml_keeps_the_text_that_was_typed(typed):
    suite = load("cases.yaml", f"version: {typed}\ncases:\n- id: {typed}\n  input: {typed}\n  expected: {typed}\n")
    case = suite.cases[typed]
    assert (suite.version, case.stimulus["input"], case.key["expected"]) == (typed, typed, typed)


def test_the_suites_own_version_wins_over_the_files():
    assert load("cases.json", f'{{"version": 1.10, "cases": [{GOOD}]}}', version="7").version == "7"


def test_openai_evals_rows_keep_messages_and_alternatives():
    row = {"input": [{"role": "user", "content": "2+2?"}], "ideal": ["4", "four"]}
    case = only_case("cases.jsonl", json_lines([row]))
    assert (case.stimulus, case.key) == ({"input": row["input"]}, {"expected": ["4", "four"], "expected_match": "any"})


def test_a_check_does_not_object_to_cases_outside_its_where():
    rows = [{"input": "a", "expected": "1", "category": "sums"}, {"input": "b", "expected": "Paris"}]
    checks = [{"type": "number", "where": {"category": "sums"}}, {"type": "contains"}]
    suite = load("cases.jsonl", json_lines(rows), checks=checks)
    assert sorted(case.metrics for case in suite.cases.values()) == [("contains",), ("contains", "number")]


@pytest.mark.parametrize(
    ("files", "where", "what", "remedy"),
    [
        ({SUITE: "system: bot\ncases: [a\nchecks: []\n"}, f"{SUITE}:3", "invalid YAML", "brackets"),
        ({SUITE: "system: bot\n\tcases: a\n"}, f"{SUITE}:2", "invalid YAML", "spaces"),
        ({SUITE: "system: bot\ncases: é\x07\n"}, f"{SUITE}:2", "invalid YAML", "Remove the character"),
        ({SUITE: "cases: cases.jsonl\nrepeat: 2\n"}, f"{SUITE}:2", "unknown key 'repeat'", "'repeats'"),
        ({SUITE: "cases: a\nsystem: bot\ncases: b\n"}, f"{SUITE}:3", "also on line 1", "Keep one"),
        ({SUITE: "cases: cases.jsonl\nchecks:\n- type: equal\n"}, f"{SUITE}:3", "unknown check type", "'equals'"),
        ({SUITE: "cases: cases.jsonl\nchecks:\n- type: regex\n  patern: a\n"}, f"{SUITE}:4", "patern", "'pattern'"),
        ({SUITE: "system: bot\ncases: gone.jsonl\n"}, f"{SUITE}:2", "there is no file", "Correct the path"),
        ({SUITE: "cases: ../../../x.jsonl\n"}, f"{SUITE}:1", "outside the repository", "Commit the file"),
        ({CONFIG: "systems:\n  bot:\n    replay: outputs.jsonl\n    modle: m\n"}, f"{CONFIG}:4", "modle", "'model'"),
        ({POLICY: "gates:\n- {metric: correct, mni: 1}\n"}, f"{POLICY}:2", "unknown key 'mni'", "'min'"),
        ({CASES: GOOD + '\n{"input": "q",}\n'}, f"{CASES}:3", "invalid JSON", "trailing commas"),
        ({CASES: GOOD + "[1]\n"}, f"{CASES}:2", "expected an object", "Write it as"),
        ({CASES: GOOD + '{"input": "a", "input": "b"}\n'}, f"{CASES}:2", "'input' appears twice", "Correct"),
        ({CASES: GOOD + '{"input": "a", "expected": NaN}\n'}, f"{CASES}:2", "NaN", "null"),
        ({CASES: GOOD.encode() + b'{"input": "caf\xe9"}\n'}, f"{CASES}:2", "not UTF-8", "Save it as UTF-8"),
        ({CASES: GOOD + '{"input": "b", "must_contian": "x"}\n'}, f"{CASES}:2", "must_contian", "'must_contain'"),
        ({CASES: GOOD + GOOD}, f"{CASES}:2", f"also used at {CASES}:1", "its own id"),
        ({CASES: GOOD + '{"input": "b"}\n'}, f"{CASES}:2", "no check applies", "`expected`"),
        ({CASES: GOOD + '{"text": "b", "expected": "c"}\n'}, f"{CASES}:2", "has no input", "fields:"),
        ({CASES: "\n"}, f"{SUITE}:1", "has no cases", "Add at least one"),
    ],
)
def test_a_mistake_exits_2_with_file_line_and_remedy(repo, files, where, what, remedy):
    repo.project().commit(files)
    done = repo.evreg("run")
    assert done.code == 2, done
    assert f"{where}: " in done.err and what in done.err and remedy in done.err, done


@pytest.mark.parametrize(
    "template", ["[\n{},\n\n {}\n]", '{{"about": ["[", {{"cases": 1}}], "cases": [\n{},\n\n {}]}}']
)
def test_a_json_list_reports_the_line_of_a_case(template):
    assert refusal("cases.json", template.format(GOOD.strip(), '{"input": "b"}')).startswith("suites/qa/cases.json:4: ")


def test_settings_beside_the_cases_of_a_document_are_not_dropped():
    assert "cases.yaml:2: `group` has no effect" in refusal("cases.yaml", f"version: 1\ngroup: safety\ncases: [{GOOD}]")


def test_a_mistyped_column_or_variable_is_refused():
    assert "Did you mean 'input'?" in refusal("cases.jsonl", GOOD, fields={"context": "inptu"})
    assert "no case has the field 'plan'" in refusal("cases.jsonl", GOOD, vars=["plan"])


ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 1000))
ALIAS_FAN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("cases.jsonl", '{"input": ' + "[" * 101 + "]" * 101 + "}", "100 deep"),
        ("cases.json", "[" * 100_000, "100 deep"),
        ("cases.yaml", "[" * 102 + "]" * 102, "100 deep"),
        ("cases.yaml", "[" * 100_000, "nest"),
        ("cases.yaml", ALIAS_CHAIN, "100 deep"),
        ("cases.yaml", ALIAS_FAN, "aliases expand to over 1,000,000"),
    ],
    ids=["jsonl", "json", "yaml", "unclosed yaml", "alias chain", "alias fan"],
)
def test_input_past_a_limit_is_refused(name, content, limit):
    assert limit in refusal(name, content)


def test_a_large_file_is_refused_before_it_is_parsed(monkeypatch):
    monkeypatch.setattr(documents, "MAX_YAML_BYTES", documents.MEBIBYTE)
    assert "over the limit of 1 MiB" in refusal("cases.yaml", "{" * (documents.MEBIBYTE + 1))


# A cell that opens with a bracket may be JSON, and XML holds no control characters.
TEXT = st.text(st.sampled_from("ab01 ,;|\t\n\"'#:-=é日\u2028"), min_size=1, max_size=12).filter(str.strip)
WORD = st.text("abc019é", min_size=1, max_size=5)
ROW = st.fixed_dictionaries(
    {"input": TEXT, "expected": TEXT | st.lists(TEXT, min_size=1, max_size=2)},
    optional={
        "context": st.lists(TEXT, max_size=3),
        "must_contain": st.lists(TEXT, min_size=1, max_size=2),
        "expected_refusal": st.booleans(),
        "tags": st.lists(WORD, max_size=2),
        "category": WORD,
        "writtenBy": WORD,
    },
).filter(lambda row: not any(str(value).startswith('="') for value in row.values()))
ROWS = st.lists(ROW, min_size=1, max_size=4)


@settings(max_examples=40)
@given(ROWS, st.randoms(use_true_random=False), st.booleans())
def test_format_case_order_key_order_and_line_ends_change_no_hash(rows, random, named):
    rows = [row | {"id": f"00{number}"} if named else row for number, row in enumerate(rows)]
    wanted = load("cases.jsonl", json_lines(rows)).hash
    for name, write in WRITERS.items():
        shuffled = [dict(random.sample(list(row.items()), len(row))) for row in random.sample(rows, len(rows))]
        content = write(shuffled)
        if isinstance(content, str) and random.random() < 0.5:
            content = "\ufeff" + content.replace("\r\n", "\n").replace("\n", random.choice(["\r\n", "\r"]))
        assert load(name, content).hash == wanted, name


@settings(max_examples=40)
@given(
    ROWS, st.sampled_from(["input", "expected", "context", "category", "must_contain"]), st.sampled_from(list(WRITERS))
)
def test_a_real_edit_changes_the_hash(rows, field, name):
    edited = [rows[0] | {field: "edited"}, *rows[1:]]
    assert load(name, WRITERS[name](edited)).hash != load(name, WRITERS[name](rows)).hash


def test_comments_layout_and_prose_in_the_suite_file_change_no_hash():
    def hashed(suite):
        return load_files({"suite.yaml": suite, "cases.jsonl": GOOD}).suite.hash

    compact = hashed("cases: cases.jsonl\nchecks: [{name: c, type: contains, ignore_case: true}]")
    spread = "# note\r\nchecks:\r\n  - ignore_case: TRUE # why\r\n    type: 'contains'\r\n    name: c\r\nowner: me\r\n"
    assert hashed(spread + f"version: 2\r\ncases: [{json.dumps(json.loads(GOOD))}]\r\n") == compact
    assert hashed(spread.replace("TRUE", "false") + "cases: cases.jsonl") != compact


def test_a_mistake_in_json_lines_that_end_in_cr_alone_is_told_with_its_line():
    assert "cases.jsonl:3: invalid JSON" in refusal("cases.jsonl", f"{GOOD.strip()}\r" * 2 + "{'input': 'q'}\r")


def test_a_cr_between_the_fields_of_a_case_ends_no_line():
    assert load("cases.jsonl", GOOD.replace(", ", ",\r")).hash == load("cases.jsonl", GOOD).hash


def test_a_suite_is_read_once_for_all_trees_unless_a_case_reads_a_file():
    def in_two_trees(check):
        files = {"suite.yaml": "cases: c.jsonl", "c.jsonl": json_lines([{"input": "q", "checks": [check]}])}
        return [load_files(files | {"s.json": json.dumps({"type": kind})}) for kind in ("object", "array")]

    one, other = in_two_trees({"type": "regex", "pattern": "a"})
    assert one.suite is other.suite
    assert [check.name for case in other.suite.cases.values() for check in other.checks_of(case)] == ["regex"]
    one, other = in_two_trees({"type": "json_schema", "schema": "s.json"})
    assert one.suite.hash != other.suite.hash


def test_an_escaped_line_end_inside_a_value_changes_the_hash():
    hashes = {load("cases.jsonl", json_lines([{"input": text, "expected": "x"}])).hash for text in ("a\nb", "a\r\nb")}
    assert len(hashes) == 2


def test_a_check_on_a_later_turn_leaves_shorter_conversations_alone():
    rows = [{"id": "short", "turns": ["a"]}, {"id": "long", "turns": ["a", "b"]}]
    checks = [{"type": "contains", "value": "x", "turn": 2}, {"type": "not_contains", "value": "y"}]
    cases = load("cases.jsonl", json_lines(rows), checks=checks).cases
    assert (cases["short"].metrics, cases["long"].metrics) == (("not_contains",), ("contains", "not_contains"))


def test_labels_that_differ_only_in_spelling_are_not_shared():
    content = "- {id: a, input: q, expected: x, release: 1.10}\n- {id: b, input: q, expected: x, release: 1.1}"
    assert [case.values("release") for case in load("cases.yaml", content).cases.values()] == [("1.10",), ("1.1",)]


@pytest.mark.parametrize(
    ("edit", "shared"),
    [
        ({"notes.md": "new"}, True),
        ({CASES: [{"input": "q", "expected": "no"}]}, False),
        ({"suites/qa/schema.json": {"type": "array"}}, False),
        ({SUITE: {"cases": "cases.jsonl", "checks": [{"type": "equals"}]}}, False),
    ],
)
def test_revisions_share_a_suite_in_memory_only_where_it_is_the_same(repo, edit, shared):
    repo.project(suite={"checks": [{"type": "json_schema", "schema": "schema.json"}]})
    commits = repo.commit({"suites/qa/schema.json": {"type": "object"}}), repo.commit(edit)
    session = Session(repo.path)
    old, new = (session.project_at(commit).suite("qa") for commit in commits)
    assert (old.suite is new.suite, old.suite.hash == new.suite.hash) == (shared, shared)
    assert new.resources.tree.commit == commits[1] and CASES in new.resources.parsed


def test_a_mistake_in_another_revision_names_that_revision(repo):
    repo.project().commit({CASES: GOOD + "{"})
    repo.branch().project().commit()
    assert f"main:{CASES}:2: invalid JSON" in repo.evreg("run", "--at", "main").err


@pytest.mark.parametrize(
    ("files", "lines"),
    [
        ({POLICY: "gatse: []\ngates:\n- {metrc: correct, min: 1}\n- {min: 1}\nmax_error_rate: lots\n"}, [1, 3, 4, 5]),
        ({POLICY: "owner: a\nowner: b\nrationale: !x y\nanchor: *z\n"}, [2, 3, 4]),
        ({SUITE: "cases: c\nchecks:\n- {type: equal}\n- {type: equals}\n- {type: regex, patern: x}\n"}, [3, 5]),
    ],
)
def test_every_mistake_in_a_file_is_reported_at_once_and_only_once(repo, files, lines):
    repo.project().commit(files)
    said = repo.evreg("run").err
    assert [int(line) for line in re.findall(rf"{next(iter(files))}:(\d+)", said)] == lines, said
