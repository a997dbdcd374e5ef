"""Try variants of the work tree, rank them, and keep the best."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import STOP_CODES, complain, emit, progress_bar, say
from evreg.describe import count
from evreg.features.experiments.apply import Applied, apply
from evreg.features.experiments.show import Experiments, list_experiments, show
from evreg.features.experiments.store import remove
from evreg.features.experiments.view import render_experiments, render_list
from evreg.render.escape import printable

Metric = Annotated[str, Option("--metric", metavar="NAME", help="Rank by this metric.")]
Html = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Also write a page with a plot and the answers side by side.")
]


def _emit(result: Experiments, html: Path | None, as_json: bool) -> None:
    emit(result, as_json, render_experiments)
    if html:
        from evreg.features.experiments.page import write_html

        write_html(result, html)
        complain(f"wrote {html}")


@command(EVERY_DAY)
def exp_run_command(
    suites: Annotated[list[str] | None, Argument(help="Suites to run.", show_default="all")] = None,
    keys: Annotated[
        list[str] | None,
        Option(
            "-S",
            "--set",
            metavar="[FILE:]KEY=A,B",
            help="Values for a key of the system, or of a YAML, JSON or TOML file; may be repeated.",
        ),
    ] = None,
    files: Annotated[
        list[str] | None, Option("--file", metavar="FILE=A,B", help="Files to try in place of one; may be repeated.")
    ] = None,
    metric: Metric = "pass_rate",
    where: o.Where = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Only so many cases of each suite.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count calls and estimate cost; call nothing.")] = False,
    resume: Annotated[bool, Option("--resume", hidden=True, help="A sweep always carries on.")] = False,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    no_cache: o.NoCache = False,
    html: Html = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Run every combination of some edits, and rank them. The same command carries on where it stopped.

    Example: evreg exp run -S model.id=small,large --file prompt.txt=ideas/a.txt,ideas/b.txt
    """
    from evreg.features.experiments.sweep import Sweep
    from evreg.render.estimate import render_estimate
    from evreg.workflows.run import RunRequest

    with progress_bar() as progress:
        request = RunRequest(
            where=o.filters(where),
            limit=limit,
            budget=budget,
            concurrency=concurrency,
            no_cache=no_cache,
            offline=offline,
            progress=progress,
        )
        sweep = Sweep(suites or (), keys or (), files or (), metric, request)
        result = None if dry_run else sweep.run()
    if result is None:
        emit(sweep.estimate(), as_json, render_estimate)
        return
    _emit(result, html, as_json)
    if result.stopped:
        raise Exit(STOP_CODES[result.stopped])
    if all(entry.status == "crashed" for entry in result.experiments):
        raise Exit(STOP_CODES["outage"])


@command(EVERY_DAY)
def exp_show_command(
    names: Annotated[
        list[str] | None, Argument(help="Experiments, revisions or run ids.", show_default="every experiment")
    ] = None,
    metric: Metric = "pass_rate",
    suite: o.Suite = None,
    html: Html = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Rank experiments or revisions, and mark those that are tied with the best.

    Example: evreg exp show main new-prompt new-model --html compare.html
    """
    _emit(show(names or (), metric=metric, suite=suite, offline=offline), html, as_json)


def _render_applied(applied: Applied) -> str:
    lines = [f"edited {printable(path)}" for path in applied.files] or [f"{applied.name} is applied already."]
    if not applied.as_measured:
        lines.append("Other inputs have changed since the experiment, so this is not exactly what it measured.")
    kept = "Its results are kept, since the system is deterministic." if applied.results_kept else ""
    return "\n".join([*lines, kept or "The gate will measure it afresh.", "Commit, then: evreg gate --run"])


@command(EVERY_DAY)
def exp_apply_command(
    name: Annotated[str, Argument(help="An experiment.")],
    force: Annotated[bool, Option("--force", help="Also edit files that have changed since it was run.")] = False,
    as_json: o.Json = False,
) -> None:
    """Make an experiment's edits in the work tree.

    Example: evreg exp apply large-3f2a1c
    """
    emit(apply(name, force=force), as_json, _render_applied)


@command(EVERY_DAY)
def exp_list_command(as_json: o.Json = False) -> None:
    """List this clone's experiments, oldest first.

    Example: evreg exp list
    """
    emit(list_experiments(), as_json, render_list)


@command(EVERY_DAY)
def exp_remove_command(
    names: Annotated[list[str] | None, Argument(help="Experiments.")] = None,
    everything: Annotated[bool, Option("--all", help="Remove every experiment.")] = False,
) -> None:
    """Forget experiments. The work tree is not touched.

    Example: evreg exp remove --all
    """
    say(f"Removed {count(len(remove(names or (), everything=everything)), 'experiment')}.")
