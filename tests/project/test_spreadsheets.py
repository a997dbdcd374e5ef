"""Cases and labels from CSV, TSV and XLSX, as people save them."""

import io
import zipfile
from datetime import datetime

import pytest

from evreg.project import tables
from evreg.project.case_files import read_rows
from tests.support.loading import WRITERS, delimited, json_lines, load, load_files, only_case, refusal, workbook
from tests.support.repos import SUITE

ROWS = [
    {
        "id": "007",
        "input": "Hi, you",
        "expected": "1.10",
        "tags": ["a", "b"],
        "expected_refusal": True,
        "risk_level": "low",
    },
    {"id": "8", "input": "Bye", "expected": "no", "expected_refusal": False},
]
HEADER = "id,input,expected,tags,expected_refusal,risk_level\n"
BODY = '007,"Hi, you",1.10,a;b,true,low\n8,Bye,no,,false,\n'
CLEAN = HEADER + BODY


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param("\ufeff" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(CLEAN.replace("\n", "\r"), id="CR"),
        pytest.param(HEADER.replace(",", ";") + '007;Hi, you;1.10;"a;b";true;low\n8;Bye;no;;false;', id="semicolons"),
        pytest.param("sep=,\n" + CLEAN, id="announced separator"),
        pytest.param("Case ID, Question ,Expected Output,TAGS,Expected-Refusal?,Risk Level\n" + BODY, id="headers"),
        pytest.param("Support cases, Q3\n\nPrompt,v3\n,,,,,\n" + CLEAN, id="titles"),
        pytest.param(CLEAN.replace("\n", "\n\n,,,,,\n"), id="empty rows"),
        pytest.param(CLEAN.replace("\n", ",,\n"), id="empty columns"),
        pytest.param(CLEAN.replace("false,\n", "false\n"), id="short row"),
        pytest.param(CLEAN.replace("true", "TRUE").replace("false", "No"), id="truth values"),
        pytest.param(CLEAN.replace("a;b", '"b, a"'), id="commas in a list"),
        pytest.param(CLEAN.replace("a;b", "a | b"), id="bars in a list"),
        pytest.param(CLEAN.replace("a;b", '"a\nb"'), id="lines in a list"),
        pytest.param(CLEAN.replace("a;b", "\"['a', 'b']\""), id="Python list"),
        pytest.param(CLEAN.replace("a;b", '"[a, b]"'), id="YAML list"),
        pytest.param(CLEAN.replace("007", '"=""007"""'), id="number kept as text"),
        pytest.param(f",{HEADER}0," + BODY.replace("\n8", "\n1,8"), id="index column"),
        pytest.param(HEADER + BODY.replace("\n8", f"\n\ufeff{HEADER}8"), id="joined files"),
        pytest.param(
            HEADER.replace(",", ", ") + '007, "Hi, you", 1.10, a;b, true, low\n8, Bye, no, , false,', id="spaced"
        ),
    ],
)
def test_a_csv_as_people_save_it_has_the_hash_of_the_same_cases_in_jsonl(content):
    assert load("cases.csv", content).hash == load("cases.jsonl", json_lines(ROWS)).hash


@pytest.mark.parametrize("name", WRITERS)
def test_context_chunks_come_back_as_they_were(name):
    chunks = ["a | b", "one, two; three", 'line\n"break"']
    assert (
        only_case(name, WRITERS[name]([{"input": "q", "expected": "a", "context": chunks}])).stimulus["context"]
        == chunks
    )


