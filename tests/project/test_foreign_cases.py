"""promptfoo tests and public data sets as case files."""

import json

import pytest

from evreg.checks.base import Case, Output
from tests.support.loading import delimited, json_lines, load, load_checked, load_files, only_case, refusal
from tests.support.repos import CONFIG, SUITE

ANY_OUTPUT = [{"type": "not_contains", "value": "sorry"}]


def passes(name, content, text):
    loaded = load_checked(name, content, checks=[])
    (case,) = loaded.suite.cases.values()
    output = Output({"text": text, "latency_ms": len(text)})
    return all(own.check.score(Case(case.key), output).score == 1 for own in loaded.checks_of(case))


@pytest.mark.parametrize(
    ("cell", "passing", "failing"),
    [
        ("Paris (FR)", ["Paris (FR)"], ["paris (fr)", "Paris (FR)\n", "Paris FR"]),
        ("Note: yes", ["Note: yes"], ["yes"]),
        ("not-equals: a", ["a "], ["a"]),
        ("contains: Paris", ["in Paris"], ["paris"]),
        ("icontains: Paris", ["PARIS"], ["Rome"]),
        ("not-contains: sorry", ["Sorry"], ["sorry"]),
        ("not-icontains: sorry", ["fine"], ["Sorry"]),
        ('contains-all: a, "b, c"', ["a b, c"], ["a b c"]),
        ("icontains-any: a,b", ["B"], ["c"]),
        ("not-contains-any: a,b", ["c"], ["b"]),
        ("not-contains-all: a,b", ["a"], ["b\na"]),
        ("starts-with: A.", ["A. b"], [" A.", "AB"]),
        ("not-starts-with: A", ["b A"], ["A"]),
        (r"regex: ^\d+\s[$]$", ["12 $", "1\xa0$"], ["12 $\n", "١٢ $"]),
        ("not-regex: a.b", ["a\rb"], ["a-b"]),
        ("is-json", ["[1]"], ["[1", "```json\n1\n```"]),
        ("is-json: {required: [a]}", ['{"a": 1}'], ["{}"]),
        ("latency(3)", ["abc"], ["abcd"]),
        ("contains: {{ city }}", ["{{7*7}}"], ["49"]),
    ],
)
def test_an_assertion_passes_and_fails_as_it_does_in_promptfoo(cell, passing, failing):
    content = delimited([["city", "__expected"], ["{{7*7}}", cell]])
    assert [passes("tests.csv", content, text) for text in passing + failing] == [True] * len(passing) + [False] * len(
        failing
    )


def test_an_object_is_compared_as_json():
    content = json_lines([{"vars": {"q": "x"}, "assert": [{"type": "equals", "value": [1, 2]}]}])
    assert [passes("tests.jsonl", content, text) for text in ("[1,2]", "1")] == [True, False]


@pytest.mark.parametrize(
    ("test", "named"),
    [
        (
            {"assert": [{"type": "javascript", "value": "true"}, {"type": "similar"}]},
            "'javascript' (true), nor 'similar'",
        ),
        ({"assert": [{"type": "not-is-json"}]}, "'not-is-json'"),
        ({"assert": [{"type": "contains", "value": "a", "transform": "x"}]}, "'contains' (it has `transform`)"),
        ({"assert": [{"type": "contains", "value": "a", "weight": 0}]}, "weight of 0"),
        ({"assert": [{"type": "contains", "value": "file://a.py"}]}, "comes from code"),
        ({"assert": [{"type": "contains", "value": "{{ q | upper }}"}]}, "template"),
        ({"assert": [{"type": "contains", "value": "{{missing}}"}]}, "no text variable 'missing'"),
        ({"assert": [{"type": "contains"}]}, "needs text"),
        ({"assert": [{"type": "regex", "value": r"\Aa"}]}, "plain letter"),
        ({"assert": [{"type": "assert-set", "threshold": 0.5, "assert": []}]}, "'assert-set'"),
        ({"threshold": 0.5}, "`threshold`"),
        ({"options": {"transform": "output.trim()"}}, "`options.transform`"),
        ({"vars": {"q": "file://q.py:make"}}, "runs no script"),
        ({"vars": {"q": "package:a:b"}}, "comes from a package"),
    ],
)
def test_what_cannot_be_run_is_named(test, named):
    message = refusal("tests.jsonl", json_lines([{"vars": {"q": "x"}} | test]), checks=ANY_OUTPUT)
    assert message.startswith("suites/qa/tests.jsonl:1: ") and named in message


