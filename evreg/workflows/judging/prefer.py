"""Which of two runs' stored outputs a pairwise judge prefers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from evreg.checks.judge.grader import shown_of_case
from evreg.errors import UsageError
from evreg.gating.judges import agreement
from evreg.gating.overview import shown_run
from evreg.hashing import short
from evreg.models.base import Result
from evreg.models.facts import Absent, Measured
from evreg.models.judging import Calibration, Preference
from evreg.models.outcomes import Evidence, one_line
from evreg.models.policy import Policy
from evreg.models.records import Run, Stored
from evreg.models.rubric import ERROR, UNCERTAIN, Answer, spelt
from evreg.stats.means import clustered, mean, score_interval
from evreg.systems.dialogue import script_of
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.gate_sides import GateSides
from evreg.workflows.judging.session import Answered, JudgeSession, JudgeTask
from evreg.workflows.session import Session
from evreg.workflows.system_runs import SuitePair

PairOutcome = Literal["win", "loss", "tie", "inconsistent", "uncertain", "error"]
_EARLIER_RUNS = 10
# The candidate's outcome by the judge's answer, and what each outcome adds to its win rate.
_OUTCOMES: dict[Answer, PairOutcome] = {"A": "win", "B": "loss", "tie": "tie"}
_SHARES = {"win": 1.0, "tie": 0.5, "inconsistent": 0.5, "loss": 0.0, "uncertain": 0.0, "error": 0.0}


class PairVerdict(Result):
    id: str
    outcome: PairOutcome
    verdicts: list[str] = []  # in each order; A is the candidate
    reason: str = ""


class PreferenceReport(Preference):
    id: str
    suite: str
    agreement: str
    warnings: list[str]
    cases: list[PairVerdict]


class PreferenceList(Result):
    candidate: str
    baseline: str
    preferences: list[PreferenceReport]


@dataclass(frozen=True)
class RunPair:
    """Two runs of one suite, and the cases that both were asked."""

    candidate: Measured
    baseline: Measured
    cases: Sequence[str]
    left_out: int


def match_of(loader: GateLoader, pair: SuitePair) -> RunPair | None:
    """Of the runs that the gate would show. None for a suite that only one side has."""
    sides, suite, key = loader.sides, loader.suite_input(pair), pair.ours
    if suite.candidate.suite is None or (suite.baseline.suite is None and not suite.baseline.absent):
        return None
    found = []
    for side in (suite.candidate, suite.baseline):
        if not (run := shown_run(side.records, [suite.candidate.suite, side.suite], Policy().max_error_rate)):
            why = side.absent or Absent("missing_run", f"{side.name} has no recorded run")
            raise UsageError(f"{key[0]}: {why.message}", fix=f"Run: {why.command}" if why.command else "")
        found.append(run)
    ours, theirs = found
    shared = [
        name
        for name, case in sorted(ours.suite.cases.items())
        if name in theirs.results
        and case.stimulus_hash == theirs.suite.cases[name].stimulus_hash
        and case.is_ruled(sides.session.now.date())
    ]
    # An outage on the baseline must not hand the candidate wins.
    answered = [name for name in shared if theirs.results[name][0].error is None]
    if not answered:
        raise UsageError(
            f"{key[0]}: {sides.baseline.name} has no output for any of these cases",
            fix=f"Run: evreg run {key[0]} --at {sides.baseline.name} --suite-from {sides.candidate.name}",
        )
    return RunPair(ours, theirs, answered, len(shared) - len(answered))


def _first_repeats(session: Session, measured: Measured) -> Iterator[Evidence]:
    rows = session.evidence.rows(measured.stored, as_shared=True)
    return (row for row in rows if row["repeat"] == 0)


def _pairs(sides: GateSides, match: RunPair) -> Iterator[tuple[str, dict[str, Any] | None]]:
    """What the judge is shown for each case; None where the candidate has no output."""
    session, wanted = sides.session, set(match.cases)
    with_context = (sides.candidate.project or session.workspace).context_filler()
    theirs = {row["id"]: row["output"]["text"] for row in _first_repeats(session, match.baseline) if row["output"]}
    for row in _first_repeats(session, match.candidate):
        if row["id"] not in wanted:
            continue
        if row["error"] or row["output"] is None:
            yield row["id"], None
            continue
        case = with_context(row["case"])
        # Only the user's side of a conversation is common to both runs.
        shown = shown_of_case(case) | ({"input": script_of(case)} if "turns" in case else {})
        yield row["id"], shown | {"output_a": row["output"]["text"], "output_b": theirs[row["id"]]}


def _outcome(answers: Sequence[Answer]) -> PairOutcome:
    if ERROR in answers or UNCERTAIN in answers:
        return "error" if ERROR in answers else "uncertain"
    return _OUTCOMES[answers[0]] if len(set(answers)) == 1 else "inconsistent"


def _verdict(said: Answered, judging: JudgeSession, hidden: bool) -> PairVerdict:
    outcome = _outcome(said.answers)
    order = said.answers.index(outcome) if outcome in said.answers else 0
    reason = "" if hidden else one_line(judging.redactor.text(said.reason(order)))
    return PairVerdict(id=said.id, outcome=outcome, verdicts=list(map(spelt, said.answers)), reason=reason)


def _earlier(sides: GateSides, candidate: Measured) -> list[Stored[Preference]]:
    """The latest preferences about this run, and about earlier runs of its branch."""
    ledger, run = sides.session.ledger, candidate.run
    keys = [key for key in run.index_keys() if key[0] == "branch"]
    ids = {candidate.id, *(other.id for other in ledger.find(Run, *keys, local=True, newest=_EARLIER_RUNS))}
    found = ledger.find(Preference, *(("about", name) for name in ids), local=True, newest=_EARLIER_RUNS)
    return sides.trusted(found, run.suite)


def plan_preference(sides: GateSides, match: RunPair, judging: JudgeSession) -> JudgeTask[PreferenceReport]:
    """No system is called. Each case's first repeat is judged in both orders."""
    judging.grader.require_kind(pairwise=True)
    cases, items = [], []
    for name, data in _pairs(sides, match):
        if data is None:
            cases.append(PairVerdict(id=name, outcome="error", reason="the candidate gave no output"))
        elif data["output_a"] == data["output_b"]:
            cases.append(PairVerdict(id=name, outcome="tie", reason="the outputs are the same"))
        else:
            items.append((name, data))
    return JudgeTask(judging, items, partial(_record, match, judging, cases), _earlier(sides, match.candidate))


