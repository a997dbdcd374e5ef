import json

import pytest

from evreg.project.scrubbing import Scrubber
from tests.support.repos import CASES, SUITE, cases, outputs

REGRESSIONS = "suites/regressions/cases.jsonl"
PERSONAL = ("jane.roe@mail.org", "7946 0958", "4111 1111", "Jane", "Roe", "Elm Street")
RECORD = {
    "request_id": "req-81",
    "user": {"name": "Jane Roe", "address": "12 Elm Street", "session": "s-991"},
    "input": "Jane here (jane.roe@mail.org). Refund 4111 1111 1111 1111 for Jane Roe, 12 Elm Street",
    "context": ["Contact: +44 20 7946 0958", {"jane.roe@mail.org": "owner"}],
    "output": "You have 90 days",
    "checks": [{"type": "command", "command": "true"}],
}
WHY = ("--reason", "It promised 90 days", "--expected", "30 days")


def add(repo, *args, records=({"input": "Is it too late?"},)):
    log = repo.path.parent / "chat.jsonl"
    log.write_text("".join(json.dumps(record) + "\n" for record in records))
    return repo.evreg("add-case", log, *args)


def with_regressions(repo):
    return repo.write({"suites/regressions/suite.yaml": repo.read(SUITE)})


def test_personal_data_is_replaced_in_every_field_before_anything_is_written(repo):
    repo.project().commit()
    told = ("--reason", "jane.roe@mail.org complained", "--source", "call from +44 20 7946 0958")
    done = add(repo, *told, "--must-not-contain", "Jane Roe", records=[RECORD])
    assert done.code == 0, done
    written = b"".join(path.read_bytes() for path in repo.path.rglob("*") if path.is_file()).decode(errors="replace")
    assert [text for text in (*PERSONAL, "s-991", "90 days") if text in written + done.out] == []
    added = repo.read(CASES)[-1]
    assert added["input"] == "<NAME_1> here (<EMAIL_1>). Refund <CARD_1> for <NAME_2>, <ADDRESS_1>"
    assert (added["reason"], added["must_not_contain"]) == ("<EMAIL_1> complained", ["<NAME_2>"])
    assert "checks" not in added
    assert repo.git("diff", "--numstat") == f"1\t0\t{CASES}"
    assert "personal_data" not in repo.evreg("lint").out


def test_a_value_found_once_is_replaced_everywhere_and_words_can_be_named():
    row = {"input": "phone: 2025550143, ask for Ms. Öz, not Özil", "meta": {"n": 2025550143}}
    assert Scrubber([("redacted", "öz")]).scrub(row) == {
        "input": "phone: <PHONE_1>, ask for Ms. <REDACTED_1>, not Özil",
        "meta": {"n": "<PHONE_1>"},
    }


