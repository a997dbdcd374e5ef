"""How arguments and options are declared, and those that mean the same in every command."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evreg.errors import UsageError


def argument(help: str, *, unset: str = "", metavar: str | None = None) -> Any:
    """`unset` says what happens without it."""
    return Argument(help=help, show_default=unset or True, metavar=metavar)


def option(metavar: str, help: str, *names: str, unset: str = "", **limits: Any) -> Any:
    """It is named after its parameter, unless `names` are given. A `Sequence` may be repeated."""
    return Option(*names, metavar=metavar, help=help, show_default=unset or True, **limits)


def flag(help: str, *names: str, hidden: bool = False) -> Any:
    return Option(*names, help=help, hidden=hidden)


Candidate = Annotated[str, argument("A revision, a run id, or 'workspace' for uncommitted work.")]
Baseline = Annotated[str | None, argument("A revision or a run id.", unset="the default branch")]
Json = Annotated[bool, flag("Print one JSON document.", "--json")]
Offline = Annotated[bool, flag("Fetch nothing from remotes.", "--offline")]
Everything = Annotated[bool, flag("Show every row, not just a screenful.", "--all")]
Suite = Annotated[str | None, option("NAME", "Only this suite.", "--suite")]
Suites = Annotated[Sequence[str], option("NAME", "Only this suite; may be repeated.", "--suite")]
Stage = Annotated[str, option("merge|release", "'release' adds the policies of that stage.")]
ModelHash = Annotated[
    Sequence[str],
    option("PREFIX", "Choose among a commit's runs under different declared environments.", "--model-hash"),
]
Key = Annotated[Path | None, option("FILE", "Sign the record with this SSH private key.", unset="$EVREG_SIGNING_KEY")]
Markdown = Annotated[Path | None, option("FILE", "Also write it as Markdown.")]
Holdout = Annotated[bool, flag("Use the held-out cases instead of the ordinary ones.")]
Reveal = Annotated[bool, flag("Show the text of held-out cases.")]
SuiteFrom = Annotated[str | None, option("REV", "Take cases and checks from this revision.")]
Where = Annotated[list[str] | None, option("FIELD=VALUE", "Only matching cases; a partial run.")]
Concurrency = Annotated[int | None, option("N", "Calls at a time.", min=1, unset="the config's")]
Budget = Annotated[float | None, option("USD", "Start no call once this much is spent.", min=0)]
NoCache = Annotated[bool, flag("Reuse no stored output, reply or verdict.")]
Resume = Annotated[bool, flag("Carry on from where an unfinished run stopped.")]
Environment = Annotated[str | None, option("LABEL", "Where this runs.", unset="ci or local")]
LogFields = Annotated[
    Sequence[str], option("NAME=PATH", "Where the log keeps a field, such as input=body.question.", "--field")
]


def pairs(option: str, written: Iterable[str] | None) -> dict[str, str]:
    """The values of an option that is written NAME=VALUE."""
    found = {}
    for item in written or ():
        name, equals, value = item.partition("=")
        if not (name.strip() and equals):
            raise UsageError(f"{option} needs a name, '=' and a value", fix=f"For example: {option} input=question")
        found[name.strip()] = value
    return found


def filters(written: Iterable[str] | None) -> dict[str, list[str]]:
    """The values of --where, by field."""
    where: dict[str, list[str]] = {}
    for name, equals, value in (item.partition("=") for item in written or ()):
        if not equals:
            raise UsageError(f"--where {name} has no value", fix="Write it like --where category=orders")
        where.setdefault(name.strip(), []).append(value.strip())
    return where
