"""Who could sign, and when. The default branch's own commits say so, and no other commit does."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from evreg.models.paths import join
from evreg.models.records import Approval
from evreg.project.project import SIGNERS, Project
from evreg.workflows.commits import History

if TYPE_CHECKING:
    from evreg.models.sharing import RecordedVerdict


class SignerHistory:
    def __init__(self, history: History, root: str, project_at: Callable[[str], Project]) -> None:
        self._history, self._path, self._project_at = history, join(root, SIGNERS), project_at
        self._texts: dict[str, str] = {}

    @cached_property
    def _ages(self) -> dict[str, int]:
        """Each commit that the default branch has pointed to, counted back from the newest."""
        history = self._history
        shared, local = history.default_commit, history.local(history.default_name())
        tip = local if local and history.git.is_ancestor(shared, local) else shared
        return {commit: age for age, commit in enumerate(history.first_parents(tip))}

    def on_default_branch(self, commit: str) -> bool:
        return commit == self._history.default_commit or commit in self._ages

    def branched_from(self, commit: str | None) -> str | None:
        """The commit itself or, if a merge has since moved it off the default branch's line, where it left that."""
        history = self._history
        if not commit or self.on_default_branch(commit):
            return commit
        line = history.first_parents(commit) if history.has_in_history(history.default_commit, commit) else ()
        return next(filter(self.on_default_branch, line), None)

    def newest(self, *commits: str | None) -> str | None:
        """The newest of those that are the default branch's own."""
        known = {commit for commit in commits if commit and self.on_default_branch(commit)}
        return min(known, key=self._ages.__getitem__) if len(known) > 1 else next(iter(known), None)

    def at(self, *commits: str | None) -> str:
        """The text of allowed_signers at the newest of these. Today's, if none is the default branch's own."""
        commit = self.newest(*commits) or self._history.default_commit
        if not (file := self._history.git.read_object(f"{commit}:{self._path}")):
            return ""
        key = file.id if b" " in file.content else commit  # a symbolic link's id does not follow its target
        if key not in self._texts:
            self._texts[key] = self._project_at(commit).signers
        return self._texts[key]

    def for_decision(self, record: "Approval | RecordedVerdict") -> str:
        """The signers by which the gate judged an approval or a verdict."""
        return self.at(record.signers_from or record.baseline)


def lists_anyone(allowed_signers: str) -> bool:
    return any(line.strip() and not line.lstrip().startswith("#") for line in allowed_signers.splitlines())