def test_a_record_is_chosen_by_id_or_line_and_becomes_the_source(repo):
    repo.project().commit()
    chat = [{"role": "user", "content": "Too late?"}, {"role": "assistant", "content": "Never"}]
    records = [{"id": "a", "prompt": "One?"}, {"id": "b", "messages": chat}, {"body": {"q": "Three?"}}]
    assert "3 records could be meant" in add(repo, *WHY, records=records).err
    assert "--field input=" in add(repo, *WHY, "--line", "3", records=records).err
    for choice in (("--case", "b"), ("--line", "3", "--field", "input=body.q"), ("--id", "a")):
        assert add(repo, *WHY, *choice, records=records).code == 0
    assert [(row["input"], row["source"]) for row in repo.read(CASES)[20:]] == [
        (chat[:1], "log chat.jsonl, record b"),
        ("Three?", "log chat.jsonl, line 3"),
        ("One?", "log chat.jsonl, record a"),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.jsonl", b'\xef\xbb\xbf{ "input":"a", "expected":1.10 }\r\n\r\n{"input":"b","expected":"c"}'),
        ("c.yaml", b"# mine\n- input: a   # first\n  expected: no"),
        ("c.yml", b"version: 2\r\ncases:\r\n  - input: a\r\n    expected: |\r\n      b\r\n  # end\r\n"),
    ],
)
def test_the_rest_of_the_file_stays_byte_for_byte(repo, name, content):
    repo.project(suite={"cases": name}).commit({f"suites/qa/{name}": content})
    text = "Größe: 'no' #1\n\u2028\x1b\x85 😀"
    done = add(repo, *WHY, "--id", "010", "--json", records=[{"input": text}])
    assert done.code == 0, done
    after = (repo.path / "suites/qa" / name).read_bytes()
    assert after.startswith(content)
    assert (b"\r\n" in after[len(content) :]) == (b"\r\n" in content)
    repo.commit({"outputs.jsonl": [{"id": "010", "text": "30 days"}]})
    repo.run()
    assert repo.evreg("show", "--case", "010", "--json").json["samples"][0]["case"]["input"] == text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "input,expected\na,b\n"),
        ("c.json", '[{"input": "a", "expected": "b"}]'),
        ("c.yaml", "[{input: a, expected: b}]\n"),
        ("c.yaml", "cases:\n- {input: a, expected: b}\nversion: 2\n"),
    ],
)
def test_a_file_that_would_need_rewriting_is_refused_with_a_way_forward(repo, name, content):
    repo.project(suite={"cases": name}).commit({f"suites/qa/{name}": content})
    done = add(repo, *WHY)
    assert (done.code, "JSONL" in done.err, repo.git("status", "--porcelain")) == (2, True, "")
    repo.update(SUITE, cases=[name, "new.jsonl"])
    assert add(repo, *WHY, *(["--to", "suites/qa/new.jsonl"] if name == "c.yaml" else [])).code == 0
    assert repo.evreg("lint", "--json").json["cases"] == 2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (("--expected", "x"), "--reason"),
        (("--reason", "x"), "--must-contain"),
        ((*WHY, "--input", " QUESTION  3"), "c003"),
        ((*WHY, "--id", "c001"), "also used"),
        ((*WHY, "--until", "soon"), "known_failure"),
        ((*WHY, "--group", "safty"), "safty"),
        ((*WHY, "--to", "notes.jsonl"), "does not read"),
        ((*WHY, "--suite", "q"), "'qa'"),
    ],
)
def test_a_case_that_would_not_load_or_is_a_duplicate_changes_nothing(repo, options, complaint):
    repo.project().commit()
    done = add(repo, *options)
    assert (done.code, complaint in done.err, repo.git("status", "--porcelain")) == (2, True, ""), done


def test_the_suites_own_columns_and_selection_are_respected(repo):
    rows = [{"question": "a", "answer": "b", "tags": "smoke"}]
    repo.project(rows, suite={"fields": {"input": "question", "expected": "answer"}, "where": {"tags": "smoke"}})
    assert "tags=smoke" in add(repo, *WHY).err
    assert add(repo, *WHY, "--tag", "smoke", "--dry-run").code == 0
    assert repo.read(CASES) == rows
    assert add(repo, *WHY, "--tag", "smoke").code == 0
    assert repo.read(CASES)[1].items() >= {"question": "Is it too late?", "answer": "30 days"}.items()


def test_a_failed_case_of_a_run_starts_a_regression_suite(repo):
    run = repo.project(cases(20, category="refunds"), outputs(20, wrong=[7])).record()
    with_regressions(repo)
    options = ("add-case", "--run", run["id"][:12], "--reason", "Broke twice")
    assert "did not fail" in repo.evreg(*options, "--suite", "regressions", "--case", "c001").err
    assert "already asks this" in repo.evreg(*options, "--suite", "qa").err
    assert repo.evreg(*options, "--suite", "regressions", "--until", "2999-01-01").code == 0
    (added,) = repo.read(REGRESSIONS)
    assert added.items() >= cases(20, category="refunds")[7].items()
    assert (run["id"][:12] in added["source"], added["known_failure"]["reason"]) == (True, "Broke twice")
    repo.branch().record()
    assert repo.gate().code == 0


