"""A project's definitions in one tree, loaded on demand."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from evreg.errors import DefinitionError, UsageError, suggest
from evreg.hashing import digest, short
from evreg.models.config import Config
from evreg.models.paths import join, matcher
from evreg.models.policy import Policy
from evreg.models.project import Definitions, SystemInputs
from evreg.models.suite import Judged, SuiteFile
from evreg.project import inputs
from evreg.project.case_files import without_sheet
from evreg.project.documents import decode_with_lf, parse_yaml, position, validate
from evreg.project.resources import TreeResources, located_at
from evreg.project.suites import LoadedSuite, first_suite_hash, load_suite
from evreg.project.tree import Tree
from evreg.project.work_tree import EditedTree, WorkTree
from evreg.systems.secrets import Redactor

if TYPE_CHECKING:
    from evreg.checks.judge.grader import Grader

CONFIG = ".evreg/config.yaml"
SIGNERS = ".evreg/allowed_signers"
RUBRICS = "suites/rubrics"
SUITE_FILES = r"suites/([^/]+)/suite\.(?i:ya?ml)"
POLICIES = r"policies/(.+)\.(?i:ya?ml)"


def by_name(paths: Iterable[str], root: str, pattern: str) -> dict[str, str]:
    """The paths that match a pattern under the root, keyed by its group."""
    expression = re.compile(re.escape(f"{root}/" if root else "") + pattern)
    found: dict[str, str] = {}
    for path in sorted(paths):
        if (match := expression.fullmatch(path)) and found.setdefault(match[1], path) != path:
            raise DefinitionError(f"it has the same name as {found[match[1]]}", where=path, fix="Keep one.")
    return found


def parse_policy(text: str, name: str) -> Policy:
    return validate(Policy, parse_yaml(text, name), name)


class Project:
    def __init__(self, tree: Tree, root: str) -> None:
        self.tree = tree
        self.root = root
        self._suites: dict[str, dict[bool, LoadedSuite]] = {}
        self._systems: dict[str, SystemInputs] = {}
        self._source_hashes: dict[str, str] = {}
        self._system_files: set[str] = set()
        self._resources: list[TreeResources] = []

    def edited(self, contents: Mapping[str, bytes]) -> "Project":
        """The work tree's project, as it would be if these files had these contents."""
        assert isinstance(self.tree, WorkTree)
        return Project(EditedTree(self.tree, contents), self.root)

    def path(self, relative: str) -> str:
        return join(self.root, relative)

    def text(self, path: str) -> str:
        return decode_with_lf(self.tree.read(path), self.tree.name(path))

    @cached_property
    def initialised(self) -> bool:
        return self.tree.is_file(self.path(CONFIG)) or self.tree.is_file(self.path(SIGNERS))

    def require_initialised(self) -> None:
        if not self.initialised:
            raise UsageError(f"there is no {self.tree.name(self.path(CONFIG))}", fix="Create it with: evreg init")

    @cached_property
    def _config_document(self) -> object:
        path = self.path(CONFIG)
        return parse_yaml(self.text(path), self.tree.name(path)) if self.tree.is_file(path) else None

    @cached_property
    def config(self) -> Config:
        return validate(Config, self._config_document, self.tree.name(self.path(CONFIG)))

    @cached_property
    def redactor(self) -> Redactor:
        """Masks the secrets of every system and judge."""
        return Redactor([*self.config.systems.values(), *self.config.judges.values()], os.environ)

    def config_position(self, *keys: str) -> str:
        return position(self.tree.name(self.path(CONFIG)), self._config_document, keys)

    def _files_under(self, folder: str, depth: int = 100) -> list[str]:
        names = self.tree.walk(self.path(folder), depth) if self.initialised else ()
        return sorted(self.path(f"{folder}/{name}") for name in names)

    @cached_property
    def suite_paths(self) -> dict[str, str]:
        return by_name(self._files_under("suites", 2), self.root, SUITE_FILES)

    @cached_property
    def policy_paths(self) -> dict[str, str]:
        return by_name(self._files_under("policies"), self.root, POLICIES)

    @cached_property
    def policy_texts(self) -> dict[str, str]:
        return {path: self.text(path) for path in self.policy_paths.values()}

    @cached_property
    def policies(self) -> dict[str, Policy]:
        return {
            name: parse_policy(self.policy_texts[path], self.tree.name(path))
            for name, path in self.policy_paths.items()
        }

    @cached_property
    def signers(self) -> str:
        return self.text(self.path(SIGNERS)) if self.tree.is_file(self.path(SIGNERS)) else ""

    def resources(self, folder: str) -> TreeResources:
        self._resources.append(TreeResources(self.tree, self.root, self.config, folder))
        return self._resources[-1]

    def used_files(self) -> set[str]:
        """What the definitions that were loaded so far depend on, and so what a checkout must have."""
        return self._system_files.union(*(resources.parsed | resources.hashed for resources in self._resources))

    def require_fresh_stages(self, suites: Iterable[str] = ()) -> None:
        """Raise StaleStage if a DVC stage that makes an input of the suites, by default all, is out of date."""
        if self.tree.pointers.made_by:
            from evreg.project.dvc_stages import require_fresh_stages

            for loaded in [split for name in list(suites) or self.suite_paths for split in self.splits(name).values()]:
                used = {*self.system(loaded).files, *loaded.resources.parsed, *loaded.resources.hashed}
                require_fresh_stages(self.tree, used)

    def _load_suite(self, name: str, file: str, resources: TreeResources) -> dict[bool, LoadedSuite]:
        return load_suite(name, file, resources)

    def _suite_path(self, name: str) -> str:
        if name not in self.suite_paths:
            raise UsageError(f"there is no suite '{name}'", fix=suggest(name, self.suite_paths))
        return self.suite_paths[name]

    def written_suite(self, name: str) -> SuiteFile:
        folder, file = posixpath.split(self._suite_path(name))
        resources = self.resources(folder)
        return validate(SuiteFile, resources.document(file), resources.name(file))

    def splits(self, name: str) -> dict[bool, LoadedSuite]:
        if name not in self._suites:
            folder, _, file = self._suite_path(name).rpartition("/")
            self._suites[name] = self._load_suite(name, file, self.resources(self.tree.resolve(folder)))
        return self._suites[name]

    def suite(self, name: str, holdout: bool = False) -> LoadedSuite | None:
        """None where this project defines no such suite, or no such split of it."""
        return self.splits(name).get(holdout) if name in self.suite_paths else None

    @cached_property
    def _is_suite_file(self) -> Callable[[str], bool]:
        """Matches suite files, their case files and rubrics, without loading any case."""
        patterns = [self.path(RUBRICS), *self.suite_paths.values()]
        for path in self.suite_paths.values():
            with suppress(DefinitionError):  # reported when that suite is used
                written = validate(SuiteFile, parse_yaml(self.text(path), path), path)
                entries = (without_sheet(entry)[0] for entry in written.cases if isinstance(entry, str))
                patterns += (join(posixpath.dirname(path), entry.removeprefix("file://")) for entry in entries)
        return matcher(patterns, "")

    def system_for(self, loaded: LoadedSuite, system: str) -> SystemInputs:
        """The inputs of one of this project's systems under a suite, which may come from another revision."""
        if system not in self.config.systems:
            raise UsageError(
                f"{self.config_position()} has no system '{system}'", fix=suggest(system, self.config.systems)
            )
        stimuli = (case.stimulus for case in loaded.suite.cases.values())
        contexts = {stimulus["context_ref"] for stimulus in stimuli if "context_ref" in stimulus}
        with located_at(self.config_position("systems", system)):
            spec = self.config.systems[system]
            parsed = loaded.resources.parsed
            found = inputs.system_inputs(self.tree, self.root, system, spec, contexts, parsed, self._is_suite_file)
        self._system_files.update(found.files)
        return found

    def system(self, loaded: LoadedSuite) -> SystemInputs:
        label = loaded.suite.label
        if label not in self._systems:
            self._systems[label] = self.system_for(loaded, loaded.system)
        return self._systems[label]

    def source_hash(self, name: str, holdout: bool = False) -> str:
        """The key under which this tree's runs of a suite are filed."""
        if not (loaded := self.suite(name, holdout)):
            return self.default_source_hash
        system, label = self.system(loaded), loaded.suite.label
        if label not in self._source_hashes:
            self._source_hashes[label] = inputs.source_hash(self.root, label, loaded.suite.hash, system)
        return self._source_hashes[label]

    def old_source_hash(self, name: str, holdout: bool = False) -> str:
        """The key that format 1 gave them. It differs only where the default `deps` have changed since."""
        if not (loaded := self.suite(name, holdout)):
            return digest({"root": self.root, "files": inputs.under_old_default(self.root, self.default_inputs)})
        if not (system := self.system(loaded)).old_files:
            return self.source_hash(name, holdout)
        return inputs.old_source_hash(self.root, loaded.suite.label, loaded.suite.hash, system)

    def first_source_hash(self, name: str, holdout: bool = False) -> str:
        """The key that they had before any upgrade of evreg changed a check's logic."""
        if not (loaded := self.suite(name, holdout)):
            return self.default_source_hash
        return inputs.source_hash(self.root, loaded.suite.label, first_suite_hash(loaded), self.system(loaded))

    def context_id(self, reference: str) -> str:
        """A hash of what a case's `context_ref` names."""
        return short(digest(self.tree.content_ids(self.path(reference))))

    def _context(self, reference: str) -> str | None:
        """Folders and binary files are left for the system to open."""
        data = self.tree.read_if_there(path := self.path(reference))
        return None if data is None or b"\0" in data else decode_with_lf(data, path)

    def context_filler(self) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        """A function that gives a case's fields the `context` that they refer to."""
        read = lru_cache(maxsize=64)(self._context)

        def fill(fields: Mapping[str, Any]) -> dict[str, Any]:
            refers = "context" not in fields and "context_ref" in fields
            return {**fields, "context": read(fields["context_ref"])} if refers else dict(fields)

        return fill

    @cached_property
    def default_inputs(self) -> dict[str, str]:
        return inputs.deps_files(self.tree, self.root, None)

    @cached_property
    def default_source_hash(self) -> str:
        """Shared by the suites that have no definition here, such as imported ones."""
        return digest({"root": self.root, "files": self.default_inputs})

    @cached_property
    def rubric_files(self) -> dict[str, str]:
        """Name -> repository path, for the rubrics in their usual folder."""
        paths = map(PurePosixPath, self._files_under(RUBRICS, 1))
        return {path.stem: str(path) for path in paths if path.suffix in (".yaml", ".yml")}

    def grader(self, resources: TreeResources, path: str, judge: str | None = None) -> "Grader":
        """A rubric outside any suite. Its judge is the one given, else its own, else the only or the default one."""
        from evreg.checks.judge.grader import Grader
        from evreg.models.rubric import Rubric

        only = next(iter(self.config.judges)) if len(self.config.judges) == 1 else None
        with located_at(self.tree.name(path)):
            return Grader.load(resources, path, judge or resources.settings(path, Rubric).judge or only)

    def _preference_judges(self) -> dict[str, Judged]:
        names = {rule.rubric for policy in self.policies.values() for rule in policy.preferences}
        found = (name for name in names if name in self.rubric_files)
        return {name: self.grader(self.resources(""), self.rubric_files[name]).judged for name in found}

    @cached_property
    def definitions(self) -> Definitions:
        loaded = [split for name in self.suite_paths for split in self.splits(name).values()]
        return Definitions(
            initialised=self.initialised,
            root=self.root,
            config=self.config,
            suites={split.suite.label: split.suite for split in loaded},
            systems={split.suite.label: self.system(split) for split in loaded},
            policies=self.policies,
            preference_judges=self._preference_judges(),
            signers=self.signers,
            files=self.tree.files,
        )
