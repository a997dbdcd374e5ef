"""Turn a failure into a regression case, as an ordinary edit to a case file."""

import os
import posixpath
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evreg.checks.safety.pii import find_pii
from evreg.errors import DefinitionError, UsageError, suggest
from evreg.features.cases.incidents import Incident, choose_record, from_record, from_run
from evreg.models.base import Result, as_list
from evreg.models.paths import is_glob, join, matcher
from evreg.models.suite import LINT_IGNORE, Case, SuiteFile, describe_where
from evreg.project.appending import ELSEWHERE, addition, can_append
from evreg.project.cases import CaseReader, part_hash
from evreg.project.columns import ALIASES, STIMULUS
from evreg.project.logs import read_log
from evreg.project.project import Project
from evreg.project.scrubbing import Scrubber, personal_values, placeholders
from evreg.project.words import likeness
from evreg.vcs.git import file_lock
from evreg.vcs.lfs import pointer_in
from evreg.workflows.session import Folder, Session, working_project

_LAST = ("source", "reason", "reviewed")


class AddedCase(Result):
    id: str
    suite: str
    file: str
    written: bool
    case: dict[str, Any] | None  # None for a held-out case, unless it was asked for
    replaced: dict[str, int]  # kind of personal data -> distinct values


def _suite_name(project: Project, suite: str | None) -> str:
    if suite is None and len(project.suite_paths) != 1:
        raise UsageError("name the suite to add the case to with --suite", fix=suggest("", project.suite_paths))
    return suite or next(iter(project.suite_paths))


def _case_file(session: Session, project: Project, suite: str, suite_file: SuiteFile, to: Path | None) -> str:
    folder = posixpath.dirname(own := project.suite_paths[suite])
    entries = [join(folder, entry.removeprefix("file://")) for entry in suite_file.cases if isinstance(entry, str)]
    if to:
        path = Path(os.path.relpath(session.cwd / to, session.top)).as_posix()
        if not (entries and matcher(entries, "")(path)) or path == own:
            raise UsageError(f"{suite} does not read its cases from {path}", where=own, fix="Add it to `cases`.")
        return path
    matched = (project.tree.select(matcher([entry], "")) if is_glob(entry) else [entry] for entry in entries)
    files = sorted({path for paths in matched for path in paths if can_append(path)} - {own})
    if not files:
        raise UsageError(
            "none of this suite's cases are in a JSONL or YAML file of their own", where=own, fix=ELSEWHERE
        )
    if len(files) > 1:
        raise UsageError(f"{suite} has several case files", fix=f"Choose one with --to: {', '.join(files)}")
    return files[0]


def _row(incident: Incident, given: Mapping[str, Any], session: Session) -> dict[str, Any]:
    row = {**incident.fields, **{ALIASES.get(name, name): value for name, value in given.items()}}
    for name in ("source", "reason"):
        if not str(row.get(name, "")).strip():
            raise UsageError(f"a regression case needs its {name}", fix=f"Add: --{name} TEXT")
    if isinstance(excuse := row.get("known_failure"), dict):
        row["known_failure"] = excuse | {"reason": excuse.get("reason") or row["reason"]}
    row.setdefault("reviewed", session.now.date().isoformat())
    return dict(sorted(row.items(), key=lambda item: (item[0] != "id", item[0] in _LAST, item[0] != "input")))


def _in_columns(row: Mapping[str, Any], suite_file: SuiteFile) -> dict[str, Any]:
    columns = {ALIASES.get(name, name): column for name, column in suite_file.fields.items()}
    return {columns.get(name, name): value for name, value in row.items()}


def _cases(project: Project, suite: str) -> list[Case]:
    return [case for split in project.splits(suite).values() for case in split.suite.cases.values()]


def _refuse_duplicate(cases: Collection[Case], stimulus: Mapping[str, Any], suite: str) -> None:
    wanted = likeness(stimulus)
    for case in cases:
        if likeness(case.stimulus) == wanted:
            fix = "Edit that case, or add this one to another suite with --suite."
            raise UsageError(f"case {case.id} of {suite} already asks this", where=case.where, fix=fix)


def _refuse_case_that_cannot_fail(row: Mapping[str, Any], suite_file: SuiteFile) -> None:
    """A system that never sees a placeholder never says it, so a case that forbids one could not fail."""
    seen = placeholders([row.get(name) for name in (*STIMULUS, *suite_file.vars)])
    if unseen := sorted(placeholders([row.get("must_not_contain"), row.get("canaries")]) - seen):
        raise UsageError(
            f"what the answer must not contain was replaced, and as {unseen[0]} it could never be found",
            fix="Forbid all such data with a `pii` check in the suite, or store this value with --keep TEXT.",
        )


