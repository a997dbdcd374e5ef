"""Whether both sides have the results that a suite's requirements need, and how to get those that are lacking."""

from collections.abc import Collection, Iterator, Sequence

from evreg.describe import count, some
from evreg.gating.context import SuiteContext, gradings, side_of
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.pairing import series_break
from evreg.gating.pooling import Pool
from evreg.gating.readings import run_sizes
from evreg.gating.renames import grading
from evreg.models.facts import Absent
from evreg.models.metrics import EPSILON, LATENCY
from evreg.models.verdict import CANDIDATE, Need, Reason, Verdict
from evreg.stats.columns import has_error, passes

Gaps = dict[str, list[str]]  # check -> the cases without a score of it


def too_few(paired: int, size: int) -> bool:
    return paired * 2 < size


def _role(anchor: str | None) -> str:
    """A name that does not depend on how the baseline was spelt, since approvals bind it."""
    return anchor or "the baseline"


def _gaps(context: SuiteContext, pool: Pool, checks: Collection[str]) -> Gaps:
    cases = context.scope.cases
    found = {
        check: pool.lacking((name for name, c in cases.items() if check in c.metrics), (check,)) for check in checks
    }
    return {check: names for check, names in found.items() if names}


def _cases(gaps: Gaps) -> list[str]:
    return sorted({case for cases in gaps.values() for case in cases})


def _filling(context: SuiteContext, side: str, pool: Pool, cases: Sequence[str], afresh: bool = False) -> Need:
    """Stored outputs are graded again if there are any, and else the system is run."""
    runs = [[result.record.id for result in pool.results.get(case, ()) if not result.is_extra] for case in cases]
    if not all(runs):
        return context.need("run", side)
    answered = pool.counted().get(cases[0], ())
    run = next((result.record.id for result in answered if not result.is_extra), runs[0][-1])
    return context.need("rescore", side, run=run, afresh=afresh)


def _absent(context: SuiteContext, side: SideRuns, role: str, need: Need) -> Reason:
    code, message = (
        (side.absent.code, side.absent.message) if side.absent else ("missing_run", f"{side.name} has no recorded run")
    )
    if code in ("missing_run", "unjoined_shards"):
        return context.reason(
            "missing_run",
            "refused",
            role,
            message,
            need=need.model_copy(update={"kind": "join"}) if code != "missing_run" else need,
        )
    return context.reason(code, "refused", role, message, need=context.need("approve"))


def not_imported(gate: GateInput, suite: SuiteInput) -> Reason:
    """For a suite that has no definition, and so nothing to be compiled, until its results are imported."""
    absent = suite.candidate.absent or Absent("missing_run", f"{suite.candidate.name} has no recorded run")
    need = Need(kind="run" if absent.code == "missing_run" else "approve", suite=suite.name, holdout=suite.holdout)
    return Reason(
        code=absent.code,
        level="refused",
        subject=f"{suite.label}: the candidate",
        message=f"{suite.label}: {absent.message}",
        suite=suite.label,
        owners=gate.trusted_definitions.owners_of(suite.name),
        need=need,
    )


def _binding_checks(context: SuiteContext) -> set[str]:
    return {check for item in context.requirements if not item.advisory and item.cases for check in item.checks}


def unmeasured_candidate(context: SuiteContext) -> Reason | None:
    """Under the candidate's own suite. Nothing else can be said until it has run."""
    pool, side = context.timeline().last.candidate, context.suite.candidate
    lacking = pool.lacking(context.scope.cases or context.scope.suite.cases, ())
    gaps = _gaps(context, pool, _binding_checks(context))
    if not (lacking or gaps):
        return None
    need = _filling(context, CANDIDATE, pool, lacking or _cases(gaps))
    if side.absent or lacking:
        return _absent(context, side, "the candidate", need)
    message = f"{side.name} has no scores of {some(sorted(gaps))} as this evreg grades them"
    return context.reason("series_break", "refused", "the candidate", message, need=need)


