"""The two ways in which an alias moves: a promotion through the release gate, and a rollback."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from evreg.errors import UsageError
from evreg.features.releases import tags
from evreg.models.base import Result
from evreg.models.moves import Alias, Move, ReleasedModel
from evreg.models.records import Run
from evreg.models.trail import MoveTrail
from evreg.models.verdict import GateResult
from evreg.project.inputs import model_files
from evreg.vcs import signing
from evreg.vcs.git import file_lock
from evreg.workflows.aliases import Aliases
from evreg.workflows.gate import gate
from evreg.workflows.outgoing_moves import push_tags
from evreg.workflows.push import push_with
from evreg.workflows.session import WORKSPACE, Session
from evreg.workflows.signers import lists_anyone
from evreg.workflows.trail import move_trail


class Moved(Result):
    move: MoveTrail
    tags: tuple[str, ...]
    new: bool  # false where the alias already held just this
    needs_push: bool


class Promotion(GateResult):
    """The release gate's result. `moved` is None unless it passed."""

    alias: str
    moved: Moved | None = None


def _alias_name(given: str) -> str:
    name = given.strip().removeprefix("@").lower()
    if not re.fullmatch(r"[a-z0-9]([a-z0-9_-]{0,62}[a-z0-9])?", name):
        raise UsageError(f"'{given}' cannot be an alias", fix="Use letters, digits, - and _, as in eu-production.")
    return name


def _signing_key(session: Session, given: Path | None) -> Path | None:
    """Checked first, so that no call is paid for on behalf of a move that could not count."""
    key, listed = session.signing_key(given), session.signers.at()
    if lists_anyone(listed) and not (key and signing.signers_of(b"", signing.sign(b"", key), listed)):
        raise UsageError(
            "the default branch does not list this key" if key else "only a signed move counts in this project",
            fix="With --key or EVREG_SIGNING_KEY, name a key that the default branch's .evreg/allowed_signers lists.",
        )
    return key


def _version(session: Session, commit: str, given: str | None, tag: bool) -> str | None:
    """A version names one commit, and follows it from one alias to the next."""
    named = [item.record for alias in session.aliases().all() for item in alias.held if item.record.version]
    version = (given or "").strip() or next((move.version for move in named[::-1] if move.commit == commit), None)
    if not version:
        return None
    if tag and not tags.semantic_version(version):
        raise UsageError(
            f"GTO cannot read the version '{version}'", fix="With --tag, write it like v1.4 or v1.4.2-rc1."
        )
    for move in named:
        same = version == move.version or tags.semantic_version(version) == (
            tags.semantic_version(move.version or "") or ""
        )
        if same and move.commit != commit:
            raise UsageError(f"version {move.version} is commit {move.commit[:8]}", fix="Choose another --version.")
    return version


def _models(session: Session, commit: str, runs: Collection[str]) -> Iterator[ReleasedModel]:
    project, found = session.project_at(commit), filter(None, (session.ledger.by_prefix(Run, run) for run in runs))
    for model_hash, run in {stored.record.model_hash: stored.record for stored in found}.items():
        spec = None if run.imported else project.config.systems.get(run.system)
        files = model_files(project.tree, project.root, spec) if spec else {}
        yield ReleasedModel(system=run.system, id=run.model.id, hash=model_hash, files=files)


def _require_unmoved(aliases: Aliases, seen: Alias) -> None:
    if aliases.get(seen.name).last_move != seen.last_move:
        raise UsageError(
            f"someone else moved {seen.name} meanwhile, so it was left as it is",
            fix="Fetch and look: evreg pull && evreg status\nThen run this again, if you still want to.",
        )


def _record(session: Session, seen: Alias, key: Path | None, systems: Collection[str], fields: dict[str, Any]) -> None:
    """Append a move, unless the alias has moved since it was `seen`. The `systems` are those to tag."""
    with file_lock(session.home / "moves.lock"):
        session.ledger.store.forget_tips()
        _require_unmoved(aliases := session.aliases(), seen)
        written = {tag for alias in aliases.all() for signed in alias.moves for tag in signed.stored.record.tags}
        move = Move(
            **session.stamp(),
            root=session.root,
            alias=seen.name,
            previous=seen.last_move,
            signers_from=session.history.default_commit,
            tags=tags.names_for(session, seen, systems, fields["commit"], fields["version"], written),
            **fields,
        )
        session.ledger.append(move, key=key)


