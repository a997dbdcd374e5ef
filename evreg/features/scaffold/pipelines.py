"""The files that `init --ci` writes, and what a project's own `.gitlab-ci.yml` means for them."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from evreg.errors import UsageError
from evreg.features.scaffold.install_source import install_source
from evreg.models.base import as_list

NEXT_STEPS = {
    "github": "make the `evreg` check required, and add your model's keys as secrets and to the workflow",
    "gitlab": "set EVREG_GITLAB_TOKEN with 'Protect variable' cleared, require pipelines to succeed, add a schedule",
}
_TEMPLATES = Path(__file__).parent / "templates/ci"
INCLUDED_PIPELINE = ".gitlab/evreg.yml"
_GITLAB = ".gitlab-ci.yml"
_MERGE_REQUESTS = re.compile(r"merge_request|CI_MERGE_REQUEST_")
_EVERY_BRANCH = re.compile(r"""\$CI_COMMIT_BRANCH(\s*!=.*)?|\$CI_PIPELINE_SOURCE\s*==\s*["']push["']""")
_ADD_RULE = '- if: $CI_PIPELINE_SOURCE == "merge_request_event"'

Rule = tuple[str, bool]  # its `if`, and whether the job then runs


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


def _rules(holder: Any) -> list[Rule]:
    entries = as_list(holder.get("rules")) if isinstance(holder, dict) else []
    rules = (rule for entry in entries for rule in as_list(entry) if isinstance(rule, dict))
    return [(str(rule.get("if", "")), rule.get("when") != "never") for rule in rules]


def _admits_merge_requests(rules: list[Rule]) -> bool:
    """The first rule that names merge requests, or has no condition, decides."""
    return next(
        (runs for test, runs in rules if not test or (_MERGE_REQUESTS.search(test) and "!=" not in test)), False
    )


def _runs_only_on_branches(job: Any) -> bool:
    """On any branch, and with no word on merge requests."""
    only = json.dumps(job.get("only")) if isinstance(job, dict) else ""
    if re.search('"(branches|pushes)"', only):
        return not _MERGE_REQUESTS.search(only)
    rules = _rules(job)
    on_branches = any(runs and _EVERY_BRANCH.fullmatch(test) for test, runs in rules)
    return on_branches and not _admits_merge_requests(rules) and not _MERGE_REQUESTS.search(str(rules))


def _gitlab_stage(top: Path) -> str:
    """Stops where the gate would never run, or would decide a merge without the project's own jobs."""
    config = _load(top, _GITLAB, set())
    workflow = _rules(config.pop("workflow", None))
    if workflow and not _admits_merge_requests(workflow):
        raise UsageError(
            "its workflow:rules create no merge request pipelines, so the gate would never run",
            where=_GITLAB,
            fix=f"Put this first under workflow:rules: {_ADD_RULE}",
        )
    if left_out := [name for name, job in config.items() if _runs_only_on_branches(job)]:
        raise UsageError(
            f"a merge request pipeline would decide merges without these jobs: {', '.join(left_out)}",
            where=_GITLAB,
            fix=f"Add `merge_requests` to each one's `only`, or this to its `rules`: {_ADD_RULE}",
        )
    stages = [name for name in as_list(config.get("stages")) if isinstance(name, str) and name not in (".pre", ".post")]
    return stages[0] if stages and "test" not in stages else "test"


def _pipeline_path(host: str, top: Path) -> str:
    if host == "github":
        return ".github/workflows/evreg.yml"
    main = top / _GITLAB
    return INCLUDED_PIPELINE if main.exists() and b"evreg-gate:" not in main.read_bytes() else _GITLAB


def pipeline_files(host: str, top: Path, root: str, branch: str, install_from: str | None) -> Iterator[tuple[str, str]]:
    """Paths from the top of the repository, and their text. `root` is the project's folder."""
    values = {
        "BRANCH": json.dumps(branch),
        "FOLDER": json.dumps(root or "."),
        "CD": json.dumps(f"cd {shlex.quote(root or '.')}"),
        "PREFIX": f"/{root}".rstrip("/").replace(" ", "\\ "),
        "PIPELINE": _pipeline_path(host, top),
        "REQUIREMENT": json.dumps(install_source(install_from)),
        "STAGE": json.dumps(_gitlab_stage(top)) if host == "gitlab" else "",
    }
    for path, template in ((values["PIPELINE"], f"{host}.yml"), (f".{host}/CODEOWNERS.example", "CODEOWNERS")):
        text = (_TEMPLATES / template).read_text(encoding="utf-8")
        yield path, re.sub(r"__([A-Z]+)__", lambda match: values[match[1]], text)
