"""The gate's verdict as JUnit XML. It has a failure exactly when the gate stops the change."""

from collections.abc import Iterable
from typing import Any

from evreg.models.verdict import GateResult, RuleResult
from evreg.render.escape import printable
from evreg.render.verdict import rule_cells

_COLUMNS = ("baseline", "candidate", "change", "limit", "95% interval", "cases")


def _case(group: str, name: str, outcome: str | None = None, message: str = "") -> Any:
    import junitparser

    case = junitparser.TestCase(printable(name), classname=printable(group))
    if outcome:
        case.result = [getattr(junitparser, outcome)(printable(message))]
    elif message:
        case.system_out = printable(message)
    return case


def _rule(rule: RuleResult, stops: bool) -> Any:
    name, *cells = rule_cells(rule)
    figures = "; ".join(f"{column} {cell}" for column, cell in zip(_COLUMNS, cells, strict=True) if cell)
    outcome = None if rule.verdict == "pass" else "Failure" if stops and not rule.advisory else "Skipped"
    return _case(f"evreg.{rule.suite}", f"{name}: {rule.limit}", outcome, f"{rule.verdict}: {figures}")


def _document(cases: Iterable[Any]) -> bytes:
    from junitparser import JUnitXml, TestSuite

    document, suite = JUnitXml(), TestSuite("evreg gate")
    suite.add_testcases(list(cases))
    document.add_testsuite(suite)
    document.update_statistics()
    return b'<?xml version="1.0" encoding="utf-8"?>\n' + bytes(document.tostring()) + b"\n"


def render_junit(result: GateResult) -> bytes:
    stops = result.verdict != "pass"
    verdict = result.verdict + (" (overridden)" if result.overridden else "")
    reasons = (
        _case(
            "evreg.reasons",
            " ".join(filter(None, (reason.code, reason.subject))),
            "Skipped" if reason.cleared_by else "Failure",
            f"{'cleared' if reason.cleared_by else reason.level}: {reason.message}",
        )
        for reason in result.reasons
    )
    overall = _case("evreg", "verdict", "Failure" if stops else None, verdict)
    return _document([overall, *reasons, *(_rule(rule, stops) for rule in result.rules)])


def undecided_junit() -> bytes:
    return _document([_case("evreg", "verdict", "Error", "the gate could not reach a verdict; the log says why")])
