"""Aliases and their moves in a terminal."""

from collections.abc import Iterator

from evreg.features.releases.moving import Moved, Promotion
from evreg.features.releases.status import Release, Status
from evreg.hashing import short
from evreg.models.trail import MoveTrail
from evreg.render.escape import printable
from evreg.render.text import labelled, share, styled, table
from evreg.render.verdict import render_verdict

_NOT_PUSHED = "Nobody else sees this until you run: evreg push"
_MOST_MOVES = 5


def _when(created: str) -> str:
    return created[:19].replace("T", " ")


def _holding(move: MoveTrail | Release) -> str:
    return f"{move.version} ({move.commit[:8]})" if move.version else move.commit[:8]


def render_moved(result: Moved) -> str:
    move = result.move
    verb = "already holds" if not result.new else "now holds" if move.action == "promote" else "is back at"
    lines = [f"{move.alias} {verb} {_holding(move)}, by move {short(move.id)}."]
    lines += [f"Tagged {', '.join(result.tags)}."] if result.tags else []
    return "\n".join(map(printable, [*lines, *([_NOT_PUSHED] if result.needs_push else [])]))


def render_promotion(result: Promotion, *, everything: bool = False) -> str:
    outcome = render_moved(result.moved) if result.moved else f"{result.alias} was not moved."
    return f"{render_verdict(result, everything=everything)}\n\n{outcome}"


def _facts(release: Release) -> Iterator[tuple[str, str]]:
    last = release.moves[-1]
    how = "rolled back to" if last.action == "rollback" else "promoted"
    yield "since", f"{_when(release.since)} UTC, {how} by {release.by} ({'signed' if last.signed else 'unsigned'})"
    yield "commit", release.commit
    for model in release.models:
        yield "model", f"{model.id or 'unnamed'} in {model.system or 'an imported run'}, {short(model.hash)}"
    yield "verdict", release.verdict + (", by override" if release.overridden else "")
    for item in release.approvals:
        signer = item.on_behalf_of or ", ".join(item.signers) or "an unlisted key"
        yield "override" if item.override else "approval", f"{short(item.id)} by {signer}: {item.reason}"
    yield from (("expired", why) for why in release.expired)
    yield "evidence", "" if release.expired else "current"


def _release(name: str, release: Release, everything: bool) -> Iterator[str]:
    yield f"{styled(printable(name), 'bold')}  {printable(_holding(release))}"
    yield from labelled(_facts(release))
    scores = [
        [item.suite, metric, share(metric, value.value, value.n), short(item.run)]
        for item in release.suites
        for metric, value in item.metrics.items()
    ]
    moves = [
        [_when(move.created), move.action, _holding(move), ", ".join(move.signers) or move.author, move.reason]
        for move in release.moves[::-1][: None if everything else _MOST_MOVES]
    ]
    for rows in ([["suite", "metric", "score", "run"], *scores], [["UTC", "move", "to", "by", "reason"], *moves]):
        yield from ("", *table([list(map(printable, row)) for row in rows]))
    if hidden := len(release.moves) - len(moves):
        yield f"  … and {hidden:,} earlier (--all shows them)"
    yield from [f"  {_NOT_PUSHED}", ""] if release.needs_push else [""]


def render_status(result: Status, *, everything: bool = False) -> str:
    lines = [f"As of {_when(result.at)} UTC", ""] if result.at else []
    for name, release in result.aliases.items():
        lines += _release(name, release, everything)
    lines += (printable(f"note: {note}") for note in result.notes)
    if not result.aliases:
        lines.append(
            "Nothing had been promoted." if result.at else "Nothing is promoted yet. Start with: evreg promote"
        )
    elif first := next((item for release in result.aliases.values() for item in release.suites), None):
        lines.append(f"Follow a score to its cases: evreg trace evreg:{short(first.run)}/pass_rate")
    return "\n".join(lines)
