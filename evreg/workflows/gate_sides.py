"""The two revisions before the gate, and whose word counts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from evreg.errors import DefinitionError, EmptyAlias, UsageError, suggest
from evreg.gating.inputs import GateInput, SignedApproval, trusted_side
from evreg.gating.renames import under_new_names
from evreg.gating.requirements import STAGES, active_policies, health_limit
from evreg.hashing import short
from evreg.models.policy import Policy
from evreg.models.project import Definitions
from evreg.models.records import Approval, R, Run, Stored
from evreg.models.verdict import BASELINE, CANDIDATE
from evreg.workflows.session import WORKSPACE, Session, environment_label, is_in_ci
from evreg.workflows.sides import Side, open_side, trusted


def last_valid(session: Session, commit: str, name: str = "") -> tuple[str | None, str]:
    """The commit or its nearest first parent whose definitions load, and what is wrong with the commit itself."""
    try:
        _ = session.project_at(commit, name).definitions
        return commit, ""
    except DefinitionError as error:
        why = f"{error.where}: {error.what}".partition("\n")[0]
    for earlier in session.history.first_parents(commit)[1:]:
        try:
            _ = session.project_at(earlier).definitions
            return earlier, why
        except DefinitionError:
            continue
    return None, why


def valid_definitions(session: Session, commit: str, name: str = "") -> Definitions:
    valid, _ = last_valid(session, commit, name)
    return session.project_at(valid).definitions if valid else Definitions()


@dataclass(eq=False, repr=False)
class GateSides:
    """`policies_from` is the default branch's commit, where the baseline is a release."""

    session: Session
    candidate: Side
    baseline: Side  # its last valid commit, if its tip is invalid
    baseline_name: str
    baseline_commit: str
    why_invalid: str = ""
    stage: str = "merge"
    only: Collection[str] = ()
    model_hashes: Collection[str] = ()
    policies_from: str | None = None
    is_empty: bool = False  # the baseline is an alias that holds nothing, and the candidate stands in for its commit
    is_running: bool = False  # whether this command makes the records that are lacking
    with_figures: bool = True  # whether the result gives every metric and slice

    @cached_property
    def default_definitions(self) -> Definitions | None:
        """Under the candidate's names, since a hotfix may be older than a rename."""
        if not self.policies_from:
            return None
        return under_new_names(valid_definitions(self.session, self.policies_from), self.candidate.definitions)[0]

    @cached_property
    def trusted_definitions(self) -> Definitions:
        return trusted_side(self.default_definitions, self.baseline.definitions, self.candidate.definitions)

    def policies(self, suite: str | None = None) -> list[Policy]:
        sides = filter(None, (self.default_definitions, self.baseline.definitions, self.candidate.definitions))
        return [policy for side in sides for policy in active_policies(side, self.stage, suite).values()]

    def trusted(self, records: Sequence[Stored[R]], suite: str | None) -> list[Stored[R]]:
        """Trust is the baseline's to give, so the change that introduces `trusted_runners` is not yet bound by it."""
        policies = active_policies(self.trusted_definitions, self.stage, suite).values()
        return trusted(self.session, records, [p.trusted_runners for p in policies], self.trusted_definitions.signers)

    def builds_on(self, run: Stored[Run], suite: str) -> bool:
        """In CI, a laptop's result is not taken in place of a run."""
        made_here = run.record.is_from_ci or run.record.environment == environment_label()
        return (made_here or not (self.is_running and is_in_ci())) and bool(self.trusted([run], suite))

    def health_limit(self, suite: str) -> float:
        return health_limit(self.trusted_definitions, self.stage, suite)

    def named(self, role: str) -> Side:
        """The candidate, the baseline or an anchor."""
        return {CANDIDATE: self.candidate, BASELINE: self.baseline}.get(role) or open_side(self.session, role)

    @property
    def branch(self) -> str | None:
        """The candidate's."""
        return self.session.branch if self.candidate.name in ("HEAD", WORKSPACE) else self.candidate.name

    @cached_property
    def shared_branches(self) -> frozenset[str]:
        history = self.session.history
        named = self.baseline_name.removeprefix(f"{history.remote_name}/")
        return frozenset((history.default_name(may_guess=True), named))

    @cached_property
    def is_dirty(self) -> bool:
        return self.candidate.is_workspace and bool(self.session.snapshot().dirty)

    @cached_property
    def fork(self) -> str | None:
        """The merge base, where both commits still exist and are related."""
        if not (self.candidate.project and self.baseline.project):
            return None
        return self.session.history.merge_base(self.candidate.commit, self.baseline_commit)

    @property
    def is_behind(self) -> bool:
        return not self.policies_from and self.fork not in (None, self.baseline_commit)

    @cached_property
    def merge_base(self) -> Definitions:
        """What edits are measured from. What the default branch already has was reviewed when it was merged."""
        fork = self.fork
        if self.policies_from and self.candidate.project:
            fork = self.session.history.merge_base(self.candidate.commit, self.policies_from) or fork
        return valid_definitions(self.session, fork) if fork else self.baseline.definitions

    @cached_property
    def change_hash(self) -> str | None:
        """None for uncommitted work, which nobody can approve."""
        if self.fork is None or self.is_dirty:
            return None
        return self.session.history.change_hash(self.fork, self.candidate.commit)

    def _authors(self) -> frozenset[str]:
        """Between two releases everybody is an author, so there only the commit's own count."""
        history, commit = self.session.history, self.candidate.commit
        base = next(iter(history.first_parents(commit)[1:]), None) if self.policies_from else self.fork
        return history.authors(base, commit) if base else frozenset()

    @property
    def alias(self) -> str | None:
        return self.baseline_name[1:].lower() if self.policies_from else None

    def _is_of_this_gate(self, approval: Approval) -> bool:
        """A merge and each alias's release can have one diff, and so have all the projects in a repository."""
        runs = filter(None, (self.session.ledger.by_prefix(Run, run) for run in approval.runs))
        is_here = {approval.root, *(run.record.root for run in runs)} <= {self.session.root, None}
        return is_here and approval.alias == self.alias

    def _recorded_approvals(self) -> list[SignedApproval]:
        ledger, signers = self.session.ledger, self.trusted_definitions.signers
        if not (ledger.has_index("change") and self.change_hash):  # a diff may be slow
            return []
        found = ledger.find(Approval, ("change", self.change_hash))
        if self.alias:  # a release that was rolled back must be approved anew
            moves = (signed.stored.record for signed in self.session.aliases().get(self.alias).moves)
            undone = max((move.created for move in moves if move.action == "rollback"), default="")
            found = [stored for stored in found if stored.record.created > undone]
        return [SignedApproval(one, ledger.signers(one, signers)) for one in found if self._is_of_this_gate(one.record)]

    def with_approvals(self, gate: GateInput, offered: SignedApproval | None = None) -> GateInput:
        """With those that are recorded for this change, or with just the one that is offered."""
        approvals = [offered] if offered else self._recorded_approvals()
        return replace(gate, approvals=approvals, authors=self._authors()) if approvals else gate


