"""Map the work tree's cases across two labels, and check them against the risk register."""

from collections.abc import Collection, Sequence
from pathlib import Path

from evreg.errors import UsageError
from evreg.features.lint import coverage_map as mapping
from evreg.features.lint.coverage_result import Coverage
from evreg.features.lint.risks import read_risks, register_path
from evreg.workflows.session import Folder, Session
from evreg.workflows.working import working_project

DEFAULT_LABELS = ("category", "group")


def coverage(
    labels: Sequence[str] = (),
    *,
    suites: Collection[str] = (),
    risks: Path | None = None,
    holdout: bool = False,
    cwd: Folder = None,
) -> Coverage:
    """Held-out cases always count towards risks. They are on the map with `holdout`, or with that label as an axis."""
    if len(labels) > 2 or len(set(labels)) < len(labels):
        raise UsageError("a map needs two different labels", fix="For example: evreg coverage category language")
    session = Session(cwd)
    project = working_project(session)
    names = list(dict.fromkeys(suites or project.suite_paths))
    cases = mapping.placed_cases(split.suite for name in names for split in project.splits(name).values())
    if not cases:
        raise UsageError("there are no cases to map", fix="A suite is defined in suites/NAME/suite.yaml.")
    axes = [mapping.label_named(label, cases) for label in labels]
    rows, columns, *_ = dict.fromkeys((*axes, *DEFAULT_LABELS))
    mapped = cases if holdout or "holdout" in axes else [item for item in cases if not item[1].holdout]
    counts = mapping.count_cases(mapped, rows, columns)
    register = str(risks) if risks else register_path(project)
    data = (session.cwd / risks).read_bytes() if risks else project.tree.read(register) if register else b""
    covered = mapping.cover_risks(read_risks(data, register) if register else (), cases, session.now.date())
    return Coverage(
        suites=names,
        cases=(shown := len(mapping.once_each(mapped))),
        held_out=len(mapping.once_each(cases)) - shown,
        rows=rows,
        columns=columns,
        counts=counts,
        empty=mapping.empty_cells(counts),
        crowded=mapping.crowded_cells(counts),
        risk_register=register,
        risks=covered,
        uncovered_risks=[risk.id for risk in covered if not risk.covered],
    )
