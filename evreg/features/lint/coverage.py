"""`evreg coverage`: the work tree's cases mapped across two labels, and checked against the risk register."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated

from pydantic import Field

from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.describe import count
from evreg.errors import UsageError, suggest
from evreg.features.lint.risks import RiskCoverage, SuiteCase, cases_of, cover_risks, once_each, register_of
from evreg.models.base import Result
from evreg.models.outcomes import one_line
from evreg.models.suite import ALWAYS_SLICED, UNLABELLED, Case
from evreg.project.columns import ALIASES
from evreg.project.tables import squashed
from evreg.render.text import at_most, styled, table
from evreg.workflows.session import Session, working_project

DEFAULT_LABELS = ("category", "group")
MOST_CELLS = 10_000
CROWDED_TIMES, CROWDED_FROM = 3, 5
SUITE = "suite"
_MOST_ROWS, _MOST_COLUMNS, _MOST_LISTED = 40, 10, 8
_SEE_ALL = " (--all shows them)"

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
    counts: Counts
    empty: list[CoverageCell]
    crowded: list[CoverageCell]
    risk_register: str | None
    risks: list[RiskCoverage]
    uncovered_risks: list[str]
    exit_code: int = Field(exclude=True)


def _label_named(name: str, cases: Sequence[SuiteCase]) -> str:
    known = {SUITE, "holdout", "high_impact", *ALWAYS_SLICED, *(label for _, case in cases for label in case.labels)}
    spellings = {squashed(spelt): label for spelt, label in (*ALIASES.items(), *zip(known, known, strict=True))}
    if (label := name if name in known else spellings.get(squashed(name))) not in known:
        raise UsageError(f"no case has the label '{name}'", fix=suggest(name, known))
    return str(label)


def _values(label: str, suite: str, case: Case) -> set[str]:
    return {suite} if label == SUITE and SUITE not in case.labels else set(case.slices(label))


def _ordered(values: Iterable[str]) -> list[str]:
    return sorted(set(values), key=lambda value: (value == UNLABELLED, value))


def _count_cases(cases: Sequence[SuiteCase], rows: str, columns: str) -> Counts:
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


def _crowded(filled: Sequence[CoverageCell]) -> list[CoverageCell]:
    """The cells that hold several times the mean of the others."""
    total, others = sum(cell.cases for cell in filled), len(filled) - 1
    large = (cell for cell in filled if others and cell.cases >= CROWDED_FROM)
    crowded = (cell for cell in large if cell.cases >= CROWDED_TIMES * (total - cell.cases) / others)
    return sorted(crowded, key=lambda cell: -cell.cases)


def _map(result: Coverage, everything: bool) -> Iterator[str]:
    crowded = {(cell.row, cell.column) for cell in result.crowded}
    columns = list(next(iter(result.counts.values()), {}))
    shown = columns if everything else columns[:_MOST_COLUMNS]

    def cell(row: str, column: str) -> str:
        cases = result.counts[row][column]
        return styled(f"{cases:,}*", "review") if (row, column) in crowded else f"{cases:,}" if cases else "-"

    header = [f"{result.rows} \\ {result.columns}", *(one_line(column, 24) for column in shown)]
    rows = ([one_line(row, 40), *(cell(row, column) for column in shown)] for row in result.counts)
    yield from at_most(table([header, *rows]), None if everything else _MOST_ROWS, _SEE_ALL)
    if len(shown) < len(columns):
        yield f"  … and {count(len(columns) - len(shown), 'more column')}{_SEE_ALL}"


def _risk_row(risk: RiskCoverage) -> list[str]:
    cases = count(risk.gating, "case") + (f" of {risk.min_cases}" if risk.gating < risk.min_cases > 1 else "")
    idle = f", {risk.cases - risk.gating} that no rule applies to" if risk.cases > risk.gating else ""
    status = styled("covered", "pass") if risk.covered else styled("uncovered", "block")
    return [status, risk.id, risk.severity, cases + idle, one_line(risk.description, 70)]


def _view(result: Coverage, everything: bool) -> Iterator[str]:
    held = f"; {result.held_out:,} more held out (--holdout maps them)" if result.held_out else ""
    yield from (f"{count(result.cases, 'case')} in {', '.join(result.suites)}{held}", "")
    yield from _map(result, everything)
    for title, cells in (("Empty", result.empty), ("Crowded*", result.crowded)):
        if lines := [f"  {one_line(cell.row, 60)} / {one_line(cell.column, 60)}" for cell in cells]:
            yield from ("", styled(f"{title} ({len(cells):,})", "bold"))
            yield from at_most(lines, None if everything else _MOST_LISTED, _SEE_ALL)
    if result.risk_register:
        title = f"Risks: {len(result.uncovered_risks)} of {len(result.risks)} uncovered ({result.risk_register})"
        yield from ("", styled(title, "bold"))
        risks = sorted(result.risks, key=lambda risk: risk.covered)
        yield from table([["", "risk", "severity", "cases", ""], *map(_risk_row, risks)])


@command(SUITES, _view)
def coverage(
    labels: Annotated[Sequence[str], o.argument("The labels of the rows and columns.", unset="category group")] = (),
    suites: o.Suites = (),
    risks: Annotated[Path | None, o.option("FILE", "The risk register.", unset="suites/risks.yaml")] = None,
    holdout: Annotated[bool, o.flag("Put held-out cases on the map too.")] = False,
    strict: Annotated[bool, o.flag("Exit 1 if a risk is uncovered.")] = False,
) -> Coverage:
    """Map cases across two labels, with empty and crowded cells, and list the risks that no case covers.

    Example: evreg coverage category language
    """
    labels = [label.strip() for written in labels for label in written.split(",")]
    if len(labels) > 2 or len(set(labels)) < len(labels):
        raise UsageError("a map needs two different labels", fix="For example: evreg coverage category language")
    session = Session()
    project = working_project(session)
    names = list(dict.fromkeys(suites or project.suite_paths))
    if not (cases := cases_of(split.suite for name in names for split in project.splits(name).values())):
        raise UsageError("there are no cases to map", fix="A suite is defined in suites/NAME/suite.yaml.")
    axes = [_label_named(label, cases) for label in labels]
    rows, columns, *_ = dict.fromkeys((*axes, *DEFAULT_LABELS))
    # Held-out cases always count towards risks, but are on the map only when asked for.
    mapped = cases if holdout or "holdout" in axes else [item for item in cases if not item[1].holdout]
    counts = _count_cases(mapped, rows, columns)
    cells = [CoverageCell(row=row, column=column, cases=n) for row in counts for column, n in counts[row].items()]
    register, listed = register_of(project, risks)
    covered = list(cover_risks(listed, cases, session.now.date()))
    return Coverage(
        suites=names,
        cases=(shown := len(once_each(mapped))),
        held_out=len(once_each(cases)) - shown,
        rows=rows,
        columns=columns,
        counts=counts,
        # Nobody needs more unlabelled cases.
        empty=[cell for cell in cells if not cell.cases and UNLABELLED not in (cell.row, cell.column)],
        crowded=_crowded([cell for cell in cells if cell.cases]),
        risk_register=register,
        risks=covered,
        uncovered_risks=(uncovered := [risk.id for risk in covered if not risk.covered]),
        exit_code=int(strict and bool(uncovered)),
    )
