"""An audit bundle: a ZIP file that is verified in memory, within limits, with no repository and no network."""

import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from evreg.errors import DamagedRecord, UsageError
from evreg.features.audit.cards.citations import Citation, Stated, read_card
from evreg.features.audit.cards.figures import Figures, why_not_citable
from evreg.features.audit.cards.wording import mismatches
from evreg.features.audit.inspection import Inspection, Verification, check_evidence, hashed, named
from evreg.hashing import digest_bytes
from evreg.ledger.contents import parse_rows
from evreg.ledger.layout import Entry
from evreg.ledger.ledger import decode_record
from evreg.models.base import StoredModel
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.records import FORMAT, Run, Stored
from evreg.vcs import signing

CONTENTS = "bundle.json"
CARD = "card.md"
STATEMENT = "statement.json"
SIGNERS = "allowed_signers"
LEDGER = "ledger/"
EVIDENCE = "evidence/{}.jsonl"

MAX_FILES = 100_000
MAX_FILE_BYTES = 256 * 2**20
MAX_TOTAL_BYTES = 8 * 2**30
_ATTESTED = {
    *("suite", "suite_version", "holdout", "status", "purpose", "commit", "tree", "imported"),
    *("suite_hash", "model_hash", "inputs_hash", "model", "served_models", "metrics"),
    *("created", "author", "environment", "ci_url", "evreg_version"),
}


class Contents(StoredModel):
    """`bundle.json`."""

    format: int = FORMAT
    runs: tuple[str, ...]
    withheld: dict[str, str] = {}  # the runs whose evidence is not in the bundle, and why
    files: dict[str, str]  # path -> SHA-256


def _attested(stored: Stored[Run]) -> dict[str, Any]:
    instruments = {name: instrument.hash for name, instrument in stored.record.instruments.items()}
    return {"id": stored.id, **stored.record.model_dump(mode="json", include=_ATTESTED), "instruments": instruments}


def statement(runs: Sequence[Stored[Run]]) -> dict[str, Any]:
    """An in-toto Statement about the commits that were measured. The tree outlives a squash, so both are given."""
    commits = dict.fromkeys((stored.record.commit, stored.record.tree) for stored in runs)
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": commit, "digest": {"gitCommit": commit, "gitTree": tree}} for commit, tree in commits],
        "predicateType": "urn:evreg:evaluation:v1",
        "predicate": {"runs": list(map(_attested, runs))},
    }


def _require_within_limits(archive: zipfile.ZipFile) -> None:
    sizes = [member.file_size for member in archive.infolist()]
    if len(sizes) > MAX_FILES or max(sizes, default=0) > MAX_FILE_BYTES or sum(sizes) > MAX_TOTAL_BYTES:
        raise UsageError(
            f"a bundle holds at most {MAX_FILES:,} files, {MAX_FILE_BYTES // 2**20} MiB in one "
            f"and {MAX_TOTAL_BYTES // 2**30} GiB in all, and this one is larger",
            where=str(archive.filename),
            fix="Export fewer runs, or use --scores-only.",
        )


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    member = zipfile.ZipInfo(name)  # undated, so that the same records give the same bytes
    member.external_attr = 0o100644 << 16
    archive.writestr(member, data, zipfile.ZIP_DEFLATED)


