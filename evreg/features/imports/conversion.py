"""Turning an export into the suite, outcomes and evidence of a run."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic.alias_generators import to_snake

from evreg.checks.base import Output
from evreg.errors import UsageError, suggest
from evreg.features.imports.exports import Answer, Export, ExportedCase, RawScore
from evreg.features.imports.labels import foreign_labels, labels_of
from evreg.hashing import digest, digest_settings, short
from evreg.models.metrics import BUILT_IN, EPSILON
from evreg.models.outcomes import Attempt, CheckEvidence, Evidence, Failure, Unscored
from evreg.models.suite import Case, Instrument, Suite
from evreg.project.cases import part_hash
from evreg.project.columns import RULING_LABELS
from evreg.project.suites import suite_hash

Scale = tuple[float, float]
Labelled = dict[str, tuple[ExportedCase, dict[str, Any]]]  # by id: a case and its labels

_WORDS = {"yes": 1.0, "true": 1.0, "pass": 1.0, "no": 0.0, "false": 0.0, "fail": 0.0}
_BAD_THING = re.compile(
    r"(?!(no|non|not)[_ ])(.*[_ ])?(hallucinat|toxic|harmful|unsafe|bias|leak|violat|jailbr|fail|wrong|incorrect"
    r"|flagged|error|exception|crash|timed?_?out|skipped|truncated|distance|perplexity|(loss|[cw]er)$)(?!.*free$)"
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
    try:
        number = float(_WORDS.get(value.strip().lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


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


def _chosen_metrics(export: Export, options: ImportOptions) -> list[str]:
    """Where a file does not say which of its fields are scores, the user decides on those in doubt."""
    kept = [name for name, scorer in export.scorers.items() if not (scorer.inferred and name in options.slices)]
    kept = [name for name in kept if not options.ignores(name)]
    for name in (name for name in kept if not options.given_scale(name)):
        if export.scorers[name].inferred and _BAD_THING.match(to_snake(name)):
            fix = f"Invert it with --scale {name}=1:0, keep it with --scale {name}=0:1, or use --ignore {name}."
            raise export.error(f"'{name}' may be better when lower, and a score is better when higher", fix)
        if export.scorers[name].doubtful:
            raise export.error(
                f"'{name}' may be a score, or only describe its case",
                f"Leave it out with --ignore {name}, count it with --scale {name}=0:1, "
                "or put each row's scores under `scores`.",
            )
    return kept


def convert(export: Export, name: str, options: ImportOptions) -> list["Converted"]:
    """The export's ordinary cases and its held-out ones, each as a suite of its own, if it has any."""
    foreign, metrics = foreign_labels(export, options.ignored), _chosen_metrics(export, options)
    ignored = {*options.ignored, *foreign}
    export.notes += foreign.values()
    if inferred := [metric for metric in metrics if export.scorers[metric].inferred]:
        export.notes.append(f"these fields were read as scores: {', '.join(inferred)}; --ignore leaves one out")
    splits: dict[bool, Labelled] = {False: {}, True: {}}
    distinct: dict[str, dict[str, Any]] = {}  # cases with equal labels share them, which are then hashed once
    for case_id, case in _ids(export.cases).items():
        labels = labels_of(export, case_id, case, options.slices, ignored)
        splits["holdout" in labels][case_id] = case, distinct.setdefault(repr(labels), labels)
    return [Converted(export, name, options, metrics, cases) for cases in splits.values() if cases]


