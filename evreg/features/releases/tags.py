"""Annotated tags in the form that GTO reads: `assistant@v1.4.0` for a version, `assistant#production#1` for a move."""

import re
import time
from collections.abc import Collection, Iterable

from evreg.errors import UsageError
from evreg.models.moves import Alias, Move
from evreg.models.records import Stored
from evreg.workflows.session import Session

_NUMBER = r"0|[1-9]\d*"
_VERSION = re.compile(
    rf"[vV]?({_NUMBER})(?:\.({_NUMBER}))?(?:\.({_NUMBER}))?((?:[-+][0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)*)"
)


def semantic_version(version: str) -> str | None:
    """GTO needs all three numbers, so `1.4` is `v1.4.0`."""
    match = _VERSION.fullmatch(version)
    return match and f"v{match[1]}.{match[2] or 0}.{match[3] or 0}{match[4]}"


def _artifacts(session: Session, systems: Iterable[str]) -> list[str]:
    """Each system is one of GTO's artifacts. A project in a subfolder puts that folder before the name."""
    folder = re.sub(r"[^A-Za-z0-9_/-]+", "-", session.root) + "=" if session.root else ""
    return sorted({folder + (re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-_") or "model") for name in systems})


def _times(session: Session) -> dict[str, int]:
    listing = session.git.text("for-each-ref", "--format=%(refname:lstrip=2) %(creatordate:unix)", "refs/tags")
    return {name: int(moment or 0) for name, _, moment in (line.partition(" ") for line in listing.splitlines())}


def names_for(
    session: Session, alias: Alias, systems: Iterable[str], commit: str, version: str | None, written: Collection[str]
) -> tuple[str, ...]:
    """The tags of a move that is about to be made. `written` are those of earlier moves, which may not be here."""
    names, taken = [], {*written, *_times(session)}
    for artifact in _artifacts(session, systems):
        if (number := semantic_version(version or "")) and (name := f"{artifact}@{number}") not in written:
            if session.git.commit(f"refs/tags/{name}") not in (None, commit):
                raise UsageError(f"the tag {name} is on another commit", fix="Choose another --version.")
            names.append(name)
        stage = f"{artifact}#{alias.name}#"
        numbers = (name.removeprefix(stage) for name in taken if name.startswith(stage))
        names.append(f"{stage}{max([len(alias.moves), *map(int, filter(str.isdecimal, numbers))]) + 1}")
    return tuple(names)


def write(session: Session, stored: Stored[Move]) -> None:
    """Write those of a move's tags that are not here. `evreg push` sends them after the move."""
    move, git, times = stored.record, session.git, _times(session)
    if not (missing := [name for name in move.tags if name not in times]):
        return
    if not git.commit(move.commit):
        git.raw("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", session.history.remote_name, move.commit)
    # GTO orders tags by their time, in whole seconds.
    moment = max([int(time.time()), *(earlier + 1 for name, earlier in times.items() if f"#{move.alias}#" in name)])
    tagger = {"GIT_COMMITTER_NAME": move.author, "GIT_COMMITTER_EMAIL": move.author}
    for name in missing:
        message = f"{move.action} {move.alias}: evreg move {stored.id}"
        env = {**tagger, "GIT_COMMITTER_DATE": f"{moment} +0000"}
        git.raw("tag", "--annotate", "--message", message, name, move.commit, env=env)
