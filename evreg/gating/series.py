"""Whether two runs' scores of a check belong to one series."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from evreg.models.facts import Measured
from evreg.models.outcomes import Unscored
from evreg.models.suite import Suite
from evreg.stats.columns import passes

T = TypeVar("T")


def series_break(candidate: Measured, baseline: Measured, check: str) -> str | None:
    """What changed about a check that both runs have, if its scores can no longer be compared."""
    new, old = candidate.suite.instruments[check], baseline.suite.instruments[check]
    if new.hash != old.hash:
        return ", ".join(new.differences(old)) or "definition"
    served = [measured.run.served_judges.get(check) for measured in (baseline, candidate)]
    if all(served) and served[0] != served[1]:
        return f"served judge model ({' to '.join('+'.join(models or ()) for models in served)})"
    if _is_newly_held_back(candidate, baseline, check):
        return "list of required checks"
    return None


def _is_newly_held_back(candidate: Measured, baseline: Measured, check: str) -> bool:
    """A newly required check keeps outputs from a judge, so their zeros say nothing about the system."""
    added = {name: candidate.suite.pass_marks[name] for name in candidate.suite.required - baseline.suite.required}
    samples = (sample for repeats in candidate.results.values() for sample in repeats)
    return bool(added) and any(
        sample.scores.get(check) is Unscored.SKIPPED and not passes(sample, added) for sample in samples
    )


def with_renames(baseline: Measured, candidate: Suite) -> Measured:
    """The baseline under the candidate's names for its checks, so that renaming one hides no regression."""
    old = baseline.suite
    added = {item.hash: name for name, item in candidate.instruments.items() if name not in old.instruments}
    # A metric of cases' own checks has no parts, and so nothing to be known by.
    gone = ((name, item) for name, item in old.instruments.items() if name not in candidate.instruments and item.parts)
    names = {name: added.pop(item.hash) for name, item in gone if item.hash in added}
    if not names:
        return baseline

    def renamed(values: Mapping[str, T]) -> dict[str, T]:
        return {names.get(name, name): value for name, value in values.items()}

    cases = {id_: replace(case, metrics=tuple(renamed(dict.fromkeys(case.metrics)))) for id_, case in old.cases.items()}
    return Measured(
        baseline.id,
        baseline.run.model_copy(update={"served_judges": renamed(baseline.run.served_judges)}),
        replace(old, instruments=renamed(old.instruments), cases=cases),
        {
            id_: tuple(replace(s, scores=renamed(s.scores)) for s in samples)
            for id_, samples in baseline.results.items()
        },
    )
