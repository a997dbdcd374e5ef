"""`evreg import`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.console.output import emit_runs
from evreg.errors import UsageError
from evreg.features.imports.record import import_results

_NUMBER = r"-?\d{1,15}(?:\.\d+)?"


def _scale(written: str) -> tuple[str, tuple[float, float]]:
    match = re.fullmatch(rf"(.+)=({_NUMBER}):({_NUMBER})", written)
    if not match or float(match[2]) == float(match[3]):
        raise UsageError(f"cannot read --scale {written}", fix="Give the worst and best score, like --scale stars=1:5")
    return match[1], (float(match[2]), float(match[3]))


@command(SUITES)
def import_command(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="Results from promptfoo, Inspect, lm-eval, DeepEval or pydantic-evals, or a JSONL of scores.",
        ),
    ],
    suite: Annotated[str, Option("--suite", metavar="NAME", help="The suite to record them as.")],
    provider: Annotated[str | None, Option(metavar="NAME", help="Only this provider or model.")] = None,
    prompt: Annotated[str | None, Option(metavar="NUMBER", help="Only this promptfoo prompt; or its label.")] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="Only this task.")] = None,
    each: Annotated[bool, Option("--each", help="Make a suite of each task, provider and prompt.")] = False,
    scale: Annotated[
        list[str] | None, Option(metavar="METRIC=LOW:HIGH", help="A metric's worst and best score; may be repeated.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="NAME", help="Leave a metric or label out; may be repeated.")
    ] = None,
    slices: Annotated[
        list[str] | None, Option("--slice", metavar="FIELD", help="Metadata to report and gate by; may be repeated.")
    ] = None,
    rescores: Annotated[
        str | None, Option(metavar="REV", help="These are REV's answers, graded by the work tree's graders.")
    ] = None,
    same_results: Annotated[
        bool, Option("--same-results", help="The runner did run again, and wrote a file that is already recorded.")
    ] = False,
    environment: o.Environment = None,
    key: o.Key = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Record another tool's results as a run of HEAD. It needs no suite.yaml.

    Example: evreg import results.json --suite support
    """
    result = import_results(
        files,
        suite,
        provider=provider,
        prompt=prompt,
        task=task,
        each=each,
        scales=dict(map(_scale, scale or ())),
        ignore=ignore or (),
        slices=slices or (),
        rescores=rescores,
        same_results=same_results,
        environment=environment,
        key=key,
        offline=offline,
    )
    emit_runs(result, as_json)