def _record(
    match: RunPair,
    judging: JudgeSession,
    unasked: Sequence[PairVerdict],
    answered: Sequence[Answered],
    cost: float | None,
) -> PreferenceReport:
    ours, theirs, judged = match.candidate, match.baseline, judging.grader.judged
    cases = [*unasked, *(_verdict(said, judging, ours.suite.holdout) for said in answered)]
    cases.sort(key=lambda case: case.id)
    counts = Counter(case.outcome for case in cases)
    shares = clustered((theirs.suite.cluster_of(theirs.suite.cases[case.id]), _SHARES[case.outcome]) for case in cases)
    stored = judging.record(
        Preference,
        answered,
        (case.model_dump(exclude={"reason"}) for case in cases),
        candidate_run=ours.id,
        baseline_run=theirs.id,
        draft="draft" in (ours.run.status, theirs.run.status),
        rubric=judging.grader.name,
        judge=judged,
        judge_cost=cost,
        n=len(cases),
        wins=counts["win"],
        losses=counts["loss"],
        ties=counts["tie"],
        inconsistent=counts["inconsistent"],
        errors=counts["error"],
        uncertain=counts["uncertain"],
        left_out=match.left_out,
        win_rate=mean(shares),
        interval=score_interval(shares),
    )
    calibrations = judging.session.ledger.find(Calibration, ("instrument", judged.hash))
    own = [item.record for item in calibrations if item.record.labels_hash == judged.labels_hash]
    warnings = judging.kinship_warnings(stored.record.served_models, (ours.run.model.id, theirs.run.model.id))
    return PreferenceReport(
        **dict(stored.record),
        id=stored.id,
        suite=ours.run.label,
        agreement=agreement(own[-1] if own else None),
        warnings=warnings + ([f"both sides are run {short(ours.id)}"] if ours.id == theirs.id else []),
        cases=cases,
    )