def candidate_gaps(context: SuiteContext) -> Iterator[Reason]:
    """Under the baseline's suite, where the candidate may have run another version of it."""
    pool, suite, forked = context.timeline().last.candidate, context.scope.suite, context.suite.forked
    ours = context.suite.candidate.suite
    requires_more = ours is not None and bool(ours.required - suite.required)
    gained, edited, held_back, waiting = Gaps(), Gaps(), Gaps(), Gaps()
    for check, cases in _gaps(context, pool, _binding_checks(context)).items():
        for name in cases:
            was = forked.cases.get(name) if forked else None
            if check in context.edited.get(name, ()):
                gaps = edited
            elif was and was.pairs_with(suite.cases[name]) and grading(suite, check) in gradings(forked, was).values():
                gaps = held_back if requires_more and name in pool.results else waiting
            else:
                gaps = gained
            gaps.setdefault(check, []).append(name)
    if cases := _cases(waiting):  # the change's own files no longer ask for them
        yield _absent(context, context.suite.candidate, "the candidate", _filling(context, CANDIDATE, pool, cases))
    baseline = context.gate.baseline_name
    if cases := _cases(gained):
        need = _filling(context, CANDIDATE, pool, cases) if context.suite.candidate.can_run else context.need("merge")
        message = (
            f"{baseline} has gained or changed {count(len(cases), 'case')} that this branch has not run: {some(cases)}"
        )
        yield context.reason("behind", "refused", "new cases", message, need=need)
    if cases := _cases(held_back):
        message = f"this change's required checks keep {count(len(cases), 'case')} from {some(sorted(held_back))}"
        yield context.reason(
            "yardstick_changed", "review", "the baseline", message, need=_filling(context, CANDIDATE, pool, cases)
        )
    if cases := _cases(edited):
        optional = _filling(context, CANDIDATE, pool, cases) if context.suite.candidate.can_run else None
        message = f"not measured as {baseline} defines them, because this change edits or removes them: {some(cases)}"
        yield context.reason("unmeasured", "pass", "edited cases", message, need=optional)


def _cause(context: SuiteContext, pool: Pool, check: str) -> str:
    ours = context.timeline().last.candidate.records
    pairs = ((mine, theirs) for theirs in pool.records for mine in ours[::-1])
    causes = (
        series_break(mine, theirs, check)
        for mine, theirs in pairs
        if check in mine.suite.instruments and check in theirs.suite.instruments
    )
    return next(filter(None, causes), "list of required checks" if context.scope.suite.required else "definition")


def _series_breaks(context: SuiteContext, anchor: str | None, gaps: Gaps) -> Iterator[Reason]:
    pool, reference = context.timeline(anchor).last.baseline, context.reference(anchor)
    for check, cases in gaps.items():
        needing = [
            item
            for item in context.requirements
            if check in item.checks and item.kind == "comparison" and item.anchor == anchor
        ]
        level: Verdict = "pass" if all(item.advisory for item in needing) else "refused"
        cause = _cause(context, pool, check)
        yield context.reason(
            "series_break",
            level,
            f"{check} against {_role(anchor)}",
            f"{check} cannot be compared with {reference.name}: its {cause} changed",
            need=_filling(context, side_of(anchor), pool, cases, cause.startswith("served"))
            if level != "pass"
            else None,
            owners=context.owners(needing[0]),
        )


def expected_of(context: SuiteContext, anchor: str | None, check: str, cases: Sequence[str]) -> list[str]:
    """Those of these cases on which the reference must have a score. New cases and checks have no past."""
    ours, theirs, forked = context.scope.suite, context.reference(anchor).suite, context.suite.forked
    if theirs is None:
        return []
    way = grading(ours, check)
    names = {name for name in theirs.instruments if grading(theirs, name) == way}
    # Where only the baseline has changed a check, its version is evaluated among its own requirements.
    if not names and (anchor or not (forked and check in forked.instruments and grading(forked, check) == way)):
        names = {check}
    found = ((ours.cases[name], theirs.cases.get(name)) for name in cases)
    return [
        case.id for case, other in found if other and case.pairs_with(other) and not names.isdisjoint(other.metrics)
    ]


def _unpaired(context: SuiteContext, anchor: str | None, pool: Pool) -> Iterator[Reason]:
    reference, ours = context.reference(anchor), context.scope.suite
    assert reference.suite
    theirs, forked = reference.suite.cases, context.suite.forked
    scored = {name for name, results in pool.results.items() if any(result.sample.scores for result in results)}
    scored |= {name for name, case in ours.cases.items() if name in theirs and case.pairs_with(theirs[name])}
    new = [name for name in ours.cases if name not in scored]
    need = _filling(context, side_of(anchor), pool, new) if new and not context.suite.candidate.imported else None
    was = forked.cases if forked and not anchor else {}
    edited = [name for name in new if name in theirs and not (name in was and was[name].pairs_with(ours.cases[name]))]
    if new and too_few(len(scored), min(len(theirs), len(was) or len(theirs))):
        message = f"only {len(scored)} of {reference.name}'s {len(theirs)} cases pair up, which is too few to compare"
        yield context.reason(
            "too_few_pairs",
            "refused",
            f"pairs with {_role(anchor)}",
            message,
            need=need or context.need("rescore", side_of(anchor)),
        )
    elif edited:
        message = f"left out of the comparison with {reference.name}, because they were edited: {some(edited)}"
        yield context.reason(
            "unpaired", "pass", "edited cases", message, need=need and _filling(context, side_of(anchor), pool, edited)
        )


