"""The data of a suite's case table, which the page's script filters and draws."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup

from evreg.features.audit.cards.wording import reading
from evreg.models.outcomes import Sample
from evreg.models.suite import ALWAYS_SLICED
from evreg.render.html import script_data
from evreg.stats.columns import clears
from evreg.web.matrices import Answers
from evreg.web.texts import case_fields, sample_texts
from evreg.web.views import RunView, SuiteView

MOST_CASES = 20_000
MOST_TEXT = 60_000_000  # characters in one suite's table
STATUSES = ("regressed", "errored", "failed", "improved", "passed")  # in the table's order
Row = dict[str, Any]


@dataclass(frozen=True)
class CaseTable:
    rows: list[Markup]  # each as JSON
    counts: dict[str, int]  # by status
    answers: Answers
    notes: list[str]


def case_filter(suite: str, /, **filters: str) -> str:
    """The address, within a page, of a suite's case table with these filters set."""
    settings = {f"{suite}.{name}": value for name, value in filters.items() if value}
    return "#" + urlencode({"suite": suite} | settings, errors="backslashreplace")


def scores_of(sample: Sample, marks: Mapping[str, float]) -> list[tuple[str, str, bool]]:
    """Each check, its score in words, and whether that passes."""
    return [
        (check, str(score) if isinstance(score, str) else f"{score:.3g}", clears(score, marks[check]))
        for check, score in sample.scores.items()
    ]


def _sample(sample: Sample, marks: Mapping[str, float]) -> Row:
    spent = {"latency_p50": sample.latency_ms, "cost_per_task": sample.cost, "tokens_per_task": sample.tokens}
    amounts = [reading(metric, amount) for metric, amount in spent.items() if amount is not None]
    optional = {"spent": " · ".join(amounts), "error": sample.error}
    return {"scores": scores_of(sample, marks)} | {name: value for name, value in optional.items() if value}


def _statuses(view: SuiteView) -> dict[str, tuple[str, ...]]:
    """For each case, those that hold."""
    marks, regressed, improved = view.candidate.measured.suite.pass_marks, view.regressed, view.improved
    passing, errors = (view.columns.of(metric, marks) for metric in ("pass_rate", "error_rate"))
    failed = {case for case, cell in passing.items() if cell.value != 1}
    named = cache(lambda *holds: tuple(compress(STATUSES, holds)))
    return {
        case: named(case in regressed, cell.errored, case in failed, case in improved, case not in failed)
        for case, cell in errors.items()
    }


def _row(view: SuiteView, case: str, status: Sequence[str]) -> Row:
    """As yet without slices and samples."""
    row: Row = {"id": case, "status": status, "slices": [], "sides": []}
    row["marks"] = ["not gated"] if case in view.ungated else []
    if view.pairing:
        row |= {"regressed": view.regressed.get(case, ()), "improved": view.improved.get(case, ())}
        if case not in view.pairing.cases:
            row["marks"].append("edited" if case in view.pairing.baseline.results else "new")
        if case in view.regressed_elsewhere:
            row["note"] = "It regressed in another run of the same inputs. The gate counts them all."
    return row


def _add_side(rows: Mapping[str, Row], side: RunView, answers: Answers | None) -> None:
    suite, results = side.measured.suite, side.measured.results
    marks, left_out = suite.pass_marks, {"id", *ALWAYS_SLICED, *suite.slices}
    for case, row in rows.items():
        row["sides"].append({"samples": [_sample(sample, marks) for sample in results.get(case, ())]})
    for evidence in side.evidence:
        if answers:
            answers.add(evidence)
        if row := rows.get(evidence["id"], {}):
            first, own = row["sides"][0], row["sides"][-1]
            own["samples"][evidence["repeat"]] |= sample_texts(evidence)
            # The candidate has its own copy of the case only where that differs from the baseline's.
            if (fields := case_fields(evidence["case"], left_out)) != first.get("case"):
                own["case"] = fields


def _within_limit(rows: Iterable[Row]) -> tuple[list[Markup], int]:
    """Each row as JSON, and how many of them had to lose their text."""
    written, room, dropped = [], MOST_TEXT, 0
    for row in rows:
        if len(data := script_data(row)) > room:
            sides = [{"samples": [{"scores": item["scores"]} for item in side["samples"]]} for side in row["sides"]]
            data, dropped = script_data(row | {"sides": sides}), dropped + 1
        else:
            room -= len(data)
        written.append(data)
    return written, dropped


def case_table(view: SuiteView) -> CaseTable:
    suite, statuses, notes = view.candidate.measured.suite, _statuses(view), []
    worst = sorted(statuses, key=lambda c: (STATUSES.index(statuses[c][0]), suite.cases[c].group != "safety", c))
    rows, answers = {case: _row(view, case, statuses[case]) for case in worst[:MOST_CASES]}, Answers(suite)
    for label, members in view.slices.items():
        for case in filter(rows.__contains__, members):
            rows[case]["slices"].append(label)
    for side in view.sides:
        _add_side(rows, side, answers if side is view.candidate else None)
    written, dropped = _within_limit(rows.values())
    if dropped:
        notes.append(f"To keep the page small, {dropped:,} cases have scores only. Each has its text in `evreg view`.")
    if len(worst) > MOST_CASES:
        notes.append(f"Only the worst {MOST_CASES:,} of {len(worst):,} cases are listed. `evreg export` has them all.")
    counts = Counter(chain.from_iterable(statuses.values()))
    return CaseTable(written, {status: counts[status] for status in STATUSES if counts[status]}, answers, notes)
