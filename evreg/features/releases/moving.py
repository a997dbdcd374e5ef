"""`evreg promote` and `evreg rollback`: the two ways in which an alias moves."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Annotated, Any

from evreg.console import options as o
from evreg.console.commands import RELEASES, command
from evreg.errors import UsageError
from evreg.features.releases import tags
from evreg.features.releases.status import NOT_PUSHED, holding
from evreg.hashing import short
from evreg.models.base import Result
from evreg.models.moves import Alias, Move, ReleasedModel
from evreg.models.records import Run
from evreg.models.trail import MoveTrail
from evreg.models.verdict import GateResult
from evreg.project.inputs import model_files
from evreg.render.verdict import render_verdict
from evreg.vcs import signing
from evreg.vcs.git import file_lock
from evreg.workflows.aliases import Aliases
from evreg.workflows.gate import gate
from evreg.workflows.outgoing_moves import push_tags
from evreg.workflows.push import push_with
from evreg.workflows.session import WORKSPACE, Session
from evreg.workflows.signers import lists_anyone
from evreg.workflows.trail import timeline

Push = Annotated[bool, o.flag("Share the records and any tags at once.")]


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
    if not (number := tags.semantic_version(version)) and tag:
        fix = "With --tag, write it like v1.4 or v1.4.2-rc1."
        raise UsageError(f"GTO cannot read the version '{version}'", fix=fix)
    for move in named:
        same = version == move.version or (number and number == tags.semantic_version(move.version or ""))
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
    last = (alias := aliases.get(name)).moves[-1].stored
    if unpushed := not aliases.is_pushed(last):
        tags.write(session, last)
    elif push:
        push_tags(session, last.record.tags)
    if push:
        push_with(session)
    waiting = unpushed and not push and bool(session.storage.ledger_remote)
    return Moved(move=list(timeline(alias))[-1], tags=last.record.tags, new=new, needs_push=waiting)


def _moved_view(result: Moved) -> Iterator[str]:
    move = result.move
    verb = "already holds" if not result.new else "now holds" if move.action == "promote" else "is back at"
    yield f"{move.alias} {verb} {holding(move)}, by move {short(move.id)}."
    if result.tags:
        yield f"Tagged {', '.join(result.tags)}."
    if result.needs_push:
        yield NOT_PUSHED


def _promotion_view(result: Promotion, everything: bool) -> Iterator[str]:
    yield from (*render_verdict(result, everything=everything).split("\n"), "")
    yield from _moved_view(result.moved) if result.moved else [f"{result.alias} was not moved."]


@command(RELEASES, _promotion_view)
def promote(
    to: Annotated[str, o.option("ALIAS", "The alias to move, such as production.")],
    revision: Annotated[str, o.argument("A revision, or another alias such as @staging.")] = "HEAD",
    version: Annotated[
        str | None, o.option("NAME", "Such as v1.4.", unset="the one that this commit already has")
    ] = None,
    tag: Annotated[bool, o.flag("Also write Git tags that GTO reads.")] = False,
    reason: Annotated[str, o.option("TEXT", "A note to keep with the move.")] = "",
    run: Annotated[bool, o.flag("Make the runs that the release gate needs.")] = False,
    push: Push = False,
    budget: o.Budget = None,
    model_hashes: o.ModelHash = (),
    key: o.Key = None,
    markdown: o.Markdown = None,
    offline: o.Offline = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> Promotion:
    """Gate a commit against what an alias holds, and move the alias if it passes. Exits as the gate does.

    Example: evreg promote main --to production --version v1.4 --run --push
    """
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


@command(RELEASES, _moved_view)
def rollback(
    alias: Annotated[str, o.argument("The alias, such as production.")],
    reason: Annotated[str, o.option("TEXT", "What went wrong; kept in the ledger.")],
    push: Push = False,
    key: o.Key = None,
    offline: o.Offline = False,
) -> Moved:
    """Undo an alias's newest promotion, so that it holds the one before. Needs no gate.

    Example: evreg rollback production --reason "Refunds are quoted in the wrong currency" --push
    """
    if not (reason := reason.strip()):
        raise UsageError("the reason is empty", fix="Say what went wrong.")
    session, name = Session(fetch=not offline), _alias_name(alias)
    aliases = session.aliases()
    undone, seen = aliases.promotion(name).record, aliases.get(name)
    last = seen.moves[-1].stored
    # Typing the command again after its push failed must not undo a second release.
    if push and (last.record.action, last.record.reason) == ("rollback", reason) and not aliases.is_pushed(last):
        return _tag_and_push(session, name, new=True, push=push)
    if len(seen.stack) < 2:
        # An empty alias would let the next promotion through with no comparison.
        raise UsageError(
            f"{name} has no earlier promotion to go back to", fix=f"Mend it, then: evreg promote REV --to {name}"
        )
    restored = seen.stack[-2].record
    # Left alone, GTO would go on showing the release that was undone.
    systems = [model.system for model in restored.models if undone.tags or restored.tags]
    fields = restored.model_dump(include={"commit", "tree", "version"}) | {"action": "rollback", "reason": reason}
    _record(session, seen, _signing_key(session, key), systems, fields)
    return _tag_and_push(session, name, new=True, push=push)
