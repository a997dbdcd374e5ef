"""Finding and reading the risk register."""

from collections import Counter

from evreg.errors import DefinitionError
from evreg.features.lint.coverage_result import Risk, RiskRegister
from evreg.project.documents import Located, decode, parse_document, validate
from evreg.project.project import Project

PLACES = [f"{folder}risks.{ending}" for folder in ("suites/", ".evreg/", "") for ending in ("yaml", "yml")]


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
