"""A map of cases, and the risks that they leave open."""

from collections.abc import Iterator, Sequence

from evreg.describe import count
from evreg.features.lint.coverage import Coverage, CoverageCell
from evreg.features.lint.risks import RiskCoverage
from evreg.models.outcomes import one_line
from evreg.render.escape import printable
from evreg.render.text import at_most, styled, table

_MOST_ROWS, _MOST_COLUMNS, _MOST_CELLS = 40, 10, 8
_SEE_ALL = " (--all shows them)"


def _map(result: Coverage, everything: bool) -> Iterator[str]:
    crowded = {(cell.row, cell.column) for cell in result.crowded}
    columns = list(next(iter(result.counts.values()), {}))
    shown = columns if everything else columns[:_MOST_COLUMNS]

    def cell(row: str, column: str) -> str:
        cases = result.counts[row][column]
        return styled(f"{cases:,}*", "review") if (row, column) in crowded else f"{cases:,}" if cases else "-"

    header = [printable(f"{result.rows} \\ {result.columns}"), *(printable(one_line(column, 24)) for column in shown)]
    rows = ([printable(one_line(row, 40)), *(cell(row, column) for column in shown)] for row in result.counts)
    yield from at_most(table([header, *rows]), None if everything else _MOST_ROWS, _SEE_ALL)
    if len(shown) < len(columns):
        yield f"  … and {count(len(columns) - len(shown), 'more column')}{_SEE_ALL}"


def _cells(title: str, cells: Sequence[CoverageCell], everything: bool) -> Iterator[str]:
    if cells:
        lines = [printable(f"  {one_line(cell.row, 60)} / {one_line(cell.column, 60)}") for cell in cells]
        yield from ("", styled(f"{title} ({len(cells):,})", "bold"))
        yield from at_most(lines, None if everything else _MOST_CELLS, _SEE_ALL)


def _risk(risk: RiskCoverage) -> list[str]:
    cases = count(risk.gating, "case") + (f" of {risk.min_cases}" if risk.gating < risk.min_cases > 1 else "")
    idle = f", {risk.cases - risk.gating} that no rule applies to" if risk.cases > risk.gating else ""
    status = styled("covered", "pass") if risk.covered else styled("uncovered", "block")
    return [
        status,
        printable(risk.id),
        printable(risk.severity),
        cases + idle,
        printable(one_line(risk.description, 70)),
    ]


def render_coverage(result: Coverage, *, everything: bool = False) -> str:
    held = f"; {result.held_out:,} more held out (--holdout maps them)" if result.held_out else ""
    lines = [
        printable(f"{count(result.cases, 'case')} in {', '.join(result.suites)}{held}"),
        "",
        *_map(result, everything),
    ]
    lines += [*_cells("Empty", result.empty, everything), *_cells("Crowded*", result.crowded, everything)]
    if result.risk_register:
        title = f"Risks: {len(result.uncovered_risks)} of {len(result.risks)} uncovered ({result.risk_register})"
        risks = sorted(result.risks, key=lambda risk: risk.covered)
        lines += [
            "",
            styled(printable(title), "bold"),
            *table([["", "risk", "severity", "cases", ""], *map(_risk, risks)]),
        ]
    return "\n".join(lines)
