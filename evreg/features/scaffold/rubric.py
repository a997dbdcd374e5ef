"""`evreg rubric`: copy starter rubrics into a project, so that no upgrade of evreg can change its series."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from evreg.checks.judge.wording import DEFAULT_PROMPT
from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.errors import UsageError, suggest
from evreg.features.scaffold.init import TEMPLATES, Scaffold
from evreg.models.base import Result
from evreg.models.rubric import Rubric
from evreg.project.documents import parse_yaml, validate
from evreg.project.project import RUBRICS
from evreg.render.text import table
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


def _starter(name: str, text: str) -> Starter:
    parsed = validate(Rubric, parse_yaml(text, name), name)
    return Starter(name=name, kind=parsed.kind, question=parsed.question.strip(), file=f"{RUBRICS}/{name}.yaml")


def _use(starter: Starter) -> str:
    if starter.kind == "pairwise":
        return f"compare two runs: evreg prefer HEAD main --rubric {starter.name}"
    name, kind = ("faithful", "faithfulness") if starter.name == "entailment" else (starter.name, "judge")
    return f"add to a suite's checks: {{name: {name}, type: {kind}, rubric: ../rubrics/{starter.name}.yaml}}"


def _view(result: Starters) -> Iterator[str]:
    if result.next_steps:
        yield from (f"wrote {name}" for name in result.written)
        yield from (f"kept {item.file}, which exists" for item in result.rubrics if item.file not in result.written)
        yield from ("", "Next", *(f"  {step}" for step in result.next_steps))
    else:
        rows = ([item.name, item.kind, item.question] for item in result.rubrics)
        yield from (*table([["starter", "kind", "question"], *rows], ""), "", "Copy some with: evreg rubric NAME...")


@command(SUITES, _view)
def rubric(names: Annotated[Sequence[str], o.argument("Starters to copy.", unset="list them")] = ()) -> Starters:
    """Copy starter rubrics and the default judge prompt into this project.

    Example: evreg rubric groundedness tone
    """
    texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted((TEMPLATES / "rubrics").glob("*.yaml"))}
    if not names:
        return Starters(rubrics=[_starter(*item) for item in texts.items()])
    session = Session()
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
