"""Verify an audit bundle, with no repository and no network."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath

from evreg.errors import DamagedRecord, EvregError, UsageError
from evreg.features.audit import consistency
from evreg.features.audit.archive import CARD, CONTENTS, LEDGER, SIGNERS, STATEMENT, Archive, evidence_path
from evreg.features.audit.attestation import statement
from evreg.features.audit.cards.card_text import read_card
from evreg.features.audit.cards.figures import figure_of, why_not_citable
from evreg.features.audit.cards.wording import mismatches
from evreg.hashing import short
from evreg.ledger import layout
from evreg.ledger.contents import decode_results, decode_suite, parse_rows
from evreg.ledger.ledger import decode_record, kind_of
from evreg.models.claims import Citation, Stated
from evreg.models.exports import Contents
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.records import R, Record, Run, Stored
from evreg.models.sharing import Problem, Verification
from evreg.vcs import signing


class _Inspection:
    def __init__(self) -> None:
        self.checked: Counter[str] = Counter()
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def fail(self, subject: str, message: str) -> None:
        self.problems.append(Problem(subject=subject, message=message))

    @contextmanager
    def of(self, kind: str, subject: str) -> Iterator[None]:
        """Whatever cannot be read is a problem with the bundle, and the rest is still checked."""
        self.checked[kind] += 1
        try:
            yield
        except EvregError as error:
            self.fail(subject, error.what)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            self.fail(subject, f"it cannot be read ({type(error).__name__})")


class _Bundle:
    def __init__(self, archive: Archive, found: _Inspection) -> None:
        self.archive, self.found = archive, found
        self.contents: Contents = decode_record(archive.read(CONTENTS), Contents, CONTENTS)  # type: ignore[type-var]
        self.runs: list[Stored[Run]] = []
        self.measured: list[Measured] = []

    def _record(self, model: type[R], kind: str, identifier: str) -> Stored[R]:
        name = LEDGER + layout.record_path(kind, identifier)
        return Stored(identifier, 0, decode_record(self.archive.hashed(name, identifier), model, name))

    def _objects(self, digests: tuple[str, ...]) -> list[bytes]:
        return [self.archive.hashed(LEDGER + layout.object_path(digest), digest) for digest in digests]

    def _records(self) -> Iterator[tuple[str, str]]:
        for path in map(PurePosixPath, self.contents.files):
            if str(path).startswith(LEDGER) and path.parts[1] not in ("objects", "signatures"):
                yield path.parts[1].removesuffix("s"), path.stem

    def check_files(self) -> None:
        for name, copies in Counter(self.archive.names).items():
            if copies > 1 or (name != CONTENTS and name not in self.contents.files):
                self.found.fail(name, "it is in the archive twice" if copies > 1 else "it was added to the bundle")
        for name, digest in self.contents.files.items():
            with self.found.of("files", name):
                self.archive.hashed(name, digest)

    def check_records(self) -> None:
        signers = self.archive.read(SIGNERS).decode() if SIGNERS in self.contents.files else ""
        for kind, identifier in self._records():
            with self.found.of("records", subject := f"{kind} {short(identifier)}"):
                self._objects(tuple(self._record(Record, kind, identifier).record.objects()))
                if (name := LEDGER + layout.signature_path(identifier)) in self.contents.files:
                    self.found.checked["signatures"] += 1
                    data = self.archive.read(LEDGER + layout.record_path(kind, identifier))
                    signature = str(json.loads(self.archive.read(name))["signature"])
                    if not signing.is_intact(data, signature):
                        raise DamagedRecord("its signature does not match it")
                    names = ", ".join(signing.signers_of(data, signature, signers)) or "an unlisted key"
                    self.found.notes.append(f"{subject} is signed by {names}, going by the bundle's own {SIGNERS}")

    def _check_evidence(self, measured: Measured) -> None:
        chunks = (self.archive.hashed(evidence_path(digest), digest) for digest in measured.run.evidence)
        if mismatch := consistency.evidence_mismatch(measured.results, parse_rows(chunks)):
            raise DamagedRecord(mismatch)

    def check_run(self, identifier: str) -> None:
        with self.found.of("runs", subject := f"run {short(identifier)}"):
            filed = self._record(Run, "run", identifier)
            run = filed.record
            self.runs.append(filed)
            self.found.notes.append(f"run {identifier} is {run.label} at {run.commit[:8]}, {run.status}")
            suite = decode_suite(filed, self._objects(run.manifest))
            measured = Measured(identifier, run, suite, decode_results(filed, suite, self._objects(run.results)))
            self.measured.append(measured)
            for message in consistency.mismatches(run, suite, measured.results):
                self.found.fail(subject, message)
            if identifier in self.contents.withheld:
                self.found.notes.append(f"{subject} has scores only: {self.contents.withheld[identifier]}")
            elif run.evidence:
                self._check_evidence(measured)

    def check_statement(self) -> None:
        with self.found.of("statements", STATEMENT):
            whole = len(self.runs) == len(self.contents.runs)
            if whole and json.loads(self.archive.read(STATEMENT)) != statement(self.runs):
                raise DamagedRecord("it does not follow from the runs")

    def _claim_problems(self, stated: Stated) -> list[str]:
        citation = Citation.parse(stated.citation)
        measured = next((item for item in self.measured if item.id.startswith(citation.run)), None)
        if measured is None:
            return ["the bundle has no sound copy of its run"]
        calibrations = [
            self._record(Calibration, kind, identifier)
            for kind, identifier in self._records()
            if kind == kind_of(Calibration) and identifier.startswith(citation.calibrations)
        ]
        figure = figure_of(measured, citation, calibrations)
        return [*filter(None, [why_not_citable(measured.run)]), *mismatches(stated, figure)]

    def check_card(self) -> None:
        card = read_card(self.archive.read(CARD).decode())
        if not card.stated:
            self.found.fail(CARD, "it cites no run")
        for stated in card.stated:
            with self.found.of("claims", subject := f"{CARD}:{stated.line}: {stated.citation}"):
                for message in self._claim_problems(stated):
                    self.found.fail(subject, message)
        self.found.notes += (f"{CARD}:{item.line}: {item.number} cites nothing" for item in card.uncited)

    def check(self) -> None:
        self.check_files()
        self.check_records()
        if not self.contents.runs:
            self.found.fail(CONTENTS, "it lists no run")
        for identifier in self.contents.runs:
            self.check_run(identifier)
        self.check_statement()
        if CARD in self.contents.files:
            self.check_card()


def verify_bundle(path: Path) -> Verification:
    """Every hash, signature, metric and claim in a bundle. What ties it to a ledger is its run ids, which are noted."""
    if not path.is_file():
        raise UsageError(f"there is no file '{path}'", fix="Name the ZIP file that `evreg export` wrote.")
    found = _Inspection()
    try:
        with closing(Archive(path)) as archive:
            _Bundle(archive, found).check()
    except DamagedRecord as error:
        found.fail(error.where or path.name, error.what)
    except UnicodeDecodeError:
        found.fail(path.name, f"its {CARD} or {SIGNERS} is not UTF-8 text")
    return Verification(ok=not found.problems, checked=dict(found.checked), problems=found.problems, notes=found.notes)
