"""Findings about rubrics, their prompts and their labels, whether or not a suite uses them yet."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from evreg.checks.judge.grader import DEFAULT_JUDGE, Grader
from evreg.checks.judge.labels import BACKGROUND, is_blank, plain_columns
from evreg.describe import count, some
from evreg.errors import DefinitionError
from evreg.features.lint.cases import personal_data_in
from evreg.features.lint.findings import Finding, finding, invalid
from evreg.models.base import as_list, as_text
from evreg.models.config import SystemSpec
from evreg.models.rubric import Rubric
from evreg.models.suite import LINT_IGNORE, Suite
from evreg.project.case_files import Row, without_sheet
from evreg.project.documents import decode, parse_document, position
from evreg.project.project import Project
from evreg.project.resources import TreeResources
from evreg.systems import templates
from evreg.vcs.git import Git


def _version(value: object) -> str:
    return "" if is_blank(value) else str(as_text(value)).strip()


@dataclass
class RubricLint:
    project: Project
    git: Git

    def _files(self, pattern: str) -> list[str]:
        wanted = re.compile(re.escape(self.project.path("suites")) + pattern)
        return sorted(filter(wanted.fullmatch, self.project.tree.files))

    def _resources(self, path: str) -> TreeResources:
        """A rubric is valid before any judge is configured. This stand-in is never called."""
        config = self.project.config
        judges = {DEFAULT_JUDGE: SystemSpec.model_validate({"command": ["true"]})} | config.judges
        resources = self.project.resources(posixpath.dirname(path))
        return replace(resources, config=config.model_copy(update={"judges": judges}))

    def _version_when_committed(self, labels: str, path: str) -> str:
        """The rubric's version in the commit that last edited its labels; empty if they have been edited since."""
        commit = self.git.maybe("log", "-1", "--format=%H", "--", f":(literal){labels}")
        if commit and not self.git.attempt("diff", "--quiet", commit, "--", f":(literal){labels}").returncode:
            with suppress(DefinitionError):
                then = parse_document(decode(self.git.blob(f"{commit}:{path}") or b"", path), path)
                return _version(then.get("version")) if isinstance(then, dict) else ""
        return ""

    def _stale(self, rows: list[Row], rubric: Rubric, labels: str, path: str) -> Iterator[Finding]:
        unsaid = self._version_when_committed(labels, path)
        versions = [(_version(row.get("rubric_version")) or unsaid, where) for row, where in rows]
        if stale := [(version, where) for version, where in versions if version not in ("", rubric.version)]:
            older = some(sorted({version for version, _ in stale}))
            yield finding(
                "stale_labels",
                stale[0][1],
                f"{count(len(stale), 'label')} made under version {older} of {path}, which is now {rubric.version}",
                "Check each against today's rubric, and give it that `rubric_version`.",
            )

    def _labels(self, rubric: Rubric, path: str) -> Iterator[Finding]:
        resources = self._resources(path)
        if not rubric.labels:
            return
        if not resources.exists(rubric.labels):
            where = position(path, resources.document(posixpath.basename(path)), ["labels"])
            message = f"there is no file '{resources.locate(rubric.labels)}', so this judge cannot be calibrated"
            yield finding("no_labels", where, message, "Correct the path, or write the labels.")
            return
        rows = [(plain_columns(row), where) for row, where in resources.rows(rubric.labels)]
        for row, where in rows:
            if "personal_data" not in as_list(row.get(LINT_IGNORE)):
                shown = {name: row.get(name) for name in (*BACKGROUND, *rubric.judged)}
                yield from personal_data_in(shown, where, "this label")
        if rubric.version:
            yield from self._stale(rows, rubric, resources.locate(without_sheet(rubric.labels)[0]), path)

    def findings(self, suites: Iterable[Suite]) -> Iterator[Finding]:
        used = {item.judge.rubric for suite in suites for item in suite.instruments.values() if item.judge} - {""}
        errors: dict[str, DefinitionError] = {}
        named: set[str] = set()
        for path in sorted({*used, *self._files(r"/rubrics/.+(?<!labels)\.(?i:ya?ml)")}):
            resources = self._resources(path)
            try:
                rubric = Grader.load(resources, posixpath.basename(path)).rubric
            except DefinitionError as error:
                errors[path] = error
            else:
                yield from self._labels(rubric, path)
            named |= resources.parsed - {path}
        # Labels in YAML may lie among the rubrics.
        yield from (found for path, error in errors.items() if path not in named for found in invalid(error, path))
        for path in self._files(r"/prompts/.+\.j2"):
            try:
                templates.parse(self.project.text(path), path)
            except DefinitionError as error:
                yield from invalid(error, path)