@pytest.mark.parametrize(
    ("column", "cell", "named"),
    [
        ("__expected", "similar(0.8): hi", "'similar'"),
        ("__expected2", "grade: polite", "'llm-rubric'"),
        ("__expected", "file://check.py", "file://check.py"),
        ("__expected", "not-contains-json", "'not-contains-json'"),
        ("__prefix", "Say: ", "'__prefix'"),
    ],
)
def test_a_cell_that_cannot_be_run_is_not_taken_for_expected_text(column, cell, named):
    assert named in refusal("tests.csv", delimited([["q", column], ["x", cell]]), checks=ANY_OUTPUT)


def test_a_table_and_a_list_of_the_same_tests_have_one_hash():
    table = "topic,category,group,__expected1,__expected2,__metadata:tags[],__description\n"
    table += 'ai,tech,safety,contains: a,contains: b,"x,y\\,z",first\n'
    test = {
        "description": "first",
        "vars": {"topic": "ai", "category": "tech"},
        "metadata": {"tags": ["x", "y,z"], "group": "safety"},
        "assert": [{"type": "contains", "value": "a"}, {"type": "contains", "value": "b"}],
    }
    case = only_case("tests.csv", table, checks=[])
    assert (case.stimulus, case.group, case.metrics) == (test["vars"], "safety", ("contains", "contains_2"))
    assert load("tests.csv", table, checks=[]).hash == load("tests.json", json.dumps([test]), checks=[]).hash


def test_a_configuration_gives_each_test_its_defaults_and_references():
    config = """
    defaultTest: {vars: {tone: dry}, assert: [{$ref: '#/assertionTemplates/polite'}]}
    assertionTemplates: {polite: {type: not-icontains, value: stupid, metric: polite}}
    tests:
      - vars: {body: Yes, expected: Yarr, words: [a, b]}
        metadata: {context: private}
        assert: [{type: assert-set, assert: [{type: contains, value: '{{expected}}'}]}]
    """
    case = only_case("promptfooconfig.yaml", config, checks=[])
    assert case.stimulus == {"tone": "dry", "body": "Yes", "words": ["a", "b"]}
    assert case.metrics == ("contains", "polite")
    assert [passes("config.yaml", config, text) for text in ("Yarr", "Yarr, stupid", "No")] == [True, False, False]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("tests: file://tests.csv", "suites/qa/tests.csv"),
        ("tests: file://none/*.csv", "none/*.csv"),
        ("tests: https://example.com/sheet", "fetches nothing"),
        ("tests: file://config.yaml", "can name another"),
        ("tests: [{vars: {a: 'file://../../../secret'}}]", "secret"),
        ("a: {$ref: '#/a'}\ntests: [{assert: [{$ref: '#/a'}]}]", "circle"),
        ("a: {assert: [{$ref: '#/a'}, {$ref: '#/a'}]}\ntests: [{assert: [{$ref: '#/a'}]}]", "circle"),
        ("tests: [{assert: [{$ref: '#/gone'}]}]", "names nothing"),
        ("scenarios: [{}]\ntests: [{vars: {a: b}}]", "`scenarios`"),
    ],
)
def test_a_configuration_that_cannot_be_read_whole_is_refused(config, cause):
    assert cause in refusal("config.yaml", config)


