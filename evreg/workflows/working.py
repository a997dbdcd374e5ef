"""The project as it stands in the work tree, even before the repository's first commit."""

from evreg.project.project import Project
from evreg.workflows.session import Session


def working_project(session: Session) -> Project:
    if session.git.commit("HEAD"):
        project = session.workspace
    else:
        empty = session.git.text("hash-object", "-t", "tree", "--stdin")
        project = Project(session.snapshot(empty), session.root)
    project.require_initialised()
    return project
