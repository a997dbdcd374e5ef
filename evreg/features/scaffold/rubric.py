"""Copy starter rubrics into a project, so that no upgrade of evreg can change its series."""

from collections.abc import Sequence

from evreg.checks.judge.wording import DEFAULT_PROMPT
from evreg.errors import UsageError, suggest
from evreg.features.scaffold.init import TEMPLATES, Scaffold
from evreg.models.base import Result
from evreg.models.rubric import RUBRICS, Rubric
from evreg.project.documents import parse_yaml, validate
from evreg.workflows.session import Session

PROMPT = "suites/prompts/judge.j2"


class Starter(Result):
    name: str
    kind: str
    question: str
    file: str


class Starters(Result):
    rubrics: list[Starter]
    written: list[str] = []
    next_steps: list[str] = []


def _texts() -> dict[str, str]:
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted((TEMPLATES / "rubrics").glob("*.yaml"))}


def _starter(name: str, text: str) -> Starter:
    rubric = validate(Rubric, parse_yaml(text, name), name)
    return Starter(name=name, kind=rubric.kind, question=rubric.question.strip(), file=f"{RUBRICS}/{name}.yaml")


def list_starters() -> Starters:
    return Starters(rubrics=[_starter(*item) for item in _texts().items()])


def _use(starter: Starter) -> str:
    if starter.kind == "pairwise":
        return f"compare two runs: evreg prefer HEAD main --rubric {starter.name}"
    name, kind = ("faithful", "faithfulness") if starter.name == "entailment" else (starter.name, "judge")
    return f"add to a suite's checks: {{name: {name}, type: {kind}, rubric: ../rubrics/{starter.name}.yaml}}"


def copy_starters(names: Sequence[str]) -> Starters:
    """A file that is already there is left alone."""
    texts, session = _texts(), Session()
    for name in names:
        if name not in texts:
            raise UsageError(f"there is no starter rubric '{name}'", fix=suggest(name, texts))
    scaffold = Scaffold(session.top / session.root)
    starters = [_starter(name, texts[name]) for name in dict.fromkeys(names)]
    for starter in starters:
        scaffold.create(starter.file, texts[starter.name])
    if scaffold.written:
        scaffold.create(PROMPT, DEFAULT_PROMPT)
    steps = ["name a judge in .evreg/config.yaml, under judges: default:", *map(_use, starters)]
    return Starters(rubrics=starters, written=scaffold.written, next_steps=steps)
