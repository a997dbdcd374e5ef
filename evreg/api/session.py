"""One command's view of a repository: its project, its history and its ledger."""

import getpass
import os
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from evreg import __version__
from evreg.api.history import History
from evreg.definitions.project import Project
from evreg.definitions.tree import RevisionTree, WorkTree
from evreg.errors import UsageError
from evreg.git import Git, complaint
from evreg.registry.evidence import EvidenceStore
from evreg.registry.ledger import Ledger
from evreg.registry.store import Store
from evreg.registry.written import WrittenFiles

WORKSPACE = "workspace"
Folder = str | os.PathLike[str] | None


class Session:
    """`fetch` allows the command to get what it lacks from the user's remotes."""

    def __init__(self, cwd: Folder = None, *, fetch: bool = False) -> None:
        self.cwd = Path(cwd or ".").resolve()
        self.fetch = fetch
        found = Git(self.cwd).attempt(
            "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir", "--show-object-format"
        )
        if found.returncode:
            raise UsageError(
                f"no Git repository here ({complaint(found).removeprefix('fatal: ')})",
                where=str(self.cwd),
                fix="Run evreg inside one, or create one with: git init",
            )
        top, common, object_format = os.fsdecode(found.stdout).splitlines()
        self.top = Path(top).resolve()
        self.home = Path(common, "evreg")
        self.git = Git(self.top)
        self.history = History(self.git)
        self.ledger = Ledger(Store(self.home, object_format))
        self.evidence = EvidenceStore(self.home)
        self.written = WrittenFiles(self.home)
        self.now = datetime.now(UTC)
        self._projects: dict[str, Project] = {}

    @cached_property
    def root(self) -> str:
        """The project's folder within the repository: the nearest one that holds `.evreg/`."""
        folders = (folder for folder in (self.cwd, *self.cwd.parents) if folder.is_relative_to(self.top))
        nearest = next((folder for folder in folders if (folder / ".evreg").is_dir()), self.top)
        return "" if nearest == self.top else nearest.relative_to(self.top).as_posix()

    def snapshot(self) -> WorkTree:
        return WorkTree(self.git, self.history.head(), lambda path: self.written.is_ours(self.top / path))

    @cached_property
    def workspace(self) -> Project:
        return Project(self.snapshot(), self.root)

    def project_at(self, commit: str, name: str = "") -> Project:
        """`name` is how errors refer to the revision."""
        if commit not in self._projects:
            tree = RevisionTree(self.history.git, commit, f"{name or commit[:12]}:")
            self._projects[commit] = Project(tree, self.root)
        return self._projects[commit]

    def project(self, revision: str | None) -> Project:
        if revision in (None, WORKSPACE):
            return self.workspace
        assert revision
        return self.project_at(self.history.resolve(revision), revision)

    @cached_property
    def user(self) -> str:
        named = (
            os.environ.get("GITHUB_ACTOR")
            or os.environ.get("GITLAB_USER_EMAIL")
            or self.git.maybe("config", "user.email")
        )
        return named or getpass.getuser()

    def stamp(self) -> dict[str, Any]:
        """The fields that every new record has."""
        return {"created": datetime.now(UTC).isoformat(), "author": self.user, "evreg_version": __version__}

    def signing_key(self, given: Path | None = None) -> Path | None:
        """The option, else the environment, else the config."""
        if named := given or os.environ.get("EVREG_SIGNING_KEY"):
            return self.cwd / Path(named).expanduser()
        configured = os.path.expandvars(self.workspace.config.signing_key or "")
        # A variable that only CI sets leaves other machines' runs unsigned.
        return self.top / self.root / Path(configured).expanduser() if configured and "$" not in configured else None


def environment_label(given: str | None = None) -> str:
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    return given or os.environ.get("EVREG_ENVIRONMENT") or ("ci" if in_ci else "local")


def ci_url() -> str | None:
    server, repository, run = (os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    if server and repository and run:
        return f"{server}/{repository}/actions/runs/{run}"
    return os.environ.get("CI_JOB_URL") or os.environ.get("BUILD_URL")
