"""Inspect's logs, as `.eval` or `.json`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from evreg.errors import DefinitionError
from evreg.features.imports.exports import Answer, Export, ExportedCase, RawScore, Scorer, behaviour
from evreg.features.imports.foreign_json import Entries, ForeignModel, at, validated
from evreg.features.imports.grader_files import GraderFiles
from evreg.features.imports.inspect_samples import Calls, Sample, Score, answer_of, case_of
from evreg.hashing import digest, short
from evreg.models.outcomes import total

TOOL = "Inspect"
NEWEST_FORMAT = 2
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}

Facet = tuple[str, str | None]  # a scorer, and one key of its values if they are dicts or lists


class _ScorerSpec(ForeignModel):
    name: str
    options: dict[str, Any] = {}


class _Eval(ForeignModel):
    task: str
    model: str
    task_version: int | str = 0
    task_args: dict[str, Any] = {}
    model_args: dict[str, Any] = {}
    model_generate_config: dict[str, Any] = {}
    model_roles: dict[str, Any] = {}
    scorers: list[_ScorerSpec] = []
    packages: dict[str, str] = {}
    commit: str | None = at("revision.commit")
    dirty: bool | None = at("revision.dirty")
    samples: int | None = at("dataset.samples")
    epochs: int | None = at("config.epochs")


class _Result(ForeignModel):
    name: str
    scorer: str = ""
    reducer: str | None = None
    params: dict[str, Any] = {}
    accuracy: float | None = at("metrics.accuracy.value")
    mean: float | None = at("metrics.mean.value")


class _Reduced(Score):
    sample_id: int | str


class _Reduction(ForeignModel):
    scorer: str
    reducer: str = "mean"
    samples: list[_Reduced] = []


class _Header(ForeignModel):
    version: int = NEWEST_FORMAT
    status: str = "started"
    eval: _Eval
    steps: list[Any] | None = at("plan.steps")
    plan_config: dict[str, Any] | None = at("plan.config")
    results: list[_Result] | None = at("results.scores")
    reductions: list[_Reduction] = []
    early_reductions: list[_Reduction] | None = at("results.sample_reductions")  # where early releases kept them
    started: datetime | Literal[""] | None = at("stats.started_at")
    ended: datetime | Literal[""] | None = at("stats.completed_at")


def _facets(scorer: str, score: Score) -> Iterator[tuple[Facet, RawScore]]:
    value = score.value
    items: Iterable[tuple[str | None, Any]] = [(None, value)]
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((str(n), item) for n, item in enumerate(value, start=1))
    for key, item in items:
        yield (scorer, key), RawScore(_LETTERS.get(item, item) if isinstance(item, str) else item, score.explanation)


class _Log:
    def __init__(self, header: _Header, files: GraderFiles) -> None:
        self.header, self.files = header, files
        self.cases: dict[str, ExportedCase] = {}
        self.epochs: dict[str, dict[int, tuple[Answer, dict[Facet, RawScore]]]] = defaultdict(dict)
        self.graders: dict[str, set[str]] = defaultdict(set)
        self.grading_costs: list[float | None] = []
        self.specs: dict[str, _ScorerSpec] = {}
        for spec in header.eval.scorers:  # a second `match` is `match1`
            base = spec.name.rpartition("/")[2]
            names = (f"{base}{number or ''}" for number in range(len(self.specs) + 1))
            self.specs[next(name for name in names if name not in self.specs)] = spec
        self.reductions: dict[str, dict[str, _Reduction]] = defaultdict(dict)
        for reduction in header.reductions or header.early_reductions or ():
            if reduction.reducer != "collect":  # which only lists the epochs' scores
                self.reductions[reduction.scorer][reduction.reducer] = reduction

    def add(self, sample: Sample) -> None:
        calls, name = Calls(sample, self.header.eval.model), str(sample.id)
        if name not in self.cases or sample.epoch == 1:
            self.cases[name] = case_of(sample)
        marks = {facet: mark for scorer, score in sample.scores.items() for facet, mark in _facets(scorer, score)}
        self.epochs[name][sample.epoch] = answer_of(sample, calls), marks
        self.grading_costs += [usage.total_cost for usage in calls.grader_usage]
        for scorer, events in calls.grading.items():
            self.graders[scorer].update(str(event.model) for event in events)

    def _names(self) -> dict[Facet, str]:
        """Inspect names a key of a dict by the key alone. Where that name is taken, its scorer's comes first."""
        found = {facet for epochs in self.epochs.values() for _, marks in epochs.values() for facet in marks}
        keyed = {scorer for scorer, key in found if key is not None}
        found = {(scorer, key) for scorer, key in found if key is not None or scorer not in keyed}
        found |= {(scorer, None) for scorer in self.specs.keys() - keyed}
        names: dict[Facet, str] = {(scorer, key): scorer for scorer, key in found if key is None}
        order = {scorer: number for number, scorer in enumerate(self.specs)}
        for scorer, key in sorted(found - names.keys(), key=lambda facet: (order.get(facet[0], 0), facet)):
            plain = key and not key.isdigit() and key not in names.values()
            names[scorer, key] = str(key) if plain else f"{scorer}/{key}"
        return names

    def _parts(self, scorer: str) -> dict[str, Any]:
        spec, run = self.specs.get(scorer) or _ScorerSpec(name=scorer), self.header.eval
        params = next((result.params for result in self.header.results or () if result.scorer == scorer), {})
        options = self.files.pinned(params | spec.options, prefix="")
        kind = spec.name.rpartition("/")[2]
        grader, role = options.pop("model", None), options.pop("model_role", "grader")
        if grader is None and kind.startswith("model_graded"):
            role = role.get("name") if isinstance(role, dict) else role
            grader = run.model_roles.get(str(role), run.model)  # without a grader, the model grades itself
        prompt = {name: options.pop(name) for name in ("template", "instructions") if name in options}
        parts = {"grader model": behaviour(grader), "grader prompt": prompt, "code": self.files.scorer_code(kind)}
        return {"settings": [kind, options]} | {name: part for name, part in parts.items() if part}

    def _reported(self, facet: Facet, reducer: str) -> float | None:
        for result in self.header.results or ():
            if (result.scorer, result.name, result.reducer or "mean") == (facet[0], facet[1] or facet[0], reducer):
                return result.mean if result.accuracy is None else result.accuracy
        return None

    def _mark_answers(self, facet: Facet, name: str, reduction: _Reduction | None) -> None:
        """A reduced score is one for the whole case, so each of its epochs carries it."""
        samples = reduction.samples if reduction else ()
        reduced = {str(score.sample_id): dict(_facets(facet[0], score)) for score in samples}
        for case, epochs in self.epochs.items():
            for answer, marks in epochs.values():
                if mark := (reduced.get(case, {}) if reduction else marks).get(facet):
                    answer.marks[name] = mark

    def scorers(self) -> dict[str, Scorer]:
        """The scorer's name goes to the mean over epochs, or to its first reducer where it has no mean."""
        scorers, names = {}, self._names()
        parts = {scorer: self._parts(scorer) for scorer in {scorer for scorer, _ in names}}
        for facet, plain in sorted(names.items(), key=lambda item: item[1]):
            reductions = self.reductions[facet[0]]
            reducers = sorted(reductions or ["mean"], key=lambda reducer: reducer != "mean")
            for reducer in reducers:
                name = plain if reducer == reducers[0] else f"{plain}/{reducer}"
                self._mark_answers(facet, name, None if reducer == "mean" else reductions[reducer])
                scorers[name] = Scorer(
                    parts[facet[0]] | ({} if reducer == "mean" else {"reducer": reducer}),
                    secondary=name != plain,
                    reported=self._reported(facet, reducer),
                    served_by=frozenset(self.graders[facet[0]]),
                )
        return scorers

    def incomplete(self) -> str:
        run, found = self.header.eval, sum(map(len, self.epochs.values()))
        if self.header.status != "success":
            return f"the log's status is '{self.header.status}'"
        wanted = (run.samples or 0) * (run.epochs or 1)
        return f"the log holds {found} of its task's {wanted} samples" if found < wanted else ""


