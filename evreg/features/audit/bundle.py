"""Verify an audit bundle, with no repository and no network."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path, PurePosixPath

from evreg.errors import DamagedRecord, UsageError
from evreg.features.audit.archive import CARD, CONTENTS, LEDGER, SIGNERS, STATEMENT, Archive, Contents, evidence_path
from evreg.features.audit.attestation import statement
from evreg.features.audit.cards.card_text import read_card
from evreg.features.audit.cards.citations import Citation, Stated
from evreg.features.audit.cards.figures import Figures, why_not_citable
from evreg.features.audit.cards.wording import mismatches
from evreg.features.audit.consistency import evidence_mismatch
from evreg.features.audit.inspection import Inspection, subject_of
from evreg.features.audit.verification import Verification
from evreg.ledger.contents import decode_results, decode_suite, parse_rows
from evreg.ledger.layout import Entry, object_path
from evreg.ledger.ledger import decode_record
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.records import Run, Stored
from evreg.vcs import signing


def _check_files(inspection: Inspection, archive: Archive, contents: Contents) -> None:
    for name, copies in Counter(archive.names).items():
        if copies > 1 or (name != CONTENTS and name not in contents.files):
            inspection.fail(name, "it is in the archive twice" if copies > 1 else "it was added to the bundle")
    for name, digest in contents.files.items():
        with inspection.checking("files", name):
            archive.hashed(name, digest)


def _check_records(inspection: Inspection, archive: Archive, contents: Contents) -> None:
    def read(paths: Sequence[str]) -> Iterator[bytes | None]:
        return (archive.read(LEDGER + path) if LEDGER + path in contents.files else None for path in paths)

    paths = (PurePosixPath(name) for name in contents.files if name.startswith(LEDGER))
    records = [path for path in paths if path.parts[1] not in ("objects", "signatures")]
    entries = [Entry(0, path.parts[1].removesuffix("s"), path.stem) for path in records]
    inspection.check_records(entries, read)
    signers = archive.read(SIGNERS).decode() if SIGNERS in contents.files else ""
    for identifier, (data, signature) in inspection.signed.items():
        subject = subject_of(inspection.records[identifier].record.kind, identifier)
        names = ", ".join(signing.signers_of(data, signature, signers)) or "an unlisted key"
        inspection.notes.append(f"{subject} is signed by {names}, going by the bundle's own {SIGNERS}")


def _measured(archive: Archive, identifier: str, run: Run) -> Measured:
    stored = Stored(identifier, 0, run)
    manifest, results = (
        [archive.hashed(LEDGER + object_path(name), name) for name in names] for names in (run.manifest, run.results)
    )
    suite = decode_suite(stored, manifest)
    return Measured(identifier, run, suite, decode_results(stored, suite, results))


def _check_evidence(inspection: Inspection, archive: Archive, contents: Contents, measured: Measured) -> None:
    run, subject = measured.run, subject_of("run", measured.id)
    inspection.notes.append(f"run {measured.id} is {run.label} at {run.commit[:8]}, {run.status}")
    if measured.id in contents.withheld:
        inspection.notes.append(f"{subject} has scores only: {contents.withheld[measured.id]}")
    elif run.evidence:
        with inspection.checking("evidence sets", subject):
            chunks = (archive.hashed(evidence_path(digest), digest) for digest in run.evidence)
            if mismatch := evidence_mismatch(measured.results, parse_rows(chunks)):
                raise DamagedRecord(mismatch)


def _claim_problems(stated: Stated, runs: Mapping[str, Figures]) -> list[str]:
    try:
        citation = Citation.parse(stated.citation)
        figures = next((item for identifier, item in runs.items() if identifier.startswith(citation.run)), None)
        if figures is None:
            return ["the bundle has no sound copy of its run"]
        return [*filter(None, [why_not_citable(figures.run)]), *mismatches(stated, figures.of(citation))]
    except UsageError as error:
        return [error.what]


def _check_card(inspection: Inspection, text: str, runs: Mapping[str, Measured]) -> None:
    card, records = read_card(text), inspection.records.values()
    calibrations = [Stored(item.id, 0, item.record) for item in records if isinstance(item.record, Calibration)]
    figures = {identifier: Figures(measured, calibrations) for identifier, measured in runs.items()}
    if not card.stated:
        inspection.fail(CARD, "it cites no run")
    for stated in card.stated:
        with inspection.checking("claims", subject := f"{CARD}:{stated.line}: {stated.citation}"):
            for message in _claim_problems(stated, figures):
                inspection.fail(subject, message)
    inspection.notes += (f"{CARD}:{item.line}: {item.number} cites nothing" for item in card.uncited)


def _check(inspection: Inspection, archive: Archive) -> None:
    contents = decode_record(archive.read(CONTENTS), Contents, CONTENTS)  # type: ignore[type-var]
    _check_files(inspection, archive, contents)
    _check_records(inspection, archive, contents)
    records = {name: stored.record for name, stored in inspection.records.items() if name in contents.runs}
    runs = {name: _measured(archive, name, run) for name, run in records.items() if isinstance(run, Run)}
    for measured in runs.values():
        _check_evidence(inspection, archive, contents, measured)
    with inspection.checking("statements", STATEMENT):
        if not runs or runs.keys() != set(contents.runs):
            raise DamagedRecord("the bundle lacks a sound copy of a run that it is about")
        if json.loads(archive.read(STATEMENT)) != statement([runs[run].stored for run in contents.runs]):
            raise DamagedRecord("it does not follow from the runs")
    if CARD in contents.files:
        _check_card(inspection, archive.read(CARD).decode(), runs)


def verify_bundle(path: Path) -> Verification:
    """Every hash, signature, metric and claim in a bundle. What ties it to a ledger is its run ids, which are noted."""
    if not path.is_file():
        raise UsageError(f"there is no file '{path}'", fix="Name the ZIP file that `evreg export` wrote.")
    inspection = Inspection()
    with inspection.checking("bundles", path.name), closing(Archive(path)) as archive:
        _check(inspection, archive)
    return inspection.result()