def write_bundle(path: Path, files: Iterable[tuple[str, bytes]], contents: Contents) -> None:
    """The `files` are listed in the `contents` as they are written."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files:
            if name not in contents.files:
                contents.files[name] = digest_bytes(data)
                _add(archive, name, data)
        _add(archive, CONTENTS, contents.model_dump_json(indent=1).encode())
        _require_within_limits(archive)


@contextmanager
def _unzipping(failure: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise DamagedRecord(f"{failure} ({error})") from error


def _claim_problems(stated: Stated, runs: Mapping[str, Figures]) -> list[str]:
    try:
        citation = Citation.parse(stated.citation)
        figures = next((item for identifier, item in runs.items() if identifier.startswith(citation.run)), None)
        if figures is None:
            return ["the bundle has no sound copy of its run"]
        return [*why_not_citable(figures.run), *mismatches(stated, figures.of(citation))]
    except UsageError as error:
        return [error.what]


class BundleInspection(Inspection):
    archive: zipfile.ZipFile
    contents: Contents

    def _read(self, name: str) -> bytes:
        try:
            member = self.archive.getinfo(name)
        except KeyError as error:
            raise DamagedRecord(f"{name} is missing") from error
        # zipfile bounds what it inflates at a time only for these methods, and only in a read of given size.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DamagedRecord(f"{name} is compressed by a method other than deflate")
        with _unzipping(f"{name} cannot be read"), self.archive.open(member) as file:
            return file.read(member.file_size + 1)

    def _read_ledger(self, path: str) -> bytes | None:
        return self._read(LEDGER + path) if LEDGER + path in self.contents.files else None

    def _check_files(self) -> None:
        for name, copies in Counter(item.filename for item in self.archive.infolist() if not item.is_dir()).items():
            if copies > 1 or (name != CONTENTS and name not in self.contents.files):
                self.fail(name, "it is in the archive twice" if copies > 1 else "it was added to the bundle")
        for name, digest in self.contents.files.items():
            with self.checking("files", name):
                hashed(self._read, name, digest)

    def _check_ledger(self) -> None:
        paths = (PurePosixPath(name) for name in self.contents.files if name.startswith(LEDGER))
        records = [path for path in paths if path.parts[1] not in ("objects", "signatures")]
        entries = [Entry(0, path.parts[1].removesuffix("s"), path.stem) for path in records]
        self.check_records(entries, self._read_ledger)
        signers = self._read(SIGNERS).decode() if SIGNERS in self.contents.files else ""
        for name, (data, signature) in self.signed.items():
            who = ", ".join(signing.signers_of(data, signature, signers)) or "an unlisted key"
            self.notes.append(f"{named(self.records[name])} is signed by {who}, going by the bundle's own {SIGNERS}")

    def _check_evidence(self, measured: Measured) -> None:
        run, subject = measured.run, named(measured.stored)
        self.notes.append(f"run {measured.id} is {run.label} at {run.commit[:8]}, {run.status}")
        if measured.id in self.contents.withheld:
            self.notes.append(f"{subject} has scores only: {self.contents.withheld[measured.id]}")
        elif run.evidence:
            with self.checking("evidence sets", subject):
                chunks = (hashed(self._read, EVIDENCE.format(digest), digest) for digest in run.evidence)
                check_evidence(measured.results, parse_rows(chunks))

    def _check_card(self, runs: Mapping[str, Measured]) -> None:
        card, records = read_card(self._read(CARD).decode()), self.records.values()
        calibrations = [Stored(item.id, 0, item.record) for item in records if isinstance(item.record, Calibration)]
        figures = {identifier: Figures(measured, calibrations) for identifier, measured in runs.items()}
        if not card.stated:
            self.fail(CARD, "it cites no run")
        for stated in card.stated:
            with self.checking("claims", subject := f"{CARD}:{stated.line}: {stated.citation}"):
                for message in _claim_problems(stated, figures):
                    self.fail(subject, message)
        self.notes += (f"{CARD}:{item.line}: {item.number} cites nothing" for item in card.uncited)

    def check(self, archive: zipfile.ZipFile) -> None:
        _require_within_limits(archive)
        self.archive = archive
        self.contents = contents = decode_record(self._read(CONTENTS), Contents, CONTENTS)  # type: ignore[type-var]
        self._check_files()
        self._check_ledger()
        runs = {}
        for name, stored in self.records.items():
            if name in contents.runs and isinstance(stored.record, Run):
                runs[name] = self.measured(Stored(name, 0, stored.record), self._read_ledger)
                self._check_evidence(runs[name])
        with self.checking("statements", STATEMENT):
            if not runs or runs.keys() != set(contents.runs):
                raise DamagedRecord("the bundle lacks a sound copy of a run that it is about")
            if json.loads(self._read(STATEMENT)) != statement([runs[run].stored for run in contents.runs]):
                raise DamagedRecord("it does not follow from the runs")
        if CARD in contents.files:
            self._check_card(runs)


def verify_bundle(path: Path) -> Verification:
    """Every hash, signature, metric and claim in a bundle. What ties it to a ledger is its run ids, which are noted."""
    if not path.is_file():
        raise UsageError(f"there is no file '{path}'", fix="Name the ZIP file that `evreg export` wrote.")
    inspection = BundleInspection()
    with inspection.checking("bundles", path.name):
        with _unzipping("it is not a readable ZIP file"):
            archive = zipfile.ZipFile(path)
        with archive:
            inspection.check(archive)
    return inspection.result()
