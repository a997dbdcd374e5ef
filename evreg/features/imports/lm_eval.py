"""lm-evaluation-harness: a results file, and the samples that `--log_samples` writes beside it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evreg.errors import DefinitionError
from evreg.features.imports.exports import Answer, Export, ExportedCase, RawScore, Scorer, behaviour, output_of
from evreg.features.imports.foreign_json import Amount, ForeignModel, at, json_lines, map_texts, validated
from evreg.hashing import digest, short

TOOL = "lm-eval"
STAMP = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?"
_PROMPT = ("description", "doc_to_text", "doc_to_choice", "num_fewshot", "gen_prefix", "target_delimiter")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")  # in the repr of a function, and different in every run

Key = tuple[str, str]  # a metric and a filter


class _Task(ForeignModel):
    metric_list: list[dict[str, Any]] = []
    filter_list: list[dict[str, Any]] = []
    process_results: Any = None
    doc_to_target: Any = None
    generation_kwargs: dict[str, Any] = {}
    repeats: int = 1


class _File(ForeignModel):
    results: dict[str, dict[str, Any]]
    configs: dict[str, dict[str, Any]]
    model: Any = at("config.model")
    model_args: dict[str, Any] | str | None = at("config.model_args")
    counts: dict[str, dict[str, int]] = at("n-samples", {})
    higher_is_better: dict[str, dict[str, Any]] = {}
    versions: dict[str, Any] = {}
    model_name: str = ""
    git_hash: str | None = None
    lm_eval_version: str = ""
    system_instruction_sha: Any = None
    chat_template_sha: Any = None
    total_evaluation_time_seconds: Amount = 0


class _Sample(ForeignModel):
    doc_id: int
    doc: dict[str, Any] = {}
    target: Any = ""
    resps: list[Any] = []
    filtered_resps: list[Any] = []
    filter: str | None = None


def _stable(value: Any) -> Any:
    return map_texts(lambda text: _ADDRESS.sub("", text), value)


def _samples_file(path: Path, task: str) -> Path:
    stamp = re.search(STAMP, path.name)
    pattern = re.compile(rf"samples_{re.escape(task)}(_{re.escape(stamp[0]) if stamp else STAMP})?\.jsonl")
    found = sorted(sibling for sibling in path.parent.iterdir() if pattern.fullmatch(sibling.name))
    if len(found) != 1:
        raise DefinitionError(
            f"beside it there {'are several' if found else 'is no'} samples_{task}_{stamp[0] if stamp else '*'}.jsonl",
            where=str(path),
            fix="Run lm-eval with --log_samples, and keep the files' names and folder.",
        )
    return found[0]


def _case(sample: _Sample, task: _Task) -> ExportedCase:
    """`doc_id` is only a position. The prompt belongs to the system, so the stimulus is the document."""
    is_template = isinstance(task.doc_to_target, str) and not task.doc_to_target.startswith("def ")
    answers = set(re.findall(r"\w+", task.doc_to_target)) if is_template else set()
    stimulus = {name: value for name, value in sample.doc.items() if name not in {*answers, "id", "category", "tags"}}
    name = sample.doc.get("id")
    key = {"expected": sample.target} | {name: sample.doc[name] for name in answers & sample.doc.keys()}
    case = ExportedCase(None if name is None else str(name), stimulus or sample.doc, key, sample.doc)
    replies = sample.resps[0] if len(sample.resps) == 1 and isinstance(sample.resps[0], list) else []
    if replies and all(reply is None for reply in replies):
        case.answers.append(Answer({}, error="the model gave no reply"))
    else:
        text = replies[0] if replies and isinstance(replies[0], str) else sample.filtered_resps
        case.answers.append(Answer({}, output_of(text, replies=replies if len(replies) > 1 else None)))
    return case


def _figures(results: dict[str, Any]) -> dict[Key, Any]:
    split = ((name.partition(","), value) for name, value in results.items() if "," in name)
    return {(metric, kept): value for (metric, _, kept), value in split if not metric.endswith("_stderr")}


def _why_left_out(settings: dict[str, Any], higher_is_better: Any, scores: dict[int, RawScore]) -> str:
    has_lists = any(isinstance(score.value, list | dict) for score in scores.values())
    if has_lists or settings.get("aggregation", "mean") not in ("mean", "nanmean"):
        return "it is not a mean of per-case scores"
    return "lower is better for it" if higher_is_better is False else ""


def _params(file: _File, config: dict[str, Any], task: _Task) -> dict[str, Any]:
    arguments = file.model_args or {}
    if isinstance(arguments, str):
        arguments = {name: value for name, _, value in (pair.partition("=") for pair in arguments.split(",") if pair)}
    prompt = [[_stable(config.get(name)) for name in _PROMPT], file.system_instruction_sha, file.chat_template_sha]
    return {**behaviour(arguments | task.generation_kwargs), "prompt": short(digest(prompt))}


def _export(file: _File, name: str, path: Path) -> Export:
    task, samples = validated(_Task, file.configs[name], f"{path}, task {name}"), _samples_file(path, name)
    figures = _figures(file.results[name])
    cases: dict[int, ExportedCase] = {}
    values: dict[Key, dict[int, RawScore]] = defaultdict(dict)
    for row, where in json_lines(samples):  # one row for each document and filter
        sample = validated(_Sample, row, where)
        if sample.doc_id not in cases:
            cases[sample.doc_id] = _case(sample, task)
        keys = [key for key in figures if key[0] in row and sample.filter in (None, key[1])]
        if len({kept for _, kept in keys}) > 1:
            raise DefinitionError("this sample does not name its filter", where=where, fix="Use a newer lm-eval.")
        for key in keys:
            values[key][sample.doc_id] = RawScore(row[key[0]], f"read as {sample.filtered_resps}")
    scorers, notes = {}, []
    for (metric, kept), figure in figures.items():
        label = metric if sum(key[0] == metric for key in figures) == 1 else f"{metric},{kept}"
        settings = next((entry for entry in task.metric_list if entry.get("metric") == metric), {})
        scores = values[metric, kept]
        if why := _why_left_out(settings, file.higher_is_better.get(name, {}).get(metric), scores):
            notes.append(f"{label} is left out, because {why}")
            continue
        parts = {
            "settings": settings,
            "filter": [[entry for entry in task.filter_list if entry.get("name") == kept], task.repeats],
            "code": task.process_results,
        }
        scorers[label] = Scorer(_stable(parts), reported=figure if isinstance(figure, int | float) else None)
        for number, case in cases.items():
            case.answers[0].marks[label] = scores.get(number, RawScore(None))
    wanted = file.counts.get(name, {}).get("original", 0)
    return Export(
        TOOL,
        [path, samples],
        list(cases.values()),
        scorers,
        tool_version=file.lm_eval_version,
        choices={"task": (name,), "provider": (file.model_name,)},
        model=file.model_name or str(file.model or ""),
        params=_params(file, file.configs[name], task),
        version=str(file.versions.get(name) or ""),
        commit=file.git_hash,
        incomplete=f"its samples hold {len(cases)} of the task's {wanted} documents" if len(cases) < wanted else "",
        duration_s=file.total_evaluation_time_seconds,
        notes=notes,
    )


def from_document(document: Any, path: Path, task: str | None) -> Iterator[Export]:
    """Groups stand beside tasks in the results, but have neither a configuration nor samples."""
    file = validated(_File, document, str(path))
    names = [name for name in file.results if name in file.configs]
    # Only the chosen task's samples need to be at hand.
    return (_export(file, name, path) for name in ([task] if task and task in names else names))
