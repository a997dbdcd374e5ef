import random
from datetime import date, timedelta
from pathlib import Path

import pytest
import yaml

from evreg.features.lint import similar
from evreg.features.lint.leaks import LeakIndex
from tests.support import ROOT
from tests.support.judged import LABELS, POLITE, RUBRIC, judged_project, labels
from tests.support.repos import CASES, CONFIG, EVREG, POLICY, SUITE, cases

OWNED = {"owner": "lead@example.com"}
SECRET = "Can I return a kettle that I bought in Köln last winter?"


def case(name, text, **fields):
    return {"id": name, "input": text, "expected": "yes", "source": "test", **fields}


def clean(repo, *more, policy=None, **options):
    return repo.project([*cases(5, source="test", category="a"), *more], policy=OWNED | (policy or {}), **options)


def lint(repo, *args):
    done = repo.evreg("lint", "--json", *args)
    return done.code, {(found["code"], found["where"]) for found in done.json["findings"]}


def test_a_fresh_project_passes_before_its_first_commit(repo):
    assert repo.evreg("lint").code == 2
    repo.evreg("init")
    assert lint(repo) == (0, {("no_owner", POLICY)})
    assert repo.evreg("lint", "--strict").code == 1
    assert lint(repo, "--strict", "--ignore", "no_owner") == (0, set())
    assert repo.evreg("lint", "--ignore", "invalid").code == 2


def test_the_hook_stops_a_first_commit_that_is_invalid(repo):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    clean(repo, policy={"gatse": []})
    script = repo.path / ".git/hooks/pre-commit"
    script.write_text(f"#!/bin/sh\nPATH={Path(EVREG).parent}:$PATH exec {hook['entry']}\n")
    script.chmod(0o755)
    with pytest.raises(AssertionError, match="unknown key 'gatse'"):
        repo.commit()
    assert clean(repo).commit()


def test_every_mistake_is_reported_with_its_line(repo):
    clean(repo).write(
        {
            POLICY: "ownr: a\ngates:\n  - {metric: correct}\n  - {metric: correct, min: 0.5, wher: {}}\n",
            CASES: '{"input": "a", "expected": "b"}\n{"input": \n{"input": "c", "must_contian": "d"}\n{"input": "e"}\n',
            "suites/two/suite.yaml": "cases: [{input: a}]\nrepeats: 0\nchecks:\n  - {type: equal}\n  - {type: regex}\n",
        }
    )
    places = [f"{POLICY}:{line}" for line in (1, 3, 4)] + [f"{CASES}:{line}" for line in (2, 3, 4)]
    places += [f"suites/two/suite.yaml:{line}" for line in (2, 4, 5)]
    assert lint(repo) == (2, {("invalid", place) for place in places})


def test_a_broken_config_does_not_hide_other_files(repo):
    clean(repo, policy={"stage": "x"}).write({CONFIG: "systems:\n  a: {pyton: x}\n  b: {}\n"})
    assert lint(repo)[1] == {("invalid", place) for place in (f"{CONFIG}:2", f"{CONFIG}:3", f"{POLICY}:2")}


@pytest.mark.parametrize(
    ("policy", "hint"),
    [
        ({"gates": [{"metric": "corect", "min": 0.5}]}, "'correct'"),
        ({"gates": [{"metric": "grounded", "min": 0.5}]}, "Choose from: "),
        ({"gates": [{"metric": "correct", "min": 0.5, "where": {"category": "b"}}]}, "category=b"),
        ({"comparisons": [{"metric": "correct", "max_drop": 0, "by": "categroy"}]}, "'category'"),
        ({"gates": [{"metric": "correct", "max_gap": 0.1, "by": "category"}]}, "only one value"),
        ({"gates": [{"metric": "correct", "min": 0.5, "where": {"category": "hard"}}]}, "category=hard"),
        ({"suites": ["qa", "qaa"]}, "'qaa'"),
        ({"holdout": True}, "held-out"),
    ],
)
def test_a_rule_that_the_gate_would_find_unmatched_is_a_problem(repo, policy, hint):
    clean(repo, case("c005", "a hard one", group="challenge", category="hard"), policy=policy).record()
    done = repo.evreg("lint")
    assert (done.code, "rule_unmatched" in done.out, hint in done.out) == (1, True, True)
    assert "rule_unmatched" in repo.gate().codes


