import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.output import SUITES, emit
from evreg.describe import count
from evreg.features.judging.queue import Queue, queue
from evreg.render.text import inert

PANEL = SUITES


def _render(result: Queue) -> str:
    kinds = ", ".join(f"{kind}: {number}" for kind, number in result.counts.items())
    return (
        f"Wrote {count(result.rows, 'row')} to {inert(result.file)}, shuffled and without the judge's verdicts.\n"
        f"  {kinds}\nFill in the `label` column, then run: evreg label {inert(shlex.quote(result.file))}"
    )


def command(
    run: Annotated[str, Argument(help="A revision or a run id.")] = "HEAD",
    suite: o.Suite = None,
    check: Annotated[str | None, Option(metavar="NAME", help="Only this judged check.")] = None,
    passes: Annotated[int, Option("--passes", "--sample", min=0, metavar="N", help="How many passes to sample.")] = 20,
    failures: Annotated[
        int, Option(min=0, metavar="N", help="How many failures to sample, besides the high-impact ones.")
    ] = 0,
    seed: Annotated[int, Option(metavar="N", help="The same seed draws the same sample.")] = 0,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .csv or .jsonl file.", show_default="a CSV in reports/out"),
    ] = None,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Export a review queue: a run's uncertain verdicts, high-impact failures and sampled passes, for blind labelling.

    Example: evreg queue HEAD --passes 30 --output review.csv
    """
    result = queue(
        run,
        suite=suite,
        check=check,
        passes=passes,
        failures=failures,
        seed=seed,
        output=output,
        reveal=reveal,
        offline=offline,
    )
    emit(result, as_json, _render)
