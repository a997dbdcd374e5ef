"""Render model cards, and check that a rendered one is untouched and still true."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from evreg.errors import DefinitionError, UsageError
from evreg.features.audit.cards.card_text import TEMPLATE_SUFFIX, read_card, read_text, split_sources, with_sources
from evreg.features.audit.cards.citations import Sources
from evreg.features.audit.cards.cited_runs import CitedRuns
from evreg.features.audit.cards.expiry import why_expired
from evreg.features.audit.cards.ledger_state import current_state, what_was_lost
from evreg.features.audit.cards.results import Card, Cards
from evreg.features.audit.cards.templates import render_card
from evreg.features.audit.cards.trace import Tracer
from evreg.features.audit.cards.wording import override_note
from evreg.models.records import Approval
from evreg.workflows.overrides import approver
from evreg.workflows.session import Session

_NUMBER_OR_CITATION = re.compile(r"evreg:[^\s()`]+|\d+(?:[.,]\d+)*%?")


def _render(runs: CitedRuns, template: Path) -> str:
    session = runs.session

    def read(name: str) -> tuple[str, str]:
        path = template.parent / name
        shown = os.path.relpath(path, session.cwd)
        if path != template and not path.resolve().is_relative_to(session.top):
            raise DefinitionError(f"'{name}' lies outside the repository", fix="Include only committed files.")
        if not path.is_file():
            raise DefinitionError(f"there is no file '{shown}'", fix="Correct the path.")
        return read_text(path, shown), shown

    paragraphs = [render_card(template.name, read, runs).strip()]
    for name in dict.fromkeys(name for source in runs.sources().runs for name in source.overrides):
        if stored := session.ledger.by_prefix(Approval, name):
            paragraphs.append(override_note(name, stored.record, approver(session, stored)))
    return "\n\n".join(paragraphs)


def _numbers(text: str) -> Iterator[tuple[int, str]]:
    for line, content in enumerate(split_sources(text)[0].split("\n"), 1):
        yield from ((line, found) for found in _NUMBER_OR_CITATION.findall(content))


def _first_difference(written: str, rendered: str) -> Iterator[str]:
    for (line, found), (_, wanted) in zip_longest(_numbers(written), _numbers(rendered), fillvalue=(0, "nothing")):
        if found != wanted:
            yield f"{f'line {line}' if line else 'at its end'}: the card has {found} where its template gives {wanted}"
            return


def _check(session: Session, template: Path, path: Path, blank: Card, at: str | None) -> Card:
    if not path.is_file():
        return blank.model_copy(update={"status": "edited", "edits": ["it has not been rendered"]})
    text = read_text(path, blank.path)
    traced, (_, sources) = Tracer(session, most_cases=0).card(blank.path, text), split_sources(text)
    edits = [f"line {item.line}: {item.citation}: {problem}" for item in traced.claims for problem in item.problems]
    edits += traced.problems if traced.claims else ()
    expired, notes = [], []
    if sources is None:
        edits.append("its last line, which lists its sources, is missing or was edited")
    elif not edits:
        expired = list(why_expired(session, sources, path))
        expired += [f"it was rendered for {sources.at}, not for {at}"] if at not in (None, sources.at) else []
        # A template that has moved on with the suites may ask the old runs for what they lack.
        with suppress(*[UsageError] if expired else []):
            rendered = _render(CitedRuns(session, sources), template)
            edits += _first_difference(text, rendered)
            if not edits and split_sources(text)[0].split() != rendered.split():
                notes.append("its wording differs from its template's, and will be lost when it is next rendered")
    status = "edited" if edits else "expired" if expired else "current"
    found = {
        "at": at or (sources.at if sources else "HEAD"),
        "status": status,
        "claims": len(traced.claims),
        "edits": edits,
        "expired": expired,
        "notes": notes,
    }
    return blank.model_copy(update=found)


def _with_ledger_state(session: Session, sources: Sources, path: Path) -> Sources:
    """A card whose sources are the same keeps its state, so that rendering it again changes no byte."""
    old = split_sources(path.read_text(encoding="utf-8", errors="replace"))[1] if path.is_file() else None
    if old and old.ledger and old.model_copy(update={"ledger": None}).model_dump() == sources.model_dump():
        if not what_was_lost(session, old.ledger):
            return old
    cited = {name for item in sources.runs for name in (item.run, *item.overrides, *item.calibrations.values())}
    return sources.model_copy(update={"ledger": current_state(session, cited)})


def _write(session: Session, template: Path, path: Path, blank: Card, at: str) -> Card:
    runs = CitedRuns(session, Sources(at=at))
    text = with_sources(_render(runs, template), _with_ledger_state(session, runs.sources(), path))
    session.written.write(path, text.encode())
    card = read_card(text)
    notes = [f"line {item.line}: {item.number} cites nothing" for item in card.uncited]
    return blank.model_copy(update={"at": at, "claims": len(card.stated), "notes": notes})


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
    at: str | None = None,
    output: Path | None = None,
    offline: bool = False,
) -> Cards:
    """Without templates, every one in `reports/`. Each is rendered beside itself unless `output` says otherwise."""
    session = Session(fetch=not offline)
    found = _templates(session, templates)
    if output and (len(found) > 1 or output.suffix == TEMPLATE_SUFFIX):
        raise UsageError("--output takes one template, and names the card to write", fix="Try: --output README.md")
    cards = []
    for template in found:
        path = session.cwd / output if output else template.with_suffix("")
        template_name, name = (os.path.relpath(item, session.cwd) for item in (template, path))
        blank = Card(template=template_name, path=name, status="written", claims=0)
        cards.append(
            _check(session, template, path, blank, at)
            if check
            else _write(session, template, path, blank, at or "HEAD")
        )
    return Cards(cards=cards)