def _tag_and_push(session: Session, name: str, *, new: bool, push: bool) -> Moved:
    """An attempt that was killed after it had recorded its move is finished here too."""
    aliases = session.aliases()
    last = aliases.get(name).moves[-1]
    if unpushed := not aliases.is_pushed(last.stored):
        tags.write(session, last.stored)
    elif push:
        push_tags(session, last.stored.record.tags)
    if push:
        push_with(session)
    waiting = unpushed and not push and bool(session.storage.ledger_remote)
    return Moved(move=move_trail(last), tags=last.stored.record.tags, new=new, needs_push=waiting)


def promote(
    revision: str,
    to: str,
    *,
    version: str | None = None,
    tag: bool = False,
    reason: str = "",
    run: bool = False,
    push: bool = False,
    budget: float | None = None,
    model_hashes: Collection[str] = (),
    key: Path | None = None,
    markdown: Path | None = None,
    progress: Callable[[str, int, int], None] | None = None,
    offline: bool = False,
) -> Promotion:
    """Gate a commit at stage `release` against what the alias holds, and move the alias if it passes."""
    session, name = Session(fetch=not offline), _alias_name(to)
    if revision == WORKSPACE:
        raise UsageError("uncommitted work cannot be promoted", fix="Commit it first.")
    commit, alias = session.history.resolve(revision), session.aliases().get(name)
    if not alias.promotion:
        session.refuse_if_never_fetched(f"the alias {name}")
    key, version = _signing_key(session, key), _version(session, commit, version, tag)
    result = gate(
        revision,
        f"@{name}",
        first_release=True,
        stage="release",
        run=run,
        budget=budget,
        progress=progress,
        push=push,
        record=True,
        model_hashes=model_hashes,
        key=key,
        markdown=markdown,
        offline=offline,
    )
    if result.verdict != "pass":
        return Promotion(**dict(result), alias=name)
    if result.candidate_commit != commit:
        raise UsageError(f"{revision} moved while it was gated", fix="Promote it again.")
    # The gate may have taken long, so the ledger is fetched again.
    session = Session(fetch=not offline)
    _require_unmoved(session.aliases(), alias)
    runs = tuple(suite.candidate_run for suite in result.suites if suite.candidate_run)
    held = alias.promotion and alias.promotion.record
    new = not held or (held.commit, held.version, held.runs) != (commit, version, runs) or (tag and not held.tags)
    if new:
        models = tuple(_models(session, commit, runs))
        promoted = {
            "action": "promote",
            "commit": commit,
            "tree": session.history.git.text("rev-parse", f"{commit}^{{tree}}"),
            "version": version,
            "reason": reason.strip(),
            "verdict": result.record,
            "runs": runs,
            "approvals": tuple(approval.id for approval in result.approvals if approval.counts),
            "models": models,
        }
        _record(session, alias, key, [model.system for model in models if tag], promoted)
    return Promotion(**dict(result), alias=name, moved=_tag_and_push(session, name, new=new, push=push))


def rollback(alias: str, *, reason: str, push: bool = False, key: Path | None = None, offline: bool = False) -> Moved:
    """Undo an alias's newest promotion. What it goes back to has passed its own gate, so none is needed."""
    if not reason.strip():
        raise UsageError("the reason is empty", fix="Say what went wrong.")
    session, name = Session(fetch=not offline), _alias_name(alias)
    aliases = session.aliases()
    undone, seen = aliases.promotion(name).record, aliases.get(name)
    if len(seen.stack) < 2:
        # An empty alias would let the next promotion through with no comparison.
        raise UsageError(
            f"{name} has no earlier promotion to go back to", fix=f"Mend it, then: evreg promote REV --to {name}"
        )
    restored = seen.stack[-2].record
    # Left alone, GTO would go on showing the release that was undone.
    systems = [model.system for model in restored.models if undone.tags or restored.tags]
    version = restored.version
    fields = {"action": "rollback", "commit": restored.commit, "tree": restored.tree, "version": version}
    _record(session, seen, _signing_key(session, key), systems, fields | {"reason": reason.strip()})
    return _tag_and_push(session, name, new=True, push=push)
