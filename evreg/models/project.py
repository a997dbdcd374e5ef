"""Everything defined at one revision, as values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from evreg.models.config import Config, SystemSpec
from evreg.models.policy import Policy
from evreg.models.suite import Judged, Suite


class SystemInputs(NamedTuple):
    """The files and settings that decide what a system answers, for one suite."""

    name: str
    spec: SystemSpec
    model_hash: str  # without environment values
    files: Mapping[str, str]  # repository path -> content id
    own_files: Mapping[str, str] = {}  # without suites' files and single cases' contexts
    context_files: frozenset[str] = frozenset()
    old_files: Mapping[str, str] | None = None  # `files` as format 1 chose them, where that differs


@dataclass(frozen=True)
class Definitions:
    """Suites and systems are keyed by the suite's label, so a held-out split stands apart."""

    initialised: bool = False
    root: str = ""
    config: Config = field(default_factory=Config)
    suites: Mapping[str, Suite] = field(default_factory=dict)
    systems: Mapping[str, SystemInputs] = field(default_factory=dict)
    policies: Mapping[str, Policy] = field(default_factory=dict)
    preference_judges: Mapping[str, Judged] = field(default_factory=dict)  # by the rubric that a floor names
    signers: str = ""
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def signer_entries(self) -> frozenset[str]:
        lines = (" ".join(line.split()) for line in self.signers.splitlines())
        return frozenset(line for line in lines if line and not line.startswith("#"))

    @property
    def signer_names(self) -> frozenset[str]:
        return frozenset(name for entry in self.signer_entries for name in entry.split()[0].strip('"').split(","))

    @property
    def all_owners(self) -> frozenset[str]:
        policies = self.policies.values()
        named = (owner for p in policies for owned in (p, *p.rules, *p.preferences) for owner in owned.owner)
        return frozenset((*named, *(owner for suite in self.suites.values() for owner in suite.owners)))

    @property
    def named_suites(self) -> set[str]:
        """Those that a policy or one of its rules names."""
        return {name for policy in self.policies.values() for name in policy.named_suites}

    def owners_of(self, suite: str | None = None) -> tuple[str, ...]:
        """The owners of the policies over a suite, or of all policies."""
        policies = [policy for policy in self.policies.values() if suite is None or policy.covers(suite)]
        return tuple(sorted({owner for policy in policies for owner in policy.owner}))

    def case_owners_of(self, suite: str) -> tuple[str, ...]:
        """Who may approve a change to a suite's cases: its own owners too. Empty means any signer."""
        own = (owner for split in self.suites.values() if split.name == suite for owner in split.owners)
        return (owners := self.owners_of(suite)) and tuple(sorted({*owners, *own}))