def _require_loadable(before: Project, after: Project, suite: str, path: str, new: str) -> None:
    """Other suites may select from the same file."""
    readers = [suite]
    for name in before.suite_paths.keys() - {suite}:
        with suppress(DefinitionError):
            readers += [name] * any(path in split.resources.parsed for split in before.splits(name).values())
    for name in readers:
        try:
            after.splits(name)
        except DefinitionError as error:
            fix = error.fix
            if "no check applies" in error.what:
                fix = "Say what a right answer is, with --expected, --must-contain or --must-not-contain."
            what = f"nothing was added, because {name} would not load: {error.what}"
            raise DefinitionError(what, where=error.where, fix=fix) from error
    if not any(case.id == new for case in _cases(after, suite)):
        where = describe_where(after.written_suite(suite).where)
        raise UsageError(
            f"{suite} selects cases with {where}, and would leave this one out", fix="Add --set NAME=VALUE."
        )


def _append(
    session: Session, project: Project, suite: str, name: str, row: dict[str, Any], dry_run: bool
) -> dict[str, Any]:
    """Returns the row as the file gets it."""
    suite_file, path = project.written_suite(suite), project.tree.resolve(name)
    file = session.top / path
    if pointer_in(file) or (not file.exists() and (project.tree.is_file(path) or project.tree.is_file(f"{path}.dvc"))):
        raise UsageError("this file is not in the work tree", where=path, fix="Check it out or pull it first.")
    data = file.read_bytes() if file.exists() else b""
    existing: list[Case] = []
    # A suite that is waiting for its first case does not load yet.
    with suppress(DefinitionError):
        existing = _cases(project.edited({path: data}), suite)
    stimulus = CaseReader(suite_file).split(_in_columns(row, suite_file)).stimulus
    _refuse_duplicate(existing, stimulus, suite)
    row = {"id": f"reg-{part_hash(stimulus)[:8]}", **row}
    added = addition(data, path, _in_columns(row, suite_file))
    _require_loadable(project, project.edited({path: data + added}), suite, path, str(row["id"]).strip())
    if not dry_run:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as out:
            out.write(added)
    return row


def add_case(
    *,
    suite: str | None = None,
    log: tuple[str, bytes] | None = None,
    run: str | None = None,
    case: str | None = None,
    line: int | None = None,
    log_fields: Mapping[str, str] | None = None,
    fields: Mapping[str, Any] | None = None,
    redact: Collection[str] = (),
    keep: Collection[str] = (),
    to: Path | None = None,
    dry_run: bool = False,
    reveal: bool = False,
    cwd: Folder = None,
    offline: bool = False,
) -> AddedCase:
    """`log` is a log's name and content, and `case` the id of one of its records or of a case of `run`.

    `fields` are set on the new case, over what its origin gives. They must include a `reason`.
    """
    session, given = Session(cwd, fetch=not offline), dict(fields or {})
    project = working_project(session)
    suite = _suite_name(project, suite)
    suite_file = project.written_suite(suite)
    if bool(log) == bool(run) and (log or "input" not in given):
        raise UsageError("a case comes from one place", fix="Name a log FILE, or --run RUN, or give --input TEXT.")
    incident = from_run(session, run, case) if run else Incident()
    if log:
        records = read_log(log[1], log[0], suite_file.fields, log_fields or {})
        if case is None and line is None and any(record.id == given.get("id", "") for record in records):
            case = given["id"]
        record = choose_record(records, log[0], case, line)
        incident = from_record(record, log[0], suite_file)
        # The parts of a record that no case needs still say who is speaking.
        incident = replace(incident, personal=[*incident.personal, *personal_values(record.logged)])
    if incident.held_out and not (given.get("holdout") or reveal):
        raise UsageError("that case is held out", fix="Keep it so with --holdout, or give it up with --reveal.")
    row = _row(incident, given, session)
    scrubber = Scrubber([*(("redacted", text) for text in redact), *incident.personal, *personal_values(row)], keep)
    row = scrubber.scrub(project.redactor.value(row))
    _refuse_case_that_cannot_fail(row, suite_file)
    if any(map(find_pii, keep)):
        row[LINT_IGNORE] = [*as_list(row.get(LINT_IGNORE)), "personal_data"]
    path = _case_file(session, project, suite, suite_file, to)
    with file_lock(session.home / "add-case.lock"):
        row = _append(session, project, suite, path, row, dry_run)
    return AddedCase(
        id=str(row["id"]),
        suite=suite,
        file=path,
        written=not dry_run,
        case=None if row.get("holdout") and not reveal else row,
        replaced=scrubber.replaced,
    )
