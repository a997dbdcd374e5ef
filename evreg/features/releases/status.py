"""`evreg status`: what each alias holds, or held on a past date, and the evidence for it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import RELEASES, command
from evreg.errors import DamagedRecord, DefinitionError, InputUnavailable, UsageError
from evreg.hashing import short
from evreg.models.base import Result
from evreg.models.moves import Alias, ReleasedModel
from evreg.models.policy import CalibrationBar
from evreg.models.records import Approval, Metric, R, Run, Stored
from evreg.models.trail import ApprovalTrail, MoveTrail
from evreg.render.text import labelled, share, styled, table
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Session
from evreg.workflows.trail import approval_trail, calibrations_of, purge_note, runs_of_same_inputs, timeline

NOT_PUSHED = "Nobody else sees this until you run: evreg push"
_MOST_MOVES = 5


class SuiteEvidence(Result):
    suite: str
    run: str
    metrics: dict[str, Metric]  # its checks, and their joint pass rate


class Release(Result):
    commit: str
    version: str | None
    since: str
    by: str
    verdict: str = "pass"  # nothing else is promoted
    runs: tuple[str, ...]
    models: tuple[ReleasedModel, ...]
    suites: list[SuiteEvidence]
    overridden: bool
    approvals: list[ApprovalTrail]  # the promotion's, and any override that let its inputs be merged
    expired: list[str]  # why the evidence no longer says what it did
    moves: list[MoveTrail]  # oldest first
    needs_push: bool


class Status(Result):
    aliases: dict[str, Release]
    at: str | None = None
    notes: list[str] = []


def _moment(given: str) -> datetime:
    """A day means its end, and a time with no zone is in UTC."""
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(given.strip()), time.max, UTC)
    try:
        moment = datetime.fromisoformat(given.strip().removesuffix(" UTC"))
        # Someone who copies a printed time means all of its last second.
        return moment.replace(tzinfo=moment.tzinfo or UTC, microsecond=moment.microsecond or 999_999).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"'{given}' is not a date", fix="Write it like 2027-03-01 or 2027-03-01T14:30.") from error


def _cited(session: Session, model: type[R], identifier: str) -> Stored[R]:
    if not (stored := session.ledger.by_prefix(model, identifier)):
        what = f"a promotion cites {short(identifier)}, which the ledger lacks"
        raise DamagedRecord(what, fix="Inspect it with: evreg verify")
    return stored


def _why_expired(session: Session, stored: Stored[Run]) -> Iterator[str]:
    """Always as of today, whatever date is asked about."""
    run, project = stored.record, session.project_at(session.history.default_commit)
    if purged := purge_note(session, stored):
        yield f"its outputs were {purged}"
    served = [item.record.served_models for item in runs_of_same_inputs(session, run) if item.record.served_models]
    if run.served_models and (new := sorted(set(served[-1]) - set(run.served_models))):
        yield f"the model is now served as {', '.join(new)}"
    days = CalibrationBar().max_age_days
    # The default branch may be broken just when someone needs to know what is live.
    with suppress(DefinitionError, InputUnavailable):
        days = min((policy.calibration.max_age_days for policy in project.policies.values()), default=days)
        if (today := project.suite(run.suite, run.holdout)) and today.suite.hash != run.suite_hash:
            yield "the default branch has changed this suite"
    newest = {item.record.instrument: item.record.created for item in calibrations_of(session, run)}
    if any(session.now - datetime.fromisoformat(created) > timedelta(days=days) for created in newest.values()):
        yield f"a judge's calibration is more than {days:g} days old"


def _evidence(stored: Stored[Run]) -> SuiteEvidence:
    run = stored.record
    names = [*sorted(run.instruments), *(["pass_rate"] if len(run.instruments) > 1 else [])]
    metrics = {name: run.metrics[name] for name in names if name in run.metrics}
    return SuiteEvidence(suite=run.label, run=stored.id, metrics=metrics)


def _release(session: Session, alias: Alias, needs_push: bool) -> Release:
    promotion, last = alias.stack[-1].record, alias.moves[-1]
    runs = [_cited(session, Run, name) for name in promotion.runs]
    overrides = Overrides(session)
    at_merge = (item.id for run in runs for item in overrides.of(run.record, promotion.commit, later=True))
    names = dict.fromkeys((*promotion.approvals, *at_merge))
    approvals = [approval_trail(session, _cited(session, Approval, name)) for name in names]
    return Release(
        commit=promotion.commit,
        version=promotion.version,
        since=last.stored.record.created,
        by=", ".join(last.signers) or last.stored.record.author,
        runs=promotion.runs,
        models=promotion.models,
        suites=list(map(_evidence, runs)),
        overridden=any(item.override and item.id in promotion.approvals for item in approvals),
        approvals=approvals,
        expired=[f"{run.record.label}: {why}" for run in runs for why in _why_expired(session, run)],
        moves=list(timeline(alias)),
        needs_push=needs_push,
    )


def _when(created: str) -> str:
    return created[:19].replace("T", " ")


def holding(move: MoveTrail | Release) -> str:
    return f"{move.version} ({move.commit[:8]})" if move.version else move.commit[:8]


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


def _release_lines(name: str, release: Release, everything: bool) -> Iterator[str]:
    yield f"{styled(name, 'bold')}  {holding(release)}"
    yield from labelled(_facts(release))
    scores = [
        [item.suite, metric, share(metric, value.value, value.n), short(item.run)]
        for item in release.suites
        for metric, value in item.metrics.items()
    ]
    moves = [
        [_when(move.created), move.action, holding(move), ", ".join(move.signers) or move.author, move.reason]
        for move in release.moves[::-1][: None if everything else _MOST_MOVES]
    ]
    yield from ("", *table([["suite", "metric", "score", "run"], *scores]))
    yield from ("", *table([["UTC", "move", "to", "by", "reason"], *moves]))
    if hidden := len(release.moves) - len(moves):
        yield f"  … and {hidden:,} earlier (--all shows them)"
    yield from [f"  {NOT_PUSHED}", ""] if release.needs_push else [""]


def _view(result: Status, everything: bool) -> Iterator[str]:
    if result.at:
        yield from (f"As of {_when(result.at)} UTC", "")
    for name, release in result.aliases.items():
        yield from _release_lines(name, release, everything)
    yield from (f"note: {note}" for note in result.notes)
    if not result.aliases:
        yield "Nothing had been promoted." if result.at else "Nothing is promoted yet. Start with: evreg promote"
    elif first := next((item for release in result.aliases.values() for item in release.suites), None):
        yield f"Follow a score to its cases: evreg trace evreg:{short(first.run)}/pass_rate"


@command(RELEASES, _view)
def status(
    at: Annotated[
        str | None, o.option("DATE", "As it was at the end of this day, or at this time. UTC by default.")
    ] = None,
    offline: o.Offline = False,
) -> Status:
    """Show what each alias holds, since when, and on what evidence.

    Example: evreg status --at 2027-03-01
    """
    session, moment = Session(fetch=not offline), _moment(at) if at is not None else None
    aliases, releases, notes = session.aliases(), {}, []
    if not aliases.names:
        session.refuse_if_never_fetched("any alias")
    for alias in aliases.all():
        notes += [f"move {short(name)} of {alias.name} does not count: {why}" for name, why in alias.ignored.items()]
        if (then := alias.at(moment) if moment else alias).moves:
            waiting = bool(session.storage.ledger_remote) and not aliases.is_pushed(then.moves[-1].stored)
            releases[alias.name] = _release(session, then, waiting)
    return Status(aliases=releases, at=moment.isoformat() if moment else None, notes=notes)
