"""How edits to one thing, such as a suite or a policy, are told."""

from typing import Any, NamedTuple

from evreg.models.changes import Change, Effect


class Topic(NamedTuple):
    """`name` opens the subject of each change, which approvals bind, and `title` opens its message."""

    kind: str
    name: str
    title: str
    owners: tuple[str, ...] = ()
    suite: str | None = None

    def change(self, part: str, effect: Effect, words: str, **more: Any) -> Change:
        about: dict[str, Any] = {"kind": self.kind, "owners": self.owners, "suite": self.suite} | more
        subject = "/".join(filter(None, (self.name, part)))
        return Change(subject=subject, effect=effect, message=f"{self.title}: {words}", **about)


def tightens_if(is_stricter: object) -> Effect:
    return "tightens" if is_stricter else "loosens"


def loosens_if(is_weaker: object) -> Effect:
    return "loosens" if is_weaker else "neutral"
