"""Findings about policies: rules that can never apply, and stops that nobody can clear."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from evreg.errors import suggest
from evreg.features.lint.findings import Finding, finding
from evreg.models.metrics import BUILT_IN, MACRO_F1, check_of
from evreg.models.paths import matcher
from evreg.models.policy import Policy, Rule
from evreg.models.project import Definitions
from evreg.models.suite import Case, Suite, describe_where
from evreg.project.documents import position


def _why_unmatched(rule: Rule, suites: Sequence[Suite]) -> tuple[str, str] | None:
    metrics = {*BUILT_IN, *(name for suite in suites for name in suite.instruments)}
    metrics |= {name + MACRO_F1 for suite in suites for name, item in suite.instruments.items() if item.type == "label"}
    if rule.metric not in metrics:
        return "names no metric of its suites", suggest(rule.metric, metrics)

    def is_scored(case: Case) -> bool:
        """A known failure comes back under the rules, but a challenge case never does."""
        return case.group != "challenge" and (rule.metric in BUILT_IN or check_of(rule.metric) in case.metrics)

    scored = [list(filter(is_scored, suite.cases.values())) for suite in suites]
    chosen = [[case for case in cases if case.matches(rule.where)] for cases in scored]
    labels = {name for cases in scored for case in cases for name in case.labels}
    if not any(scored):
        return "matches no case outside the challenge group", "Remove the rule, or move cases to `core`."
    if not any(chosen):
        what = f"matches no case ({describe_where(rule.where)})"
        for name, wanted in rule.where.items():
            values = {value for cases in scored for case in cases for value in case.values(name)}
            if values.isdisjoint(wanted):
                return what, suggest(wanted[0], sorted(values)[:200]) if values and wanted else suggest(name, labels)
        return what, "Correct its `where`."
    if rule.by and not any(case.values(rule.by) for cases in chosen for case in cases):
        return f"is by '{rule.by}', which none of its cases has", suggest(rule.by, labels)
    if rule.by and getattr(rule, "max_gap", None) is not None:
        if all(len({value for case in cases for value in case.slices(rule.by)}) < 2 for cases in chosen):
            return f"limits a gap, but its cases have only one value of '{rule.by}'", "Add cases, or remove the rule."
    return None


@dataclass
class PolicyLint:
    """`unreadable` suites exist but are invalid, so nothing can be said about the rules over them."""

    policy: Policy
    file: str
    document: Any
    definitions: Definitions
    unreadable: Collection[str]

    def _at(self, *path: str | int) -> str:
        return position(self.file, self.document, path)

    @cached_property
    def _known(self) -> set[str]:
        return {*self.unreadable, *(suite.name for suite in self.definitions.suites.values())}

    def _suites(self) -> Iterator[Finding]:
        for name in sorted(self.policy.named_suites - self._known):
            fix = f"{suggest(name, self._known)} If it is imported, import or pull a run of it first."
            yield finding("rule_unmatched", self._at("suites"), f"the suite '{name}' has no definition and no run", fix)
        held = [suite for suite in self.definitions.suites.values() if suite.holdout and self.policy.covers(suite.name)]
        if self.policy.holdout and not held and not any(map(self.policy.covers, self.unreadable)):
            message = "the policy demands held-out cases, and its suites have none"
            yield finding("rule_unmatched", self._at("holdout"), message, "Give some cases `holdout: true`.")

    def _rules(self) -> Iterator[Finding]:
        policy, unknown = self.policy, {*self.unreadable, *(self.policy.named_suites - self._known)}
        judged = [suite for suite in self.definitions.suites.values() if policy.holdout or not suite.holdout]
        for kind, rules in (("gates", policy.gates), ("comparisons", policy.comparisons)):
            for place, rule in enumerate(rules):
                if any(policy.reaches(rule, name) for name in unknown):
                    continue
                if why := _why_unmatched(rule, [suite for suite in judged if policy.reaches(rule, suite.name)]):
                    message = f"the rule on {rule.metric} {why[0]}"
                    yield finding("rule_unmatched", self._at(kind, place), message, why[1])

    def _files(self) -> Iterator[Finding]:
        files, root = self.definitions.files, self.definitions.root
        for pattern in self.policy.review_when.paths:
            if not pattern.startswith("!") and not any(map(matcher([pattern], root), files)):
                fix = "Correct the path, which is relative to the project root."
                yield finding("rule_unmatched", self._at("review_when", "paths"), f"'{pattern}' matches no file", fix)
        for place, rule in enumerate(self.policy.preferences):
            stems = {PurePosixPath(path).stem for path in files if path.endswith((".yaml", ".yml"))}
            if stems.isdisjoint((rule.rubric, PurePosixPath(rule.rubric).stem)):
                message = f"there is no rubric '{rule.rubric}'"
                yield finding("rule_unmatched", self._at("preferences", place), message, suggest(rule.rubric, stems))

    def _owners(self) -> Iterator[Finding]:
        policy = self.policy
        if not policy.owner:
            message = "the policy has no owner, so any signer can clear its stops"
            yield finding("no_owner", self.file, message, "Add `owner`.")
        signers = {name.casefold() for name in self.definitions.signer_names}
        for owners in dict.fromkeys((policy.owner, *(rule.owner for rule in policy.rules))):
            if signers and owners and signers.isdisjoint(map(str.casefold, owners)):
                message = f"no key in allowed_signers belongs to {' or '.join(owners)}, so nobody can approve for them"
                fix = "Add one: evreg init --key FILE --signer EMAIL"
                yield finding("owner_cannot_sign", self._at("owner"), message, fix)

    def findings(self) -> Iterator[Finding]:
        if self._known:
            yield from (*self._suites(), *self._rules())
        elif self.policy.rules:
            message = "its rules cannot be checked, since no suite is defined or imported yet"
            yield finding("unchecked", self.file, message, "Define a suite, or import or pull a run.")
        yield from (*self._files(), *self._owners())
