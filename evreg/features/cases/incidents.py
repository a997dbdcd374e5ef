"""Where a new case comes from: a production log's record, or a failed case of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from evreg.describe import some
from evreg.errors import UsageError
from evreg.hashing import short
from evreg.ledger.privacy import WITHHELD
from evreg.models.base import as_list
from evreg.models.facts import Measured
from evreg.models.suite import SuiteFile
from evreg.project.columns import ANSWER_KEY, STIMULUS
from evreg.project.logs import LogRecord
from evreg.project.scrubbing import found_values, personal_values
from evreg.stats.columns import passes
from evreg.workflows.session import Session
from evreg.workflows.sides import Side, find_run, open_side

# These describe the old case's own history.
_NOT_INHERITED = ("input_length", "source", "reason", "labeler", "reviewed", "known_failure", "holdout")


@dataclass(frozen=True)
class Incident:
    fields: dict[str, Any] = field(default_factory=dict)
    personal: Sequence[tuple[str, str]] = ()
    held_out: bool = False


def choose_record(records: Sequence[LogRecord], name: str, wanted: str | None, line: int | None) -> LogRecord:
    chosen = [record for record in records if wanted in (None, record.id) and line in (None, record.line)]
    if len(chosen) != 1:
        what = f"{len(chosen):,} records could be meant" if chosen else "there is no such record"
        raise UsageError(what, where=name, fix="Choose one by its id with --case, or by its line with --line.")
    return chosen[0]


def from_record(record: LogRecord, name: str, suite_file: SuiteFile) -> Incident:
    """Only what a case needs is taken. The logged answer, which was wrong, is not."""
    if not any(stimulus in record.fields for stimulus in ("input", "turns", *suite_file.vars)):
        raise record.lacks("input")
    labels = ("category", "tags", "reason", *suite_file.slices, *as_list(suite_file.cluster), *suite_file.where)
    # A log comes from outside, so it may not bring checks, which can run code, or name a file to read.
    wanted = {*STIMULUS, *ANSWER_KEY, *suite_file.vars, *suite_file.answer_key, *labels} - {"checks", "context_ref"}
    source = f"log {PurePath(name).name}, " + (f"record {record.id}" if record.id else f"line {record.line}")
    fields = {key: value for key, value in record.fields.items() if key in wanted}
    return Incident({**fields, "source": source}, [*personal_values(record.fields), *found_values(record.fields)])


def _runs(side: Side, wanted: str | None, name: str) -> list[Measured]:
    if pinned := side.pinned or find_run(side.session, name):
        return [side.measured(pinned)]
    keys = side.suite_keys(holdout=wanted is not None)
    keys = [key for key in keys if wanted is None or (suite := side.defined(key)) is None or wanted in suite.cases]
    return [side.measured(side.counted(key)) for key in keys]


def _own_checks(side: Side, run: Measured, case: str) -> dict[str, Any]:
    loaded = side.project.suite(run.run.suite, run.run.holdout) if side.project else None
    own = loaded.own_checks.get(case, {}).values() if loaded else ()
    checks = [item.check.model_dump(mode="json", exclude_unset=True, by_alias=True) for item in own]
    return {"checks": checks} if checks else {}


def from_run(session: Session, name: str, wanted: str | None) -> Incident:
    side = open_side(session, name)
    runs = _runs(side, wanted, name)
    failed = [
        (run, case)
        for run in runs
        for case, samples in run.results.items()
        if not all(passes(sample, run.suite.pass_marks) for sample in samples)
    ]
    chosen = [(run, case) for run, case in failed if wanted in (None, case)]
    if len(chosen) != 1:
        ids = some([f"{case} in run {short(run.id)}" for run, case in chosen or failed])
        known = any(wanted in run.results for run in runs)
        missing = f"case {wanted} did not fail in {name}" if known else f"{name} has no failed case {wanted or ''}"
        what = f"{len(chosen)} failed cases could be meant" if chosen else missing.strip()
        raise UsageError(what, fix=f"Choose with --run and --case: {ids}." if ids else "")
    run, case = chosen[0][0], chosen[0][0].suite.cases[chosen[0][1]]
    asked = {**case.stimulus, **case.key}
    if not case.stimulus:
        rows = session.evidence.rows(run.stored)
        asked = next((row["case"] for row in rows if row["id"] == case.id and WITHHELD not in row), {})
    labels = {key: value for key, value in case.labels.items() if key not in _NOT_INHERITED}
    if labels.get("group") != "safety":
        labels.pop("group", None)
    source = f"run {short(run.id)}, suite {run.run.suite}, case {case.id}"
    fields = {**asked, **_own_checks(side, run, case.id), **labels, "id": case.id, "source": source}
    return Incident(fields, held_out=case.holdout)
