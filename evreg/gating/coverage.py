"""Whether the candidate has the results that a suite's requirements need, and how to get those that it lacks."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from evreg.describe import count, some
from evreg.gating.context import SuiteContext, gradings
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.pooling import Pool
from evreg.gating.reasons import APPROVE, reason
from evreg.gating.renames import grading
from evreg.models.facts import Absent, Measured
from evreg.models.verdict import CANDIDATE, Need, Reason


def gaps_in(context: SuiteContext, pool: Pool, checks: Collection[str]) -> dict[str, list[str]]:
    """By check: the cases without a score of it."""
    found = {check: pool.lacking(context.scope.graded_by(check), (check,)) for check in sorted(checks)}
    return {check: cases for check, cases in found.items() if cases}


def filling(context: SuiteContext, side: str, pool: Pool, cases: Sequence[str], afresh: bool = False) -> Need:
    """Stored outputs are graded again if there are any, and else the system is run."""
    own = {record.id for record in context.suite.side(side).records if record.run.purpose != "sample"}
    asked = pool.suite.cases

    def answers(record: Measured, case: str) -> bool:
        return case in record.results and record.suite.cases[case].stimulus_hash == asked[case].stimulus_hash

    runs = [record for record in pool.records if record.id in own]
    if not all(any(answers(record, case) for record in runs) for case in cases):
        return context.need("run", side)
    counted = (result.record.id for result in pool.counted().get(cases[0], ()) if result.record.id in own)
    latest = next(record.id for record in reversed(runs) if answers(record, cases[0]))
    return context.need("rescore", side, run=next(counted, latest), afresh=afresh)


def absence(side: SideRuns, need: Need) -> tuple[str, str, Need]:
    """The code, the words and the need, for a side without results."""
    why = side.absent or Absent("missing_run", f"{side.name} has no recorded run")
    if why.code == "unjoined_shards":
        return "missing_run", why.message, need.but(kind="join")
    return why.code, why.message, need if why.code == "missing_run" else APPROVE


def not_imported(gate: GateInput, suite: SuiteInput) -> Reason:
    """For a suite that has no definition, and so nothing to be compiled, until its results are imported."""
    code, message, need = absence(suite.candidate, Need(kind="run", suite=suite.name, holdout=suite.holdout))
    label, owners = suite.label, gate.trusted_definitions.owners_of(suite.name)
    if suite.name in gate.baseline.named_suites - gate.candidate.named_suites:
        code, message, need = (
            "loosening",
            "it is retired: no policy names it any more, and it was not imported",
            APPROVE,
        )
    return reason(code, f"{label}: the candidate", f"{label}: {message}", suite=label, owners=owners, need=need)


def _not_run(context: SuiteContext, cases: Sequence[str]) -> Reason:
    need = filling(context, CANDIDATE, context.look.candidate, cases)
    code, message, need = absence(context.suite.candidate, need)
    if need.kind == "rescore" and message.endswith("recorded run"):
        message += " of this version of the suite, but its stored outputs can be graded again"
    return context.reason(code, "the candidate", message, need=need)


def _scored_apart(context: SuiteContext) -> Reason | None:
    """A rule over several checks needs all of their scores on one answer."""
    whole = next(item for item in context.requirements if item.kind == "errors")
    (checks, edited), pool = context.edits_for(whole), context.look.candidate
    if not (cases := [case for case in pool.lacking(whole.cases, checks) if case not in edited]):
        return None
    message = f"no one run of {context.suite.candidate.name} has scores of all of {some(sorted(checks))}"
    return context.reason("missing_run", "the candidate", message, need=filling(context, CANDIDATE, pool, cases))


def unmeasured(context: SuiteContext) -> Reason | None:
    """Under the candidate's own suite. Nothing else can be said until it has run."""
    pool, side = context.look.candidate, context.suite.candidate
    if lacking := pool.lacking(context.scope.cases or context.scope.suite.cases, ()):
        return _not_run(context, lacking)
    if not (gaps := gaps_in(context, pool, context.binding_checks)):
        return _scored_apart(context)
    cases = sorted({case for cases in gaps.values() for case in cases})
    if side.absent:
        return _not_run(context, cases)
    message = f"{side.name} has no scores of {some(list(gaps))} as this evreg grades them"
    return context.reason("series_break", "the candidate", message, need=filling(context, CANDIDATE, pool, cases))


def _why_lacking(context: SuiteContext, name: str, check: str) -> str:
    suite, ours, forked = context.scope.suite, context.suite.candidate.suite, context.suite.forked
    if check in context.edited.get(name, ()):
        return "edited"
    was = forked.cases.get(name) if forked else None
    if not (was and was.pairs_with(suite.cases[name]) and grading(suite, check) in gradings(forked, was).values()):
        return "gained"
    has_output = name in context.look.candidate.results
    return "held back" if has_output and ours and ours.required - suite.required else "not run"


def _has_context_files(context: SuiteContext) -> bool:
    """The candidate cannot answer a case whose `context_ref` names a file that only the baseline has."""
    theirs, suite = context.gate.baseline, context.suite.baseline.suite
    system = theirs.systems.get(suite.label) if suite else None
    return not system or system.context_files & theirs.files.keys() <= context.gate.candidate.files.keys()


def _too_few_repeats(context: SuiteContext) -> Reason | None:
    """If the change lowered them itself, that is a loosening, and whoever approves it should see what it hides."""
    theirs, forked, results = context.scope.suite, context.suite.forked, context.look.candidate.results
    if not (context.is_edited and context.suite.candidate.can_sample) or context.scope.deterministic:
        return None
    asked = context.scope.cases.values()
    if not (cases := [case for case in asked if 0 < len(results.get(case.id, ())) < theirs.repeats_of(case)]):
        return None
    is_behind = not forked or any(forked.repeats_of(case) < theirs.repeats_of(case) for case in cases)
    message = f"{context.gate.baseline_name} repeats {count(len(cases), 'case')} more often than this branch has"
    return context.reason("behind" if is_behind else "unmeasured", "repeats", message, need=context.need("run"))


def gaps_under_baselines_suite(context: SuiteContext) -> Iterator[Reason]:
    """The candidate may have run another version of the suite. Whose edit that was decides what follows."""
    pool, baseline = context.look.candidate, context.gate.baseline_name
    lacking = defaultdict(set)
    for check, names in gaps_in(context, pool, context.binding_checks).items():
        for name in names:
            lacking[_why_lacking(context, name, check)].add(name)
    if lacking.keys() <= {"edited"}:
        yield from filter(None, [_scored_apart(context), _too_few_repeats(context)])
    for why, found in lacking.items():
        cases, many = sorted(found), count(len(found), "case")
        need = filling(context, CANDIDATE, pool, cases) if context.suite.candidate.can_run else None
        if why == "gained":
            message = f"{baseline} has gained or changed {many} that this branch has not run: {some(cases)}"
            need = need if _has_context_files(context) else None
            yield context.reason("behind", "new cases", message, need=need or context.need("merge"))
        elif why == "edited":
            message = f"edited or removed, and not measured as {baseline} defines them: {some(cases)}"
            yield context.reason("unmeasured", "edited cases", message, need=need)
        elif why == "held back":
            message = f"this change's required checks keep {many} from other checks, so the yardstick changed"
            yield context.reason("yardstick_changed", "the baseline", message, need=need)
        else:
            yield _not_run(context, cases)
