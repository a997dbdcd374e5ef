"""Arguments and options that mean the same in every command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evreg.errors import UsageError

Candidate = Annotated[str, Argument(help="A revision, a run id, or 'workspace' for uncommitted work.")]
Baseline = Annotated[str | None, Argument(help="A revision or a run id.", show_default="the default branch")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Offline = Annotated[bool, Option("--offline", help="Fetch nothing from remotes.")]
Everything = Annotated[bool, Option("--all", help="Show every row, not just a screenful.")]
Suite = Annotated[str | None, Option("--suite", metavar="NAME", help="Only this suite.")]
Suites = Annotated[list[str] | None, Option("--suite", metavar="NAME", help="Only this suite; may be repeated.")]
Stage = Annotated[str, Option("--stage", metavar="merge|release", help="'release' adds the policies of that stage.")]
ModelHashes = Annotated[
    list[str] | None,
    Option(
        "--model-hash", metavar="PREFIX", help="Choose among a commit's runs under different declared environments."
    ),
]
Key = Annotated[
    Path | None,
    Option(
        "--key", metavar="FILE", help="Sign the record with this SSH private key.", show_default="$EVREG_SIGNING_KEY"
    ),
]
Markdown = Annotated[Path | None, Option("--markdown", metavar="FILE", help="Also write it as Markdown.")]
Holdout = Annotated[bool, Option("--holdout", help="Use the held-out cases instead of the ordinary ones.")]
Reveal = Annotated[bool, Option("--reveal", help="Show the text of held-out cases.")]
SuiteFrom = Annotated[
    str | None, Option("--suite-from", metavar="REV", help="Take cases and checks from this revision.")
]
Where = Annotated[list[str] | None, Option(metavar="FIELD=VALUE", help="Only matching cases; a partial run.")]
Concurrency = Annotated[
    int | None, Option("--concurrency", min=1, metavar="N", help="Calls at a time.", show_default="the config's")
]
Budget = Annotated[
    float | None, Option("--budget", min=0, metavar="USD", help="Start no call once this much is spent.")
]
NoCache = Annotated[bool, Option("--no-cache", help="Reuse no stored output, reply or verdict.")]
Resume = Annotated[bool, Option("--resume", help="Carry on from where an unfinished run stopped.")]
Environment = Annotated[
    str | None, Option("--environment", metavar="LABEL", help="Where this runs.", show_default="ci or local")
]
LogFields = Annotated[
    list[str] | None,
    Option("--field", metavar="NAME=PATH", help="Where the log keeps a field, such as input=body.question."),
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
