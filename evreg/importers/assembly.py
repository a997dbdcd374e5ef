"""An export into the suite, outcomes and evidence of a run."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from evreg.definitions.cases import converted, part_hash
from evreg.definitions.columns import ALIASES
from evreg.definitions.suites import suite_hash
from evreg.errors import DefinitionError, UsageError, suggest
from evreg.hashing import digest, digest_settings, short
from evreg.importers.exports import Answer, Export, ExportedCase, Mark
from evreg.models.metrics import BUILT_IN, EPSILON
from evreg.models.outcomes import Attempt, CheckEvidence, Evidence, Failure, Unscored
from evreg.models.suite import Case, Instrument, Suite

Scale = tuple[float, float]

_WORDS = {"yes": 1.0, "true": 1.0, "pass": 1.0, "no": 0.0, "false": 0.0, "fail": 0.0}
_KEPT_LABELS = ("category", "tags", "group", "gate", "high_impact", "known_failure")
_SAME_SCALE = ("max", "min", "median", "mode", "majority")  # reducers, which follow their metric's scale


@dataclass(frozen=True)
class Reading:
    """What the user says about an export's metrics and labels."""

    scales: Mapping[str, Scale] = field(default_factory=dict)
    ignored: Collection[str] = ()
    slices: Sequence[str] = ()

    def scale(self, metric: str) -> Scale:
        base, _, reducer = metric.rpartition("/")
        return self.scales.get(metric) or self.scales.get(base if reducer in _SAME_SCALE else "") or (0, 1)

    def ignores(self, metric: str) -> bool:
        return metric in self.ignored or metric.rpartition("/")[0] in self.ignored

    def refuse_unknown(self, exports: Sequence[Export]) -> None:
        metrics = {name for export in exports for name in export.scorers}
        for name in (*self.scales, *self.ignored):
            if name not in metrics | {metric.rpartition("/")[0] for metric in metrics}:
                raise UsageError(f"these results have no metric '{name}'", fix=suggest(name, metrics))
        fields = {name for export in exports for case in export.cases for name in (*case.metadata, *case.stimulus)}
        if missing := set(self.slices) - fields:
            raise UsageError(f"no case has the field '{min(missing)}'", fix=suggest(min(missing), fields))


def _score(value: Any, scale: Scale) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        number = float(_WORDS.get(value.strip().lower(), value) if isinstance(value, str) else value)
        score = (number - scale[0]) / (scale[1] - scale[0])
        return min(1.0, max(0.0, score)) if -EPSILON <= score <= 1 + EPSILON else None
    return None


def _labels(case: ExportedCase, slices: Sequence[str]) -> dict[str, Any]:
    labels: dict[str, Any] = {}
    for written, value in case.metadata.items():
        if (name := ALIASES.get(written, written)) in _KEPT_LABELS and value is not None:
            # Another tool's `group` need not be one of ours.
            with suppress(ValueError):
                labels[name] = converted(name, value)
    labels |= {"group": "safety"} if labels.pop("gate", False) else {}
    sliced = {name: case.metadata.get(name, case.stimulus.get(name)) for name in slices if name not in _KEPT_LABELS}
    return {"group": "core"} | {name: value for name, value in sliced.items() if value is not None} | labels


def _ids(cases: Sequence[ExportedCase]) -> dict[str, ExportedCase]:
    uses = Counter(case.name for case in cases)
    named = {case.name: case for case in cases if case.name and uses[case.name] == 1}
    twins: Counter[str] = Counter()
    unnamed = (case for case in cases if case.name not in named)
    for case in sorted(unnamed, key=lambda case: (part_hash(case.key), case.name or "")):
        derived = short(part_hash(case.stimulus))
        twins[derived] += 1
        named[derived if twins[derived] == 1 else f"{derived}-{twins[derived]}"] = case
    return named


