"""One comparison, floor, ceiling or gap: it holds, fails, or is undecided with a need."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evreg.describe import figure
from evreg.gating import errors, noise
from evreg.gating.context import Evaluation, SuiteContext, side_of
from evreg.gating.evidence import Change, Level
from evreg.gating.noise import SideName, beyond
from evreg.gating.pairing import pair_up
from evreg.gating.readings import Assume
from evreg.gating.requirements import Requirement
from evreg.gating.sampling import OpenQuestion, room_left
from evreg.gating.timeline import Look, in_ledger_order
from evreg.models.metrics import AMOUNTS, LATENCY
from evreg.models.policy import Comparison, Gate
from evreg.models.verdict import Need, Reason, Verdict, rank
from evreg.stats.power import detectable_drop

_MOST_SAMPLE_ERRORS = 4


@dataclass(frozen=True)
class Finding:
    """`review` is undecided: `open` or `need` says what could settle it, if a machine can."""

    verdict: Verdict
    why: str = ""
    note: str = ""  # the code of a note on a pass
    open: OpenQuestion | None = None
    need: Need | None = None


_HOLDS = Finding("pass")


@dataclass
class LimitTest:
    context: SuiteContext
    requirement: Requirement
    checks: tuple[str, ...]
    edited: Collection[str] = ()
    _evidence: dict[tuple[int, Assume], Change | Level] = field(default_factory=dict)

    @property
    def rule(self) -> Gate | Comparison:
        assert isinstance(self.requirement.rule, Gate | Comparison)
        return self.requirement.rule

    def evidence(self, look: Look, assume: Assume) -> Change | Level:
        if assume is not Assume.WORST and not self._has_unscored(look):
            assume = Assume.WORST
        if (key := (id(look), assume)) not in self._evidence:
            kind = Change if self.requirement.kind == "comparison" else Level
            self._evidence[key] = kind(self.requirement, look, assume, self.checks, self.edited)
        return self._evidence[key]

    def _has_unscored(self, look: Look) -> bool:
        return any(
            cell.errored or cell.uncertain or cell.skipped for cell in self.evidence(look, Assume.WORST).after.values()
        )

    @cached_property
    def looks(self) -> list[Look]:
        """Those at which the candidate had a result for every case."""
        *earlier, last = self.context.timeline(self.requirement.anchor).looks
        whole = len(self.evidence(last, Assume.WORST).ours)
        found = ((look, self.evidence(look, Assume.WORST)) for look in earlier)
        return [*(look for look, seen in found if len(seen.ours) == whole and seen.size), last]

    def _looks_up_to(self, look: Look) -> list[Look]:
        return self.looks[: self.looks.index(look) + 1]

    @cached_property
    def _is_noisy(self) -> bool:
        """Even a deterministic system's timing jitters."""
        timed = self.rule.metric in LATENCY and self.context.suite.candidate.can_sample
        return timed or not self.context.scope.deterministic

    @cached_property
    def _may_sample(self) -> bool:
        candidate = self.context.suite.candidate
        return self._is_noisy and candidate.can_sample and not self.rule.advisory

    def _open_question(self, seen: Change | Level) -> OpenQuestion:
        look, scope = seen.look, self.context.scope
        start = in_ledger_order(look.candidate.records[0])
        pools = dict(zip(noise.SIDES, (look.candidate, look.baseline), strict=True))
        samples = {
            side: [r for r in pool.records if r.run.purpose == "sample" and in_ledger_order(r) > start]
            for side, pool in pools.items()
        }
        spent = {side: sum(len(s) for r in records for s in r.results.values()) for side, records in samples.items()}
        given_up = {
            side: {
                case
                for case, results in (pool.results.items() if samples[side] else ())
                if sum(r.is_extra and r.sample.errored for r in results) >= _MOST_SAMPLE_ERRORS
            }
            for side, pool in pools.items()
        }
        both = self.context.reference(self.requirement.anchor).can_sample
        sides: tuple[SideName, ...] = noise.SIDES if both else ("candidate",)
        return OpenQuestion(
            seen.question, room_left(scope.most_sample_calls, spent, sides), self.checks, seen.repeats, given_up
        )

    def _by_table(self, seen: Change | Level) -> Finding:
        """For runs that nobody sampled: within the limit passes, and beyond it blocks if it is significant."""
        if not beyond(seen.loss, seen.allowed):
            return _HOLDS
        family = self.context.family if isinstance(seen, Change) else 1
        p, record = min(1.0, seen.p_unsampled * family), seen.look.record
        # Each further day's runs are a new chance of bad luck, so they need stronger evidence.
        days = len({look.record.run.created[:10] for look in self._looks_up_to(seen.look) if look.record})
        if p * days**2 <= noise.ALPHA and (
            seen.look is self.looks[0] or not (record and record.run.purpose == "sample")
        ):
            return Finding("block", f"p = {p:.2g}" if isinstance(seen, Change) else "")
        untestable = 0.5**seen.size * family > noise.ALPHA and beyond(seen.loss, seen.to_detect)
        verdict = "review" if untestable and self.rule.on_noise is None else self.rule.noise
        if verdict == "review":
            return Finding("review", f"{seen.size:,} cases are too few to tell that from noise (p = {p:.2g})")
        return Finding(verdict, f"it could be noise, and on_noise is {verdict}", "noise")

    def _by_samples(self, seen: Change | Level) -> Finding:
        reference = self.context.reference(self.requirement.anchor)
        if isinstance(seen, Change) and seen.stale and reference.can_sample:
            repeats = tuple(
                (case, self.context.scope.suite.repeats_of(self.context.scope.suite.cases[case])) for case in seen.stale
            )
            need = self.context.need("sample", side_of(self.requirement.anchor), repeats=repeats, checks=self.checks)
            return Finding("review", f"{reference.name}'s results are more than a day older", need=need)
        question = seen.question
        upto = self._looks_up_to(seen.look)
        number = max(1, sum(not (look.record and look.record.run.follow_up) for look in upto))
        state = question.state(number, self.context.family)
        if state == "fails":
            broken = question.has_broken_cases
            return Finding("block", "cases that always passed now always fail" if broken else f"p = {question.p:.2g}")
        if state == "holds":
            told = f"samples rule out a change of more than {figure(question.at_most)}"
            return Finding("pass", told, "settled") if beyond(seen.loss, seen.allowed) else _HOLDS
        if (still := self._open_question(seen)).can_sample:
            return Finding("review", f"a change of {figure(question.detect)} has not been ruled out", open=still)
        why = f"sampling ended, and a change of {figure(question.at_most)} could not be ruled out"
        return Finding(self.rule.noise if beyond(seen.loss, seen.allowed) else "pass", why, "unsettled")

    def _at(self, look: Look, assume: Assume) -> Finding:
        seen = self.evidence(look, assume)
        if not seen.size:
            return _HOLDS
        if not self._is_noisy or seen.is_exact:
            why = "both sides had the same replies" if self._is_noisy else "the system is deterministic"
            return (
                Finding("block", why if isinstance(seen, Change) else "") if beyond(seen.loss, seen.allowed) else _HOLDS
            )
        if look.sampled and self._may_sample:
            return self._by_samples(seen)
        found = self._by_table(seen)
        if look is not self.looks[-1] or not self._may_sample or found.verdict == "block":
            return found
        if found.verdict == "pass" and not self.context.gate.sampling:
            return found
        sampled = self._by_samples(seen)
        if sampled.open or sampled.need:
            return Finding(
                "review", found.why if found.verdict == "review" else sampled.why, "", sampled.open, sampled.need
            )
        if sampled.verdict == found.verdict or sampled.note == "unsettled":
            return found
        # The sampled test applies from the candidate's first sample on, whoever asks.
        case = max(seen.question.cases, key=lambda name: seen.question.cases[name].variance("candidate"))
        return Finding(
            "review",
            found.why,
            need=self.context.need("sample", repeats=((case, 1),), checks=self.checks, follow_up=True),
        )

    def finding(self, assume: Assume) -> Finding:
        """A sampled pass stands until the candidate is run again."""
        for look in reversed(self.looks):
            found = self._at(look, assume)
            if look is self.looks[-1]:
                latest = found
            if found.verdict == "pass" and (look.sampled or look is self.looks[-1]):
                return found
            if not look.sampled or (
                look.record and look.record.run.purpose != "sample" and look.record is look.candidate.records[-1]
            ):
                break
        return latest

    def standing_block(self) -> tuple[Look, Finding] | None:
        """The latest look at which even the best of the unknown results failed."""
        found = ((look, self._at(look, Assume.BEST)) for look in reversed(self.looks))
        return next(((look, finding) for look, finding in found if finding.verdict == "block"), None)

    def reason(self, code: str, level: Verdict, message: str, **more: Any) -> Reason:
        severity = max(0.0, self.evidence(self.looks[-1], Assume.WORST).loss)
        fields = {"owners": self.context.owners(self.requirement), "severity": severity} | more
        return self.context.reason(code, level, self.requirement.subject, message, **fields)

    def told(self, look: Look, why: str = "") -> str:
        seen = self.evidence(look, Assume.WORST)
        if not beyond(seen.loss, seen.allowed):
            return f"{self.requirement.name} is within its {self.rule.limit}" + (f", but {why}" if why else "")
        return seen.told(self.context.reference(self.requirement.anchor).name) + (f" ({why})" if why else "")

    @property
    def failure_code(self) -> str:
        return "regression" if self.requirement.kind == "comparison" else "gate_failed"

    def _disputed(self) -> Iterator[Reason]:
        """A poor run of the baseline, recorded after the candidate's, must not turn a doubt into a pass."""
        first, last = self.looks[0], self.looks[-1]
        later = last.baseline.records[len(first.baseline.records) :]
        if (
            last.sampled
            or not any(r.run.purpose == "measure" for r in later)
            or self._at(first, Assume.WORST).verdict == "pass"
        ):
            return
        old, new = (self.evidence(look, Assume.WORST).before for look in (first, last))
        moved = pair_up(
            self.rule.metric, old, new, self.requirement.cases, self.context.scope.suite, self.requirement.worse
        )
        if moved.p_worse <= noise.ALPHA:
            message = (
                f"{self.requirement.name} holds only because a later run of the baseline moved it from "
                f"{figure(moved.baseline)} to {figure(moved.candidate)}"
            )
            yield self.reason(
                "baseline_disputed", "review", message, severity=moved.loss, need=self.context.need("approve")
            )

    def _undecided(self, found: Finding) -> tuple[Reason, OpenQuestion | None]:
        """The worst of the unknown results does not hold, and their best does not fail."""
        context, last = self.context, self.looks[-1]
        failed = errors.errored(context, (c for c in self.requirement.cases if c not in self.edited), self.checks)
        without_errors = self.finding(Assume.NO_ERRORS)
        if failed and rank(without_errors.verdict) < rank(found.verdict):
            more = {"owners": context.owners(self.requirement), "severity": self.evidence(last, Assume.WORST).loss}
            return errors.through_errors(
                context, failed, self.checks, self.requirement.subject, self.told(last), **more
            ), None
        if rank(self.finding(Assume.BEST).verdict) < rank(without_errors.verdict) or found.verdict == "block":
            return self.reason(
                "uncertain",
                "review",
                f"{self.told(last)}, unless uncertain verdicts pass",
                need=context.need("approve"),
            ), None
        unretried = [result.record.id for result in failed.values() if result.record.run.purpose != "retry"]
        need = found.need or context.need(
            "sample" if found.open else "approve",
            side_of(self.requirement.anchor) if found.open else "candidate",
            checks=self.checks,
        )
        if unretried and (found.open or found.need):
            return self.reason(
                "unconfirmed", "review", self.told(last, found.why), need=context.need("retry", run=unretried[0])
            ), None
        return self.reason("unconfirmed", "review", self.told(last, found.why), need=need), found.open

    def evaluate(self) -> Evaluation:
        context, last = self.context, self.looks[-1]
        seen, result = self.evidence(last, Assume.WORST), Evaluation()
        if block := self.standing_block():
            earlier = "" if block[0] is last else "; later runs do not lift a block"
            severity = self.evidence(block[0], Assume.WORST).loss
            result.reasons.append(
                self.reason(self.failure_code, "block", self.told(block[0], block[1].why) + earlier, severity=severity)
            )
        elif (found := self.finding(Assume.WORST)).verdict != "pass":
            reason, still = self._undecided(found)
            result.reasons.append(reason)
            result.open = (reason.need, still) if still and reason.need else None
        else:
            result.reasons += [self.reason(found.note, "pass", self.told(last, found.why))] if found.note else []
            result.reasons += self._disputed()
        if seen.unknown:
            message = f"{self.requirement.name} is unknown on one side for {seen.unknown:,} cases"
            result.reasons.append(
                self.reason("unknown_values", "review", message, severity=seen.unknown, need=context.need("approve"))
            )
        elif not seen.size and (failed := errors.errored(context, seen.ours, self.checks)):
            what = f"{self.requirement.name} is unknown"
            result.reasons.append(errors.through_errors(context, failed, self.checks, self.requirement.subject, what))
        if not last.sampled:
            result.reasons += self._power_note(seen)
        return result

    def _power_note(self, seen: Change | Level) -> Iterator[Reason]:
        plain = isinstance(seen, Change) and self._is_noisy and self.rule.metric not in AMOUNTS and not self.rule.by
        if (
            not (plain and isinstance(seen, Change) and seen.size and seen.allowed > 0)
            or seen.is_exact
            or self.context.gate.sampling
        ):
            return
        changes = seen.paired.changes
        if (detectable := detectable_drop(changes)) > seen.allowed:
            message = (
                f"the suite is too small for {self.requirement.name}'s {self.rule.limit}: one run of "
                f"{len(changes)} cases reliably shows only a change of {detectable:.2g}; "
                "`evreg gate --run` takes samples to see more"
            )
            yield self.reason("underpowered", "pass", message)

    def figures(self) -> dict[str, Any]:
        """For its row of the table."""
        last = self.looks[-1]
        seen = self.evidence(last, Assume.RECORDED)
        found = seen.movement().model_dump(exclude={"agreement"})
        if isinstance(seen, Change):
            found["p_adjusted"] = min(1.0, self.evidence(last, Assume.WORST).p_unsampled * self.context.family)
        elif self.requirement.groups:
            found["note"] = seen.gap
        if last.sampled and self._may_sample and seen.size and not seen.is_exact:
            found["ruled_out"] = self.evidence(last, Assume.WORST).question.at_most
        return found


