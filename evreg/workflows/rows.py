"""Recorded results as rows, for Python."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from evreg.collector import rare_collections
from evreg.errors import UsageError
from evreg.gating.pairing import Pairing
from evreg.ledger.contents import read_measured
from evreg.models.base import text_or_json
from evreg.models.facts import Measured
from evreg.models.outcomes import Evidence, Unscored
from evreg.models.records import Run, Stored
from evreg.models.rows import Rows
from evreg.stats.columns import clears
from evreg.workflows.outputs import runs_of, why_scores_only
from evreg.workflows.session import Folder, Session


class ScoreRow(NamedTuple):
    """One check of one repeat of one case. The fields from `input` on are None where the text is not at hand."""

    run: str
    suite: str
    case: str
    repeat: int
    group: str
    category: str | None
    check: str
    score: float  # 0 unless the status is "scored", as in the metrics
    passed: bool
    status: str  # "scored", "error", "uncertain" or "skipped"
    error: str | None
    latency_ms: float | None
    cost: float | None
    tokens: int | None
    input: str | None
    expected: str | None
    output: str | None
    message: str | None


class ChangeRow(NamedTuple):
    """One metric of one case on both sides, as the mean of its repeats."""

    suite: str
    case: str
    group: str
    category: str | None
    metric: str
    baseline: float
    candidate: float
    delta: float


def as_cell(value: Any) -> str | None:
    """One type for a whole column: whatever is not text is written as JSON."""
    return None if value is None else text_or_json(value)


def _texts(row: Evidence) -> tuple[tuple[str | None, ...], dict[str, str | None]]:
    case, output = row["case"], row["output"] or {}
    asked = next((case[name] for name in ("input", "messages", "turns") if name in case), None)
    failure = row["error"] and row["error"]["message"]
    messages = {name: failure or check.get("message") for name, check in row["checks"].items()}
    return tuple(map(as_cell, (asked, case.get("expected"), output.get("text")))), messages


def score_rows(session: Session, stored: Stored[Run], *, text: bool = True, reveal: bool = False) -> Iterator[ScoreRow]:
    run = read_measured(session.ledger, stored)
    suite, marks = run.suite, run.suite.pass_marks
    rows = session.evidence.rows(stored) if text and not why_scores_only(session, stored, reveal) else ()
    texts = {(row["id"], row["repeat"]): _texts(row) for row in rows}
    for name, samples in run.results.items():
        case = suite.cases[name]
        labels = case.group, as_cell(case.labels.get("category"))
        for repeat, sample in enumerate(samples):
            shown, messages = texts.get((name, repeat), ((None, None, None), {}))
            amounts = sample.error, sample.latency_ms, sample.cost, sample.tokens
            for check, score in sample.scores.items():
                value, status = (0.0, str(score)) if isinstance(score, Unscored) else (score, "scored")
                outcome = check, value, clears(score, marks[check]), status
                yield ScoreRow._make(
                    (run.id, suite.label, name, repeat, *labels, *outcome, *amounts, *shown, messages.get(check))
                )


@rare_collections()
def read_run(
    name: str = "HEAD",
    *,
    suite: str | None = None,
    text: bool = True,
    reveal: bool = False,
    cwd: Folder = None,
    offline: bool = False,
) -> Rows[ScoreRow]:
    """Every score of a run, or of a revision's runs. Held-out cases have their text only with `reveal`."""
    session = Session(cwd, fetch=not offline)
    runs, _ = runs_of(session, name, suite)
    return Rows(row for stored in runs for row in score_rows(session, stored, text=text, reveal=reveal))


def _change_rows(candidate: Measured, baseline: Measured) -> Iterator[ChangeRow]:
    pairing = Pairing(candidate, baseline)
    for metric in ("pass_rate", *pairing.checks):
        for pair in pairing.paired(metric, pairing.cases).pairs:
            case, values = pairing.cases[pair.id], (pair.before.value, pair.after.value, pair.change)
            labels = case.group, as_cell(case.labels.get("category"))
            yield ChangeRow._make((candidate.suite.label, case.id, *labels, metric, *values))


@rare_collections()
def read_comparison(
    candidate: str = "HEAD",
    baseline: str | None = None,
    *,
    suite: str | None = None,
    cwd: Folder = None,
    offline: bool = False,
) -> Rows[ChangeRow]:
    """The cases and checks that two revisions or runs share, side by side."""
    session = Session(cwd, fetch=not offline)
    baseline = baseline or session.history.default_branch()
    new, old = (
        {stored.record.label: read_measured(session.ledger, stored) for stored in runs_of(session, name, suite)[0]}
        for name in (candidate, baseline)
    )
    if not (rows := Rows(row for label in new if label in old for row in _change_rows(new[label], old[label]))):
        raise UsageError(
            f"{candidate} and {baseline} share no case that was scored in the same way",
            fix=f"See what changed with: evreg diff {candidate} {baseline}",
        )
    return rows
