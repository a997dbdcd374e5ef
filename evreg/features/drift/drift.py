"""`evreg drift`: look for change under a still repository, in a scheduled re-run or in live traffic."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.describe import some
from evreg.errors import UsageError
from evreg.features.drift.findings import DriftedSuite, DriftResult, Examination, context_for, decide
from evreg.features.drift.reruns import Reruns
from evreg.features.drift.traffic_findings import examine_traffic
from evreg.gating import selection
from evreg.gating.context import Evaluation
from evreg.gating.inputs import GateInput, SuiteInput
from evreg.gating.overview import shown_run
from evreg.hashing import short
from evreg.models.facts import Absent
from evreg.models.records import Run, Stored
from evreg.models.suite import suite_label
from evreg.models.verdict import Reason, RuleResult
from evreg.render.text import at_most, styled, table
from evreg.render.verdict import rule_cells
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.gate_sides import GateSides, open_sides
from evreg.workflows.session import WORKSPACE, Session

if TYPE_CHECKING:
    from evreg.features.drift.traffic import TrafficScorer

# The runs that are compared. The oldest never leave, so that a slow slide is measured from where it began.
_OLDEST, _NEWEST = 4, 4
_MOST_SHOWN = 8


def _refused(suite: SuiteInput, why: Absent) -> Examination:
    message = f"{suite.label}: {why.message}"
    reason = Reason(code=why.code, level="refused", suite=suite.label, message=message, command=why.command)
    return DriftedSuite(suite=suite.name, holdout=suite.holdout), [Evaluation(reasons=[reason])]


def _unfinished_since(session: Session, newest: Stored[Run]) -> Stored[Run] | None:
    """A re-run that broke off must not leave yesterday's verdict standing."""
    run = newest.record
    # A local record has the position of the shared one that it follows.
    later = (
        other
        for other in session.ledger.find(Run, ("inputs", run.source_hash), local=True)
        if other.position >= newest.position and (other.record.label, other.record.purpose) == (run.label, "measure")
    )
    return next((other for other in later if other.record.status == "partial"), None)


def _examine_reruns(sides: GateSides, gate: GateInput, suite: SuiteInput) -> Examination:
    side, key = sides.candidate, (suite.name, suite.holdout)
    if suite.candidate.absent:
        return _refused(suite, suite.candidate.absent)
    counted = suite.candidate.records[0]
    chains = [
        chain
        for chain in selection.chains(sides.trusted(side.records(key), suite.name))
        if chain.first.record.model_hash == counted.run.model_hash
        and not (side.pinned and chain.first.position > side.pinned.position)
    ]
    newest, again = chains[-1].last, side.run_command(key, imported=bool(counted.run.imported))
    if not side.pinned and (unfinished := _unfinished_since(sides.session, newest)):
        message = f"the newest run, {short(unfinished.id)}, is partial: {unfinished.record.status_reason}"
        return _refused(suite, Absent("unusable_run", message, again))
    earlier = selection.healthy_in_order(chains[:-1], side.health_limit(suite.name))
    if not earlier:
        message = f"{gate.candidate_name} has no earlier healthy run of the same inputs to compare the newest with"
        return _refused(suite, Absent("missing_run", message, again))
    runs = [*(chain.last for chain in earlier), newest]
    *before, latest = map(side.measured, runs[:_OLDEST] + runs[_OLDEST:][-_NEWEST:])
    return Reruns(context_for(gate, suite, latest), before).examine()


def _examine_traffic(gate: GateInput, scorer: "TrafficScorer") -> Iterator[Examination]:
    chosen = [suite for suite in gate.suites if not suite.holdout]
    scorer.require_one_system([suite.name for suite in chosen])
    for suite in chosen:
        side, health = suite.candidate, scorer.side.health_limit(suite.name)
        if side.absent:
            yield _refused(suite, side.absent)
        elif side.suite and (run := shown_run(side.records, [side.suite], health)):
            yield examine_traffic(context_for(gate, suite, run), scorer.score(run))


