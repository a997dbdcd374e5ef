"""A suite's files as written, and the project as it would be were some of them edited."""

import posixpath
from collections.abc import Mapping

from evreg.errors import UsageError, suggest
from evreg.project.documents import validate
from evreg.project.edited_tree import EditedTree
from evreg.project.project import Project
from evreg.project.suite_file import SuiteFile
from evreg.project.work_tree import WorkTree


def written_suite(project: Project, name: str) -> SuiteFile:
    if name not in project.suite_paths:
        raise UsageError(f"there is no suite '{name}'", fix=suggest(name, project.suite_paths))
    folder, file = posixpath.split(project.suite_paths[name])
    resources = project.resources(folder)
    return validate(SuiteFile, resources.document(file), resources.name(file))


def edited(project: Project, contents: Mapping[str, bytes]) -> Project:
    """Nothing is written."""
    assert isinstance(project.tree, WorkTree)
    return Project(EditedTree(project.tree, contents), project.root)
