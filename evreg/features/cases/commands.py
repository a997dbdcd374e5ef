"""`evreg add-case`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.features.cases.add_case import AddedCase, add_case
from evreg.models.base import text_or_json
from evreg.models.outcomes import one_line
from evreg.project.documents import read_file, read_stream


def _read(log: Path) -> tuple[str, bytes]:
    return ("stdin", read_stream(sys.stdin.buffer, "stdin")) if str(log) == "-" else (str(log), read_file(log, log))


def _view(result: AddedCase) -> Iterator[str]:
    yield f"{'Added' if result.written else 'Would add'} case {result.id} to {result.file}"
    if result.case is None:
        yield "  It is held out; --reveal shows its text."
    for name, value in (result.case or {}).items():
        if name != "id":
            yield f"  {name}: {one_line(text_or_json(value))}"
    replaced = ", ".join(f"{kind.replace('_', ' ')} ({count})" for kind, count in result.replaced.items())
    yield ""
    yield f"Replaced: {replaced}." if replaced else "No personal data or credential was recognised."
    yield "Names, addresses and passwords in free text are easily missed: read the case, and use --redact for any."
    if result.written:
        yield "Then commit it. The next run includes it."


@command(SUITES, _view)
def add_case_command(
    log: Annotated[Path | None, o.argument("A production log, as JSONL or JSON; - reads standard input.")] = None,
    run: Annotated[str | None, o.option("RUN", "Take a failed case of this run or revision.")] = None,
    case: Annotated[str | None, o.option("ID", "Which record or failed case.")] = None,
    line: Annotated[int | None, o.option("N", "Which line of the log.", min=1)] = None,
    suite: Annotated[str | None, o.option("NAME", "The suite that gets the case.")] = None,
    reason: Annotated[str | None, o.option("TEXT", "Why the case exists. Required.")] = None,
    source: Annotated[str | None, o.option("TEXT", "Where it came from.", unset="the record or run")] = None,
    new_id: Annotated[str | None, o.option("ID", "The new case's id.", "--id")] = None,
    text: Annotated[str | None, o.option("TEXT", "The input, typed in.", "--input")] = None,
    expected: Annotated[str | None, o.option("TEXT", "The right answer.")] = None,
    must_contain: Annotated[Sequence[str], o.option("TEXT", "A phrase that it must have.")] = (),
    must_not_contain: Annotated[Sequence[str], o.option("TEXT", "A phrase that it must lack.")] = (),
    expected_refusal: Annotated[bool, o.flag("The system should decline.")] = False,
    category: Annotated[str | None, o.option("TEXT", "The case's category.")] = None,
    tags: Annotated[Sequence[str], o.option("TEXT", "A tag; may be repeated.", "--tag")] = (),
    group: Annotated[str | None, o.option("NAME", "core, safety or challenge.")] = None,
    holdout: Annotated[bool, o.flag("Add it to the held-out split.")] = False,
    until: Annotated[str | None, o.option("DATE", "Make it a known failure until YYYY-MM-DD.")] = None,
    others: Annotated[Sequence[str], o.option("NAME=VALUE", "Any other field.", "--set")] = (),
    fields: o.LogFields = (),
    redact: Annotated[Sequence[str], o.option("TEXT", "Also replace this, such as a name.")] = (),
    keep: Annotated[Sequence[str], o.option("TEXT", "Leave this, such as a public number.")] = (),
    to: Annotated[Path | None, o.option("FILE", "Which of the suite's case files.")] = None,
    dry_run: Annotated[bool, o.flag("Show the case, and write nothing.")] = False,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
) -> AddedCase:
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
    return add_case(
        suite=suite,
        log=_read(log) if log else None,
        run=run,
        case=case,
        line=line,
        log_fields=o.pairs("--field", fields),
        fields=o.pairs("--set", others) | {name: value for name, value in given.items() if value is not None},
        redact=redact,
        keep=keep,
        to=to,
        dry_run=dry_run,
        reveal=reveal,
        offline=offline,
    )
