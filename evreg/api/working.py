"""The project as it stands in the work tree, even before the repository's first commit."""

from evreg.api.session import Session
from evreg.definitions.project import Project
from evreg.definitions.tree import WorkTree


def working_project(session: Session) -> Project:
    if session.git.commit("HEAD"):
        project = session.workspace
    else:
        empty = session.git.text("hash-object", "-t", "tree", "--stdin")
        project = Project(WorkTree(session.git, empty), session.root)
    project.require_initialised()
    return project
