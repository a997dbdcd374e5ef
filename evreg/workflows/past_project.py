"""A commit's project, which stays readable after the data of its runs has been deleted, as by `dvc gc`."""

from contextlib import suppress
from functools import cached_property

from evreg.errors import InputUnavailable
from evreg.ledger.contents import read_suite
from evreg.ledger.ledger import Ledger
from evreg.models.project import SystemInputs
from evreg.models.records import Run, Stored, tree_key
from evreg.models.suite import suite_label
from evreg.project import inputs
from evreg.project.project import CONFIG, SUITE_FILES, Project, by_name
from evreg.project.resources import TreeResources
from evreg.project.suites import LoadedSuite
from evreg.project.tree import RevisionTree, Tree
from evreg.workflows.commits import History


class PastProject(Project):
    """Where a file cannot be had, a run of the very same inputs tells what the suite was. It cannot be run again."""

    def __init__(self, tree: Tree, root: str, history: History, ledger: Ledger) -> None:
        super().__init__(tree, root)
        self._history, self._ledger = history, ledger

    def _nearest_run(self, label: str) -> tuple[Stored[Run], Project] | None:
        """The first run at the newest commit, up to this one, that has any; and the project that it measured."""
        by_tree = {tree_key(entry.key): entry for entry in reversed(self._ledger.history(self.root, label))}
        trees = [self.tree.tree_id]
        if by_tree and tree_key(trees[0]) not in by_tree:
            trees = self._history.trees(self.tree.commit)
        for tree in trees:
            if entry := by_tree.get(tree_key(tree)):
                (run,) = self._ledger.load(Run, [entry])
                if run.record.tree == tree and not run.record.imported:
                    return run, Project(RevisionTree(self.tree.git, tree, "", self.tree.external), self.root)
        return None

    def _unchanged(self, then: Project, resources: TreeResources, *more: str) -> bool:
        named = {*resources.parsed, *resources.hashed, *self.tree.tracked, *self.tree.submodules, self.path(CONFIG)}
        return all(then.tree.files.get(path) == self.tree.files.get(path) for path in (*named, *more))

    def _has_inputs_of(self, then: Project, resources: TreeResources) -> bool:
        """Whether only prose and policies have changed since."""
        return self._unchanged(then, resources) and then.default_inputs == self.default_inputs

    def _has_source_of(self, run: Run, then: Project, loaded: LoadedSuite) -> bool:
        """Whether the suite's files are unchanged, and nothing under the system's `deps` has changed either."""
        suite_files = (
            path for path in {*then.tree.files, *self.tree.files} if path.startswith(f"{self.path('suites')}/")
        )
        if not self._unchanged(then, loaded.resources, *suite_files):
            return False
        with suppress(InputUnavailable):
            system = self.system_for(loaded, loaded.system)
            return inputs.source_hash(self.root, run.label, run.suite_hash, system) == run.source_hash
        return False

    def _recorded_splits(self, name: str, resources: TreeResources, error: InputUnavailable) -> dict[bool, LoadedSuite]:
        splits = {}
        for holdout in (False, True):
            if not (found := self._nearest_run(suite_label(name, holdout))):
                continue
            run, then = found
            loaded = LoadedSuite(read_suite(self._ledger, run), run.record.system, {}, {}, resources, error)
            if self._has_inputs_of(then, resources) or self._has_source_of(run.record, then, loaded):
                splits[holdout], self._source_hashes[run.record.label] = loaded, run.record.source_hash
        return splits

    def _load_suite(self, name: str, file: str, resources: TreeResources) -> dict[bool, LoadedSuite]:
        try:
            return super()._load_suite(name, file, resources)
        except InputUnavailable as error:
            if False not in (splits := self._recorded_splits(name, resources, error)):
                raise
            return splits

    @cached_property
    def suite_paths(self) -> dict[str, str]:
        try:
            return super().suite_paths
        except InputUnavailable as error:
            found = by_name(self.tree.files, self.root, SUITE_FILES)
            folders = by_name(filter(self.tree.may_be_folder, self.tree.files), self.root, "suites(?:/|$)([^/]*)")
            for name, folder in folders.items():
                try:
                    found |= by_name((f"{folder}/{file}" for file in self.tree.walk(folder, 1)), self.root, SUITE_FILES)
                except InputUnavailable:
                    if not self._nearest_run(name):
                        raise error from None
                    found[name] = f"{folder}/suite.yaml"
            return found

    def system(self, loaded: LoadedSuite) -> SystemInputs:
        try:
            return super().system(loaded)
        except InputUnavailable as error:
            found = self._nearest_run(loaded.suite.label)
            if not (found and self._has_inputs_of(found[1], loaded.resources)):
                raise
            run, spec = found[0].record, self.config.systems[loaded.system]
            self._source_hashes[run.label] = run.source_hash
            files = inputs.deps_files(self.tree, self.root, spec.deps) | {error.path: ""}
            self._system_files.update(files)
            self._systems[run.label] = SystemInputs(loaded.system, spec, run.model_hash, files)
            return self._systems[run.label]