def _baseline_errors(context: SuiteContext, anchor: str | None) -> Iterator[Reason]:
    timeline, checks = context.timeline(anchor), context.scope.checks_behind("error_rate")
    ours, theirs = timeline.last.candidate.counted(checks), timeline.last.baseline.counted(checks)
    failed = {
        case: results[-1]
        for case, results in theirs.items()
        if case in context.scope.cases and any(has_error(r.sample, checks) for r in results)
    }
    if not failed:
        return
    name, record = timeline.reference.name, next(iter(failed.values())).record
    need = context.need("retry", side_of(anchor), run=record.id)
    errors = sum(sum(has_error(r.sample, checks) for r in theirs[case]) / len(theirs[case]) for case in failed)
    if (rate := errors / len(theirs.keys() & context.scope.cases.keys())) > timeline.health + EPSILON:
        message = f"{name} has no healthy run: {rate:.1%} of its cases errored"
        yield context.reason("unhealthy_baseline", "review", _role(anchor), message, need=need)
        return
    marks = {check: context.scope.suite.pass_marks[check] for check in checks}
    hidden = [case for case in failed if not all(passes(result.sample, marks) for result in ours.get(case, ()))]
    if hidden and record.run.purpose != "retry":
        message = f"left out of the comparison, because they errored on {name}: {some(hidden)}"
        yield context.reason("left_out", "pass", _role(anchor), message, need=need)


def _unlike_runs(context: SuiteContext, anchor: str | None) -> Iterator[Reason]:
    look, reference = context.timeline(anchor).last, context.reference(anchor)
    here = look.candidate.records[0].run.environment
    if look.baseline.counted() and not look.baseline.counted((), here):
        there, need = look.baseline.records[0].run.environment, context.need("run", side_of(anchor), environment=here)
        for item in context.requirements:
            if item.kind == "comparison" and item.metric in LATENCY and item.anchor == anchor:
                message = f"latency measured in '{here}' cannot be compared with '{there}'"
                level: Verdict = "pass" if item.advisory else "review"
                yield context.reason(
                    "environment_differs", level, item.subject, message, need=None if item.advisory else need
                )
    if anchor or not reference.suite:
        return
    if any(record.run.purpose == "rescore" for record in look.baseline.records):
        first = look.baseline.records[0]
        if rejudged := [
            check
            for check in look.candidate.judges
            if check in first.suite.instruments
            and grading(first.suite, check) == grading(context.scope.suite, check)
            and check not in look.baseline.names_in(first)
        ]:
            if _binding_checks(context).intersection(rejudged):
                message = f"compared with {reference.name} as another judge model grades it, so the yardstick changed"
                yield context.reason(
                    "yardstick_changed", "review", _role(anchor), message, need=context.need("approve")
                )
    if not context.suite.candidate.can_sample:
        # Replayed rows can be repeats that no suite declares, so no edit to a suite shows that some were dropped.
        now, cases = run_sizes(look.candidate.counted()), reference.suite.cases
        before = run_sizes(look.baseline.counted()).items()
        thinned = [
            c
            for c, size in before
            if c in cases
            and c in context.scope.cases
            and size > max(now.get(c, size), reference.suite.repeats_of(cases[c]))
        ]
        if thinned:
            message = f"these cases have fewer repeats than on {reference.name}: {some(thinned)}"
            yield context.reason(
                "fewer_repeats", "review", "repeats", message, severity=len(thinned), need=context.need("approve")
            )


def unmeasured_reference(context: SuiteContext, anchor: str | None) -> Reason | None:
    reference, pool = context.reference(anchor), context.timeline(anchor).last.baseline
    ours, theirs = context.scope.cases, reference.suite.cases if reference.suite else {}
    asked = [name for name, case in ours.items() if name in theirs and theirs[name].stimulus_hash == case.stimulus_hash]
    if (reference.absent and (not pool.records or reference.absent.code != "missing_run")) or pool.lacking(asked, ()):
        own = not reference.imported and reference.suite is not None and not anchor
        need = context.need("run", side_of(anchor)).model_copy(update={"suite_from": "baseline"} if own else {})
        return _absent(context, reference, _role(anchor), need)
    return None


def reference_gaps(context: SuiteContext, anchor: str | None) -> Iterator[Reason]:
    """What keeps the candidate from being compared with the baseline, or with an anchor."""
    if missing := unmeasured_reference(context, anchor):
        yield missing
        return
    if context.reference(anchor).suite is None:
        return
    pool = context.timeline(anchor).last.baseline
    compared = {
        check
        for item in context.requirements
        if item.kind == "comparison" and item.anchor == anchor
        for check in item.checks
    }
    gaps = {
        check: expected_of(context, anchor, check, cases) for check, cases in _gaps(context, pool, compared).items()
    }
    yield from _series_breaks(context, anchor, {check: cases for check, cases in sorted(gaps.items()) if cases})
    yield from _unpaired(context, anchor, pool)
    yield from _baseline_errors(context, anchor)
    yield from _unlike_runs(context, anchor)
