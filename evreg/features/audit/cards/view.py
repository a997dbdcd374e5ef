"""What `trace` returns, and how a terminal shows it."""

from collections.abc import Iterator, Sequence
from typing import Literal

from evreg.describe import count, some
from evreg.features.audit.cards.citations import Uncited
from evreg.features.audit.cards.wording import reading, span
from evreg.hashing import short
from evreg.models.base import Result
from evreg.models.suite import suite_label
from evreg.models.trail import RunTrail, Signature
from evreg.render.escape import printable_lines
from evreg.render.text import at_most, labelled, styled, table

_MOST_UNCITED = 20
_MOST_CASES = 8


class JudgeTrail(Result):
    check: str
    model: str
    instrument: str
    rubric: str
    rubric_version: str
    rubric_hash: str
    calibration: str | None
    agreement: str
    newer_calibration: str | None = None


class OtherRun(Result):
    id: str
    purpose: str
    environment: str
    created: str
    error_rate: float
    value: float | None


class TracedRun(RunTrail):
    commit_note: str
    current: bool  # whether HEAD has its inputs
    evidence: Literal["checked", "damaged", "unavailable", "held_out", "purged", "none"]
    evidence_note: str


class TracedClaim(Result):
    citation: str
    line: int | None = None
    run: str | None = None
    commit: str | None = None
    suite: str | None = None
    suite_hash: str | None = None
    model_hash: str | None = None
    metric: str | None = None
    slice: str = ""
    value: float | None = None
    n: int | None = None
    interval: tuple[float, float] | None = None
    verified: bool = False
    problems: list[str] = []
    notes: list[str] = []
    judges: list[JudgeTrail] = []
    other_runs: list[OtherRun] = []
    short_of_best: int = 0  # how many cases kept the number from its best value
    cases: dict[str, float | None] = {}  # worst first


class Trace(Result):
    subject: str
    verified: bool
    claims: list[TracedClaim]
    runs: list[TracedRun] = []
    problems: list[str] = []  # those of the card as a whole
    uncited: list[Uncited] = []

    @property
    def exit_code(self) -> int:
        return 0 if self.verified else 1


def signed_by(item: Signature) -> str:
    if item.signers:
        return f"signed by {', '.join(item.signers)}"
    return "signed by a key that allowed_signers did not list at the time" if item.signed else "unsigned"


def _decisions(trail: TracedRun) -> Iterator[tuple[str, str]]:
    for verdict in trail.verdicts:
        codes = sorted({reason.code for reason in verdict.reasons})
        outcome = verdict.verdict + (" (overridden)" if verdict.overridden else "")
        outcome += f" (only {', '.join(verdict.only)})" if verdict.only else ""
        reasons = f", for {', '.join(codes)}" if codes else ""
        against = "alone" if verdict.baseline == verdict.commit else f"against {verdict.baseline[:8]}"
        sides = f"{verdict.commit[:8]} {against}, at {verdict.stage}"
        yield "gate", f"{outcome} for {sides}, on {verdict.created[:10]}{reasons}; {signed_by(verdict)}"
    if not trail.verdicts:
        yield "gate", "no verdict was recorded"
    for item in trail.approvals:
        behalf = f" for {item.on_behalf_of}" if item.on_behalf_of else ""
        what = f"{short(item.id)} of {item.commit[:8]} on {item.created[:10]}"
        yield "override" if item.override else "approval", f"{what}: {item.reason} ({signed_by(item)}{behalf})"
    for move in trail.promotions:
        version = f" as {move.version}" if move.version else ""
        period = f"from {move.created[:10]}" + (f" to {move.until[:10]}" if move.until else " until now")
        by = signed_by(move) if move.signed else f"by {move.author}, unsigned"
        name = "promotion" if move.action == "promote" else "rollback"
        yield name, f"{short(move.id)}: {move.commit[:8]} in {move.alias}{version}, {period}; {by}"


