"""A project with something for every page of the viewer."""

from tests.support.judged import CHECK, judged_project
from tests.support.repos import CASES, OUTPUTS, POLICY, SUITE

MARKUP = "</script><script>alert(1)</script><img src=x onerror=alert(2)><!-- {{ 7*7 }} ${7*7} {% raw %}"
CONTROLS, SPELT_OUT = "\x00\x1b[31m\u202e\ud800", "\\x00\\x1b[31m\\u202e\\ud800"
HOSTILE_ID = "<b>id</b>&x=1#"
LONG_ANSWER = "yes " + "and so on. " * 3000 + "The end."
REGRESSIONS = "suites/regression/cases.jsonl"
CHECKS = [{"name": "correct", "type": "contains"}, CHECK]


def _cases(**edits):
    """Forty billing-NN and shipping-NN cases. Of them all, only billing-03 mentions shipping."""
    kinds = ["billing"] * 20 + ["shipping"] * 20
    rows = [{"id": f"{kind}-{n:02}", "input": f"question {n}", "category": kind} for n, kind in enumerate(kinds)]
    rows[3]["input"] = "question 3, about the shipping fee"
    rows.append({"id": HOSTILE_ID, "input": MARKUP, "category": MARKUP})
    return [row | {"expected": "yes"} | edits.get(row["id"].replace("-", "_"), {}) for row in rows]


def _replies(tool, wrong=(), rude=(), errors=()):
    rows = []
    for number, case in enumerate(_cases()):
        text = f"{'RUDE' if number in rude else 'Kind'} answer {number}: {'no' if number in wrong else 'yes'}"
        text = {"shipping-39": LONG_ANSWER, HOSTILE_ID: f"yes {MARKUP}{CONTROLS}"}.get(case["id"], text)
        name = MARKUP if case["id"] == HOSTILE_ID else tool
        reply = {
            "text": text,
            "messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "How can I help?"}],
            "trace": [{"name": name, "arguments": {"order": 7}, "result": "found"}],
            "retrieved": [{"id": "help/returns", "text": "Returns are free."}],
            "cost": 0.01,
        }
        rows.append({"id": case["id"], **({"error": "outage"} if number in errors else reply)})
    return rows


def build(repo):
    """Main has three runs, with a series break before the last, and then a README.

    The branch `floor` only adds a floor that main's run misses. On `change`, which is checked out, billing-00 to 04
    regress on `correct`, billing-05 on `polite`, billing-06 errors, shipping-20 improves and shipping-25 is edited.
    """
    judged_project(repo, outputs=_replies("lookup", wrong=[20, 21, 22]), system={"model": {"id": "small"}})
    regression = {"system": "bot", "cases": "cases.jsonl", "checks": CHECKS[:1]}
    repo.write({"suites/regression/suite.yaml": regression, REGRESSIONS: _cases()[30:31]})
    repo.update(SUITE, checks=[{"name": "correct", "type": "regex", "pattern": "yes"}, CHECK]).record({CASES: _cases()})
    repo.commit({OUTPUTS: _replies("lookup", wrong=[20, 21])}, message=MARKUP)
    repo.run()
    repo.update(SUITE, checks=CHECKS).commit(message="Look for the expected answer")
    repo.run()
    repo.commit({"README.md": "Hello"})
    assert repo.evreg("calibrate", "polite").code == 0
    assert repo.evreg("promote", "main", "--to", "production", "--version", "v1").code == 0
    assert repo.evreg("exp", "run", "qa", "-S", "model.id=medium,large").code == 0
    repo.branch("floor").commit({POLICY: {"gates": [{"metric": "correct", "min": 0.99}]}})
    assert repo.evreg("gate", "--record").code == 1
    repo.git("checkout", "-q", "main")
    edited = _cases(shipping_25={"input": "a reworded question"})
    repo.branch().record({CASES: edited, OUTPUTS: _replies("search", [*range(5), 21], rude=[5], errors=[6])})
    return repo
