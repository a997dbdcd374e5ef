"""What the ledger and the repository know about a run."""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import zip_longest
from operator import attrgetter
from typing import Any, TypeVar

from evreg.errors import DamagedRecord
from evreg.gating.requirements import active_policies
from evreg.hashing import short
from evreg.ledger.contents import read_definitions
from evreg.models.judging import Calibration
from evreg.models.moves import Alias, Move
from evreg.models.records import Approval, Record, Run, Stored
from evreg.models.sharing import RecordedVerdict
from evreg.models.trail import ApprovalTrail, MoveTrail, RunTrail, Signature, VerdictTrail
from evreg.vcs import signing
from evreg.workflows.origin import merged_as
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Session
from evreg.workflows.sides import Side, trusted

T = TypeVar("T", bound=Signature)


def runs_of_same_inputs(session: Session, run: Run) -> list[Stored[Run]]:
    """Every complete record of a run's inputs, itself included, oldest first."""
    identity = attrgetter("root", "label", "inputs_hash")
    found = session.ledger.find(Run, ("inputs", run.source_hash))
    return [item for item in found if identity(item.record) == identity(run) and item.record.status == "complete"]


def calibrations_of(session: Session, run: Run) -> list[Stored[Calibration]]:
    """Every calibration of a run's judges, oldest first."""
    judges = [("instrument", item.judge.hash) for item in run.instruments.values() if item.judge]
    return session.ledger.find(Calibration, *judges)


def calibrations_for(side: Side, run: Run) -> dict[str, Stored[Calibration]]:
    """For each judged check, the newest calibration that the gate would take as being about that judge."""
    if not any(instrument.judge for instrument in run.instruments.values()):
        return {}
    defined, definitions = side.defined((run.suite, run.holdout)), side.definitions
    runners = [policy.trusted_runners for policy in active_policies(definitions, "merge", run.suite).values()]
    chosen = {}
    for check, instrument in run.instruments.items():
        if judge := instrument.judge:
            current = defined and check in defined.instruments and defined.instruments[check].judge
            labels = (current or judge).labels_hash
            found = side.session.ledger.find(Calibration, ("instrument", judge.hash))
            for stored in trusted(side.session, found, runners, definitions.signers):
                served = stored.record.served_models
                as_served = not served or set(run.served_judges.get(check, ())) <= set(served)
                if as_served and labels in (None, stored.record.labels_hash):
                    chosen[check] = stored
    return chosen


def purge_note(session: Session, stored: Stored[Run]) -> str | None:
    purge = session.evidence.purge_of(stored.id)
    return f"purged on {purge.created[:10]} by {purge.author}: {purge.reason}" if purge else None


def signers_then(session: Session, stored: Stored[Record]) -> str:
    """The signers by which a record is judged. For a run, those of when its inputs reached the default branch."""
    signers, record = session.signers, stored.record
    if isinstance(record, Run):
        return signers.at(signers.newest(record.commit) or merged_as(session, Stored(stored.id, 0, record)))
    if isinstance(record, Approval | RecordedVerdict):
        return signers.for_decision(record)
    return signers.at(getattr(record, "signers_from", None))


def _described(model: type[T], session: Session, stored: Stored[Record], **extra: Any) -> T:
    """A record's own fields and who signed it. Only a signed record needs the signers, which may take a fetch."""
    ledger, signature = session.ledger, session.ledger.signature(stored.id)
    names = ledger.signers_then(stored, signers_then(session, stored)) if signature else ()
    if signature and not names and not signing.is_intact(ledger.raw(stored), signature):
        raise DamagedRecord(f"the signature of {stored.record.kind} {short(stored.id)} does not match it")
    return model.model_validate(dict(stored.record, id=stored.id, signed=bool(signature), signers=names, **extra))


def approval_trail(session: Session, stored: Stored[Approval]) -> ApprovalTrail:
    return _described(ApprovalTrail, session, stored)


def timeline(alias: Alias) -> Iterator[MoveTrail]:
    """Oldest first. Each move holds until the next."""
    for signed, later in zip_longest(alias.moves, alias.moves[1:]):
        move, names, until = signed.stored, signed.signers, later and later.stored.record.created
        yield MoveTrail.model_validate(dict(move.record, id=move.id, signed=bool(names), signers=names, until=until))


class Trails:
    """Follows runs to the decisions about them. A decision about one run is about every run of the same inputs."""

    def __init__(self, session: Session) -> None:
        self.session, self.overrides = session, Overrides(session)

    @cached_property
    def _aliases(self) -> list[Alias]:
        return self.session.aliases().all()

    def moves(self, runs: Collection[str]) -> Iterator[tuple[Stored[Move], MoveTrail]]:
        """Each move that released one of these runs."""
        for alias in self._aliases:
            for signed, promotion, trail in zip(alias.moves, alias.held, timeline(alias), strict=True):
                if not set(runs).isdisjoint(promotion.record.runs):
                    yield signed.stored, trail

    def _own_overrides(self, run: Run, commit: str | None) -> set[str]:
        own = self.overrides.of(run, commit or self.session.history.head(), later=True)
        if commit is None:
            own += (
                item for item in self.overrides.of_inputs(run) if self.overrides.changed_the_inputs(item.record, run)
            )
        return {item.id for item in own}

    def of(self, stored: Stored[Run], commit: str | None = None) -> RunTrail:
        """Overrides of other changes that only share the run are left out. With `commit`, only its own are kept."""
        session, run = self.session, stored.record
        runs = {stored.id, *(item.id for item in runs_of_same_inputs(session, run))}
        about, moves = [("about", name) for name in runs], list(self.moves(runs))
        own = self._own_overrides(run, commit) if self.overrides.of_inputs(run) else set()
        own.update(name for move, _ in moves if commit is None for name in move.record.approvals)
        approvals = [
            item for item in session.ledger.find(Approval, *about) if item.id in own or not item.record.override
        ]
        verdicts = [
            _described(VerdictTrail, session, item)
            for item in session.ledger.find(RecordedVerdict, *about)
            if own.intersection(item.record.approvals) or not item.record.overridden
        ]
        return _described(
            RunTrail,
            session,
            stored,
            imported_from=run.imported and run.imported.tool,
            reused_from={name: bool(session.ledger.by_prefix(Run, name)) for name in run.reused_from},
            definitions=read_definitions(session.ledger, run),
            verdicts=verdicts,
            approvals=[approval_trail(session, item) for item in approvals],
            promotions=[trail for _, trail in moves],
        )