def test_a_held_out_failure_stays_held_out_unless_it_is_given_up(repo):
    repo.project([*cases(2), {"id": "c002", "input": "unseen", "expected": "?", "holdout": True}]).commit()
    repo.run("--holdout")
    options = ("add-case", "--run", "HEAD", "--case", "c002", "--suite", "regressions", "--reason", "x")
    refused, kept = with_regressions(repo).evreg(*options), repo.evreg(*options, "--holdout")
    assert (refused.code, kept.code, "unseen" in refused.err + kept.out) == (2, 0, False)
    assert repo.read(REGRESSIONS)[0]["holdout"] is True


def test_likely_names_and_addresses_in_free_text_are_replaced(repo):
    text = "My name is Åsa Lind, of 221B Baker Street, from 203.0.113.7 on version 1.2.3.4. Tell Tom Ray and Ann. Åsa"
    record = {"input": [{"role": "user", "content": text}], "username": "user", "cc": ["tom.ray@mail.org"]}
    repo.project().commit()
    assert add(repo, *WHY, "--set", "labeler=lead@example.com", records=[record | {"customer": "Ann Poe"}]).code == 0
    added = repo.read(CASES)[-1]
    said = (
        "My name is <NAME_1>, of <ADDRESS_1>, from <ADDRESS_2> on version 1.2.3.4. Tell <NAME_2> and <NAME_3>. <NAME_4>"
    )
    assert (added["input"], added["labeler"]) == ([{"role": "user", "content": said}], "lead@example.com")


@pytest.mark.parametrize(
    ("fields", "text", "stored"),
    [
        (
            {"shipping_address": {"street": "Lindenstraße 5", "postcode": 10115, "country": "Germany"}},
            "Ship to Lindenstraße 5, 10115, Germany",
            "Ship to <ADDRESS_1>, <ADDRESS_2>, Germany",
        ),
        ({"order": {"delivery_address": "Via Po 7, 10124 Torino"}}, "not at via po 7", "not at <ADDRESS_1>"),
        ({"user": {"profile": {"name": "Maria Gonzalez"}}}, "Maria Gonzalez here", "<NAME_1> here"),
        ({"passengers": [{"name": {"given": "Ana", "title": "Mrs"}}]}, "Mrs Ana", "Mrs <NAME_1>"),
        ({"meta": '{"customer": {"name": "Ana"}}'}, "for Ana", "for <NAME_1>"),
        ({"user": {"first_name": "Maria", "last_name": "Paz"}}, "I'm maria paz, or PAZ", "I'm <NAME_1>, or <NAME_2>"),
        ({"first_name": "Will", "last_name": "May"}, "will may here, may I?", "<NAME_1> here, may I?"),
        ({"user": {"plan": {"name": "Gold"}}, "tool": {"name": "Web Search"}}, "Gold Web Search", "Gold Web Search"),
    ],
)
def test_a_records_personal_fields_are_found_however_they_are_nested_or_typed(repo, fields, text, stored):
    repo.project().commit()
    assert add(repo, *WHY, records=[{"input": text} | fields]).code == 0
    assert repo.read(CASES)[-1]["input"] == stored


def test_the_name_on_a_users_message_is_replaced_and_a_tools_is_not(repo):
    tool = {"role": "tool", "name": "lookup", "content": "found"}
    messages = [tool, {"role": "user", "name": "Maria_Paz", "content": "maria paz here"}]
    repo.project().commit()
    assert add(repo, *WHY, records=[{"request": {"messages": messages}}]).code == 0
    assert repo.read(CASES)[-1]["input"] == [tool, {"role": "user", "name": "NAME_1", "content": "<NAME_2> here"}]


def test_a_case_that_could_never_fail_is_refused_unless_its_value_is_kept(repo):
    repo.project().commit()
    options = ("--reason", "It named the old address to jane@mail.org", "--must-not-contain", "old@shop.com")
    assert "--keep" in add(repo, *options).err
    assert add(repo, *options, "--keep", "old@shop.com").code == 0
    added = repo.read(CASES)[-1]
    assert (added["must_not_contain"], "jane" in added["reason"]) == (["old@shop.com"], False)
    assert repo.evreg("lint").code == 0
