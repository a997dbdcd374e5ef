"""Where a project's ledger and evidence are shared, as its config says."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from evreg.errors import DefinitionError, UsageError
from evreg.ledger.evidence_remotes import DvcEvidenceRemote, EvidenceRemote, GitEvidenceRemote
from evreg.models.config import Config
from evreg.models.paths import join
from evreg.models.records import Record, Stored
from evreg.project.documents import decode, parse_yaml, validate
from evreg.project.project import CONFIG
from evreg.vcs.dvc import DvcProject
from evreg.vcs.git import Git
from evreg.vcs.remotes import Remote, Remotes

_CHOICES = (
    "Set `evidence` there to one of:\n"
    "  git    refs on the Git remote, which plain clones skip but anyone who can read it can fetch\n"
    "  dvc    the DVC remote\n"
    "  local  nowhere: outputs stay on the machine that made them"
)


def _parsed(text: bytes, name: str) -> Config:
    return validate(Config, parse_yaml(decode(text, name), name), name)


class Storage:
    """The work tree's config decides, whatever revision is asked about."""

    def __init__(self, top: Path, root: str, remotes: Remotes, object_format: str) -> None:
        self.top, self.root, self.remotes, self.object_format = top, root, remotes, object_format
        self._others: dict[str, Storage] = {}

    @cached_property
    def config(self) -> Config:
        file = self.top / (name := join(self.root, CONFIG))
        return _parsed(file.read_bytes() if file.is_file() else b"", name)

    def had_another_store(self, git: Git, commit: str, record: Record) -> bool:
        """Whether a commit's config kept a record's evidence somewhere that today's does not name."""
        root, now = getattr(record, "root", None), self.config
        name = join(self.root if root is None else root, CONFIG)
        try:
            then = _parsed(git.blob(f"{commit}:{name}") or b"", name)
        except DefinitionError:
            return False
        moved = (then.evidence, then.evidence_remote) != (now.evidence, now.evidence_remote)
        return moved and (then.evidence in ("dvc", "local") or bool(then.evidence_remote))

    @cached_property
    def ledger_remote(self) -> Remote | None:
        """None in a repository that has no remote."""
        named = os.environ.get("EVREG_LEDGER_REMOTE") or self.config.ledger_remote
        return self.remotes.named(named) if named else self.remotes.default

    def required_remote(self) -> Remote:
        if self.ledger_remote is None:
            raise UsageError(
                "this repository has no remote to share the ledger through",
                fix=f"Add one with `git remote add origin URL`, or set ledger_remote in {CONFIG}.",
            )
        return self.ledger_remote

    @cached_property
    def _dvc(self) -> DvcProject | None:
        return DvcProject.around(self.top / self.root, self.top)

    @cached_property
    def kind(self) -> str | None:
        """`git`, `dvc` or `local`; None if nothing says."""
        return self.config.evidence or ("dvc" if self._dvc and self._dvc.default_remote else None)

    @property
    def is_private(self) -> bool:
        """Whether the user has chosen a store apart from the Git remote, and so one that may hold personal data."""
        remote = self.config.evidence_remote
        if self.config.evidence == "git" and remote and (shared := self.remotes.default):
            return dict(self.remotes.named(remote).own).get("url") != dict(shared.own).get("url")
        return self.config.evidence in ("dvc", "local") or bool(remote)

    @cached_property
    def evidence_remote(self) -> EvidenceRemote | None:
        """Where evidence is sent."""
        named, where = self.config.evidence_remote, join(self.root, CONFIG)
        if self.kind is None:
            raise UsageError("nothing says where outputs may be sent", where=where, fix=_CHOICES)
        if self.kind == "git":
            return GitEvidenceRemote(self.remotes.named(named) if named else self.required_remote(), self.object_format)
        if self.kind == "dvc" and self._dvc is None:
            raise UsageError(
                "evidence is to go to DVC, which is not set up here",
                where=where,
                fix="Run: dvc init && dvc remote add -d NAME URL",
            )
        return DvcEvidenceRemote(self._dvc.remote(named)) if self._dvc and self.kind == "dvc" else None

    def evidence_remotes(self) -> Iterator[EvidenceRemote]:
        """Where evidence may lie: where it is sent now, then where an earlier setting would have sent it."""
        if self.kind == "dvc" or (self.kind == "git" and (self.ledger_remote or self.config.evidence_remote)):
            yield from filter(None, [self.evidence_remote])
        if self.ledger_remote and (self.kind != "git" or self.config.evidence_remote):
            yield GitEvidenceRemote(self.ledger_remote, self.object_format)
        if self.kind == "git" and self._dvc and self._dvc.default_remote:
            yield DvcEvidenceRemote(self._dvc.remote())

    def of(self, record: Record) -> "Storage":
        """Projects in one repository share a ledger, and each decides where its own outputs go."""
        root = getattr(record, "root", None)
        if root in (None, self.root) or ".." in root or root.startswith("/") or not (self.top / root / CONFIG).exists():
            return self
        return self._others.setdefault(root, Storage(self.top, root, self.remotes, self.object_format))

    def by_project(self, records: Iterable[Stored[Record]]) -> dict["Storage", list[Stored[Record]]]:
        """The records that have evidence, under the settings that apply to them."""
        groups: dict[Storage, list[Stored[Record]]] = {}
        for stored in records:
            if stored.record.evidence_hashes():
                groups.setdefault(self.of(stored.record), []).append(stored)
        return groups
