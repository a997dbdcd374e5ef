"""Outputs as a rubric's judge is shown them, from a run or from a log of live traffic."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from evreg.checks.base import Case, Output
from evreg.checks.judge.grader import Grader, Judge, shown_of
from evreg.checks.judge.labels import is_blank
from evreg.checks.turns import chosen_turns, whole_conversation
from evreg.errors import UnknownRevision, UsageError, suggest
from evreg.hashing import digest, digest_settings, short
from evreg.ledger.contents import read_suite
from evreg.models.outcomes import Evidence
from evreg.models.records import Run, Stored
from evreg.models.rubric import ERROR, Answer
from evreg.project.documents import read_file
from evreg.project.logs import read_log
from evreg.project.scrubbing import Scrubber, personal_values
from evreg.workflows.session import Session

TRAFFIC_SAMPLE = 500


@dataclass(frozen=True)
class Judgement:
    """One output under one rubric. `data` is all that the judge is shown."""

    case: str
    rubric: str  # its path
    data: dict[str, Any]
    verdict: Answer = ERROR
    reason: str = ""
    category: str | None = None
    high_impact: bool = False
    repeat: int = 0
    line: int | None = None  # in a log

    @cached_property
    def key(self) -> str:
        return short(digest([self.rubric, digest_settings(self.data)]))


def text_hash(data: Mapping[str, Any]) -> str:
    """The same for an output and its row in a file of labels, which keeps no blank field."""
    return digest_settings({name: value for name, value in data.items() if not is_blank(value)})


def judge_checks(session: Session, suite: str, holdout: bool = False) -> dict[str, Judge]:
    """Those with a rubric file. They are the work tree's, since that is where their labels go."""
    loaded = session.workspace.suite(suite, holdout)
    checks = {item.name: item.check for item in (loaded.all_checks() if loaded else ())}
    return {name: check for name, check in checks.items() if isinstance(check, Judge) and check.grader.path}


def checks_to_label(session: Session, run: Run, only: str | None, reveal: bool) -> dict[str, Judge]:
    if run.holdout and not reveal:
        raise UsageError("this run's cases are held out", fix="Labels hold their text; give it up with --reveal.")
    defined = judge_checks(session, run.suite, run.holdout)
    checks = {name: check for name, check in defined.items() if name in run.instruments}
    if not checks:
        raise UsageError(f"{run.label} has no `judge` check with a rubric file", fix="Start one with: evreg rubric")
    if only and only not in checks:
        raise UsageError(f"{run.label} has no `judge` check '{only}'", fix=suggest(only, checks))
    return {only: checks[only]} if only else checks


def _graded(check: Judge, name: str, case: Case, row: Evidence) -> Iterator[tuple[dict[str, Any], Mapping[str, Any]]]:
    """What the judge was shown and what it said: once, or for each turn that it graded."""
    output, details = Output(row["output"] or {}), row["checks"][name].get("details", {})
    if not check.turn:
        yield shown_of(whole_conversation(case, output), output), details
    elif parts := details.get("parts"):
        for number, seen in chosen_turns(case, output, check.turn).items():
            yield shown_of(*seen), parts.get(f"turn {number}", {})


def from_run(session: Session, stored: Stored[Run], checks: Mapping[str, Judge]) -> Iterator[Judgement]:
    run, cases = stored.record, read_suite(session.ledger, stored).cases
    try:
        with_context = session.project(run.commit if run.status == "complete" else None).context_filler()
    except UnknownRevision:
        with_context = session.workspace.context_filler()
    for row in session.evidence.rows(stored, as_shared=True):
        for name in sorted(checks.keys() & row["checks"].keys()) if row["output"] and not row["error"] else ():
            case, grader = cases[row["id"]], checks[name].grader
            for data, said in _graded(checks[name], name, Case(with_context(row["case"])), row):
                verdict = grader.rubric.answer(said.get("verdict"))
                yield Judgement(
                    case=case.id,
                    rubric=grader.path,
                    data=data,
                    verdict=ERROR if verdict is None else verdict,
                    reason=said.get("reason", ""),
                    category=next(iter(case.values("category")), None),
                    high_impact=case.high_impact or case.group == "safety",
                    repeat=row["repeat"],
                )


def from_traffic(
    session: Session, log: Path, fields: Mapping[str, str], suite: str, grader: Grader
) -> Iterator[Judgement]:
    """A fixed random sample, not yet judged. Labels are committed, so personal data and secrets are replaced."""
    project = session.workspace
    records = read_log(read_file(session.cwd / log, log), str(log), project.written_suite(suite).fields, fields)
    answered = (record for record in records if not record.fields.get("error"))
    for record in sorted(answered, key=lambda record: digest(record.line))[:TRAFFIC_SAMPLE]:
        output = {name: record.fields.get(name) for name in ("retrieved", "trace", "tool_calls")}
        data = shown_of(Case(record.fields), Output(output | {"text": record.answer()}))
        scrubbed = Scrubber(personal_values(record.logged)).scrub(project.redactor.value(data))
        yield Judgement(f"log-{record.line}", grader.path, scrubbed, line=record.line)
