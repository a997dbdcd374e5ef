"""Runs for use elsewhere: an audit bundle, case results, or an in-toto Statement."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evreg.errors import UsageError, suggest
from evreg.features.audit import archive
from evreg.features.audit.attestation import statement
from evreg.features.audit.cards.card_text import TEMPLATE_SUFFIX, read_text
from evreg.features.audit.cards.trace import Tracer
from evreg.hashing import canonical, short
from evreg.ledger import layout
from evreg.ledger.contents import read_measured
from evreg.models.records import FORMAT, Approval, Record, Run, Stored
from evreg.models.sharing import Purge, RecordedVerdict
from evreg.render.case_rows import case_rows, write_csv, write_jsonl
from evreg.workflows.outputs import Format, Written, default_path, runs_of, shown_path, why_scores_only, writing
from evreg.workflows.session import Session
from evreg.workflows.trail import Trails, calibrations_of, runs_of_same_inputs

_SUFFIXES: dict[Format, str] = {"bundle": ".zip", "csv": ".csv", "jsonl": ".jsonl", "in-toto": ".json"}
_SPELLINGS: dict[str, Format] = {"zip": "bundle", "intoto": "in-toto", "statement": "in-toto", "ndjson": "jsonl"}


def _format(named: str | None, output: Path | None) -> Format:
    if named is None:
        suffix = output.suffix.lower() if output else ""
        return next((name for name, usual in _SUFFIXES.items() if usual == suffix), "bundle")
    known = {str(name): name for name in _SUFFIXES} | _SPELLINGS
    if named.lower() not in known:
        raise UsageError(f"unknown format '{named}'", fix=suggest(named, _SUFFIXES))
    return known[named.lower()]


def _cited_runs(session: Session, name: str, text: str) -> list[Stored[Run]]:
    tracer = Tracer(session, most_cases=0)
    if not tracer.card(name, text).verified:
        raise UsageError("this card does not match the ledger", where=name, fix=f"See why: evreg trace {name}")
    return [checked.stored for checked in tracer.runs.values()]


def _related(trails: Trails, stored: Stored[Run]) -> list[Stored[Record]]:
    """What an auditor would ask for next: its reruns, its judges' calibrations, and the decisions about them."""
    session = trails.session
    runs = {item.id: item for item in (stored, *runs_of_same_inputs(session, stored.record))}
    about = [("about", name) for name in runs]
    decisions = (item for kind in (RecordedVerdict, Approval, Purge) for item in session.ledger.find(kind, *about))
    moves = (signed.stored for signed, _ in trails.moves(runs))
    return [*runs.values(), *calibrations_of(session, stored.record), *decisions, *moves]


def _signers_then(trails: Trails, stored: Stored[Any]) -> str:
    signers, record = trails.session.signers, stored.record
    if isinstance(record, Run):
        return trails.signers_of_run(stored)
    if isinstance(record, Approval | RecordedVerdict):
        return signers.for_decision(record)
    return signers.at(getattr(record, "signers_from", None))


def _record_files(session: Session, stored: Stored[Record]) -> Iterator[tuple[str, bytes]]:
    ledger, digests = session.ledger, list(stored.record.objects())
    yield layout.record_path(stored.record.kind, stored.id), ledger.raw(stored)
    yield from zip(map(layout.object_path, digests), ledger.objects(digests), strict=True)
    if signature := ledger.signature(stored.id):
        yield layout.signature_path(stored.id), canonical({"format": FORMAT, "signature": signature}) + b"\n"


def _statement_bytes(runs: Sequence[Stored[Run]]) -> bytes:
    return json.dumps(statement(runs), indent=1).encode() + b"\n"


def _bundle_files(
    session: Session, runs: Sequence[Stored[Run]], withheld: Mapping[str, str], card: str | None
) -> Iterator[tuple[str, bytes]]:
    if card is not None:
        yield archive.CARD, card.encode()
    yield archive.STATEMENT, _statement_bytes(runs)
    trails = Trails(session)
    related = [item for stored in runs for item in _related(trails, stored)]
    texts = (_signers_then(trails, item) for item in related if session.ledger.signature(item.id))
    if lines := dict.fromkeys(line for text in texts for line in text.splitlines()):
        yield archive.SIGNERS, "".join(f"{line}\n" for line in lines).encode()
    for item in related:
        yield from ((archive.LEDGER + name, data) for name, data in _record_files(session, item))
    for stored in runs:
        for digest in () if stored.id in withheld else stored.record.evidence:
            yield archive.evidence_path(digest), session.evidence.chunk(digest)


def _write_rows(
    session: Session, path: Path, kind: Format, runs: Sequence[Stored[Run]], withheld: Mapping[str, str]
) -> None:
    measured = [read_measured(session.ledger, stored) for stored in runs]
    rows = (
        row
        for stored, run in zip(runs, measured, strict=True)
        for row in case_rows(run, () if stored.id in withheld else session.evidence.rows(stored))
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        if kind == "csv":
            write_csv(file, measured, rows)
        else:
            write_jsonl(file, rows)


def export(
    target: str = "HEAD",
    *,
    format: str | None = None,
    output: Path | None = None,
    suite: str | None = None,
    scores_only: bool = False,
    reveal: bool = False,
    offline: bool = False,
) -> Written:
    """`target` is a revision, a run id, or a rendered card, which stands for the runs that it cites."""
    session, kind = Session(fetch=not offline), _format(format, output)
    name = target.removesuffix(TEMPLATE_SUFFIX)
    card = read_text(session.cwd / name, name) if (session.cwd / name).is_file() else None
    runs, notes = runs_of(session, target, suite) if card is None else (_cited_runs(session, name, card), [])
    withheld = {}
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
    ids = [stored.id for stored in runs]
    with writing(session, path) as staged:
        if kind == "bundle":
            contents = archive.Contents(runs=tuple(ids), withheld=withheld, files={})
            archive.write_archive(staged, _bundle_files(session, runs, withheld, card), contents)
        elif kind == "in-toto":
            staged.write_bytes(_statement_bytes(runs))
        else:
            _write_rows(session, staged, kind, runs, withheld)
    return Written(path=shown_path(session, path), format=kind, runs=ids, notes=notes)
