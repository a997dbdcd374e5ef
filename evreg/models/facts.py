"""Everything that the gate decides from, gathered beforehand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from evreg.models.changes import Change
from evreg.models.judging import Calibration, Preference
from evreg.models.outcomes import Results
from evreg.models.project import Definitions
from evreg.models.records import Approval, Run, Stored
from evreg.models.suite import Suite


@dataclass(frozen=True)
class Measured:
    """A run with its cases and results."""

    id: str
    run: Run
    suite: Suite
    results: Results


@dataclass(frozen=True)
class Absent:
    """Why a side has no run that counts."""

    code: str
    message: str
    command: str | None = None


@dataclass(frozen=True)
class Reference:
    """What a candidate is compared with: the baseline, or a policy's anchor."""

    name: str
    original: Measured | Absent
    # The same system, graded with the candidate's checks and answer keys.
    regraded: Measured | None = None
    samples: Sequence[Measured] = ()
    healthy: bool = True
    anchored_by: str | None = None


@dataclass(frozen=True)
class SuiteFacts:
    name: str
    holdout: bool
    candidate: Measured | Absent | None  # None: the candidate does not have this suite
    baseline: Reference | None  # None: the suite is new
    # The baseline's cases and checks, known from its definitions even when it has no run.
    baseline_suite: Suite | None = None
    anchors: Sequence[Reference] = ()
    other_runs: Sequence[Measured] = ()
    samples: Sequence[Measured] = ()
    # The baseline's first healthy run, when a run recorded after the candidate's displaced it.
    displaced: Measured | None = None
    preferences: Sequence[Preference] = ()


@dataclass(frozen=True)
class SignedApproval:
    filed: Stored[Approval]
    signers: tuple[str, ...]


@dataclass(frozen=True)
class Facts:
    candidate_name: str
    baseline_name: str
    candidate_commit: str
    baseline_commit: str
    candidate: Definitions
    baseline: Definitions
    merge_base: Definitions
    suites: Sequence[SuiteFacts]
    now: datetime
    stage: str = "merge"
    behind: bool = False
    # True when only some suites were asked for, so a rule may rightly match none of them.
    selective: bool = False
    changes: Sequence[Change] = ()
    calibrations: Mapping[str, Sequence[Calibration]] = field(default_factory=dict)  # by judge hash, oldest first
    authors: frozenset[str] = frozenset()
    approvals: Sequence[SignedApproval] = ()

    @property
    def authority(self) -> Definitions:
        """Whose owners and signers count."""
        return self.baseline if self.baseline.initialised else self.candidate

    @property
    def pair(self) -> str:
        return f"{self.candidate_name} {self.baseline_name}"
