"""Turning an export into the suite, outcomes and evidence of a run."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from evreg.errors import DefinitionError, UsageError, suggest
from evreg.features.imports.exports import Answer, Export, ExportedCase, RawScore
from evreg.features.imports.labels import LabelReader
from evreg.hashing import digest, digest_settings, short
from evreg.models.metrics import BUILT_IN, EPSILON
from evreg.models.outcomes import Attempt, CheckEvidence, Evidence, Failure, Unscored
from evreg.models.suite import Case, Instrument, Suite
from evreg.project.cases import part_hash
from evreg.project.columns import RULING_LABELS
from evreg.project.suites import suite_hash

Scale = tuple[float, float]

_WORDS = {"yes": 1.0, "true": 1.0, "pass": 1.0, "no": 0.0, "false": 0.0, "fail": 0.0}
_BAD_THING = re.compile(
    r"^(?!(no|non|not)[_ -])(.*[_ -])?"
    r"(hallucinat|toxic|harmful|unsafe|bias|leak|violat|jailbr|fail|wrong|incorrect|flagged)(?!.*free$)",
    re.IGNORECASE,
)
_SAME_SCALE = ("max", "min", "median", "mode", "majority")  # reducers, which follow their metric's scale


@dataclass(frozen=True)
class ImportOptions:
    """What the user says about an export's metrics and labels."""

    scales: Mapping[str, Scale] = field(default_factory=dict)
    ignored: Collection[str] = ()
    slices: Sequence[str] = ()

    def given_scale(self, metric: str) -> Scale | None:
        base, _, reducer = metric.rpartition("/")
        return self.scales.get(metric) or self.scales.get(base if reducer in _SAME_SCALE else "")

    def scale(self, metric: str) -> Scale:
        return self.given_scale(metric) or (0, 1)

    def ignores(self, metric: str) -> bool:
        return metric in self.ignored or metric.rpartition("/")[0] in self.ignored

    def refuse_unknown(self, exports: Sequence[Export]) -> None:
        metrics = {name for export in exports for name in export.scorers}
        for name in (*self.scales, *(name for name in self.ignored if name not in RULING_LABELS)):
            if name not in metrics | {metric.rpartition("/")[0] for metric in metrics}:
                raise UsageError(f"these results have no metric '{name}'", fix=suggest(name, metrics))
        fields = {name for export in exports for case in export.cases for name in (*case.metadata, *case.stimulus)}
        if missing := set(self.slices) - fields:
            raise UsageError(f"no case has the field '{min(missing)}'", fix=suggest(min(missing), fields))


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        number = float(_WORDS.get(value.strip().lower(), value) if isinstance(value, str) else value)
        return number if math.isfinite(number) else None
    return None


def _score(value: Any, scale: Scale) -> float | None:
    if (number := _number(value)) is None:
        return None
    score = (number - scale[0]) / (scale[1] - scale[0])
    return min(1.0, max(0.0, score)) if -EPSILON <= score <= 1 + EPSILON else None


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


def convert(export: Export, name: str, options: ImportOptions) -> list["Converted"]:
    """The export's ordinary cases and its held-out ones, each as a suite of its own, if it has any."""
    reader, named = LabelReader(export, options.slices, options.ignored), _ids(export.cases)
    labels = {case_id: reader.of(case_id, case) for case_id, case in named.items()}
    export = replace(export, notes=[*export.notes, *reader.notes])
    splits: dict[bool, dict[str, ExportedCase]] = {False: {}, True: {}}
    for case_id, case in named.items():
        splits["holdout" in labels[case_id]][case_id] = case
    return [Converted(export, name, options, cases, labels, holdout) for holdout, cases in splits.items() if cases]


