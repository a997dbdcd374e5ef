"""Options that are written NAME=VALUE."""

from collections.abc import Iterable
from typing import Annotated

from typer import Option

from evreg.errors import UsageError

LogFields = Annotated[
    list[str] | None,
    Option("--field", metavar="NAME=PATH", help="Where the log keeps a field, such as input=body.question."),
]


def pairs(option: str, written: Iterable[str] | None) -> dict[str, str]:
    found = {}
    for item in written or ():
        name, equals, value = item.partition("=")
        if not (name.strip() and equals):
            raise UsageError(f"{option} needs a name, '=' and a value", fix=f"For example: {option} input=question")
        found[name.strip()] = value
    return found