def evaluate_limit(context: SuiteContext, requirement: Requirement) -> Evaluation:
    checks, edited = context.edits_for(requirement)
    test = shown = LimitTest(context, requirement, checks, edited)
    result = test.evaluate()
    if edited or checks != requirement.checks:
        shown = LimitTest(context, requirement, requirement.checks)
        last = shown.looks[-1]
        seen = shown.evidence(last, Assume.WORST)
        unmeasured = len(seen.ours) < len(requirement.cases)
        if not unmeasured and beyond(seen.loss, seen.allowed) and all(r.level == "pass" for r in result.reasons):
            message = shown.told(last, "counting the cases and checks that this change edits or removes")
            result.reasons = [
                shown.reason(
                    test.failure_code,
                    "review",
                    message,
                    need=context.need("approve"),
                    **({"owners": context.case_owners} if checks == requirement.checks else {}),
                )
            ]
        shown = test if unmeasured else shown
    seen = shown.evidence(shown.looks[-1], Assume.WORST)
    if not (seen.size or result.reasons):
        return result  # its cases or its check are new, so there is nothing to compare
    if doubts := context.uncalibrated(checks):
        # A judge that has not earned trust can neither pass nor block.
        result = Evaluation(
            reasons=[test.reason("uncalibrated_judge", "review", why, need=need) for why, need in doubts.values()]
        )
    note = next((reason.code for reason in result.reasons if reason.code != "underpowered"), "")
    result.row = context.row(
        requirement, result.reasons, **{"note": note if isinstance(seen, Change) else ""} | shown.figures()
    )
    return result