def test_an_anchor_that_lacks_the_at_sign_of_its_alias_is_a_problem(repo):
    clean(repo).record()
    assert repo.evreg("promote", "HEAD", "--to", "production").code == 0
    assert lint(repo.update(POLICY, anchor="@production")) == (0, set())
    done = repo.update(POLICY, anchor="production").evreg("lint")
    assert (done.code, '"@production"' in done.out) == (1, True)


def test_paths_and_files_that_have_no_effect_are_problems(repo):
    strays = ("suites/team/more/suite.yaml", ".evreg/policies/launch.yaml")
    clean(repo, policy={"review_when": {"paths": ["kb/"]}}).write(dict.fromkeys(strays, "{}"))
    assert lint(repo) == (1, {("rule_unmatched", f"{POLICY}:3"), *(("stray_definition", path) for path in strays)})


def test_an_owner_without_a_key_can_never_approve(repo, signers):
    clean(repo).write({".evreg/allowed_signers": signers["dev"].entry})
    assert lint(repo) == (0, {("owner_cannot_sign", f"{POLICY}:1")})


def test_lint_warns_of_cases_that_need_upkeep(repo):
    recent, old = (str(date.today() - timedelta(days=days)) for days in (300, 400))
    clean(
        repo,
        case("c005", "How do I reset my password?", source=None, reviewed=recent),
        case("c006", "how do I  reset my password?", reviewed=old),
        case("c007", "How do I reset my password, please?", known_failure={"until": old, "reason": "bug"}),
        case("c008", "How do I reset my router?", category="A"),
        case("c009", "How do I reset my password?", context="Another product"),
    )
    found = {item["code"]: item["cases"] for item in repo.evreg("lint", "--json").json["findings"]}
    assert found == {
        "no_source": ["c005"],
        "label_spelling": ["c008"],
        "duplicate_case": ["c005", "c006"],
        "near_duplicate": ["c005", "c007"],
        "review_overdue": ["c006"],
        "known_failure_expired": ["c007"],
    }
    assert (lint(repo)[0], lint(repo, "--strict")[0]) == (0, 1)
    assert "2 cases last reviewed over 90 days ago" in repo.evreg("lint", "--review-days", "90").out


def test_a_selection_from_shared_cases_is_no_duplicate(repo):
    clean(repo).write({"suites/smoke/suite.yaml": repo.read(SUITE) | {"cases": "../qa/cases.jsonl"}})
    assert lint(repo) == (0, set())


def test_personal_data_is_named_but_not_repeated(repo):
    clean(
        repo,
        case("c005", [{"role": "user", "content": "I am jane.roe@mail.org"}], reason="Call +44 20 7946 0958"),
        case("c006", "Write to help@shop.com", lint_ignore="personal_data"),
        case("c007", "Nothing here", labeler="lead@example.com"),
    )
    done = repo.evreg("lint")
    assert lint(repo) == (1, {("personal_data", f"{CASES}:6")})
    assert ("email in `input`" in done.out, "phone in `reason`" in done.out, "jane" in done.out) == (True, True, False)


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("prompts/system.txt", f"Be kind.\nExample: {SECRET}\n", 2),
        ("kb/faq.md", "# FAQ\n\n> can I return a KETTLE that\r\n> I bought in Köln last winter\n", 3),
        ("shots.json", '["Example:\\nCan I return a kettle that I bought in K\\u00f6ln last winter?"]', 1),
    ],
)
def test_held_out_text_in_another_file_is_a_problem(repo, name, text, line):
    clean(repo, case("c005", SECRET, holdout=True), policy={"holdout": True})
    assert lint(repo) == (0, set())
    repo.write({name: text})
    assert lint(repo) == (1, {("holdout_leak", f"{name}:{line}")})
    assert "kettle" not in repo.evreg("lint").out + repo.evreg("lint", "--json").out


@pytest.mark.parametrize("text", [SECRET.upper(), f"Answer briefly. {SECRET}"])
def test_held_out_text_in_an_ordinary_case_is_a_problem(repo, text):
    clean(repo, case("c005", SECRET, holdout=True), case("c006", text))
    code, found = lint(repo)
    assert (code, {("holdout_leak", f"{CASES}:7"), ("holdout_unused", SUITE)} <= found) == (1, True)


def test_a_shared_template_is_no_leak_but_most_of_a_question_is():
    template = "You are a careful assistant for a shop, and you answer every question below in one short sentence. " * 3
    secret = (
        "My daughter ordered two blue chairs on Friday and one arrived with a broken leg, so may we keep "
        "the good one and get half of the money back on the card that she used"
    )
    index = LeakIndex([template + secret, "Hi there"], [template + "Where is it?", template + "When do you open?"])
    assert index.search(f"Hi there. {template}") == {}
    assert index.search("\n" + secret.replace("used", "paid with")) == {0: 2}


