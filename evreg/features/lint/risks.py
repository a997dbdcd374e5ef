"""Reading the risk register, and counting the cases that cover each risk."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

from evreg.errors import DefinitionError
from evreg.models.base import Result
from evreg.models.risks import Risk, RiskRegister
from evreg.models.suite import Case, Suite
from evreg.project.documents import Located, decode, parse_document, read_file, validate
from evreg.project.project import Project

SuiteCase = tuple[str, Case]  # with its suite's name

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


def cases_of(suites: Iterable[Suite]) -> list[SuiteCase]:
    return [(suite.name, case) for suite in suites for case in suite.cases.values()]


def once_each(cases: Iterable[SuiteCase]) -> list[SuiteCase]:
    """A case that several suites select from one file is one case."""
    return list({(item[1].where, item[1].id): item for item in cases}.values())


def _risks(data: bytes, name: str) -> Sequence[Risk]:
    document = parse_document(decode(data, name), name)
    if not isinstance(document, dict):
        document = Located(risks=document)
        document.line, document.lines = 1, {}
    risks = validate(RiskRegister, document, name).risks
    for risk, times in Counter(risk.id for risk in risks).items():
        if times > 1:
            raise DefinitionError(f"two risks have the id '{risk}'", where=name, fix="Give each its own id.")
    return risks


def register_of(project: Project, named: Path | None = None) -> tuple[str | None, Sequence[Risk]]:
    """The register's path, if there is one, and its risks."""
    if named:
        return str(named), _risks(read_file(named, named), str(named))
    found = [path for path in map(project.path, PLACES) if project.tree.is_file(path)]
    if len(found) > 1:
        raise DefinitionError(f"{found[0]} is a risk register too", where=found[1], fix="Keep one.")
    return (found[0], _risks(project.tree.read(found[0]), found[0])) if found else (None, ())


def cover_risks(risks: Sequence[Risk], cases: Sequence[SuiteCase], today: date) -> Iterator[RiskCoverage]:
    """A challenge case or a known failure stops no change, so it covers nothing."""
    named = defaultdict(list)
    for suite, case in cases if risks else ():
        for value in {value.casefold() for label in _RISK_LABELS for value in case.values(label)}:
            named[value].append((suite, case))
    for risk in risks:
        matching = [item for item in cases if item[1].matches(risk.where)] if risk.where else named[risk.id.casefold()]
        chosen = once_each(item for item in matching if not risk.suites or item[0] in risk.suites)
        gating = sum(case.is_ruled(today) for _, case in chosen)
        yield RiskCoverage(
            id=risk.id,
            description=risk.title or risk.description,
            severity=risk.severity,
            cases=len(chosen),
            gating=gating,
            min_cases=risk.min_cases,
            covered=gating >= risk.min_cases,
        )
