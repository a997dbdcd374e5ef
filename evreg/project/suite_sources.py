"""A suite's files as written, and the project as it would be were some of them edited."""

import posixpath
from collections.abc import Mapping

from evreg.errors import UsageError, suggest
from evreg.hashing import digest_bytes
from evreg.project.documents import validate
from evreg.project.project import Project
from evreg.project.suite_file import SuiteFile
from evreg.project.tree import Tree


def written_suite(project: Project, name: str) -> SuiteFile:
    if name not in project.suite_paths:
        raise UsageError(f"there is no suite '{name}'", fix=suggest(name, project.suite_paths))
    folder, file = posixpath.split(project.suite_paths[name])
    resources = project.resources(folder)
    return validate(SuiteFile, resources.document(file), resources.name(file))


class _EditedTree(Tree):
    def __init__(self, base: Tree, contents: Mapping[str, bytes]) -> None:
        vars(self).update(vars(base))
        self._base, self._contents = base, contents
        self.files = base.files | {path: digest_bytes(data) for path, data in contents.items()}

    def _read(self, path: str) -> bytes | None:
        return self._contents[path] if path in self._contents else self._base._read(path)

    def _link_target(self, path: str) -> str | None:
        return self._base._link_target(path)

    def _content_id(self, path: str) -> str | None:
        return self.files.get(path) or self._base._content_id(path)


def edited(project: Project, contents: Mapping[str, bytes]) -> Project:
    """Nothing is written."""
    return Project(_EditedTree(project.tree, contents), project.root)