def _compared(result: DriftResult, suite: DriftedSuite) -> str:
    first = short(suite.baseline_run or "")
    if not suite.candidate_run:
        return f"{result.records or 0:,} records against run {first}"
    when = (suite.candidate_created or "")[:16].replace("T", " ")
    others = f" and {len(suite.runs) - 2} more" if len(suite.runs) > 2 else ""
    return f"run {short(suite.candidate_run)} of {when} UTC against {first}{others}"


def _row(rule: RuleResult) -> list[str]:
    *cells, counts = rule_cells(rule.but(n=0))  # no value is a count out of n: the sides may differ in size
    return [styled(rule.verdict, "dim" if rule.advisory else rule.verdict), *cells, f"{rule.n:,}", counts]


def _suite_view(result: DriftResult, suite: DriftedSuite, most: int | None) -> Iterator[str]:
    label = suite_label(suite.suite, suite.holdout)
    yield from ("", f"{styled(label, 'bold')}  {styled(_compared(result, suite), 'dim')}")
    rules = [rule for rule in result.rules if rule.suite == label]
    crowded = most is not None and len(rules) > 2 * most
    shown = [rule for rule in rules if not (crowded and rule.slice and rule.verdict == "pass")]
    sides = ("earlier", "newest") if result.paired else ("suite", "traffic")
    yield from table([["", "rule", *sides, "change", "limit", "95% interval", "n", "cases"], *map(_row, shown)])
    if len(shown) < len(rules):
        yield f"  {len(rules) - len(shown)} more slices hold (--all shows them)"
    if suite.regressed:
        yield f"  worse than in the first run: {some(suite.regressed, most or len(suite.regressed))}"
    yield from (f"  not scored: {check} ({why})" for check, why in suite.not_scored.items())


def _view(result: DriftResult, everything: bool) -> Iterator[str]:
    most = None if everything else _MOST_SHOWN
    subject = f"{'re-runs of' if result.paired else 'live traffic against'} {result.revision} ({result.commit[:8]})"
    yield from (f"{styled(result.verdict.upper(), result.verdict)}  {subject}", result.method)
    yield from (line for suite in result.suites if suite.baseline_run for line in _suite_view(result, suite, most))
    sections = {
        "Reasons": [f"  {styled(item.level, item.level)} {item.code}: {item.message}" for item in result.reasons],
        "Notes": [f"  {note.message}" for note in result.notes],
        "Next": [f"  {step}" for step in result.next_commands],
    }
    for title, lines in sections.items():
        yield from ("", styled(title, "bold"), *at_most(lines, most, " (--all shows them)")) if lines else ()


@command(SUITES, _view)
def drift(
    revision: Annotated[str, o.argument("A revision, or the id of a run.")] = "HEAD",
    traffic: Annotated[Path | None, o.option("FILE", "Score this JSONL sample of live traffic instead.")] = None,
    suites: o.Suites = (),
    check: Annotated[Sequence[str], o.option("NAME", "Put traffic only to this check; may be repeated.")] = (),
    fields: o.LogFields = (),
    budget: o.Budget = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHash = (),
    offline: o.Offline = False,
) -> DriftResult:
    """Compare the newest re-run with earlier runs of the same inputs, or live traffic with the gated run.

    Exits 0 for pass, 1 for block, 3 for review and 4 for refused.

    Example: evreg drift HEAD
    """
    if traffic is None and revision.lower().endswith((".jsonl", ".ndjson")):
        traffic, revision = Path(revision), "HEAD"
    if not traffic and (check or fields or budget is not None):
        raise UsageError("--check, --field and --budget are for live traffic", fix="Add: --traffic FILE")
    if revision == WORKSPACE:
        raise UsageError("uncommitted work has no earlier runs", fix="To compare it, run: evreg gate workspace HEAD")
    sides = open_sides(Session(fetch=not offline), revision, revision, stage, suites, model_hashes)
    gate = GateLoader(sides).load()
    if not traffic:
        return decide(gate, [_examine_reruns(sides, gate, suite) for suite in gate.suites])
    from evreg.features.drift.traffic import TrafficScorer

    scorer = TrafficScorer(sides.candidate, traffic, o.pairs("--field", fields), check, budget)
    examinations = list(_examine_traffic(gate, scorer))
    return decide(gate, examinations, scorer.records)
