"""One command's view of a repository: its project, its history and its ledger."""

import getpass
import os
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evreg import __version__
from evreg.errors import UsageError
from evreg.ledger.home import Home
from evreg.ledger.ledger import Ledger
from evreg.ledger.store import NotFetched, Store
from evreg.ledger.sync import Sync
from evreg.ledger.written import WrittenFiles
from evreg.patterns import lazy_pattern
from evreg.project.external import ExternalFiles
from evreg.project.project import Project
from evreg.project.tree import RevisionTree
from evreg.project.work_tree import WorkTree
from evreg.vcs import signing
from evreg.vcs.fetched import FetchedCode
from evreg.vcs.git import Git, complaint
from evreg.vcs.remotes import Remotes
from evreg.workflows.commits import History
from evreg.workflows.past_project import PastProject
from evreg.workflows.signers import SignerHistory
from evreg.workflows.storage import Storage

if TYPE_CHECKING:  # imported on use, since most commands need neither outputs nor releases
    from evreg.ledger.evidence import EvidenceStore
    from evreg.models.moves import Move
    from evreg.workflows.aliases import Aliases

WORKSPACE = "workspace"
_BRANCH_VARIABLES = (
    "EVREG_BRANCH",
    "GITHUB_HEAD_REF",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",  # GitLab
    "CHANGE_BRANCH",  # Jenkins
    "SYSTEM_PULLREQUEST_SOURCEBRANCH",  # Azure Pipelines
    "BITBUCKET_BRANCH",
    "CI_COMMIT_BRANCH",
    "GITHUB_REF_NAME",
)
# GitHub's merge queue gives a pull request a new branch for each commit that it is tried on.
_QUEUE_BASE = lazy_pattern(r"^(gh-readonly-queue/.+/pr-\d+)-[0-9a-f]+$")
Folder = str | os.PathLike[str] | None