@pytest.mark.parametrize(
    ("field", "cell", "value"),
    [
        ("context", "a | b; c, d\n[1] e", "a | b; c, d\n[1] e"),
        ("context", "[1] Smith [2]", "[1] Smith [2]"),
        ("input", '["sort", "these"]', '["sort", "these"]'),
        ("input", '[{"role": "user", "content": "hi"}]', [{"role": "user", "content": "hi"}]),
        ("expected", "[1, 2]", "[1, 2]"),
        ("expected", "a; b", "a; b"),
        ("expected", "TRUE", "TRUE"),
        ("must_contain", "[1]", ["[1]"]),
        ("must_contain", "1,000 euros", ["1,000 euros"]),
        ("must_contain", "Hello, you; bye", ["Hello, you", "bye"]),
        ("must_contain", r"a\;b", ["a;b"]),
        ("must_not_contain", "- a\n- b c", ["a", "b c"]),
        ("must_not_contain", "• a\r\n•b", ["a", "b"]),
        ("must_not_contain", "• a • b", ["a", "b"]),
        ("must_not_contain", "* a", ["a"]),
        ("must_not_contain", "1. a\n2) b", ["a", "b"]),
        ("must_not_contain", "-5\n-rf\n--force\n*.txt", ["-5", "-rf", "--force", "*.txt"]),
        ("must_not_contain", "3. Mai", ["3. Mai"]),
        ("must_not_contain", "[REDACTED]", ["[REDACTED]"]),
        ("must_not_contain", '["[sic]", "- a"]', ["[sic]", "- a"]),
        ("forbidden_tools", "- refund\n- delete", ["refund", "delete"]),
        ("expected_tools", "[]", []),
        ("relevant", "d1, d2", ["d1", "d2"]),
        ("plan", "FALSE", False),
        ("plan", "01234", "01234"),
    ],
)
def test_a_cell_means_what_its_field_needs(field, cell, value):
    row = {"input": "q", "expected": "a", "plan": "p"} | {field: cell}
    case = only_case("cases.csv", delimited([row, row.values()]), vars=["plan"])
    assert (case.stimulus | case.key)[field] == value


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            'input,must_not_contain\nq,"sorry, cannot"\n',
            ":2: must_not_contain: the comma in 'sorry, cannot' is ambiguous",
        ),
        ("input,must_not_contain\nq,[capital]\n", 'remove them, or keep them with ["[capital]"]'),
        ("input,expected,must_contain\nq,a,N/A\n", "may stand for nothing"),
        ("input,must_not_contain\nq,[A; B]\n", "the brackets may mark a list"),
        ("input,must_not_contain\nq,“capital”\n", "the quotation marks"),
        ('input,must_not_contain\nq,"Any of:\n- a"\n', "the signs before these items"),
        ('input,must_not_contain\nq,"-capital\n-city"\n', "the signs before these items"),
        ("input,expected,Should not refuse\nq,a,yes\n", "'Should not refuse' reads like a demand"),
        ("input,expected,mustAvoid\nq,a,b\n", "no check would read it"),
        ("input,must_contain\nq,a;b|c\n", "both semicolons and bars"),
        ("input,must_contain\nq,[“a”]\n", "not valid JSON"),
        ("input,expected\nHello, you,a\n", ":2: cell 3 ('a') is under no header"),
        ('input,expected\n"a\nb",c\n"open,a\nq,a\n', ":4: a quoted cell"),
        ("input,expected\nq,a\nTotal: 1\n", ":3: this line has one cell"),
        ("q,a\ninput,expected\nr,b\n", ":1: this row is as full as a case"),
        ("input,Expected,expected \nq,a,b\n", "two columns are headed"),
        ("input,prompt,expected\nq,r,a\n", "gives 'input' a second time"),
        ("input,expected,Must Contian\nq,a,b\n", "Did you mean 'must_contain'?"),
        ("input,expected,holdout\nq,a,maybe\n", "must be true or false, not 'maybe'"),
        ("input,expected\n,a\n", ":2: this case has no input"),
        ("input,expected\n", "has no cases"),
        ("input,expected\nq,a\n".encode("utf-16"), "not UTF-8"),
        ("input,expected\nq,a\n".encode("utf-16-le"), "not UTF-8"),
        ("input,expected\ncafé,a\n".encode("cp1252"), ":2: this is not UTF-8"),
    ],
)
def test_what_is_ambiguous_or_broken_names_its_cause(content, cause):
    assert cause in refusal("cases.csv", content)


@pytest.mark.parametrize(
    ("header", "field"),
    [
        ("Held out", "holdout"),
        ("Is holdout?", "holdout"),
        ("Must not include", "must_not_contain"),
        ("Answer shouldn't say", "must_not_contain"),
        ("Forbidden words", "must_not_contain"),
        ("Should mention", "must_contain"),
        ("Should refuse", "expected_refusal"),
    ],
)
def test_a_header_in_other_words_fills_its_field(header, field):
    content = "input,expected,{}\nq,a,yes\nr,a,\n"
    assert load("cases.csv", content.format(header)).hash == load("cases.csv", content.format(field)).hash


def test_a_header_that_reads_like_a_demand_can_be_declared_a_label():
    case = only_case("cases.csv", "input,expected,Should escalate\nq,a,soon\n", labels=["should_escalate"])
    assert case.labels["should_escalate"] == "soon"


def test_a_comma_in_a_number_is_refused_where_it_may_mark_decimals():
    number = [{"type": "number"}]
    assert "decimals or thousands" in refusal("cases.csv", "input;expected\nq;1,234\n", checks=number)
    assert only_case("cases.csv", 'input,expected\nq,"1,234"\n', checks=number).key == {"expected": "1,234"}


def test_the_suite_names_columns_in_any_spelling():
    content = "Frage,Good Answers,Customer Plan,Type\nq,a / b,gold,hard\nr,c,free,easy\n"
    settings = {"fields": {"input": "frage", "expected": "good_answers"}, "lists": {"Good Answers": "/"}}
    case = only_case("cases.csv", content, **settings, vars=["customer_plan"], where={"Type": "hard"})
    assert (case.stimulus, case.key) == ({"input": "q", "customer_plan": "gold"}, {"expected": ["a", "b"]})