def test_near_duplicates_are_found_among_many_texts():
    generator = random.Random(1)
    vocabulary = [f"w{number}" for number in range(3000)]
    texts = [generator.sample(vocabulary, 20) for _ in range(1000)]
    texts += [[*text[:-1], "other"] for text in texts[:100]]
    texts += [[*vocabulary[:20], f"n{number}"] for number in range(500)]
    groups = similar.near_duplicates([(" ".join(text), "") for text in texts])
    assert sorted(groups) == [*([place, place + 1000] for place in range(100)), list(range(1100, 1600))]


def test_a_project_in_a_subfolder_is_linted_from_within(repo):
    inner = type(repo)(repo.path / "evals")
    clean(inner, case("c005", SECRET, holdout=True), policy={"holdout": True})
    repo.commit({"app/prompt.txt": SECRET})
    assert lint(inner) == (1, {("holdout_leak", "app/prompt.txt:1")})


def test_a_mistake_that_every_row_makes_is_told_once(repo):
    repo.project([{"input": f"question {n}", "answer": "yes"} for n in range(50)], policy=OWNED)
    (found,) = repo.evreg("lint", "--json").json["findings"]
    assert (found["where"], found["message"].endswith("likewise lines 2, 3, 4, …")) == (f"{CASES}:1", True)


def judged(repo, *rows, version=3):
    judged_project(repo, rubric=POLITE | {"version": version})
    return repo.write({CASES: [*cases(5, source="test"), *rows]})


def test_rubrics_and_prompts_are_checked_before_any_suite_or_judge_uses_them(repo):
    clean(repo).write({RUBRIC: POLITE, LABELS: labels()})
    assert lint(repo) == (0, set())
    repo.write(
        {
            "suites/rubrics/typo.yaml": "question: Is it?\nfial: No.\n",
            "suites/rubrics/blind.yaml": {"question": "Is it?", "prompt": "../prompts/blind.j2"},
            "suites/rubrics/new.yaml": "question: Is it?\nlabels: new.jsonl\n",
            "suites/rubrics/other.yaml": {"question": "Is it?", "labels": "answers.yaml"},
            "suites/rubrics/answers.yaml": labels(),
            "suites/prompts/blind.j2": "{{ input }}",
            "suites/prompts/unused.j2": "\n{% if %}",
            LABELS: [*labels(1, 0), {"output": "a", "label": "maybe"}],
        }
    )
    places = ("suites/rubrics/typo.yaml:2", "suites/prompts/blind.j2", "suites/prompts/unused.j2:2", f"{LABELS}:2")
    assert lint(repo) == (2, {("no_labels", "suites/rubrics/new.yaml:2"), *(("invalid", place) for place in places)})


def test_a_broken_rubric_that_a_suite_uses_is_told_once(repo):
    judged(repo).write({RUBRIC: "question: Is it?\nfial: No.\n"})
    assert [found["where"] for found in repo.evreg("lint", "--json").json["findings"]] == [f"{RUBRIC}:2"]


def test_cases_and_labels_say_which_rubric_they_were_made_under(repo):
    judged(repo, case("c005", "One?", rubric_version=3), case("c006", "Two?", rubric_version=2))
    repo.write({LABELS: [row | {"rubric_version": 3 if place else 2} for place, row in enumerate(labels())]})
    assert lint(repo) == (0, {("stale_labels", f"{CASES}:7"), ("stale_labels", f"{LABELS}:1")})


def test_labels_that_do_not_say_are_as_old_as_their_last_commit(repo):
    judged(repo).commit()
    assert lint(repo.update(RUBRIC, description="Reworded")) == (0, set())
    repo.update(RUBRIC, version=4).commit()
    assert "30 labels made under version 3" in repo.evreg("lint").out
    assert lint(repo.write({LABELS: labels(16, 15)})) == (0, set())


def test_personal_data_in_a_label_is_a_problem(repo):
    row = {"output": "Write to jane.roe@mail.org", "label": "pass", "labels": {"lead@example.com": "pass"}}
    judged(repo).write({LABELS: [row, row | {"id": "public", "lint_ignore": "personal_data"}]})
    assert lint(repo) == (1, {("personal_data", f"{LABELS}:1")})
