"""Everything that the gate decides from, gathered beforehand."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from evreg.models.changes import Change
from evreg.models.facts import Absent, Measured
from evreg.models.project import Definitions
from evreg.models.records import Approval, Stored
from evreg.models.suite import Suite, suite_label
from evreg.models.verdict import BASELINE, CANDIDATE, Need

if TYPE_CHECKING:
    from evreg.models.judging import Calibration, Preference


@dataclass(frozen=True, eq=False, repr=False)
class SideRuns:
    """What is recorded of one side's system, for one suite."""

    name: str
    commit: str = ""
    system: str = ""  # equal for two sides that would answer alike
    suite: Suite | None = None  # as the side defines it or, failing that, as its run recorded it
    records: Sequence[Measured] = ()  # oldest first, under any version of the suite
    absent: Absent | None = None  # what to say if results are lacking
    branches: Collection[str] = ()  # a run that was made on one of these is the side's own
    ancestors: Collection[str] = ()  # so is one that names no branch, and was made at one of these commits
    merged: Collection[str] = ()  # the commits, among its runs', that are in the baseline's history
    can_run: bool = True
    replays: bool = False
    imported: bool = False
    needs_own_run: bool = False  # only a run at its commit can say which values of its variables it has

    @property
    def can_sample(self) -> bool:
        """A replayed file gives the same answers every time, so asking again is no evidence."""
        return self.can_run and not self.replays


@dataclass(frozen=True, eq=False, repr=False)
class SuiteInput:
    """A side's `suite` is None where it does not have this one. The two may have different names."""

    name: str
    holdout: bool
    candidate: SideRuns
    baseline: SideRuns
    forked: Suite | None = None  # the suite at the merge base
    anchors: Mapping[str, SideRuns] = field(default_factory=dict)
    earlier: Sequence[Measured] = ()  # the branch's drafts, and the runs of its earlier commits
    earlier_on_baseline: Sequence[Measured] = ()  # the runs of its last few commits that were sampled
    called: Mapping[str, str] = field(default_factory=dict)  # when each run whose replies were reused was made
    preferences: Sequence["Preference"] = ()

    @property
    def label(self) -> str:
        return suite_label(self.name, self.holdout)

    @property
    def trusted_name(self) -> str:
        """As the baseline's policies know it."""
        return (self.baseline.suite or self).name

    @property
    def awaits_import(self) -> bool:
        return self.candidate.imported and self.candidate.suite is None

    def side(self, role: str) -> SideRuns:
        return self.candidate if role == CANDIDATE else self.baseline if role == BASELINE else self.anchors[role]


class SignedApproval(NamedTuple):
    stored: Stored[Approval]
    signers: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class GateInput:
    candidate_name: str
    baseline_name: str
    candidate: Definitions
    baseline: Definitions
    merge_base: Definitions
    suites: Sequence[SuiteInput]
    now: datetime
    candidate_commit: str = ""
    baseline_commit: str = ""
    stage: str = "merge"
    sampling: bool = False  # whether samples will be taken, so that a pass must rule out a drop
    is_exhausted: bool = False  # every need that a machine can meet has just been tried
    behind: bool = False
    only: Sequence[str] = ()  # the suites that were asked for by name
    selective: bool = False  # only some suites were asked for, so a rule may rightly match none of them
    invalid_baseline: str = ""  # why the baseline cannot serve as it is, in words that follow its name
    default_branch: Definitions | None = None  # where its policies apply beside both sides'
    changes: Sequence[Change] = ()
    calibrations: Mapping[str, Sequence["Calibration"]] = field(default_factory=dict)  # by judge hash, oldest first
    unmet: Mapping[Need, str] = field(default_factory=dict)  # why each of these could not be met
    authors: frozenset[str] = frozenset()
    approvals: Sequence[SignedApproval] = ()

    @property
    def trusted_definitions(self) -> Definitions:
        """Whose owners, signers and limits on health count."""
        return trusted_side(self.default_branch, self.baseline, self.candidate)

    def policy_owners(self, name: str) -> tuple[str, ...]:
        """They are the trusted side's, also for a policy that only the candidate has."""
        trusted = self.trusted_definitions
        return trusted.policies[name].owner if name in trusted.policies else trusted.owners_of()


def trusted_side(default_branch: Definitions | None, baseline: Definitions, candidate: Definitions) -> Definitions:
    return next((side for side in (default_branch, baseline) if side and side.initialised), candidate)
