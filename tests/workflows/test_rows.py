import re
import subprocess
import sys

import pytest

import evreg
from tests.support import ROOT
from tests.support.repos import OUTPUTS, SUITE, cases, outputs

EXAMPLES = re.findall(
    r"^```python\n(.*?)^```", (ROOT / "docs/reference/python.md").read_text(), re.DOTALL | re.MULTILINE
)


@pytest.fixture
def changed(repo):
    repo.project(cases(4, category="<b>orders</b>"), outputs(4, wrong=[0])).record()
    repo.branch().record({OUTPUTS: outputs(4, wrong=[1], errors=[2], latency_ms=5)})
    return repo


def test_a_run_and_a_comparison_are_read_as_rows(changed):
    rows = evreg.read_run(cwd=changed.path)
    assert [(row.case, row.score, row.passed, row.status, row.output) for row in rows] == [
        ("c000", 1.0, True, "scored", "yes"),
        ("c001", 0.0, False, "scored", "no"),
        ("c002", 0.0, False, "error", None),
        ("c003", 1.0, True, "scored", "yes"),
    ]
    assert (rows[1].input, rows[1].expected, rows[1].latency_ms, rows[2].message) == ("question 1", "yes", 5, "outage")
    assert evreg.read_run(rows[0].run, text=False, cwd=changed.path)[1] == rows[1]._replace(
        input=None, expected=None, output=None, message=None
    )
    changes = evreg.read_comparison(cwd=changed.path)
    assert [row.delta for row in changes if row.metric == "correct"] == [1, -1, -1, 0]

    changed.update(SUITE, checks=[{"name": "correct", "type": "contains"}]).record()
    with pytest.raises(evreg.EvregError, match="share no case that was scored in the same way"):
        evreg.read_comparison(cwd=changed.path)


def test_held_out_text_is_read_only_on_request(repo):
    repo.project([*cases(1), {"id": "c001", "input": "secret", "expected": "yes", "holdout": True}]).commit()
    repo.run("--holdout")
    assert [(row.suite, row.input) for row in evreg.read_run(cwd=repo.path)] == [("qa (holdout)", None)]
    assert [row.input for row in evreg.read_run(reveal=True, cwd=repo.path)] == ["secret"]


def test_results_display_as_tables_in_which_text_stays_text(changed):
    page = evreg.read_run(cwd=changed.path)._repr_html_()
    assert page.count("<tr>") == 5 and "&lt;b&gt;orders" in page and "<b>" not in page
    assert "<th>pass_rate</th>" in evreg.run(if_needed=True, cwd=changed.path)._repr_html_()
    page = evreg.gate(cwd=changed.path)._repr_html_()
    assert "<th>verdict</th>" in page and "<caption>reasons</caption>" in page


def test_the_manuals_data_frame_example_works(changed, monkeypatch, capsys):
    monkeypatch.chdir(changed.path)
    exec(next(block for block in EXAMPLES if "pandas" in block), names := {"evreg": evreg})
    assert capsys.readouterr().out == "{'correct': 0.5}\n"
    assert {row.case for row in names["worse"]} == {"c001", "c002"}


def test_the_manuals_pytest_recipe_fails_with_the_verdict_and_then_passes(repo, monkeypatch):
    recipe = next(block for block in EXAMPLES if block.startswith("# test_evals.py"))
    repo.project().commit({"test_evals.py": recipe})
    repo.branch().write({OUTPUTS: outputs(20, wrong=range(10))})
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--disable-plugin-autoload"]
    done = subprocess.run(command, cwd=repo.path, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "AssertionError: BLOCK" in done.stdout and "c000" in done.stdout, done.stdout
    assert "\x1b" not in done.stdout

    monkeypatch.chdir(repo.write({OUTPUTS: outputs(20)}).path)
    exec(recipe + "test_the_work_tree_passes_the_gate()", {})