class Assembly:
    def __init__(self, export: Export, name: str, reading: Reading) -> None:
        self.export, self.reading = export, reading
        self.notes = list(export.notes)
        # The name in the export -> ours, which must not be that of a built-in metric.
        self.metrics = {
            metric: f"{metric}_score" if metric in BUILT_IN else metric
            for metric in export.scorers
            if not reading.ignores(metric) and self._is_usable(metric)
        }
        self.exported = _ids(export.cases)
        cases = {case.id: case for case_id in self.exported if (case := self._case(case_id)).metrics}
        if not cases:
            what = "these results have no per-case scores" + "".join(f"; {note}" for note in self.notes)
            raise DefinitionError(
                what, where=str(export.files[0]), fix="evreg needs a score from 0 to 1 for each case."
            )
        used = {metric for case in cases.values() for metric in case.metrics}
        suite = Suite(
            name=name,
            hash="",
            instruments={ours: self._instrument(theirs) for theirs, ours in self.metrics.items() if ours in used},
            cases=cases,
            version=export.version,
            repeats=max(len(case.answers) for case in export.cases),
            slices=tuple(reading.slices),
        )
        self.suite = replace(suite, hash=suite_hash(suite))

    def _is_usable(self, metric: str) -> bool:
        """A stray value is that case's error. A metric whose values are mostly astray is on another scale."""
        answers = (answer for case in self.export.cases for answer in case.answers if not answer.error)
        values = [mark.value for answer in answers if (mark := answer.marks.get(metric)) and mark.value is not None]
        scale = self.reading.scale(metric)
        astray = [value for value in values if _score(value, scale) is None]
        if not astray:
            return True
        what = f"'{metric}' has scores that are not from {scale[0]:g} to {scale[1]:g}, such as {astray[0]!r:.40}"
        if self.export.scorers[metric].secondary:
            self.notes.append(f"{what}, so it is left out; --scale {metric}=LOW:HIGH brings it in")
            return False
        if len(astray) * 2 > len(values):
            fix = f"Give its range with --scale {metric}=LOW:HIGH, or leave it out with --ignore {metric}."
            raise DefinitionError(what, where=str(self.export.files[0]), fix=fix)
        return True

    def _instrument(self, metric: str) -> Instrument:
        scorer, scale = self.export.scorers[metric], self.reading.scale(metric)
        parts = {name: digest_settings(part) for name, part in scorer.parts.items()}
        parts |= {} if scale == (0, 1) else {"scale": digest_settings(scale)}
        kind, pass_at = self.export.tool, 0.0 if scorer.secondary else 1.0
        return Instrument(hash=digest([kind, parts, pass_at]), type=kind, parts=parts, pass_at=pass_at)

    def _case(self, case_id: str) -> Case:
        case = self.exported[case_id]
        applied = case.metrics.union(*(answer.marks for answer in case.answers))
        metrics = tuple(sorted({ours for theirs, ours in self.metrics.items() if theirs in applied}))
        return Case(case_id, part_hash(case.stimulus), part_hash(case.key), _labels(case, self.reading.slices), metrics)

    def _outcome(self, metric: str, answer: Answer) -> CheckEvidence:
        if answer.error is not None:
            return CheckEvidence(score=Unscored.ERROR)
        value, message = answer.marks.get(metric, Mark(None))
        score = _score(value, self.reading.scale(metric))
        if score is None:
            problem = "it has no score" if value is None else f"{value!r} is not a score in range"
            return CheckEvidence(score=Unscored.ERROR, message=f"{problem}: {message}" if message else problem)
        return CheckEvidence(score=score, message=message) if message and score < 1 else CheckEvidence(score=score)

    def evidence(self) -> Iterator[Evidence]:
        """Messages are still whole, so that secrets can be masked before they are cut short."""
        for case_id, case in sorted(self.suite.cases.items()):
            exported = self.exported[case_id]
            for repeat, answer in enumerate(exported.answers):
                error = None if answer.error is None else Failure(kind="reported", message=answer.error)
                applied = ((theirs, ours) for theirs, ours in self.metrics.items() if ours in case.metrics)
                yield Evidence(
                    id=case_id,
                    repeat=repeat,
                    case={**exported.stimulus, **exported.key, "id": case_id},
                    output=answer.output,
                    error=error,
                    latency_ms=answer.latency_ms,
                    attempts=[Attempt(latency_ms=0, error=error)] if error else [],
                    checks={ours: self._outcome(theirs, answer) for theirs, ours in applied},
                )