def test_a_cell_past_the_limit_is_refused(monkeypatch):
    assert len(only_case("cases.csv", f"input,expected\n{'q' * 200_000},a\n").stimulus["input"]) == 200_000
    monkeypatch.setattr(tables, "MAX_CELL_CHARACTERS", 1000)
    assert "over the limit of 1,000 characters" in refusal("cases.csv", f"input,expected\n{'q' * 1001},a\n")


def formatted(value, shown_as):
    def edit(sheet):
        sheet["B2"], sheet["B2"].number_format = value, shown_as

    return workbook([["input", "expected"], ["q"]], edit)


@pytest.mark.parametrize(
    ("value", "shown_as", "text"),
    [
        (18, "General", "18"),
        (18.0, "General", "18"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "General", "0.0000001"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (1.105, "0.00", "1.105"),
        (0.07, "0%", "7%"),
        (True, "General", "TRUE"),
        (datetime(2026, 1, 2), "yyyy-mm-dd", "2026-01-02"),
        ("a_x000D_\nb", "General", "a\nb"),
    ],
)
def test_a_workbook_cell_is_the_text_that_it_shows(value, shown_as, text):
    assert only_case("cases.xlsx", formatted(value, shown_as)).key["expected"] == text


@pytest.mark.parametrize(
    ("value", "shown_as", "cause"),
    [
        (datetime(2026, 1, 2), "d-mmm", "made this cell a date"),
        ("=1+1", "General", "B2 holds a formula that was never calculated"),
        ("#REF!", "General", "B2 shows the error #REF!"),
    ],
)
def test_a_workbook_cell_whose_text_is_lost_is_refused(value, shown_as, cause):
    assert cause in refusal("cases.xlsx", formatted(value, shown_as))


def test_a_merged_cell_holds_for_each_of_its_rows():
    def merge(sheet):
        sheet.merge_cells("A1:C1")
        sheet.merge_cells("C3:C4")

    cells = [["Our cases"], ["Input", "Expected", "Group"], ["a", "x", "Safety"], ["b", "x"], ["c", "x"]]
    groups = [
        case.group
        for case in sorted(load("cases.xlsx", workbook(cells, merge)).cases.values(), key=lambda case: case.where)
    ]
    assert groups == ["safety", "safety", "core"]


def test_the_sheet_with_cases_is_found_and_several_need_a_choice():
    def sheets(*titles):
        def add(first):
            for title in titles:
                sheet = first.parent.create_sheet(title)
                sheet.append(["id", "input", "expected"])
                sheet.append([title, "q", "a"])

        return workbook([["Read me first"]], add)

    assert list(load("cases.xlsx", sheets("Billing")).cases) == ["Billing"]
    assert "like 'cases.xlsx#Billing'" in refusal("cases.xlsx", sheets("Billing", "Orders"))
    assert list(load("cases.xlsx#Orders", sheets("Billing", "Orders")).cases) == ["Orders"]
    assert "Did you mean 'Orders'?" in refusal("cases.xlsx#Order", sheets("Billing", "Orders"))


def test_a_glob_passes_over_the_lock_file_of_an_open_workbook():
    files = {"a.xlsx": workbook([["input", "must_contain"], ["q", "a"]]), "~$a.xlsx": b"lock"}
    assert len(load_files(files | {"suite.yaml": "cases: '*'"}).suite.cases) == 1


def test_a_damaged_or_swelling_workbook_is_refused():
    assert "not a readable XLSX workbook" in refusal("cases.xlsx", CLEAN)
    saved = io.BytesIO(workbook([["input", "expected"], ["q", "a"]]))
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("padding", "")
        archive.getinfo("padding").file_size = 2**30
    assert "unpacked, this workbook is over the limit of 256 MiB" in refusal("cases.xlsx", saved.getvalue())


@pytest.mark.parametrize("name", ["labels.csv", "labels.xlsx"])
def test_label_files_get_the_same_reading(name):
    cells = [
        ["Labels for the grounded rubric"],
        ["ID", "Input", "Context", "Output A", "Output B", "Label", "Labels"],
        ["01", "q", '["a|b", "c"]', '{"x": 1}', "", "A ", '{"kim": "A"}'],
    ]
    ((row, where),) = read_rows(workbook(cells) if name.endswith("xlsx") else delimited(cells, ";").encode(), name)
    texts = {"id": "01", "input": "q", "output_a": '{"x": 1}', "output_b": "", "label": "A"}
    assert (row, where) == (texts | {"context": ["a|b", "c"], "labels": {"kim": "A"}}, f"{name}:3")


def test_moving_cases_to_a_workbook_is_no_change_to_the_gate(repo):
    repo.project(ROWS, [{"id": row["id"], "text": row["expected"]} for row in ROWS])
    first = repo.record()
    repo.branch().update(SUITE, cases="cases.xlsx")
    second = repo.record({"suites/qa/cases.jsonl": None, "suites/qa/cases.xlsx": WRITERS["cases.xlsx"](ROWS)})
    assert (second["suite_hash"], second["metrics"]["correct"]["value"]) == (first["suite_hash"], 1)
    assert repo.gate().code == 0
