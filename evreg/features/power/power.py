"""How noisy a revision's recorded runs are, what its suites can therefore detect, and what that costs."""

from collections.abc import Iterator, Sequence
from statistics import fmean, variance
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import REVIEW, command
from evreg.errors import UsageError, suggest
from evreg.gating.rehearsal import expected_samples, scores_by_check, tolerances_of
from evreg.gating.requirements import requirements_of, scope_of
from evreg.models.base import Result
from evreg.render.text import table
from evreg.stats.power import cases_for, detectable, repeats_for
from evreg.stats.sequential import default_detect
from evreg.workflows.session import Session
from evreg.workflows.sides import Side, SuiteKey, open_side

_USUAL_TOLERANCES = (0.02, 0.05)
_MOST_RUNS = 20
_HEADER = "suite", "metric", "cases", "samples", "cases that flip", "samples rule out", "one run shows", "one run needs"


class ToleranceNeeds(Result):
    """What one unsampled run a side needs to show a drop of this size."""

    tolerance: float
    cases: int
    repeats: int | None  # None: no number of repeats makes up for so few cases
    enough: bool


class MetricPower(Result):
    suite: str
    metric: str
    cases: int
    samples: int  # of each case, at most
    flipping: int | None  # cases whose result varied; None with only one sample
    flip_rate: float | None
    detectable_drop: float  # by one run a side
    detect: float  # what `gate --run` rules out before it passes
    extra_calls: int  # the samples that this should take, for a harmless change
    needs: list[ToleranceNeeds]
    flipping_cases: list[str] = []


class PowerReport(Result):
    metrics: list[MetricPower]


def _powers(side: Side, key: SuiteKey, wanted: Sequence[float]) -> Iterator[MetricPower]:
    counted = side.measured(side.counted(key))
    suite, same = counted.suite, (counted.run.suite_hash, counted.run.model_hash)
    fresh = [
        run
        for run in side.records(key)
        if run.record.purpose in ("measure", "sample")
        and not run.record.follow_up
        and (run.record.suite_hash, run.record.model_hash) == same
    ]
    scope = scope_of(side.definitions, suite, "release", side.session.now.date(), counted.run.deterministic)
    every = scores_by_check(map(side.measured, fresh[:_MOST_RUNS]), suite)
    ruled = {check: {c: found for c, found in cases.items() if c in scope.cases} for check, cases in every.items()}
    ruled = {check: cases for check, cases in ruled.items() if cases}
    tolerances = tolerances_of(requirements_of(scope, "release"), ruled)
    is_sampled = not (scope.deterministic or counted.run.imported or counted.run.system_kind == "replay")
    for check, scores in ruled.items():
        repeated = [values for values in scores.values() if len(values) > 1]
        flipping = sorted(case for case, values in scores.items() if len(set(values)) > 1)
        # Both sides of a comparison are noisy, hence twice the variance within a case.
        noise = 2 * fmean(variance(values) if len(set(values)) > 1 else 0 for values in repeated) if repeated else 0.0
        units = len({suite.cluster_of(suite.cases[case]) for case in scores})
        repeats = fmean(len(counted.results[case]) for case in scores)
        smallest, tolerance = detectable(noise / repeats, units), min(wanted or [tolerances.get(check, 0.0)])
        yield MetricPower(
            suite=suite.label,
            metric=check,
            cases=len(scores),
            samples=max(map(len, scores.values())),
            flipping=len(flipping) if repeated else None,
            flip_rate=len(flipping) / len(repeated) if repeated else None,
            flipping_cases=flipping,
            detectable_drop=smallest,
            detect=default_detect(tolerance),
            extra_calls=expected_samples(ruled, {check: tolerance}, scope.most_sample_calls) if is_sampled else 0,
            needs=[
                ToleranceNeeds(
                    tolerance=drop,
                    cases=round(cases_for(noise / repeats, drop) * len(scores) / units),
                    repeats=repeats_for(noise, units, drop),
                    enough=smallest <= drop,
                )
                for drop in wanted or ([tolerance] if tolerance else _USUAL_TOLERANCES)
            ],
        )


def _needs(needs: ToleranceNeeds) -> str:
    more = f"{needs.cases:,} cases" + (f" or {needs.repeats} repeats" if needs.repeats else "")
    return f"{needs.tolerance:g}: {'enough' if needs.enough else more}"


def _row(item: MetricPower) -> list[object]:
    flips = "unknown" if item.flipping is None else f"{item.flipping} ({item.flip_rate:.1%})"
    sampled = f"{item.detect:g}, for about {item.extra_calls:,} calls" if item.extra_calls else ""
    needs = "; ".join(map(_needs, item.needs))
    return [item.suite, item.metric, item.cases, item.samples, flips, sampled, f"{item.detectable_drop:.3f}", needs]


def _view(report: PowerReport) -> Iterator[str]:
    yield from table([_HEADER, *map(_row, report.metrics)], indent="")
    yield ""
    yield "one run shows: the smallest drop that a single run of each side finds, four times in five."
    yield "one run needs: what it takes to find a drop of each size. `gate --run` samples noisy cases instead."
    if any(item.flipping is None for item in report.metrics):
        yield "With one sample, noise is unknown and these are best cases. To measure it, run again: evreg run"


@command(REVIEW, _view)
def power(
    revision: Annotated[str, o.argument("The revision or run whose recorded runs to study.")] = "HEAD",
    suites: o.Suites = (),
    tolerances: Annotated[
        Sequence[float], o.option("DROP", "A drop to plan for, such as 0.02.", "--tolerance", unset="the policies'")
    ] = (),
    offline: o.Offline = False,
) -> PowerReport:
    """How often cases flip, the smallest drop that a suite can detect, and what a tolerance needs.

    Example: evreg power main --tolerance 0.02
    """
    side = open_side(Session(fetch=not offline), revision)
    keys = side.suite_keys()
    if any(not 0 < tolerance <= 1 for tolerance in tolerances):
        raise UsageError("a tolerance lies above 0 and up to 1", fix="For two points, write 0.02.")
    for name in {*suites} - {name for name, _ in keys}:
        raise UsageError(f"there is no suite '{name}'", fix=suggest(name, (name for name, _ in keys)))
    return PowerReport(
        metrics=[item for key in keys if not suites or key[0] in suites for item in _powers(side, key, tolerances)]
    )