class Converted:
    def __init__(self, export: Export, name: str, options: ImportOptions, metrics: list[str], cases: Labelled) -> None:
        self.export, self.options, self.notes = export, options, list(export.notes)
        self.exported = {case_id: case for case_id, (case, _) in cases.items()}
        # The name in the export -> ours, which must not be that of a built-in metric.
        self.metrics = {m: f"{m}_score" if m in BUILT_IN else m for m in metrics if self._is_usable(m)}
        if clash := next((m for m, ours in self.metrics.items() if ours != m and ours in self.metrics), None):
            what = f"`{clash}` is recorded as `{clash}_score`, which these results have too"
            raise export.error(what, "Rename one of them, or leave it out with --ignore.")
        self.scales = {metric: options.scale(metric) for metric in self.metrics}
        scored = {key: case for key, (_, labels) in cases.items() if (case := self._case(key, labels)).metrics}
        if not scored:
            if all(answer.error is not None for case in self.exported.values() for answer in case.answers):
                raise export.error("every case errored", "Mend what its errors name, and run the evaluation again.")
            what = "these results have no per-case scores" + "".join(f"; {note}" for note in self.notes)
            raise export.error(what, "evreg needs a score from 0 to 1 for each case.")
        used = {metric for case in scored.values() for metric in case.metrics}
        suite = Suite(
            name=name,
            hash="",
            instruments={ours: self._instrument(theirs) for theirs, ours in self.metrics.items() if ours in used},
            cases=scored,
            version=export.version,
            repeats=max(len(case.answers) for case in self.exported.values()),
            slices=tuple(options.slices),
            holdout=any("holdout" in case.labels for case in scored.values()),
        )
        self.suite = replace(suite, hash=suite_hash(suite))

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
            raise self.export.error(what, fix)
        return True

    def _instrument(self, metric: str) -> Instrument:
        scorer, scale = self.export.scorers[metric], self.scales[metric]
        parts = {name: digest_settings(part) for name, part in scorer.parts.items()}
        parts |= {} if scale == (0, 1) else {"scale": digest_settings(scale)}
        kind, pass_at = self.export.tool, 0.0 if scorer.secondary else 1.0
        return Instrument(hash=digest([kind, parts, pass_at]), type=kind, parts=parts, pass_at=pass_at)

    def _case(self, case_id: str, labels: dict[str, Any]) -> Case:
        case = self.exported[case_id]
        applied = set(case.metrics).union(*(answer.marks for answer in case.answers))
        if not applied and any(answer.error is not None for answer in case.answers):
            applied = set(self.metrics)  # nothing says which would have applied, so it fails them all
        metrics = tuple(sorted({ours for theirs, ours in self.metrics.items() if theirs in applied}))
        return Case(case_id, part_hash(case.stimulus), part_hash(case.key), labels, metrics)

    def _outcome(self, metric: str, answer: Answer, tidy: Callable[[str], str]) -> CheckEvidence:
        if answer.error is not None:
            return CheckEvidence(score=Unscored.ERROR)
        value, message = answer.marks.get(metric) or RawScore(None)
        if (score := _score(value, self.scales[metric])) is None:
            problem = "it has no score" if value is None else f"{value!r} is not a score in range"
            return CheckEvidence(score=Unscored.ERROR, message=tidy(f"{problem}: {message}" if message else problem))
        return {"score": score, "message": tidy(message)} if message and score < 1 else {"score": score}

    def evidence(self, tidy: Callable[[str], str]) -> Iterator[Evidence]:
        """`tidy` makes a message fit to be stored."""
        for case_id, case in sorted(self.suite.cases.items()):
            exported = self.exported[case_id]
            for repeat, answer in enumerate(exported.answers):
                error = None if answer.error is None else Failure(kind="reported", message=tidy(answer.error))
                applied = ((theirs, ours) for theirs, ours in self.metrics.items() if ours in case.metrics)
                yield Evidence(
                    id=case_id,
                    repeat=repeat,
                    case={**exported.stimulus, **exported.key, "id": case_id},
                    output=answer.output and dict(Output(answer.output)),  # with any thinking apart from the answer
                    error=error,
                    latency_ms=answer.latency_ms,
                    attempts=[Attempt(latency_ms=0, error=error)] if error else [],
                    checks={ours: self._outcome(theirs, answer, tidy) for theirs, ours in applied},
                )