class Session:
    """`fetch` says when the user's remotes are asked.

    True: the ledger is brought up to date before it is first read, and whatever else is lacking is fetched.
    None: only for something that is known to exist and is not here, such as a case file that DVC tracks.
    False: never.
    """

    def __init__(self, cwd: Folder = None, *, fetch: bool | None = None, root: str | None = None) -> None:
        self.cwd = Path(cwd or ".").resolve()
        self.fetch = fetch
        places = ("--path-format=absolute", "--show-toplevel", "--git-common-dir", "--show-object-format")
        found = Git(self.cwd).attempt("rev-parse", *places, "--symbolic-full-name", "--verify", "--quiet", "HEAD")
        if found.returncode not in (0, 1):  # 1 says only that there is no commit yet
            raise UsageError(
                f"no Git repository here ({complaint(found).removeprefix('fatal: ')})",
                where=str(self.cwd),
                fix="Run evreg inside one, or create one with: git init",
            )
        top, common, object_format, self._head, *_ = os.fsdecode(found.stdout).split("\n")
        self.top = Path(top).resolve()
        self.root = (self._project_holding(self.cwd) or "") if root is None else root
        home = Home(Path(common))
        self.home, self.require_writable = home.path, home.require_writable
        self.git = Git(self.top)
        online, remotes = fetch is not False, Remotes(self.git)
        self.storage = Storage(self.top, self.root, remotes, object_format)
        fetched = FetchedCode(self.home, Path(common), object_format)
        may_be_stale = bool(fetch) and is_in_ci()
        self.history = History(self.git, remotes, fetched, self._promoted, fetch=online, may_be_stale=may_be_stale)
        self._external = ExternalFiles(self.top, self.home, remotes, online)
        self.ledger = Ledger(Store(home, object_format))
        if online:
            self.ledger.store.blob_source = lambda: self.storage.ledger_remote
        if fetch:
            self.ledger.store.before_first_read = self._refresh
        self.written = WrittenFiles(self.home)
        self.now = datetime.now(UTC)
        self._projects: dict[str, Project] = {}

    def _refresh(self) -> None:
        if remote := self.storage.ledger_remote:
            Sync(self.ledger, remote).fetch()
        self.ledger.store.before_first_read = None

    @cached_property
    def evidence(self) -> "EvidenceStore":
        from evreg.ledger.evidence import EvidenceStore

        evidence = EvidenceStore(self.home, self.ledger)
        evidence.is_private = lambda: self.storage.is_private
        if self.fetch is not False:
            evidence.remotes_of = lambda record: self.storage.of(record).evidence_remotes()
        return evidence

    def signer_history(self, root: str) -> SignerHistory:
        return SignerHistory(self.history, root, lambda commit: Project(self.project_at(commit).tree, root))

    @cached_property
    def signers(self) -> SignerHistory:
        return self.signer_history(self.root)

    def aliases(self) -> "Aliases":
        """As the remote has them now, even for a command that otherwise fetches only what it lacks."""
        from evreg.workflows.aliases import Aliases

        if self.fetch is None:
            self._refresh()
        return Aliases(self.ledger, self.signers, self.root)

    def _promoted(self, alias: str) -> "Move":
        aliases = self.aliases()
        if alias not in aliases.names:
            self.refuse_if_never_fetched(f"the alias {alias}")
        return aliases.promotion(alias).record

    def refuse_if_never_fetched(self, lacking: str) -> None:
        """What is not here may be on a remote that was never asked."""
        if self.fetch is False and self.storage.ledger_remote and not self.ledger.store.asked_mark.exists():
            raise NotFetched(
                f"{lacking} is not here, and the ledger has never been fetched",
                fix="Leave out --offline, or first run: evreg pull",
            )

    def _project_holding(self, path: Path) -> str | None:
        """A project's folder within the repository, its `root`: the nearest one that holds `.evreg/`."""
        folders = (folder for folder in (path, *path.parents) if folder.is_relative_to(self.top))
        nearest = next((folder for folder in folders if (folder / ".evreg").is_dir()), None)
        return "/".join(nearest.relative_to(self.top).parts) if nearest else None

    def around(self, path: str | Path) -> "Session":
        """A card or a run belongs to its own project, wherever in the repository the command was typed."""
        root = self._project_holding((self.top / path).resolve())
        return self if root in (None, self.root) else Session(self.cwd, fetch=self.fetch, root=root)

    def snapshot(self, base: str | None = None) -> WorkTree:
        """The work tree as it stands now, against HEAD or another commit or tree."""
        base = base or self.history.head()
        return WorkTree(self.history.git, base, lambda path: self.written.is_ours(self.top / path), self._external)

    @cached_property
    def workspace(self) -> Project:
        return Project(self.snapshot(), self.root)

    def project_at(self, commit: str, name: str = "") -> Project:
        """`name` is how errors refer to the revision."""
        if commit not in self._projects:
            self._projects[commit] = self.load_project(commit, name)
        return self._projects[commit]

    def load_project(self, commit: str, name: str = "") -> Project:
        """Not kept, so that a long history needs no more memory than a short one."""
        tree = RevisionTree(self.history.git, commit, f"{name or commit[:12]}:", self._external)
        return PastProject(tree, self.root, self.history, self.ledger)

    def project(self, revision: str | None) -> Project:
        if revision is None or revision == WORKSPACE:
            return self.workspace
        return self.project_at(self.history.resolve(revision), revision)

    @cached_property
    def user(self) -> str:
        named = os.environ.get("GITHUB_ACTOR") or os.environ.get("GITLAB_USER_EMAIL")
        return named or dict(self.git.settings).get("user.email") or getpass.getuser()

    @property
    def branch(self) -> str | None:
        """CI checks out a bare commit, and names its branch in a variable."""
        if self._head.startswith("refs/heads/"):
            return self._head.removeprefix("refs/heads/")
        named = filter(None, map(os.environ.get, _BRANCH_VARIABLES))
        return next((_QUEUE_BASE.sub(r"\1", name.removeprefix("refs/heads/")) for name in named), None)

    def stamp(self) -> dict[str, Any]:
        """The fields that every new record has."""
        return {"created": datetime.now(UTC).isoformat(), "author": self.user, "evreg_version": __version__}

    def signing_key(self, given: Path | None = None) -> Path | None:
        """The option, else the environment, else the config. It is asked for before anything is paid for."""
        self.require_writable()
        if named := given or os.environ.get("EVREG_SIGNING_KEY"):
            return self.cwd / Path(named).expanduser()
        configured = os.path.expandvars(self.workspace.config.signing_key or "")
        # A variable that only CI sets leaves other machines' runs unsigned.
        return self.top / self.root / Path(configured).expanduser() if configured and "$" not in configured else None

    def tested_signing_key(self, given: Path | None) -> Path | None:
        """It signs once, so that a bad key is found before any call is paid for."""
        if key := self.signing_key(given):
            signing.sign(b"", key)
        return key


def working_project(session: Session) -> Project:
    """The project as it stands in the work tree, even before the repository's first commit."""
    git = session.history.git
    project = session.workspace if git.commit("HEAD") else Project(session.snapshot(git.empty_tree()), session.root)
    project.require_initialised()
    return project


def is_in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


def environment_label(given: str | None = None) -> str:
    return given or os.environ.get("EVREG_ENVIRONMENT") or ("ci" if is_in_ci() else "local")


def ci_url() -> str | None:
    server, repository, run = (os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    if server and repository and run:
        return f"{server}/{repository}/actions/runs/{run}"
    return os.environ.get("CI_JOB_URL") or os.environ.get("BUILD_URL")
