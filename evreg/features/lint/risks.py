"""Reading the risk register, and counting the cases that cover each risk."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date

from evreg.errors import DefinitionError
from evreg.features.lint.suite_cases import SuiteCase, once_each
from evreg.models.base import Result
from evreg.models.risks import Risk, RiskRegister
from evreg.project.documents import Located, decode, parse_document, validate
from evreg.project.project import Project

PLACES = [f"{folder}risks.{ending}" for folder in ("suites/", ".evreg/", "") for ending in ("yaml", "yml")]
_RISK_LABELS = ("tags", "risk", "risks", "category")


class RiskCoverage(Result):
    id: str
    description: str
    severity: str
    cases: int
    gating: int  # the cases among those that rules apply to
    min_cases: int
    covered: bool


def register_path(project: Project) -> str | None:
    found = [path for path in map(project.path, PLACES) if project.tree.is_file(path)]
    if len(found) > 1:
        raise DefinitionError(f"{found[0]} is a risk register too", where=found[1], fix="Keep one.")
    return next(iter(found), None)


def read_risks(data: bytes, name: str) -> tuple[Risk, ...]:
    document = parse_document(decode(data, name), name)
    if not isinstance(document, dict):
        document = Located(risks=document)
        document.line, document.lines = 1, {}
    risks = validate(RiskRegister, document, name).risks
    for risk, times in Counter(risk.id for risk in risks).items():
        if times > 1:
            raise DefinitionError(f"two risks have the id '{risk}'", where=name, fix="Give each its own id.")
    return risks


def _by_named_risk(cases: Sequence[SuiteCase]) -> Mapping[str, list[SuiteCase]]:
    named: dict[str, list[SuiteCase]] = {}
    for suite, case in cases:
        for value in {value.casefold() for label in _RISK_LABELS for value in case.values(label)}:
            named.setdefault(value, []).append((suite, case))
    return named


def cover_risks(risks: Sequence[Risk], cases: Sequence[SuiteCase], today: date) -> list[RiskCoverage]:
    """A challenge case or a known failure stops no change, so it covers nothing."""
    named, found = _by_named_risk(cases) if risks else {}, []
    for risk in risks:
        matching = (
            [item for item in cases if item[1].matches(risk.where)] if risk.where else named.get(risk.id.casefold())
        )
        chosen = once_each(item for item in matching or () if not risk.suites or item[0] in risk.suites)
        gating = sum(case.is_ruled(today) for _, case in chosen)
        found.append(
            RiskCoverage(
                id=risk.id,
                description=risk.title or risk.description,
                severity=risk.severity,
                cases=len(chosen),
                gating=gating,
                min_cases=risk.min_cases,
                covered=gating >= risk.min_cases,
            )
        )
    return found