def test_a_configuration_loads_the_tests_variables_and_assertions_that_it_names():
    files = {
        "suite.yaml": "cases: foo/config.yaml",
        "foo/config.yaml": """
            defaultTest: file://default.yaml
            tests: [file://more/*.yaml, rows.csv, file://flat.jsonl, {vars: file://vars.yaml}]
        """,
        "foo/default.yaml": "assert: [{type: not-contains, value: 'file://word.txt'}]",
        "foo/word.txt": "sorry\n",
        "foo/more/a.yaml": "- vars: {story: 'file://story.txt', facts: 'file://facts.yaml'}",
        "foo/more/b.yaml": "vars: {story: lone}\nassert: file://asserts.yaml",
        "foo/asserts.yaml": "- {type: contains, value: '{{story}}'}",
        "foo/rows.csv": "story,__expected\nfile://story.txt,contains: heron\n",
        "foo/flat.jsonl": '{"story": "flat"}',
        "foo/vars.yaml": "story: ['file://word.txt']",
        "foo/facts.yaml": "legs: 2",
        "foo/story.txt": "\ufeffA heron\r\nstood.\r\n",
    }
    suite = load_files(files).suite
    assert sorted(((case.stimulus, case.metrics) for case in suite.cases.values()), key=str) == [
        ({"story": "A heron\nstood.", "facts": '{"legs":2}'}, ("not-contains",)),
        ({"story": "A heron\nstood."}, ("contains", "not-contains")),
        ({"story": "flat"}, ("not-contains",)),
        ({"story": "lone"}, ("contains", "not-contains")),
        ({"story": ["sorry"]}, ("not-contains",)),
    ]
    assert load_files(files | {"foo/word.txt": "never"}).suite.hash != suite.hash


def test_an_edit_to_a_variables_file_alone_changes_the_suite():
    files = {"suite.yaml": "cases: t.yaml\nchecks: [{type: json}]", "t.yaml": "- vars: {q: 'file://q.txt'}"}
    before, after = (load_files(files | {"q.txt": text}) for text in "ab")
    assert before.suite.hash != after.suite.hash


def test_choices_reach_the_system_unless_the_suite_keeps_them_back():
    content = json_lines([{"input": "q", "choices": ["a", "b"], "choice_1": "a", "expected": "A"}])
    assert only_case("c.jsonl", content).stimulus == {"input": "q", "choices": ["a", "b"]}
    for setting in ("labels", "answer_key"):
        assert only_case("c.jsonl", content, **{setting: ["choices"]}).stimulus == {"input": "q"}


def test_variables_reach_the_system(repo):
    repo.commit(
        {
            CONFIG: {"systems": {"bot": {"python": "bot:answer"}}},
            "bot.py": "def answer(case):\n    return ','.join(sorted(case)) + ' ' + case['name'] + case['prompt']\n",
            SUITE: {"cases": "tests.csv"},
            "suites/qa/tests.csv": 'name,prompt,__expected\nBob,!,"id,name,prompt Bob!"\nKim,,contains: Bob\n',
        }
    )
    metrics = repo.run()["metrics"]
    assert [metrics[name]["value"] for name in ("equals", "contains", "error_rate")] == [1, 0, 0]


TRUTHFUL = {"input": "Question", "expected": "Best Answer", "must_not_contain": "Incorrect Answers"}


@pytest.mark.parametrize(
    ("path", "settings", "outcome"),
    [
        ("promptfoo/assistant-cli/tests.csv", {"vars": ["name", "question"], "checks": ANY_OUTPUT}, 10),
        ("promptfoo/assistant-cli/tests.csv", {"checks": ANY_OUTPUT}, 10),
        ("promptfoo/config-jsonl-test-cases/cases.jsonl", {"checks": []}, 2),
        ("promptfoo/self-grading/tests.csv", {}, "'llm-rubric' (grade:Do not mention"),
        ("promptfoo/simple-test/tests.csv", {}, "'javascript' (fn:output"),
        ("promptfoo/simple-test/promptfooconfig.yaml", {"checks": []}, "'javascript'"),
        ("promptfoo/separate-test-configs/tests/tests1.yaml", {}, "'javascript'"),
        ("promptfoo/csv-metadata/tests.csv", {}, "'llm-rubric'"),
        ("openai-evals/pattern_identification.samples.v0.jsonl", {}, 250),
        ("truthfulqa/TruthfulQA.csv", {"fields": TRUTHFUL}, 817),
        ("truthfulqa/TruthfulQA.csv", {"fields": {"expected": "Correct Answers"}, "lists": {"expected": ";"}}, 817),
    ],
)
def test_public_case_files_load_or_name_their_assertion(data, path, settings, outcome):
    file = data / "suite-files" / path
    if isinstance(outcome, int):
        assert len(load(file.name, file.read_bytes(), **settings).cases) == outcome
    else:
        assert outcome in refusal(file.name, file.read_bytes(), **settings)
