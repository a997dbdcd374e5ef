"""One limit at each point in the ledger: the table for unsampled runs, and the sampled test after that."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from evreg.describe import figure
from evreg.gating.context import SuiteContext
from evreg.gating.evidence import Change
from evreg.gating.levels import Level
from evreg.gating.readings import Assume
from evreg.gating.requirements import Requirement
from evreg.gating.sampling import OpenQuestion, room_left
from evreg.gating.timeline import Look
from evreg.models.metrics import LATENCY
from evreg.models.verdict import BASELINE, CANDIDATE, Need, Verdict
from evreg.stats.sequential import ALPHA, SIDES, beyond

Seen = Change | Level


class Finding(NamedTuple):
    """`review` is undecided. If samples can settle it, `need` says which, or `open` lets them be planned."""

    verdict: Verdict
    why: str = ""
    note: str = ""  # the code of a note on a pass
    need: Need | None = None
    open: OpenQuestion | None = None


_HOLDS = Finding("pass")


@dataclass(eq=False, repr=False)
class LimitTest:
    """`checks` are those behind the metric, and `edited` the cases that are taken as unchanged."""

    context: SuiteContext
    requirement: Requirement
    checks: tuple[str, ...]
    edited: Collection[str] = ()
    _evidence: dict[tuple[Look, Assume], Seen] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rule, self.reference = self.requirement.limit, self.context.reference(self.requirement.anchor)
        can_sample = self.context.suite.candidate.can_sample
        # Even a deterministic system's timing jitters.
        self.is_noisy = not self.context.scope.deterministic or (self.rule.metric in LATENCY and can_sample)
        self.may_sample = self.is_noisy and can_sample and not self.rule.advisory

    def evidence(self, look: Look, assume: Assume = Assume.WORST) -> Seen:
        if assume is not Assume.WORST and not (self.evidence(look).has_unscored or look.candidate.followed):
            assume = Assume.WORST
        if (look, assume) not in self._evidence:
            kind = Change if self.requirement.kind == "comparison" else Level
            self._evidence[look, assume] = kind(self.requirement, look, assume, self.checks, self.edited)
        return self._evidence[look, assume]

    @cached_property
    def looks(self) -> list[Look]:
        """Those at which the candidate had a result for every case."""
        *earlier, last = self.context.timeline(self.requirement.anchor).looks
        whole = (look for look in earlier if len(self.evidence(look).ours) == len(self.evidence(last).ours))
        return [*(look for look in whole if self.evidence(look).size), last]

    def _looks_up_to(self, look: Look) -> list[Look]:
        return self.looks[: self.looks.index(look) + 1]

    def _by_table(self, seen: Seen) -> Finding:
        """Within the limit passes, and beyond it blocks if it is significant."""
        if not seen.is_breached:
            return _HOLDS
        family = self.context.family if isinstance(seen, Change) else 1
        p = min(1.0, seen.p_unsampled * family)
        # Each further day's runs are a new chance of bad luck, and so are other changes' samples of the baseline.
        days = len({look.day for look in self._looks_up_to(seen.look)})
        if p * days**2 <= ALPHA and (seen.look is self.looks[0] or not seen.look.is_of_sample):
            return Finding("block", f"p = {p:.2g}" if isinstance(seen, Change) else "")
        untestable = 0.5**seen.size * family > ALPHA and beyond(seen.loss, seen.to_detect)
        verdict = "review" if untestable and self.rule.on_noise is None else self.rule.noise
        if verdict == "review":
            return Finding("review", f"{seen.size:,} cases are too few to tell that from noise, p = {p:.2g}")
        return Finding(verdict, f"it could be noise, and on_noise is {verdict}", "noise")

    def _by_samples(self, seen: Seen) -> Finding:
        context, look = self.context, seen.look
        need = context.need("sample", self.requirement.anchor or BASELINE, checks=self.checks)
        for side, runs in zip(SIDES, (context.suite.candidate, self.reference), strict=True):
            if isinstance(seen, Change) and runs.can_sample and (stale := seen.stale(side)):
                suite, role = context.scope.suite, CANDIDATE if side == "candidate" else need.side
                repeats = tuple((case, suite.repeats_of(suite.cases[case])) for case in stale)
                need = need.but(side=role, repeats=repeats)
                return Finding("review", f"{runs.name}'s results are too old to compare with", need=need)
        question, number = seen.question, sum(not look.is_of_follow_up for look in self._looks_up_to(look))
        state = question.state(max(1, number), context.family)
        if state == "fails":
            broken = question.has_broken_cases
            return Finding("block", "cases that always passed now always fail" if broken else f"p = {question.p:.2g}")
        if state == "holds":
            told = f"noise explains that: samples rule out a change of more than {figure(question.at_most)}"
            return Finding("pass", told, "settled") if seen.is_breached else _HOLDS
        sides = SIDES if self.reference.can_sample else SIDES[:1]
        room = room_left(context.scope.most_sample_calls, look.sample_calls, sides)
        if (still := OpenQuestion(question, room, self.checks, seen.repeats, look.given_up)).can_sample:
            not_yet = f"a change of {figure(question.detect)} is not ruled out yet"
            return Finding("review", "it could be noise" if seen.is_breached else not_yet, "", need, still)
        why = f"sampling ended, and a change of {figure(question.at_most)} could not be ruled out"
        return Finding(self.rule.noise if seen.is_breached else "pass", why, "unsettled")

    def _before_sampling(self, seen: Seen, found: Finding) -> Finding:
        """What the table `found` for the latest look, with the first samples to take."""
        sampled = self._by_samples(seen)
        if sampled.need:
            why = found.why if found.verdict == "review" else sampled.why
            return Finding("review", why, "", sampled.need, sampled.open)
        if sampled.verdict == found.verdict or sampled.note == "unsettled":
            return found
        # The sampled test applies from the candidate's first sample on, so that every later gate agrees.
        case = max(seen.question.cases, key=lambda name: seen.question.cases[name].variance("candidate"))
        need = self.context.need("sample", repeats=((case, 1),), checks=self.checks, follow_up=True)
        return Finding("review", found.why, need=need)

    def at(self, look: Look, assume: Assume) -> Finding:
        seen = self.evidence(look, assume)
        if not seen.size:
            return _HOLDS
        if not self.is_noisy or seen.is_exact:
            why = "both sides had the same replies" if self.is_noisy else "the system is deterministic"
            return Finding("block", why if isinstance(seen, Change) else "") if seen.is_breached else _HOLDS
        if look.sampled and self.may_sample:
            return self._by_samples(seen)
        found = self._by_table(seen)
        gate = self.context.gate
        must_rule_out = gate.sampling and not (self.context.has_same_system and gate.stage == "merge")
        is_wanted = found.verdict == "review" or (found.verdict == "pass" and must_rule_out)
        return self._before_sampling(seen, found) if is_wanted and self.may_sample and look is self.looks[-1] else found

    def finding(self, assume: Assume) -> Finding:
        """The latest, except that a sampled pass stands until the candidate is run again."""
        latest = self.at(self.looks[-1], assume)
        for look in reversed(self.looks):
            if latest.verdict == "pass" or not look.sampled:
                break
            if look is not self.looks[-1] and (found := self.at(look, assume)).verdict == "pass":
                return found
            if look.is_of_own_run:
                break
        return latest

    def standing_block(self) -> tuple[Look, Finding] | None:
        """The latest look at which even the best of the unknown results failed."""
        found = ((look, self.at(look, Assume.BEST)) for look in reversed(self.looks))
        return next(((look, finding) for look, finding in found if finding.verdict == "block"), None)

    def severity(self, blocked: Look) -> float:
        """The loss when these results of the candidate first blocked. The baseline's later luck voids no override."""
        alike = (look for look in self.looks if look.candidate is blocked.candidate)
        return self.evidence(next(look for look in alike if self.at(look, Assume.BEST).verdict == "block")).loss
