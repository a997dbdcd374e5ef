"""Which overrides mark a commit. Commits can share a run, so an override of one must not mark them all."""

from functools import cached_property

from evreg.models.records import Approval, Run, Stored
from evreg.models.summaries import RunSummary
from evreg.workflows.origin import has_inputs
from evreg.workflows.session import Session

_MERGES_SEARCHED = 50


def approver(session: Session, stored: Stored[Approval]) -> str:
    """Who signed it, by the signers of that time. Its `author` is only what Git's settings said."""
    approval = stored.record
    names = session.ledger.signers_then(stored, session.signers.for_decision(approval))
    if not names:
        return "an unlisted key"
    return f"{approval.on_behalf_of}, through {names[0]}" if approval.on_behalf_of else ", ".join(names)


class Overrides:
    """Every override in the ledger, found by the inputs that it let through."""

    def __init__(self, session: Session) -> None:
        self.session = session

    @cached_property
    def _by_inputs(self) -> dict[tuple[str, str, str], list[Stored[Approval]]]:
        ledger = self.session.ledger
        found: dict[tuple[str, str, str], list[Stored[Approval]]] = {}
        for stored in ledger.load(Approval, sorted(ledger.index("change"))):
            runs = (ledger.by_prefix(Run, run) for run in stored.record.runs if stored.record.override)
            for run in filter(None, runs):
                found.setdefault((run.record.root, run.record.label, run.record.inputs_hash), []).append(stored)
        return found

    def of_inputs(self, run: Run) -> list[Stored[Approval]]:
        return self._by_inputs.get((run.root, run.label, run.inputs_hash), [])

    def changed_the_inputs(self, override: Approval, run: Run) -> bool:
        """False for a change that shares its baseline's run, such as an edit to a policy."""
        self.session.signers.on_default_branch(override.baseline)  # fetches what a shallow clone lacks
        return not has_inputs(self.session, override.baseline, run)

    def _same_edit(self, override: Approval, base: str | None, commit: str) -> bool:
        return bool(base and self.session.history.change_hash(base, commit) == override.change_hash)

    def _merged(self, override: Approval, run: Run, commit: str, later: bool) -> bool:
        """Whether the change reached this commit under other commit ids, through a rebase or a squash."""
        history = self.session.history
        fork = history.merge_base(commit, history.default_commit)
        if fork != commit and self._same_edit(override, fork, commit):
            return True
        if not fork or (fork != commit and not later) or history.is_ancestor(fork, override.baseline):
            return False
        if self.changed_the_inputs(override, run):
            return has_inputs(self.session, fork, run)
        line = history.first_parents(fork) if later else [fork]
        since = line[: line.index(override.baseline)] if override.baseline in line else line[:1]
        return any(
            self._same_edit(override, history.git.commit(f"{item}^"), item) for item in since[-_MERGES_SEARCHED:]
        )

    def _marks(self, override: Approval, run: Run, commit: str, later: bool) -> bool:
        history = self.session.history
        if commit == override.commit:
            return True
        changed = self.changed_the_inputs(override, run)
        if not history.git.commit(commit):
            return changed
        if history.is_ancestor(commit, override.baseline):
            return False
        if history.is_ancestor(override.commit, commit):
            return later
        return changed if history.is_ancestor(commit, override.commit) else self._merged(override, run, commit, later)

    def of(self, run: Run, commit: str, *, later: bool = False) -> list[Stored[Approval]]:
        """Those of the change that `commit` belongs to. With `later`, also those of changes in its history."""
        return [stored for stored in self.of_inputs(run) if self._marks(stored.record, run, commit, later)]

    def summary(self, stored: Stored[Run], commit: str | None = None, *, later: bool = False) -> RunSummary:
        found = self.of(stored.record, commit or stored.record.commit, later=later)
        return RunSummary.of(
            stored, overrides=[f"{approver(self.session, item)}: {item.record.reason}" for item in found]
        )
