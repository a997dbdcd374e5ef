"""`evreg card`: render model cards, and check that a rendered one is untouched and still true."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, Literal

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.describe import count
from evreg.errors import UsageError
from evreg.features.audit.cards import citations
from evreg.features.audit.cards.citations import TEMPLATE_SUFFIX, Sources, split_sources
from evreg.features.audit.cards.sources import CitedRuns, current_state, what_was_lost, why_expired
from evreg.features.audit.cards.templates import render_card
from evreg.features.audit.cards.trace import Tracer
from evreg.features.audit.cards.wording import override_note
from evreg.models.base import Result
from evreg.models.records import Approval
from evreg.render.text import styled
from evreg.workflows.overrides import approver
from evreg.workflows.session import Session

_NUMBER_OR_CITATION = re.compile(r"evreg:[^\s()`]+|\d+(?:[.,]\d+)*%?")
_STYLES = {"current": "pass", "edited": "block", "expired": "review"}


class Card(Result):
    template: str
    path: str
    status: Literal["written", "current", "edited", "expired"]
    claims: int
    at: str = "HEAD"
    edits: list[str] = []
    expired: list[str] = []
    notes: list[str] = []


class Cards(Result):
    cards: list[Card]

    @property
    def exit_code(self) -> int:
        statuses = {card.status for card in self.cards}
        return 1 if "edited" in statuses else 3 if "expired" in statuses else 0


def _render(runs: CitedRuns, template: Path) -> str:
    paragraphs = [render_card(template, runs).strip()]
    for name in dict.fromkeys(name for source in runs.asked.runs for name in source.overrides):
        if stored := runs.session.ledger.by_prefix(Approval, name):
            paragraphs.append(override_note(name, stored.record, approver(runs.session, stored)))
    return "\n\n".join(paragraphs)


def _numbers(text: str) -> Iterator[tuple[int, str]]:
    for line, content in enumerate(split_sources(text)[0].split("\n"), 1):
        yield from ((line, found) for found in _NUMBER_OR_CITATION.findall(content))


def _first_difference(written: str, rendered: str) -> Iterator[str]:
    for (line, found), (_, wanted) in zip_longest(_numbers(written), _numbers(rendered), fillvalue=(0, "nothing")):
        if found != wanted:
            yield f"{f'line {line}' if line else 'at its end'}: the card has {found} where its template gives {wanted}"
            return


def _check(session: Session, template: Path, path: Path, at: str | None) -> dict[str, Any]:
    if not path.is_file():
        return {"status": "edited", "claims": 0, "edits": ["it has not been rendered"]}
    text = citations.read_text(path, shown := os.path.relpath(path, session.cwd))
    traced, (body, sources) = Tracer(session, only_checks=True).card(shown, text), split_sources(text)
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
            if not edits and body.split() != rendered.split():
                notes.append("its wording differs from its template's, and will be lost when it is next rendered")
    status = "edited" if edits else "expired" if expired else "current"
    at, claims = at or (sources.at if sources else "HEAD"), len(traced.claims)
    return {"at": at, "status": status, "claims": claims, "edits": edits, "expired": expired, "notes": notes}


def _with_ledger_state(session: Session, sources: Sources, path: Path) -> Sources:
    """A card whose sources are the same keeps its state, so that rendering it again changes no byte."""
    old = split_sources(path.read_text(encoding="utf-8", errors="replace"))[1] if path.is_file() else None
    if old and old.ledger and old.model_copy(update={"ledger": None}).model_dump() == sources.model_dump():
        if not what_was_lost(session, old.ledger):
            return old
    cited = {name for item in sources.runs for name in (item.run, *item.overrides, *item.calibrations.values())}
    return sources.model_copy(update={"ledger": current_state(session, cited)})


def _write(session: Session, template: Path, path: Path, at: str | None) -> dict[str, Any]:
    runs = CitedRuns(session, Sources(at=at or "HEAD"))
    text = citations.with_sources(_render(runs, template), _with_ledger_state(session, runs.asked, path))
    session.written.write(path, text.encode())
    card = citations.read_card(text)
    notes = [f"line {item.line}: {item.number} cites nothing" for item in card.uncited]
    return {"at": runs.pinned.at, "status": "written", "claims": len(card.stated), "notes": notes}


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


def _view(result: Cards) -> Iterator[str]:
    for card in result.cards:
        claims = count(card.claims, "claim")
        if card.status == "written":
            yield f"wrote {card.path} with {claims}"
        else:
            yield f"{styled(card.status.upper(), _STYLES[card.status])}  {card.path}, {claims}"
        yield from (f"  {line}" for line in (*card.edits, *card.expired, *card.notes))
        if card.status in ("edited", "expired"):
            at = "" if card.at == "HEAD" else f" --at {card.at}"
            run = f"evreg run --if-needed{at} && " if card.expired else ""
            output = "" if card.template.startswith(card.path) else f" -o {card.path}"
            yield f"Render it again: {run}evreg card {card.template}{at}{output}"


@command(SHARING, _view)
def card(
    templates: Annotated[
        Sequence[Path], o.argument("Jinja2 templates of Markdown.", unset="every one in reports/")
    ] = (),
    check: Annotated[
        bool, o.flag("Write nothing. Exit 1 if a number was edited, and 3 if a claim has expired.")
    ] = False,
    at: Annotated[str | None, o.option("REV", "What the card is about, such as @production.", unset="HEAD")] = None,
    output: Annotated[Path | None, o.option("FILE", "The card.", "--output", "-o", unset="beside its template")] = None,
    offline: o.Offline = False,
) -> Cards:
    """Render a model card in which every number cites its run.

    Example: evreg card reports/model-card.md.j2
    """
    session = Session(fetch=not offline)
    found = _templates(session, templates)
    if output and (len(found) > 1 or output.suffix == TEMPLATE_SUFFIX):
        raise UsageError("--output takes one template, and names the card to write", fix="Try: --output README.md")
    cards = []
    for template in found:
        path = session.cwd / output if output else template.with_suffix("")
        template_name, name = (os.path.relpath(item, session.cwd) for item in (template, path))
        outcome = (_check if check else _write)(session.around(template), template, path, at)
        cards.append(Card(template=template_name, path=name, **outcome))
    return Cards(cards=cards)