def _default_baseline(session: Session, candidate: str) -> str:
    """A commit of the default branch is recorded, and not compared with those that came after it."""
    history = session.history
    name, head = history.default_branch(), history.head()
    if candidate != "HEAD" or session.branch != history.default_name():
        return name
    tip = history.resolve(name)
    return candidate if tip != head and history.merge_base(head, tip) == head else name


def open_sides(
    session: Session,
    candidate: str,
    baseline: str | None,
    stage: str = "merge",
    only: Collection[str] = (),
    model_hashes: Collection[str] = (),
    *,
    may_be_empty: bool = False,
) -> GateSides:
    """Against an alias, the default branch's policies apply too. With `may_be_empty`, it need not hold anything."""
    if stage not in STAGES:
        raise UsageError(f"unknown stage '{stage}'", fix=suggest(stage, STAGES))
    ours, name = open_side(session, candidate), baseline or _default_baseline(session, candidate)
    try:
        theirs, is_empty = open_side(session, name), False
    except EmptyAlias:
        if not may_be_empty:
            raise
        theirs, is_empty = replace(ours), True
    _ = ours.definitions  # the candidate's own mistakes come first
    tip, why = theirs.commit, ""
    if theirs.project and not theirs.is_workspace:
        valid, why = last_valid(session, tip, name)
        if why and valid:
            theirs = Side(session, valid[:12], valid, session.project_at(valid))
        why = why and f"is invalid, so its last valid commit stands in: {why}"
    if is_empty and session.aliases().has_lost_moves(name[1:].lower()):
        why = "has promotions whose signers are no longer known, so there is nothing to compare with"
    policies_from = session.history.default_commit if name.startswith("@") and name[1:2].isalnum() else None
    shown = short(name) if theirs.pinned else name
    return GateSides(session, ours, theirs, shown, tip, why, stage, only, model_hashes, policies_from, is_empty)
