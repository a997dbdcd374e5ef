"""`evreg add-case` and `evreg textconv`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import REVIEW, SUITES, command
from evreg.console.output import emit
from evreg.features.cases.add_case import add_case
from evreg.features.cases.textconv import case_by_case
from evreg.features.cases.view import render_added
from evreg.project.documents import read_file, read_stream


def _read(log: Path) -> tuple[str, bytes]:
    return ("stdin", read_stream(sys.stdin.buffer, "stdin")) if str(log) == "-" else (str(log), read_file(log, log))


@command(SUITES)
def add_case_command(
    log: Annotated[Path | None, Argument(help="A production log, as JSONL or JSON; - reads standard input.")] = None,
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="Take a failed case of this run or revision.")
    ] = None,
    case: Annotated[str | None, Option(metavar="ID", help="Which record or failed case.")] = None,
    line: Annotated[int | None, Option(min=1, metavar="N", help="Which line of the log.")] = None,
    suite: Annotated[str | None, Option(metavar="NAME", help="The suite that gets the case.")] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why the case exists. Required.")] = None,
    source: Annotated[
        str | None, Option(metavar="TEXT", help="Where it came from.", show_default="the record or run")
    ] = None,
    new_id: Annotated[str | None, Option("--id", metavar="ID", help="The new case's id.")] = None,
    text: Annotated[str | None, Option("--input", metavar="TEXT", help="The input, typed in.")] = None,
    expected: Annotated[str | None, Option(metavar="TEXT", help="The right answer.")] = None,
    must_contain: Annotated[list[str] | None, Option(metavar="TEXT", help="A phrase that it must have.")] = None,
    must_not_contain: Annotated[list[str] | None, Option(metavar="TEXT", help="A phrase that it must lack.")] = None,
    expected_refusal: Annotated[bool, Option("--expected-refusal", help="The system should decline.")] = False,
    category: Annotated[str | None, Option(metavar="TEXT", help="The case's category.")] = None,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TEXT", help="A tag; may be repeated.")] = None,
    group: Annotated[str | None, Option(metavar="NAME", help="core, safety or challenge.")] = None,
    holdout: Annotated[bool, Option("--holdout", help="Add it to the held-out split.")] = False,
    until: Annotated[str | None, Option(metavar="DATE", help="Make it a known failure until YYYY-MM-DD.")] = None,
    others: Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other field.")] = None,
    fields: o.LogFields = (),
    redact: Annotated[list[str] | None, Option(metavar="TEXT", help="Also replace this, such as a name.")] = None,
    keep: Annotated[list[str] | None, Option(metavar="TEXT", help="Leave this, such as a public number.")] = None,
    to: Annotated[Path | None, Option(metavar="FILE", help="Which of the suite's case files.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the case, and write nothing.")] = False,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Turn a log record, or a failed case of a run, into a regression case without personal data or credentials.

    Example: evreg add-case chat.jsonl --case req-81 --suite support --must-contain "30 days" --reason "Said 90"
    """
    given = {
        "id": new_id,
        "input": text,
        "expected": expected,
        "must_contain": must_contain or None,
        "must_not_contain": must_not_contain or None,
        "expected_refusal": expected_refusal or None,
        "category": category,
        "tags": tags or None,
        "group": group,
        "holdout": holdout or None,
        "known_failure": until and {"until": until},
        "source": source,
        "reason": reason,
    }
    result = add_case(
        suite=suite,
        log=_read(log) if log else None,
        run=run,
        case=case,
        line=line,
        log_fields=o.pairs("--field", fields),
        fields=o.pairs("--set", others) | {name: value for name, value in given.items() if value is not None},
        redact=redact or (),
        keep=keep or (),
        to=to,
        dry_run=dry_run,
        reveal=reveal,
        offline=offline,
    )
    emit(result, as_json, render_added)


@command(REVIEW, hidden=True)
def textconv_command(file: Annotated[Path, Argument(help="A case file.")]) -> None:
    """Print a case file in order of id, one field to a line. Git's diff driver calls this.

    Example: evreg textconv suites/support/cases.jsonl
    """
    sys.stdout.buffer.write(case_by_case(file))
