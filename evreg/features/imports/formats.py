"""Which tool wrote a file, and which of its results are wanted."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from evreg.errors import DefinitionError, UsageError
from evreg.features.imports import deepeval, inspect_logs, lm_eval, plain_scores, promptfoo, pydantic_evals
from evreg.features.imports.exports import Export
from evreg.features.imports.foreign_json import json_lines, json_of, numbered
from evreg.features.imports.grader_files import GraderFiles
from evreg.project.documents import read_file

_FORMATS = (
    "Import promptfoo's .json or .jsonl, Inspect's .eval or .json, lm-eval's results_*.json, "
    "DeepEval's test run or pydantic-evals' report as .json, or a .jsonl of scores."
)
_OPENING = re.compile(
    rb'\s*\{\s*("evalId":|"version":\s*\d+,\s*"status":.{0,40}"eval":|.*"(gradingResult|promptIdx)":'
    rb'|"testRunData":|("testFile":[^,]*,\s*)?"testCases":|"name":[^,]*,\s*"cases":.*"expected_output":.*"metrics":)',
    re.S,
)


def is_tool_output(path: Path) -> bool:
    """Whether a file that lies in the work tree is evidently another result of these tools."""
    if path.suffix == ".eval" or re.fullmatch(rf".+_{lm_eval.STAMP}\.jsonl?", path.name):
        return True
    with suppress(OSError):
        if path.suffix in (".json", ".jsonl") and path.is_file():
            with path.open("rb") as file:
                return bool(_OPENING.match(file.read(4096)))
    return False


def _from_rows(entries: Iterator[tuple[Any, str]], path: Path, files: GraderFiles) -> Iterable[Export]:
    if not (first := next(entries, None)):
        return []
    if isinstance(first[0], dict) and {"doc_id", "resps"} <= first[0].keys():
        raise UsageError("these are lm-eval's samples", where=str(path), fix="Name the results file beside them.")
    rows = chain([first], entries)
    return promptfoo.from_rows(rows, path, files) if promptfoo.is_row(first[0]) else plain_scores.from_rows(rows, path)


def _exports(path: Path, files: GraderFiles, task: str | None) -> Iterable[Export]:
    if not path.is_file():
        what = "this is a folder" if path.is_dir() else "there is no such file"
        raise UsageError(what, where=str(path), fix=_FORMATS)
    match path.suffix.lower():
        case ".eval":
            return [inspect_logs.from_archive(path, files)]
        case ".jsonl" | ".ndjson":
            return _from_rows(json_lines(path), path, files)
    document: Any = json_of(read_file(path, path), str(path)) if path.suffix.lower() == ".json" else None
    match document:
        case [*rows]:
            return _from_rows(numbered(rows, f"{path}, item"), path, files)
        case {"eval": {}}:
            samples = document["samples"] if isinstance(document.get("samples"), list) else []
            return [inspect_logs.from_document(document, numbered(samples, f"{path}, sample"), path, files)]
        case {"results": {}, "configs": {}}:
            return lm_eval.from_document(document, path, task)
        case {"results": {"results": [*rows]}}:
            return promptfoo.from_rows(numbered(rows, f"{path}, result"), path, files, document)
        case {"testRunData": _} | {"testCases": [*_]}:
            return [deepeval.from_document(document.get("testRunData", document), path)]
        case {"cases": [*_], "failures": [*_]}:
            return [pydantic_evals.from_document(document, path)]
    raise DefinitionError("this is no results file that evreg knows", where=str(path), fix=_FORMATS)


def read_exports(paths: Sequence[Path], files: GraderFiles, wanted: Mapping[str, str]) -> list[Export]:
    """`wanted` maps `provider`, `prompt` or `task` to the one to keep."""
    found: list[Export] = []
    for path in paths:
        if not (exports := list(_exports(path, files, wanted.get("task")))) or not all(item.cases for item in exports):
            raise DefinitionError("this file holds no results", where=str(path), fix="Run the evaluation again.")
        found += exports
    for option, value in wanted.items():
        known = sorted({export.choices[option][0] for export in found if option in export.choices})
        if not (found := [export for export in found if value in export.choices.get(option, ())]):
            fix = f"Choose from: {', '.join(known)}." if known else f"Leave out --{option}."
            raise UsageError(f"these results have no {option} '{value}'", fix=fix)
    return found


def suite_names(exports: Sequence[Export], suite: str, each: bool) -> list[str]:
    """With `each`, a name says which task or provider it is, even if there is one, so that adding one renames none."""
    values = {
        option: list(dict.fromkeys(export.choices[option][0] for export in exports if option in export.choices))
        for option in ("task", "provider", "prompt")
    }
    varying = [option for option, found in values.items() if len(found) > 1]
    if not each and varying:
        listed = "; ".join(f"--{option} {' | '.join(values[option])}" for option in varying)
        raise UsageError(
            f"these results are of several {' and '.join(f'{option}s' for option in varying)}",
            fix=f"Choose with {listed}. Or make a suite of each with --each.",
        )
    names = []
    for export in exports:
        options = [option for place, option in enumerate(export.choices) if each and (place == 0 or option in varying)]
        words = (("prompt" if option == "prompt" else "") + export.choices[option][0] for option in options)
        names.append("-".join([suite, *(re.sub(r"[^\w.]+", "-", word).strip("-") for word in words)]))
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"several of these results would be the suite '{twice}'", fix="Name one file of each run.")
    return names
