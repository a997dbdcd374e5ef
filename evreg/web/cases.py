"""The case table's data. Every value is made text here, and the page's script only ever shows it as text."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from evreg.features.audit.cards.wording import reading
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import Evidence, Sample
from evreg.models.suite import ALWAYS_SLICED
from evreg.stats.columns import passes
from evreg.stats.summary import reported_slices
from evreg.web.content import Shown, SuiteView
from evreg.web.matrices import Answers

MOST_CASES = 20_000
MOST_CHARACTERS = 20_000  # of one field
MOST_TEXT = 60_000_000  # characters in one suite's table
# The table's order, and the filter's.
STATUSES = ("regressed", "errored", "failed", "improved", "passed")
_SHOWN_APART = ("text", "trace", "cost", "usage", "latency_ms")


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str) and 80 < len(text) <= MOST_CHARACTERS:
        text = json.dumps(value, ensure_ascii=False, indent=1)
    cut = len(text) - MOST_CHARACTERS
    return text if cut <= 0 else f"{text[:MOST_CHARACTERS]}… [{cut:,} more characters]"


def _call(call: Any) -> list[str]:
    if not isinstance(call, dict):
        return ["", _text(call), ""]
    return [_text(call.get(part, "")) for part in ("name", "arguments", "result")]


def _said(row: Evidence) -> dict[str, Any]:
    output, error = row["output"] or {}, row["error"]
    trace = output.get("trace")
    # A replayed row keeps the column that its text was read from.
    more = {name: value for name, value in output.items() if name not in _SHOWN_APART and value != output.get("text")}
    reasons = (
        (name, check.get("message") or check.get("details", {}).get("reason")) for name, check in row["checks"].items()
    )
    said = {
        "text": _text(output["text"]) if "text" in output else None,
        "error": error and _text(f"{error['kind']}: {error['message']}"),
        "why": [[name, _text(reason)] for name, reason in reasons if reason],
        "trace": list(map(_call, trace if isinstance(trace, list) else [trace] if trace else [])),
        "more": [[name, _text(value)] for name, value in more.items()],
    }
    return {name: value for name, value in said.items() if value or value == ""}


def _scored(sample: Sample, marks: Mapping[str, float]) -> dict[str, Any]:
    scores = [
        [
            name,
            str(score) if isinstance(score, str) else f"{score:.3g}",
            not isinstance(score, str) and score >= marks[name] - EPSILON,
        ]
        for name, score in sample.scores.items()
    ]
    spent = {"latency_p50": sample.latency_ms, "cost_per_task": sample.cost, "tokens_per_task": sample.tokens}
    amounts = [reading(metric, amount) for metric, amount in spent.items() if amount is not None]
    optional = {"spent": " · ".join(amounts), "error": sample.error}
    return {"scores": scores} | {name: value for name, value in optional.items() if value}


def _moves(view: SuiteView) -> dict[str, set[str]]:
    """Where the gate would compare a case, whether any check of it got worse or better."""
    moves: dict[str, set[str]] = {}
    if pairing := view.pairing:
        for pair in (pair for check in pairing.checks for pair in pairing.paired(check, pairing.cases).pairs):
            if abs(pair.change) > EPSILON:
                moves.setdefault(pair.id, set()).add("regressed" if pair.change < 0 else "improved")
    return moves


def _statuses(view: SuiteView) -> Iterator[tuple[str, list[str]]]:
    measured, moves = view.candidate.measured, _moves(view)
    marks = measured.suite.pass_marks
    for case, samples in measured.results.items():
        found = {*moves.get(case, ()), "passed" if all(passes(item, marks) for item in samples) else "failed"}
        found |= {"errored"} if any(item.errored for item in samples) else set()
        yield case, [status for status in STATUSES if status in found]


@dataclass(frozen=True)
class CaseTable:
    rows: list[dict[str, Any]]
    counts: dict[str, int]
    slices: list[str]
    answers: Answers
    notes: list[str]


def _fill(rows: Mapping[str, dict[str, Any]], side: Shown, answers: Answers | None) -> None:
    """Add one side's samples. `answers` is given for the candidate, whose wording of the case is the one shown."""
    measured, marks = side.measured, side.measured.suite.pass_marks
    for case, row in rows.items():
        row["sides"].append([_scored(sample, marks) for sample in measured.results.get(case, ())])
    for item in side.evidence:
        if answers:
            answers.add(item)
        if found := rows.get(item["id"]):
            found["sides"][-1][item["repeat"]] |= _said(item)
            if answers:
                own = (field for field in item["case"].items() if field[0] not in ("id", *ALWAYS_SLICED))
                found["case"] = [
                    [name, _text(value)] for name, value in sorted(own, key=lambda field: field[0] != "input")
                ]


def _within_budget(rows: list[dict[str, Any]]) -> Iterator[str]:
    spent = 0
    for kept, row in enumerate(rows):
        if (spent := spent + len(json.dumps(row, ensure_ascii=False))) > MOST_TEXT:
            for rest in rows[kept:]:
                rest.pop("case", None)
                rest["sides"] = [[{"scores": sample["scores"]} for sample in side] for side in rest["sides"]]
            yield f"To keep the page small, only the first {kept:,} cases have their text. `evreg export` has it all."
            return


def case_table(view: SuiteView) -> CaseTable:
    suite, statuses = view.candidate.measured.suite, dict(_statuses(view))
    order = sorted(
        statuses, key=lambda case: (STATUSES.index(statuses[case][0]), suite.cases[case].group != "safety", case)
    )
    rows: dict[str, dict[str, Any]] = {
        case: {"id": case, "status": statuses[case], "labels": [], "sides": []} for case in order[:MOST_CASES]
    }
    slices = reported_slices(suite)
    for label, case in ((label, case) for label, ids in slices.items() for case in ids if case in rows):
        rows[case]["labels"].append(label)
    if view.pairing:
        for case in rows.keys() - view.pairing.cases.keys():
            rows[case]["unpaired"] = "edited" if case in view.pairing.baseline.results else "new"
    answers = Answers(suite)
    for side in view.sides:
        _fill(rows, side, answers if side is view.candidate else None)
    listed = list(rows.values())
    notes = list(_within_budget(listed))
    if len(order) > MOST_CASES:
        notes.append(f"Only the worst {MOST_CASES:,} of {len(order):,} cases are listed. `evreg export` has them all.")
    counts = Counter(status for found in statuses.values() for status in found)
    return CaseTable(listed, {name: counts[name] for name in STATUSES if counts[name]}, list(slices), answers, notes)
