"""Render model cards, and check that a rendered one is untouched and still true."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from evreg.errors import DamagedRecord, DefinitionError, UnknownRevision, UsageError, suggest
from evreg.features.audit import consistency
from evreg.features.audit.cards.card_text import read_card, split_sources
from evreg.features.audit.cards.expiry import what_changed
from evreg.features.audit.cards.figures import why_not_citable
from evreg.features.audit.cards.templates import Citable, render_card, with_sources
from evreg.features.audit.cards.trace import TEMPLATE_SUFFIX, Tracer, read_text
from evreg.hashing import short
from evreg.models.claims import Card, Cards, Source, Sources
from evreg.models.judging import Calibration
from evreg.models.records import Run, Stored
from evreg.models.suite import suite_label
from evreg.workflows.session import Folder, Session
from evreg.workflows.sides import Side, open_side
from evreg.workflows.trail import calibrations_for, from_ledger

_NUMBER_OR_CITATION = re.compile(r"evreg:[^\s()`]+|\d+(?:[.,]\d+)*%?")


def _cited_run(side: Side, suite: str, holdout: bool) -> Stored[Run]:
    if side.is_workspace:
        raise UsageError("a card cannot cite the workspace, whose runs are drafts", fix="Commit, and run again.")
    if side.pinned and (reason := why_not_citable(side.pinned.record)):
        raise UsageError(f"run {short(side.pinned.id)} cannot be cited: {reason}", fix="Commit, and run again.")
    keys = side.suite_keys(holdout=True)
    if (suite, holdout) not in keys:
        names = {name for name, _ in keys}
        fix = f"Write holdout={str(not holdout).lower()}." if suite in names else suggest(suite, names)
        raise UsageError(f"{side.name} has no suite '{suite_label(suite, holdout)}'", fix=fix)
    return side.counted((suite, holdout))


@dataclass
class _Library:
    """Answers from `pinned` where it can and from the repository otherwise, and notes what was asked."""

    session: Session
    pinned: Sources = field(default_factory=Sources)
    listed: list[str] | None = None
    asked: dict[tuple[str, str, bool], Citable] = field(default_factory=dict)

    def suites(self) -> list[str]:
        if self.listed is None:
            self.listed = self.pinned.suites or [name for name, _ in open_side(self.session, "HEAD").suite_keys()]
        if not self.listed:
            raise UsageError("HEAD has no suite", fix="Commit one; `evreg init` writes an example.")
        return self.listed

    def _resolve(self, suite: str, at: str, holdout: bool) -> tuple[Stored[Run], dict[str, Stored[Calibration]]]:
        for source in self.pinned.runs:
            if (source.suite, source.at, source.holdout) == (suite, at, holdout):
                ledger = self.session.ledger
                cited = {check: ledger.by_prefix(Calibration, prefix) for check, prefix in source.calibrations.items()}
                return Tracer(self.session).find(source.run), {check: item for check, item in cited.items() if item}
        side = open_side(self.session, at)
        filed = _cited_run(side, suite, holdout)
        return filed, calibrations_for(side, filed.record)

    def run(self, suite: str, at: str, holdout: bool) -> Citable:
        if (key := (suite, at, holdout)) not in self.asked:
            filed, calibrations = self._resolve(*key)
            measured = from_ledger(self.session, filed)
            if found := consistency.mismatches(filed.record, measured.suite, measured.results):
                raise DamagedRecord(f"run {short(filed.id)} is damaged: {found[0]}", fix="Inspect it: evreg verify")
            self.asked[key] = Citable(measured, calibrations)
        return self.asked[key]

    def sources(self) -> Sources:
        runs = [
            Source(
                suite=suite,
                at=at,
                holdout=holdout,
                run=short(cited.measured.id),
                calibrations={check: short(filed.id) for check, filed in sorted(cited.calibrations.items())},
            )
            for (suite, at, holdout), cited in self.asked.items()
        ]
        return Sources(suites=self.listed, runs=runs)


def _render(library: _Library, template: Path) -> str:
    session = library.session

    def read(name: str) -> tuple[str, str]:
        path = template.parent / name
        shown = os.path.relpath(path, session.cwd)
        if path != template and not path.resolve().is_relative_to(session.top):
            raise DefinitionError(f"'{name}' lies outside the repository", fix="Include only committed files.")
        if not path.is_file():
            raise DefinitionError(f"there is no file '{shown}'", fix="Correct the path.")
        return read_text(path, shown), shown

    return with_sources(render_card(template.name, read, library), library.sources())


def _expired(session: Session, sources: Sources, path: Path) -> Iterator[str]:
    if sources.suites is not None:
        now = [name for name, _ in open_side(session, "HEAD").suite_keys()]
        yield from (f"{name}: HEAD has this suite, and the card lacks it" for name in now if name not in sources.suites)
    for source in sources.runs:
        key, filed = (source.suite, source.holdout), Tracer(session).find(source.run)
        lead = f"{suite_label(*key)}: run {source.run} no longer stands for {source.at}"
        try:
            side = open_side(session, source.at)
        except UnknownRevision:
            yield f'{lead}: that revision is gone; cite the run itself with at="{source.run}"'
            continue
        if filed.id not in (run.id for run in side.records(key)):
            yield f"{lead}: {'; '.join(what_changed(side, filed, path))}"
            continue
        try:
            counted = _cited_run(side, *key)
        except UsageError as error:
            yield f"{lead}: {error.what}"
            continue
        if counted.id != filed.id:
            yield f"{lead}: run {short(counted.id)} of the same inputs is the one that counts"
        elif (newest := calibrations_for(side, filed.record)).keys() != source.calibrations.keys() or any(
            short(item.id) != source.calibrations[check] for check, item in newest.items()
        ):
            yield f"{suite_label(*key)}: its judges' calibration is no longer the one that the card states"


def _numbers(text: str) -> Iterator[tuple[int, str]]:
    for line, content in enumerate(split_sources(text)[0].split("\n"), 1):
        yield from ((line, found) for found in _NUMBER_OR_CITATION.findall(content))


def _first_difference(written: str, rendered: str) -> Iterator[str]:
    for (line, found), (_, wanted) in zip_longest(_numbers(written), _numbers(rendered), fillvalue=(0, "nothing")):
        if found != wanted:
            yield f"{f'line {line}' if line else 'at its end'}: the card has {found} where its template gives {wanted}"
            return


def _check(session: Session, template: Path, path: Path, blank: Card) -> Card:
    if not path.is_file():
        return blank.model_copy(update={"status": "edited", "edits": ["it has not been rendered"]})
    text = read_text(path, blank.path)
    traced, (_, sources) = Tracer(session).card(blank.path, text), split_sources(text)
    edits = [f"line {item.line}: {item.citation}: {problem}" for item in traced.claims for problem in item.problems]
    edits += traced.problems if traced.claims else ()
    expired, notes = [], []
    if sources is None:
        edits.append("its last line, which lists its sources, is missing or was edited")
    elif not edits:
        expired = list(_expired(session, sources, path))
        # A template that has moved on with the suites may ask the old runs for what they lack.
        with suppress(*[UsageError] if expired else []):
            rendered = _render(_Library(session, sources), template)
            edits += _first_difference(text, rendered)
            if not edits and text.split() != rendered.split():
                notes.append("its wording differs from its template's, and will be lost when it is next rendered")
    status = "edited" if edits else "expired" if expired else "current"
    found = {"status": status, "claims": len(traced.claims), "edits": edits, "expired": expired, "notes": notes}
    return blank.model_copy(update=found)


def _write(session: Session, template: Path, path: Path, blank: Card) -> Card:
    text = _render(_Library(session), template)
    session.written.write(path, text.encode())
    card = read_card(text)
    notes = [f"line {item.line}: {item.number} cites nothing" for item in card.uncited]
    return blank.model_copy(update={"claims": len(card.stated), "notes": notes})


def _templates(session: Session, named: Collection[Path]) -> list[Path]:
    if not named:
        if found := sorted((session.top / session.root / "reports").glob(f"*{TEMPLATE_SUFFIX}")):
            return found
        fix = "Get the default one with `evreg init`, or name your own."
        raise UsageError("there is no template in reports/", fix=fix)
    # Naming the card is as good as naming its template.
    paths = [session.cwd / (str(path).removesuffix(TEMPLATE_SUFFIX) + TEMPLATE_SUFFIX) for path in named]
    for given, path in zip(named, paths, strict=True):
        if not path.is_file():
            raise UsageError(f"there is no template '{given}'", fix="A template's name ends in .j2: reports/card.md.j2")
    return paths


def card(
    templates: Sequence[Path] = (),
    *,
    check: bool = False,
    output: Path | None = None,
    cwd: Folder = None,
    offline: bool = False,
) -> Cards:
    """Without templates, every one in `reports/`. Each is rendered beside itself unless `output` says otherwise."""
    session = Session(cwd, fetch=not offline)
    found = _templates(session, templates)
    if output and (len(found) > 1 or output.suffix == TEMPLATE_SUFFIX):
        raise UsageError("--output takes one template, and names the card to write", fix="Try: --output README.md")
    cards = []
    for template in found:
        path = session.cwd / output if output else template.with_suffix("")
        template_name, name = (os.path.relpath(item, session.cwd) for item in (template, path))
        blank = Card(template=template_name, path=name, status="written", claims=0)
        cards.append((_check if check else _write)(session, template, path, blank))
    return Cards(cards=cards)
