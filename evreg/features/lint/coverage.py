"""Map the work tree's cases across two labels, and check them against the risk register."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from pathlib import Path

from evreg.errors import UsageError, suggest
from evreg.features.lint.risks import RiskCoverage, cover_risks, read_risks, register_path
from evreg.features.lint.suite_cases import SuiteCase, all_cases, once_each
from evreg.models.base import Result
from evreg.models.suite import ALWAYS_SLICED, UNLABELLED, Case
from evreg.project.columns import ALIASES
from evreg.project.documents import read_file
from evreg.project.tables import squashed
from evreg.workflows.session import Session, working_project

DEFAULT_LABELS = ("category", "group")
MOST_CELLS = 10_000
CROWDED_TIMES, CROWDED_FROM = 3, 5
SUITE = "suite"

Counts = dict[str, dict[str, int]]


class CoverageCell(Result):
    row: str
    column: str
    cases: int


class Coverage(Result):
    suites: list[str]
    cases: int
    held_out: int  # left off the map
    rows: str
    columns: str
    counts: dict[str, dict[str, int]]
    empty: list[CoverageCell]
    crowded: list[CoverageCell]
    risk_register: str | None
    risks: list[RiskCoverage]
    uncovered_risks: list[str]


def label_named(name: str, cases: Sequence[SuiteCase]) -> str:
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


def count_cases(cases: Sequence[SuiteCase], rows: str, columns: str) -> Counts:
    """A case with several values of a label, such as tags, counts under each."""
    chosen = cases if SUITE in (rows, columns) else once_each(cases)
    found = Counter(cell for item in chosen for cell in product(_values(rows, *item), _values(columns, *item)))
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


def coverage(
    labels: Sequence[str] = (),
    *,
    suites: Collection[str] = (),
    risks: Path | None = None,
    holdout: bool = False,
) -> Coverage:
    """Held-out cases always count towards risks. They are on the map with `holdout`, or with that label as an axis."""
    if len(labels) > 2 or len(set(labels)) < len(labels):
        raise UsageError("a map needs two different labels", fix="For example: evreg coverage category language")
    session = Session()
    project = working_project(session)
    names = list(dict.fromkeys(suites or project.suite_paths))
    cases = all_cases(split.suite for name in names for split in project.splits(name).values())
    if not cases:
        raise UsageError("there are no cases to map", fix="A suite is defined in suites/NAME/suite.yaml.")
    axes = [label_named(label, cases) for label in labels]
    rows, columns, *_ = dict.fromkeys((*axes, *DEFAULT_LABELS))
    mapped = cases if holdout or "holdout" in axes else [item for item in cases if not item[1].holdout]
    counts = count_cases(mapped, rows, columns)
    register = str(risks) if risks else register_path(project)
    data = read_file(session.cwd / risks, risks) if risks else project.tree.read(register) if register else b""
    covered = cover_risks(read_risks(data, register) if register else (), cases, session.now.date())
    return Coverage(
        suites=names,
        cases=(shown := len(once_each(mapped))),
        held_out=len(once_each(cases)) - shown,
        rows=rows,
        columns=columns,
        counts=counts,
        empty=empty_cells(counts),
        crowded=crowded_cells(counts),
        risk_register=register,
        risks=covered,
        uncovered_risks=[risk.id for risk in covered if not risk.covered],
    )
