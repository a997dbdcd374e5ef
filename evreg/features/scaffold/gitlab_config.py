"""What a project's own `.gitlab-ci.yml` means for the jobs that we add to it."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from evreg.errors import UsageError
from evreg.models.base import as_list

MAIN = ".gitlab-ci.yml"
_MERGE_REQUESTS = re.compile(r"merge_request|CI_MERGE_REQUEST_")
_EVERY_BRANCH = re.compile(r"""\$CI_COMMIT_BRANCH(\s*!=.*)?|\$CI_PIPELINE_SOURCE\s*==\s*["']push["']""")
_ADD_RULE = '- if: $CI_PIPELINE_SOURCE == "merge_request_event"'


def _load(top: Path, name: str, seen: set[Path]) -> dict[str, Any]:
    """With the repository's own files that it includes. Tags such as `!reference` are read as plain values."""
    merged: dict[str, Any] = {}
    for file in sorted(set(top.glob(re.sub(r"\*\*(?!/)", "**/*", name.lstrip("/")))) - seen):
        seen.add(file)
        try:
            documents = list(yaml.load_all(file.read_bytes(), yaml.BaseLoader))
        except yaml.YAMLError as error:
            raise UsageError(f"invalid YAML: {' '.join(str(error).split())}", where=name, fix="Correct it.") from error
        own = documents[-1] if documents and isinstance(documents[-1], dict) else {}
        for entry in as_list(own.get("include") or None):
            local = entry.get("local") if isinstance(entry, dict) else entry
            if isinstance(local, str) and local.strip("/") and "://" not in local:
                merged |= _load(top, local, seen)
        merged |= own
    return merged


def _rules(holder: Any) -> list[dict[str, Any]]:
    rules = as_list(holder.get("rules")) if isinstance(holder, dict) else []
    return [rule for entry in rules for rule in as_list(entry) if isinstance(rule, dict)]


def _admits_merge_requests(rules: list[dict[str, Any]]) -> bool:
    """The first rule that names merge requests, or has no condition, decides."""
    deciding = (rule for rule in rules if "if" not in rule or _MERGE_REQUESTS.search(rule["if"]))
    first = next((rule for rule in deciding if "!=" not in rule.get("if", "")), None)
    return first is not None and first.get("when") != "never"


def _runs_only_on_branches(job: Any) -> bool:
    """On any branch, and with no word on merge requests."""
    only = json.dumps(job.get("only")) if isinstance(job, dict) else ""
    if re.search('"(branches|pushes)"', only):
        return not _MERGE_REQUESTS.search(only)
    rules = _rules(job)
    on_branches = any(_EVERY_BRANCH.fullmatch(rule.get("if", "")) and rule.get("when") != "never" for rule in rules)
    return on_branches and not _admits_merge_requests(rules) and not _MERGE_REQUESTS.search(json.dumps(rules))


def stage_for_our_jobs(top: Path) -> str:
    """Stops where the gate would never run, or would decide a merge without the project's own jobs."""
    config = _load(top, MAIN, set())
    workflow = _rules(config.pop("workflow", None))
    if workflow and not _admits_merge_requests(workflow):
        raise UsageError(
            "its workflow:rules create no merge request pipelines, so the gate would never run",
            where=MAIN,
            fix=f"Put this first under workflow:rules: {_ADD_RULE}",
        )
    if left_out := [name for name, job in config.items() if _runs_only_on_branches(job)]:
        raise UsageError(
            f"a merge request pipeline would decide merges without these jobs: {', '.join(left_out)}",
            where=MAIN,
            fix=f"Add `merge_requests` to each one's `only`, or this to its `rules`: {_ADD_RULE}",
        )
    stages = [
        stage for stage in as_list(config.get("stages")) if isinstance(stage, str) and stage not in (".pre", ".post")
    ]
    return stages[0] if stages and "test" not in stages else "test"
