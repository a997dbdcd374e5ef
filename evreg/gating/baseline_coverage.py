"""What keeps a candidate from being compared with the baseline, or with an anchor."""

from collections.abc import Iterator, Sequence

from evreg.describe import count, figure, some
from evreg.gating.context import SuiteContext
from evreg.gating.coverage import absence, filling, gaps_in
from evreg.gating.pairing import series_break, too_few
from evreg.gating.renames import grading
from evreg.models.metrics import EPSILON, LATENCY
from evreg.models.suite import Suite
from evreg.models.verdict import BASELINE, Reason
from evreg.stats.columns import passes
from evreg.stats.summary import value_of


class Reference:
    """The baseline, or an anchor."""

    def __init__(self, context: SuiteContext, anchor: str | None = None) -> None:
        self.context, self.anchor, self.side = context, anchor, context.reference(anchor)
        self.role = anchor or BASELINE
        # A name that does not depend on how the baseline was spelt, since approvals bind it.
        self.subject = anchor or "the baseline"
        self.look, self.suite = context.timeline(anchor).last, context.scope.suite
        self.comparisons = [item for item in context.comparisons if item.anchor == anchor]

    def unmeasured(self) -> Reason | None:
        side, pool, theirs = self.side, self.look.baseline, self.side.suite.cases if self.side.suite else {}
        lacking = (self.suite.cases[name] for name in pool.lacking(self.context.scope.cases, ()) if name in theirs)
        is_absent = side.absent and not (pool.records and side.absent.code == "missing_run")
        if not (is_absent or any(theirs[case.id].stimulus_hash == case.stimulus_hash for case in lacking)):
            return None
        need = self.context.need("run", self.role)
        if side.suite and not (side.imported or self.anchor):
            need = need.but(suite_from=BASELINE)
        code, message, need = absence(side, need)
        # The change that mends or removes a mistyped anchor is for a person.
        kept = {policy.anchor for policy in self.context.gate.candidate.policies.values()}
        is_mended = code == "missing_anchor" and self.anchor not in kept and self.context.author == BASELINE
        return self.context.reason(code, self.subject, message, "review" if is_mended else None, need=need)

    def _expected(self, theirs: Suite, check: str, cases: Sequence[str]) -> list[str]:
        """Those of these cases on which it must have a score. New cases and checks have no past."""
        forked, way = self.context.suite.forked, grading(self.suite, check)
        names = {name for name in theirs.instruments if grading(theirs, name) == way}
        # Where only the baseline has changed a check, its version is evaluated among its own requirements.
        is_unedited = forked and check in forked.instruments and grading(forked, check) == way
        names = names or (set() if is_unedited and not self.anchor else {check})
        pairs = ((self.suite.cases[name], theirs.cases[name]) for name in cases if name in theirs.cases)
        return [case.id for case, other in pairs if case.pairs_with(other) and not names.isdisjoint(other.metrics)]

    def series_breaks(self, theirs: Suite) -> Iterator[Reason]:
        context, pool = self.context, self.look.baseline
        first = {check: item for item in reversed(self.comparisons) for check in item.checks}
        for check, lacking in gaps_in(context, pool, first).items():
            if cases := self._expected(theirs, check, lacking):
                sides = self.look.candidate.records, pool.records
                ours, others = ([run for run in side if check in run.suite.instruments] for side in sides)
                causes = (series_break(ours[-1], run, check) for run in others if ours)
                cause = next(filter(None, causes), "list of required checks" if self.suite.required else "definition")
                message = f"{check} cannot be compared with {self.side.name}: its {cause} changed"
                need = filling(context, self.role, pool, cases, afresh=cause.startswith("served"))
                subject, owners = f"{check} against {self.subject}", context.owners(first[check])
                yield context.reason("series_break", subject, message, need=need, owners=owners)

    def unpaired(self, theirs: Suite) -> Iterator[Reason]:
        context, pool, forked = self.context, self.look.baseline, self.context.suite.forked
        if theirs.hash == self.suite.hash:
            return
        new = [
            name
            for name, case in self.suite.cases.items()
            if not (name in theirs.cases and case.pairs_with(theirs.cases[name]))
            and not any(result.sample.scores for result in pool.results.get(name, ()))
        ]
        paired, size = len(self.suite.cases) - len(new), len(theirs.cases)
        was = forked.cases if forked and not self.anchor else {}
        edited = [n for n in new if n in theirs.cases and not (n in was and was[n].pairs_with(self.suite.cases[n]))]
        if new and too_few(paired, min(size, len(was) or size)):
            message = f"only {paired} of {self.side.name}'s {size} cases pair up, which is too few to compare"
            need = filling(context, self.role, pool, new)
            yield context.reason("too_few_pairs", f"pairs with {self.subject}", message, need=need)
        elif edited:
            message = f"left out of the comparison with {self.side.name}, because they were edited: {some(edited)}"
            yield context.reason("unpaired", "edited cases", message, need=filling(context, self.role, pool, edited))

    def errors(self) -> Iterator[Reason]:
        context, pool, name = self.context, self.look.baseline, self.side.name
        cases, checks = context.scope.cases, context.scope.checks_behind("error_rate")
        if not (failed := pool.errors(cases, checks)):
            return
        record, ours = next(iter(failed.values())).record, self.look.candidate.counted(checks)
        need = context.need("retry", self.role, run=record.id)
        marks = {check: self.suite.pass_marks[check] for check in checks}
        hidden = [case for case in failed if not all(passes(result.sample, marks) for result in ours.get(case, ()))]
        rate = pool.error_count(failed, checks) / len(pool.results.keys() & cases.keys())
        if rate > pool.health + EPSILON:
            message = f"{name} has no healthy run: {rate:.1%} of its cases errored"
            yield context.reason("unhealthy_baseline", self.subject, message, need=need)
        elif hidden and record.run.purpose != "retry":
            message = f"left out of the comparison, because they errored on {name}: {some(hidden)}"
            yield context.reason("left_out", self.subject, message, need=need)

    def other_environment(self) -> Iterator[Reason]:
        pool, here = self.look.baseline, self.look.candidate.records[0].run.environment
        for item in self.comparisons:
            if item.metric in LATENCY and pool.counted() and not pool.counted((), here):
                message = f"latency measured in '{here}' cannot be compared with '{pool.records[0].run.environment}'"
                need = self.context.need("run", self.role, environment=here)
                yield self.context.reason("environment_differs", item.subject, message, need=need)

    def other_judge(self) -> Iterator[Reason]:
        pool = self.look.baseline
        if self.anchor or not any(record.run.purpose == "rescore" for record in pool.records):
            return
        first = pool.records[0].suite
        ways = {grading(first, check) for check in first.instruments}
        rejudged = self.context.binding_checks.intersection(pool.judges) - pool.names_in(pool.records[0]).keys()
        if any(grading(self.suite, check) in ways for check in rejudged):
            message = f"compared with {self.side.name} as another judge model grades it, so the yardstick changed"
            yield self.context.reason("yardstick_changed", self.subject, message)

    def not_anchored(self) -> Iterator[Reason]:
        """Cases and checks that are newer than an anchor can creep unseen."""
        checks = {check for item in self.comparisons for check in item.checks}
        for check, cases in gaps_in(self.context, self.look.baseline, checks if self.anchor else ()).items():
            message = f"{self.anchor} has no scores of {check} to compare with, on {count(len(cases), 'case')}"
            yield self.context.reason("not_anchored", f"{check} against {self.anchor}", message)

    def new_checks(self, theirs: Suite) -> Iterator[Reason]:
        for check in self.suite.instruments if not self.anchor else ():
            if check not in theirs.instruments and not self.context.comparable([check]):
                score = value_of(check, self.look.candidate.counted([check]).columns.of(check, {}).values())
                scored = "it has no score yet" if score is None else f"it scores {figure(score)}"
                message = f"{check} is new, so there is nothing to compare it with; {scored}"
                yield self.context.reason("new_check", check, message)

    def fewer_repeats(self, theirs: Suite) -> Iterator[Reason]:
        """Replayed rows can be repeats that no suite declares, so no edit to a suite shows that some were dropped."""
        if self.anchor or self.context.suite.candidate.can_sample:
            return
        now, before = (pool.counted().run_sizes for pool in (self.look.candidate, self.look.baseline))
        repeated = (case for case in self.context.scope.cases if before.get(case, 0) > 1 and case in theirs.cases)
        if fewer := [c for c in repeated if before[c] > max(now.get(c, before[c]), theirs.repeats_of(theirs.cases[c]))]:
            message = f"these cases have fewer repeats than on {self.side.name}: {some(fewer)}"
            yield self.context.reason("fewer_repeats", "repeats", message, severity=len(fewer))

    def gaps(self) -> list[Reason]:
        if (missing := self.unmeasured()) or not (theirs := self.side.suite):
            return [missing] if missing else list(self.not_anchored())
        unpaired = [*self.series_breaks(theirs), *self.unpaired(theirs)] or self.not_anchored()
        unlike = *self.other_environment(), *self.other_judge(), *self.fewer_repeats(theirs)
        return [*unpaired, *self.errors(), *unlike, *self.new_checks(theirs)]
