"""`evreg export`: runs for use elsewhere, as an audit bundle, case results, or an in-toto Statement."""

import json
import shutil
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.console.output import complain, emit
from evreg.errors import UsageError, suggest
from evreg.features.audit import bundle
from evreg.features.audit.cards.citations import TEMPLATE_SUFFIX, read_text
from evreg.features.audit.cards.trace import Tracer
from evreg.hashing import short
from evreg.ledger.contents import read_measured
from evreg.models.records import Approval, Record, Run, Stored
from evreg.models.sharing import Purge, RecordedVerdict
from evreg.render.case_rows import case_rows, write_csv, write_jsonl
from evreg.workflows.outputs import Format, Written, default_path, runs_of, shown_path, why_scores_only, writing
from evreg.workflows.session import Session
from evreg.workflows.trail import Trails, calibrations_of, runs_of_same_inputs, signers_then

Runs = Sequence[Stored[Run]]
_SUFFIXES: dict[Format, str] = {"bundle": ".zip", "csv": ".csv", "jsonl": ".jsonl", "in-toto": ".json"}
_SPELLINGS: dict[str, Format] = {"zip": "bundle", "intoto": "in-toto", "statement": "in-toto", "ndjson": "jsonl"}


def _format(named: str | None, output: Path | None) -> Format:
    known = {str(name): name for name in _SUFFIXES} | _SPELLINGS
    if named is None:
        suffix = output.suffix.lower()[1:] if output else ""
        return "in-toto" if suffix == "json" else known.get(suffix, "bundle")
    if named.lower() not in known:
        raise UsageError(f"unknown format '{named}'", fix=suggest(named, _SUFFIXES))
    return known[named.lower()]


def _cited_runs(session: Session, name: str, text: str) -> Runs:
    tracer = Tracer(session, only_checks=True)
    if not tracer.card(name, text).verified:
        raise UsageError("this card does not match the ledger", where=name, fix=f"See why: evreg trace {name}")
    return [checked.stored for checked in tracer.runs.values()]


def _related(trails: Trails, stored: Stored[Run]) -> list[Stored[Record]]:
    """What an auditor would ask for next: its reruns, its judges' calibrations, and the decisions about them."""
    session = trails.session
    runs = {item.id: item for item in (stored, *runs_of_same_inputs(session, stored.record))}
    about = [("about", name) for name in runs]
    decisions = (item for kind in (RecordedVerdict, Approval, Purge) for item in session.ledger.find(kind, *about))
    moves = (move for move, _ in trails.moves(runs))
    return [*runs.values(), *calibrations_of(session, stored.record), *decisions, *moves]


def _statement(runs: Runs) -> bytes:
    return json.dumps(bundle.statement(runs), indent=1).encode() + b"\n"


def _bundled(session: Session, runs: Runs, withheld: Collection[str], card: str | None) -> Iterator[tuple[str, bytes]]:
    if card is not None:
        yield bundle.CARD, card.encode()
    yield bundle.STATEMENT, _statement(runs)
    trails = Trails(session)
    related = [item for stored in runs for item in _related(trails, stored)]
    texts = (signers_then(session, item) for item in related if session.ledger.signature(item.id))
    if lines := dict.fromkeys(line for text in texts for line in text.splitlines()):
        yield bundle.SIGNERS, "".join(f"{line}\n" for line in lines).encode()
    for item in related:
        yield from ((bundle.LEDGER + name, data) for name, data in session.ledger.files_of(item).items())
    for stored in runs:
        for digest in () if stored.id in withheld else stored.record.evidence:
            yield bundle.EVIDENCE.format(digest), session.evidence.chunk(digest)


def _write_rows(session: Session, path: Path, kind: Format, runs: Runs, withheld: Collection[str]) -> None:
    measured = [read_measured(session.ledger, stored) for stored in runs]
    rows = (
        row
        for run in measured
        for row in case_rows(run, () if run.id in withheld else session.evidence.rows(run.stored))
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        if kind == "csv":
            write_csv(file, measured, rows)
        else:
            write_jsonl(file, rows)


@contextmanager
def _printing() -> Iterator[Path]:
    """A file to fill, which is printed only once it is whole."""
    with NamedTemporaryFile() as file:
        yield Path(file.name)
        with suppress(BrokenPipeError):
            shutil.copyfileobj(file, sys.stdout.buffer)


@command(SHARING)
def export(
    target: Annotated[str, o.argument("A revision, a run id, or a rendered card.")] = "HEAD",
    format: Annotated[
        str | None,
        o.option("bundle|csv|jsonl|in-toto", "What to write.", "--format", "-f", unset="by the file's name, or bundle"),
    ] = None,
    output: Annotated[
        Path | None, o.option("FILE", "Where to write; - prints it.", "--output", "-o", unset="in reports/out/")
    ] = None,
    suite: o.Suite = None,
    scores_only: Annotated[bool, o.flag("Leave out cases' text and outputs.")] = False,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Write an audit bundle, case results or an in-toto Statement, and print its path.

    Example: evreg export reports/model-card.md -o audit.zip
    """
    if (prints := output == Path("-")) and (as_json or not format):
        raise UsageError("--output - needs --format, and takes no --json", fix="Try: -f jsonl -o -")
    session, kind = Session(fetch=not offline), _format(format, output)
    name = target.removesuffix(TEMPLATE_SUFFIX)
    card = read_text(session.cwd / name, name) if (session.cwd / name).is_file() else None
    runs, notes = runs_of(session, target, suite) if card is None else (_cited_runs(session, name, card), [])
    session, withheld = session.around(runs[0].record.root), {}
    for stored in runs:
        run = stored.record
        if run.status != "complete" and kind in ("bundle", "in-toto"):
            what = f"run {short(stored.id)} is {run.status}, so it attests to no commit"
            raise UsageError(what, fix="Commit and run again, or export its cases with --format csv.")
        if scores_only or kind == "in-toto":
            withheld[stored.id] = "its evidence was not asked for"
        elif reason := why_scores_only(session, stored, reveal):
            withheld[stored.id] = reason
            notes.append(f"{run.label} has scores only: {reason}")
    path = session.cwd / output if output else default_path(session, f"evreg-{short(runs[0].id)}{_SUFFIXES[kind]}")
    written = Written(path=shown_path(session, path), format=kind, runs=[stored.id for stored in runs], notes=notes)
    with _printing() if prints else writing(session, path) as staged:
        if kind == "bundle":
            contents = bundle.Contents(runs=tuple(written.runs), withheld=withheld, files={})
            bundle.write_bundle(staged, _bundled(session, runs, withheld, card), contents)
        elif kind == "in-toto":
            staged.write_bytes(_statement(runs))
        else:
            _write_rows(session, staged, kind, runs, withheld)
    if not prints:
        emit(written, as_json, lambda _: [written.path])
    for note in notes:
        complain(note)