def from_document(document: Any, samples: Entries, path: Path, files: GraderFiles) -> Export:
    header = validated(_Header, document, str(path))
    if header.version > NEWEST_FORMAT:
        raise DefinitionError(f"this log has format {header.version}", where=str(path), fix="Upgrade evreg.")
    log, run = _Log(header, files), header.eval
    for sample in samples:
        log.add(validated(Sample, *sample))
    if not log.cases:
        what = f"this log holds no samples (its status is '{header.status}')"
        raise DefinitionError(what, where=str(path), fix="Run Inspect to the end, without --no-log-samples.")
    scorers = log.scorers()
    for name, case in log.cases.items():
        case.answers = [answer for _, (answer, _) in sorted(log.epochs[name].items())]
        case.metrics = scorers.keys()
    return Export(
        TOOL,
        [path],
        list(log.cases.values()),
        scorers,
        tool_version=run.packages.get("inspect_ai", ""),
        choices={"task": (run.task, run.task.rpartition("/")[2]), "provider": (run.model,)},
        model=run.model,
        params=behaviour(run.model_args | run.model_generate_config | (header.plan_config or {}))
        | {"solver": short(digest(behaviour([run.task_args, header.steps or []])))},
        version=str(run.task_version or ""),
        commit=run.commit,
        made_dirty=bool(run.dirty),
        incomplete=log.incomplete(),
        duration_s=header.ended.timestamp() - header.started.timestamp() if header.started and header.ended else 0,
        judge_cost=total(log.grading_costs),
    )


def from_archive(path: Path, files: GraderFiles) -> Export:
    from evreg.features.imports.eval_archive import EvalArchive

    with path.open("rb") as file:
        archive = EvalArchive(file, str(path))
        header = archive.read("header.json") or archive.read("_journal/start.json")
        if not isinstance(header, dict):
            raise DefinitionError("this archive has no header.json", where=str(path), fix="Name an Inspect log.")
        return from_document(header | {"reductions": archive.read("reductions.json")}, archive.samples(), path, files)