def _facts(trail: TracedRun, claims: Sequence[TracedClaim]) -> Iterator[tuple[str, str]]:
    served = f", served as {', '.join(trail.served_models)}" if trail.served_models else ""
    yield "commit", f"{trail.commit}, {trail.commit_note}"
    yield "today", "HEAD has the same inputs" if trail.current else "HEAD has other inputs, so this is not about HEAD"
    yield "suite", short(trail.suite_hash) + (f", version {trail.suite_version}" if trail.suite_version else "")
    yield "model", f"{short(trail.model_hash)}, {trail.model.id or 'unnamed'}{served}"
    made = f"{trail.created[:16].replace('T', ' ')} UTC by {trail.author} in {trail.environment}"
    yield "made", f"{made}; {signed_by(trail)}" + (f"; {trail.ci_url}" if trail.ci_url else "")
    if trail.imported_from:
        yield "imported", f"from {trail.imported_from}; evreg did not see the model answer"
    origins = [short(name) + ("" if shared else " (never shared)") for name, shared in trail.reused_from.items()]
    yield "reused", f"outputs or replies of run {some(origins)}" if origins else ""
    for judge in dict.fromkeys(judge for claim in claims for judge in claim.judges):
        version = f" version {judge.rubric_version}" if judge.rubric_version else ""
        rubric = f"{judge.rubric}{version} (rubric and prompt {short(judge.rubric_hash)})"
        yield "judge", f"{judge.check}: {judge.model or 'unnamed'} with {rubric}"
        cited = f"{short(judge.calibration)}: {judge.agreement}" if judge.calibration else "none is cited"
        newer = f"; the newest is {short(judge.newer_calibration)}" if judge.newer_calibration else ""
        yield "calibration", cited + newer
    yield from _decisions(trail)
    if trail.definitions:
        yield "kept", f"{some(sorted(trail.definitions))} (--all prints them)"
    yield "evidence", trail.evidence_note
    others = {other.id: other for claim in claims for other in claim.other_runs}.values()
    listed = [f"{short(other.id)} ({other.purpose}, {other.environment}, {other.created[:10]})" for other in others]
    yield "other runs", some(listed) or "none of the same inputs"


def _other_reading(metric: str, other: OtherRun) -> str:
    """Errors count as 0, so an outage would otherwise read as a run that contradicts the card."""
    return reading(metric, other.value) + (f" ({other.error_rate:.0%} errored)" if other.error_rate else "")


def _claim_rows(claims: Sequence[TracedClaim]) -> list[list[str]]:
    lines: dict[tuple[str, bool], list[TracedClaim]] = {}
    for claim in claims:
        lines.setdefault((claim.citation, claim.verified), []).append(claim)
    rows = [["", "claim", "recomputed", "95% interval", "cases", "other runs gave", "line"]]
    for first, *rest in lines.values():
        metric, known = first.metric or "", first.value is not None
        rows.append(
            [
                styled("verified", "pass") if first.verified else styled("FAILED", "block"),
                first.citation,
                reading(metric, first.value) if known else "",
                span(metric, first.interval) if known else "",
                str(first.n or ""),
                some([_other_reading(metric, other) for other in first.other_runs]),
                ", ".join(str(claim.line) for claim in (first, *rest) if claim.line),
            ]
        )
    return rows


def _cases(claim: TracedClaim, everything: bool) -> Iterator[str]:
    shown = list(claim.cases.items())[: None if everything else min(claim.short_of_best or _MOST_CASES, _MOST_CASES)]
    if not shown:
        return
    fell_short = f"{claim.short_of_best:,} of {claim.n:,} fell short; " if claim.short_of_best else ""
    yield ""
    yield f"  The cases behind {claim.citation} ({fell_short}worst first)"
    rows = ([case, reading(claim.metric or "", value)] for case, value in shown)
    yield from table([["case", "value"], *rows], "    ")
    yield f"  See one in full: evreg show {short(claim.run or '')} --case ID"


def _run(trail: TracedRun, claims: Sequence[TracedClaim], everything: bool, alone: bool) -> Iterator[str]:
    yield from ("", f"{styled(suite_label(trail.suite, trail.holdout), 'bold')}  run {trail.id}")
    yield from labelled(_facts(trail, claims))
    yield from ("", *table(_claim_rows(claims)))
    yield from dict.fromkeys(f"  note: {note}" for claim in claims for note in claim.notes)
    for claim in {claim.citation: claim for claim in claims}.values() if everything or alone else ():
        yield from _cases(claim, everything)
    for path, text in trail.definitions.items() if everything else ():
        yield from ("", f"  {styled(path, 'dim')}", *printable_lines(text.rstrip(), "    | "))


def trace_view(result: Trace, everything: bool) -> Iterator[str]:
    failed = [claim for claim in result.claims if not claim.verified]
    heading = styled("VERIFIED", "pass") if result.verified else styled("FAILED", "block")
    tally = f"{len(result.claims) - len(failed):,} of {count(len(result.claims), 'claim')} verified"
    yield f"{heading}  {result.subject}: {tally}"
    for claim in failed:
        place = f"line {claim.line}: " if claim.line else ""
        yield from (f"  {place}{claim.citation}: {problem}" for problem in claim.problems)
    yield from (f"  {problem}" for problem in result.problems)
    for trail in result.runs:
        claims = [claim for claim in result.claims if claim.run == trail.id]
        yield from _run(trail, claims, everything, len(result.claims) == 1)
    if result.uncited:
        listed = [f"  line {item.line}: {item.number}  ({item.context})" for item in result.uncited]
        yield from ("", styled("Numbers that cite nothing", "review"))
        yield from at_most(listed, None if everything else _MOST_UNCITED, " (--all shows them)")
    if result.verified and len(result.claims) > 1 and not everything:
        yield from ("", f"See the cases behind one: evreg trace {result.claims[0].citation}")
