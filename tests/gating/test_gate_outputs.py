"""The verdict as a comment, a job summary, JUnit XML and a record."""

import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from evreg.models.verdict import GateResult
from evreg.render.verdict import render_verdict
from tests.support.decided import decided
from tests.support.repos import CASES, OUTPUTS, POLICY, cases, outputs

HOSTILE = "@team #12 <img src=x> [a](http://e.example) `x` | **b**\n::error::x\n/merge \x00\x1b[2J\ufffe\ud800"
FILES = ("--markdown", "gate.md", "--junit", "gate.xml")


def failures(repo):
    document = ElementTree.parse(repo.path / "gate.xml")
    return [case.get("name") for case in document.iter("testcase") if case.find("failure") is not None]


@pytest.fixture
def regressed(repo):
    repo.project(
        system={"deterministic": True}, policy={"comparisons": [{"metric": "correct", "max_drop": 0}]}
    ).record()
    repo.branch().record(
        {OUTPUTS: outputs(20, wrong={3}), POLICY: {"comparisons": [{"metric": "correct", "max_drop": 0.5}]}}
    )
    return repo


def test_the_comment_has_the_verdict_rules_cases_and_changes(regressed, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    (tmp_path / "summary").write_text("earlier\n")
    assert regressed.evreg("gate", *FILES).code == 1
    comment = (regressed.path / "gate.md").read_text()
    for part in (
        "## evreg: BLOCK",
        "| 1.0000 (20/20) | 0.9500 (19/20) | -0.0500 |",
        "qa: c003 (correct 1 → 0)",
        "**loosens**",
    ):
        assert part in comment
    assert (tmp_path / "summary").read_text() == f"earlier\n{comment}"
    assert {"verdict", "correct: max drop 0"} < set(failures(regressed))
    assert regressed.run()["status"] == "complete"  # the files that it wrote are no inputs


def test_a_pass_has_no_failure_even_if_an_advisory_rule_is_broken(repo):
    repo.project(
        replies=outputs(20, wrong={1}), policy={"gates": [{"metric": "correct", "min": 1, "advisory": True}]}
    ).record()
    assert (repo.evreg("gate", *FILES).code, failures(repo)) == (0, [])


def test_an_error_leaves_no_earlier_pass_in_the_files(repo):
    repo.project().record()
    assert (repo.evreg("gate", *FILES).code, repo.evreg("gate", "HEAD", "nowhere", *FILES).code) == (0, 2)
    assert "ERROR" in (repo.path / "gate.md").read_text()
    assert ElementTree.parse(repo.path / "gate.xml").find(".//error") is not None


def test_outputs_and_case_text_stay_inert(repo):
    name = HOSTILE.partition("\n")[0]
    rows = [{"id": name, "input": "q", "expected": "yes", "category": HOSTILE, "group": "safety"}, *cases(1)]
    policy = {"comparisons": [{"metric": "correct", "max_drop": 0, "by": "category"}]}
    repo.project(rows, [{"id": name, "text": "yes"}, *outputs(1)], policy=policy).record()
    edited = {OUTPUTS: [{"id": name, "text": HOSTILE}, *outputs(1)], CASES: [rows[0], rows[1] | {"expected": HOSTILE}]}
    run = repo.branch().record(edited)["id"]

    terminal = repo.evreg("gate", *FILES).out + repo.evreg("show", run, "--case", name).out
    assert not {"\x00", "\x1b", "\ufffe"} & set(terminal) and "::error::" not in terminal
    assert "verdict" in failures(repo)
    tokens = MarkdownIt().enable("table").parse((repo.path / "gate.md").read_text())
    inline = [child for token in tokens[1:] for child in token.children or ()]
    assert not {token.type for token in (*tokens[1:], *inline)} & {"html_block", "html_inline", "link_open", "image"}
    prose = "".join(child.content for child in inline if child.type == "text")
    assert "<img src=x>" in prose and "@team" not in prose and "#12" not in prose


def test_a_long_verdict_is_cut_to_what_a_comment_holds(repo):
    rows = [row | {"category": f"{'ü' * 80}{row['id']}", "group": "safety"} for row in cases(400)]
    repo.project(rows, policy={"comparisons": [{"metric": "correct", "max_drop": 0, "by": "category"}]}).record()
    repo.branch().record({OUTPUTS: outputs(400, wrong=range(400))})
    assert repo.evreg("gate", *FILES).code == 1
    comment = (repo.path / "gate.md").read_bytes()
    assert 30_000 < len(comment) < 65_536 and b"evreg: BLOCK" in comment and b"### Runs" in comment


def test_a_recorded_verdict_shows_in_the_trace_and_holds_no_case_text(regressed):
    run = regressed.gate("HEAD", "main", "--record").json["suites"][0]["candidate_run"]
    assert re.search("block.* against", regressed.evreg("trace", f"evreg:{run[:12]}/correct").out)
    assert regressed.evreg("verify").code == 0
    assert "question" not in regressed.git("--git-dir=.git/evreg/ledger.git", "log", "-p", "evreg-ledger")
    assert regressed.evreg("gate", "workspace", "main", "--record").code == 2


def test_a_block_says_that_a_looser_rule_waits_for_its_merge(regressed):
    assert "merge a looser one first, or approve with --override" in regressed.evreg("gate").out


def test_a_dearer_change_is_not_explained_by_a_case_that_scored_lower():
    rules = {"comparisons": [{"metric": "correct", "max_drop": 0.5}, {"metric": "cost_per_task", "max_rise": "20%"}]}
    result = decided(rules, outputs(20, cost=0.01), outputs(20, [3], cost=0.015))
    shown = render_verdict(GateResult.model_validate(result.json))
    assert result.code == 1
    assert "(+50%)" in shown
    assert "c003" not in shown


def test_what_sampling_left_open_is_not_named_as_a_cause_of_a_block():
    rows = [{**cases(1)[0], "group": "safety"}, *cases(20)[1:]]
    result = decided(None, outputs(20), outputs(20, [0, 1]), rows=rows, noisy=True)
    shown = render_verdict(GateResult.model_validate(result.json))
    assert result.codes == {"safety_failed", "unconfirmed"}
    assert "unconfirmed" not in shown
    assert "not settled" in shown
