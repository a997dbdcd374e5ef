"""How noisy a revision's recorded runs are, and what its suites can therefore detect."""

from collections.abc import Iterator, Sequence
from statistics import fmean, variance

from evreg.errors import UsageError, suggest
from evreg.features.power.result import MetricPower, Need, PowerReport
from evreg.models.facts import Measured
from evreg.models.outcomes import Unscored
from evreg.models.policy import Comparison
from evreg.stats.power import cases_for, detectable, repeats_for
from evreg.workflows.session import Folder, Session
from evreg.workflows.sides import Side, SuiteKey, open_side

_USUAL_TOLERANCES = (0.02, 0.05)
_MOST_RUNS = 20


def _scores(runs: Sequence[Measured], check: str) -> dict[str, list[float]]:
    scores: dict[str, list[float]] = {}
    for measured in runs:
        for case, samples in measured.results.items():
            found = (sample.scores.get(check) for sample in samples)
            if values := [score for score in found if score is not None and not isinstance(score, Unscored)]:
                scores.setdefault(case, []).extend(values)
    return scores


def _tolerances(side: Side, suite: str, check: str, level: float) -> list[float]:
    rules = (
        rule
        for policy in side.definitions.policies.values()
        for rule in policy.comparisons
        if policy.reaches(rule, suite)
    )
    allowed = {rule.allowed(level) for rule in rules if isinstance(rule, Comparison) and rule.metric == check}
    return sorted(allowed - {0.0})


def _powers(side: Side, key: SuiteKey, tolerances: Sequence[float]) -> Iterator[MetricPower]:
    counted = side.measured(side.counted(key))
    same = (counted.run.suite_hash, counted.run.model_hash)
    fresh = [
        run
        for run in side.records(key)
        if run.record.purpose in ("measure", "sample") and (run.record.suite_hash, run.record.model_hash) == same
    ]
    runs, suite = [side.measured(run) for run in fresh[:_MOST_RUNS]], counted.suite
    for check in suite.instruments:
        scores = {
            case: values for case, values in _scores(runs, check).items() if suite.cases[case].group != "challenge"
        }
        if not scores:
            continue
        repeated = [values for values in scores.values() if len(values) > 1]
        flipping = sorted(case for case, values in scores.items() if len(set(values)) > 1)
        # Both sides of a comparison are noisy, hence twice the variance within a case.
        noise = 2 * fmean(map(variance, repeated)) if repeated else 0.0
        units = len({suite.cluster_of(suite.cases[case]) for case in scores})
        repeats = fmean(len(counted.results[case]) for case in scores)
        smallest = detectable(noise / repeats, units)
        wanted = (
            tolerances or _tolerances(side, suite.name, check, fmean(map(fmean, scores.values()))) or _USUAL_TOLERANCES
        )
        yield MetricPower(
            suite=suite.label,
            metric=check,
            cases=len(scores),
            samples=max(map(len, scores.values())),
            flipping=len(flipping) if repeated else None,
            flip_rate=len(flipping) / len(repeated) if repeated else None,
            flipping_cases=flipping,
            detectable_drop=smallest,
            needs=[
                Need(
                    tolerance=drop,
                    cases=round(cases_for(noise / repeats, drop) * len(scores) / units),
                    repeats=repeats_for(noise, units, drop),
                    enough=smallest <= drop,
                )
                for drop in wanted
            ],
        )


def power(
    revision: str = "HEAD",
    *,
    suites: Sequence[str] = (),
    tolerances: Sequence[float] = (),
    cwd: Folder = None,
    offline: bool = False,
) -> PowerReport:
    side = open_side(Session(cwd, fetch=not offline), revision)
    keys = side.suite_keys()
    if any(not 0 < tolerance <= 1 for tolerance in tolerances):
        raise UsageError("a tolerance lies above 0 and up to 1", fix="For two points, write 0.02.")
    for name in {*suites} - {name for name, _ in keys}:
        raise UsageError(f"there is no suite '{name}'", fix=suggest(name, (name for name, _ in keys)))
    return PowerReport(
        metrics=[item for key in keys if not suites or key[0] in suites for item in _powers(side, key, tolerances)]
    )