class Converted:
    def __init__(
        self,
        export: Export,
        name: str,
        options: ImportOptions,
        exported: Mapping[str, ExportedCase],
        labels: Mapping[str, dict[str, Any]],
        holdout: bool,
    ) -> None:
        self.export, self.options, self.exported, self.labels = export, options, exported, labels
        self.notes = list(export.notes)
        # The name in the export -> ours, which must not be that of a built-in metric.
        self.metrics = {
            metric: f"{metric}_score" if metric in BUILT_IN else metric
            for metric in self._chosen()
            if self._is_usable(metric)
        }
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
            repeats=max(len(case.answers) for case in self.exported.values()),
            slices=tuple(options.slices),
            holdout=holdout,
        )
        self.suite = replace(suite, hash=suite_hash(suite))

    def _chosen(self) -> list[str]:
        """Where a file does not say which of its fields are scores, the user decides on those in doubt."""
        options, scorers = self.options, self.export.scorers
        kept = [name for name in scorers if not options.ignores(name)]
        kept = [name for name in kept if not (scorers[name].inferred and name in options.slices)]
        for name in kept:
            if scorers[name].inferred and _BAD_THING.search(name) and not options.given_scale(name):
                raise DefinitionError(
                    f"'{name}' may be better when lower, and a score is better when higher",
                    where=str(self.export.files[0]),
                    fix=f"Invert it with --scale {name}=1:0, keep it with --scale {name}=0:1, or use --ignore {name}.",
                )
            if scorers[name].doubtful and not options.given_scale(name):
                raise DefinitionError(
                    f"'{name}' may be a score, or only describe its case",
                    where=str(self.export.files[0]),
                    fix=f"Leave it out with --ignore {name}, count it with --scale {name}=0:1, "
                    "or put each row's scores under `scores`.",
                )
        if inferred := [name for name in kept if scorers[name].inferred]:
            self.notes.append(f"these fields were read as scores: {', '.join(inferred)}; --ignore leaves one out")
        return kept

    def _is_usable(self, metric: str) -> bool:
        """A stray value is that case's error, unless it suggests that the metric is on another scale."""
        answers = (answer for case in self.exported.values() for answer in case.answers if not answer.error)
        values = [mark.value for answer in answers if (mark := answer.marks.get(metric)) and mark.value is not None]
        scale = self.options.scale(metric)
        astray = [value for value in values if _score(value, scale) is None]
        if not astray:
            return True
        # One 5 is enough to doubt that a 1 means full marks.
        beyond = [value for value in astray if _number(value) is not None and not self.options.given_scale(metric)]
        example = (beyond or astray)[0]
        what = f"'{metric}' has scores that are not from {scale[0]:g} to {scale[1]:g}, such as {example!r:.40}"
        if self.export.scorers[metric].secondary:
            self.notes.append(f"{what}, so it is left out; --scale {metric}=LOW:HIGH brings it in")
            return False
        if (mostly := len(astray) * 2 > len(values)) or beyond:
            fix = f"Give its range with --scale {metric}=LOW:HIGH, or leave it out with --ignore {metric}."
            fix += "" if mostly else f" With --scale {metric}=0:1, such scores count as errors."
            raise DefinitionError(what, where=str(self.export.files[0]), fix=fix)
        return True

    def _instrument(self, metric: str) -> Instrument:
        scorer, scale = self.export.scorers[metric], self.options.scale(metric)
        parts = {name: digest_settings(part) for name, part in scorer.parts.items()}
        parts |= {} if scale == (0, 1) else {"scale": digest_settings(scale)}
        kind, pass_at = self.export.tool, 0.0 if scorer.secondary else 1.0
        return Instrument(hash=digest([kind, parts, pass_at]), type=kind, parts=parts, pass_at=pass_at)

    def _case(self, case_id: str) -> Case:
        case = self.exported[case_id]
        applied = case.metrics.union(*(answer.marks for answer in case.answers))
        metrics = tuple(sorted({ours for theirs, ours in self.metrics.items() if theirs in applied}))
        return Case(case_id, part_hash(case.stimulus), part_hash(case.key), self.labels[case_id], metrics)

    def _outcome(self, metric: str, answer: Answer) -> CheckEvidence:
        if answer.error is not None:
            return CheckEvidence(score=Unscored.ERROR)
        value, message = answer.marks.get(metric, RawScore(None))
        score = _score(value, self.options.scale(metric))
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
