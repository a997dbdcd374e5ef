"""Where cases are, and where none are."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import product

from evreg.errors import UsageError, suggest
from evreg.features.lint.coverage_result import CoverageCell, Risk, RiskCoverage
from evreg.models.suite import ALWAYS_SLICED, UNLABELLED, Case, Suite
from evreg.project.columns import ALIASES
from evreg.project.tables import squashed

MOST_CELLS = 10_000
CROWDED_TIMES, CROWDED_FROM = 3, 5
SUITE = "suite"
_RISK_LABELS = ("tags", "risk", "risks", "category")

Placed = tuple[str, Case]  # with its suite's name
Counts = dict[str, dict[str, int]]


def placed_cases(suites: Iterable[Suite]) -> list[Placed]:
    return [(suite.name, case) for suite in suites for case in suite.cases.values()]


def once_each(cases: Iterable[Placed]) -> list[Placed]:
    """A case that several suites select from one file is one case."""
    return list({(case.where, case.id): (suite, case) for suite, case in cases}.values())


def label_named(name: str, cases: Sequence[Placed]) -> str:
    known = {SUITE, "holdout", "high_impact", *ALWAYS_SLICED, *(label for _, case in cases for label in case.labels)}
    spellings = {squashed(spelt): label for spelt, label in (*ALIASES.items(), *zip(known, known, strict=True))}
    if (label := name if name in known else spellings.get(squashed(name))) not in known:
        raise UsageError(f"no case has the label '{name}'", fix=suggest(name, known))
    return str(label)


def _values(label: str, suite: str, case: Case) -> set[str]:
    if label == SUITE and SUITE not in case.labels:
        return {suite}
    return set(case.slices(label))


def _ordered(values: Iterable[str]) -> list[str]:
    return sorted(set(values), key=lambda value: (value == UNLABELLED, value))


def count_cases(cases: Sequence[Placed], rows: str, columns: str) -> Counts:
    """A case with several values of a label, such as tags, counts under each."""
    chosen = cases if SUITE in (rows, columns) else once_each(cases)
    found = Counter(cell for placed in chosen for cell in product(_values(rows, *placed), _values(columns, *placed)))
    down, across = _ordered(row for row, _ in found), _ordered(column for _, column in found)
    if len(down) * len(across) > MOST_CELLS:
        raise UsageError(
            f"{rows} has {len(down):,} values and {columns} {len(across):,}, which makes over {MOST_CELLS:,} cells",
            fix="Choose labels with fewer values, or one suite with --suite.",
        )
    return {row: {column: found[row, column] for column in across} for row in down}


def _cells(counts: Counts) -> list[CoverageCell]:
    return [CoverageCell(row=row, column=column, cases=n) for row, line in counts.items() for column, n in line.items()]


def empty_cells(counts: Counts) -> list[CoverageCell]:
    """Nobody needs more unlabelled cases."""
    return [cell for cell in _cells(counts) if not cell.cases and UNLABELLED not in (cell.row, cell.column)]


def crowded_cells(counts: Counts) -> list[CoverageCell]:
    filled = [cell for cell in _cells(counts) if cell.cases]
    total, others = sum(cell.cases for cell in filled), len(filled) - 1
    crowded = (
        cell
        for cell in filled
        if others and cell.cases >= max(CROWDED_FROM, CROWDED_TIMES * (total - cell.cases) / others)
    )
    return sorted(crowded, key=lambda cell: -cell.cases)


def _by_named_risk(cases: Sequence[Placed]) -> Mapping[str, list[Placed]]:
    named: dict[str, list[Placed]] = {}
    for suite, case in cases:
        for value in {value.casefold() for label in _RISK_LABELS for value in case.values(label)}:
            named.setdefault(value, []).append((suite, case))
    return named


def cover_risks(risks: Sequence[Risk], cases: Sequence[Placed], today: date) -> list[RiskCoverage]:
    """A challenge case or a known failure stops no change, so it covers nothing."""
    named, found = _by_named_risk(cases) if risks else {}, []
    for risk in risks:
        matching = (
            [item for item in cases if item[1].matches(risk.where)] if risk.where else named.get(risk.id.casefold())
        )
        chosen = once_each(item for item in matching or () if not risk.suites or item[0] in risk.suites)
        gating = sum(case.is_ruled(today) for _, case in chosen)
        found.append(
            RiskCoverage(
                id=risk.id,
                description=risk.title or risk.description,
                severity=risk.severity,
                cases=len(chosen),
                gating=gating,
                min_cases=risk.min_cases,
                covered=gating >= risk.min_cases,
            )
        )
    return found
