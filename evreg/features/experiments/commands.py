"""The commands of experiments that print for themselves."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Exit

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import complain, emit, progress_bar, say
from evreg.describe import count
from evreg.errors import UsageError
from evreg.features.experiments.settings import combinations
from evreg.features.experiments.show import Experiments, show_with
from evreg.features.experiments.store import ExperimentStore
from evreg.features.experiments.view import render_experiments
from evreg.models.summaries import STOP_CODES
from evreg.workflows.session import Session

Metric = Annotated[str, o.option("NAME", "Rank by this metric.")]
Html = Annotated[Path | None, o.option("FILE", "Also write a page with a plot and the answers side by side.")]
_KEYS_HELP = "Values for a key of the system, or of a YAML, JSON or TOML file; may be repeated."
_FILES_HELP = "Files to try in place of one; may be repeated."


def _present(result: Experiments, html: Path | None, as_json: bool) -> None:
    emit(result, as_json, render_experiments)
    if html:
        from evreg.features.experiments.page import write_html

        write_html(result, html)
        complain(f"wrote {html}")


@command(EVERY_DAY)
def exp_run(
    suites: Annotated[Sequence[str], o.argument("Suites to run.", unset="all")] = (),
    keys: Annotated[Sequence[str], o.option("[FILE:]KEY=A,B", _KEYS_HELP, "-S", "--set")] = (),
    files: Annotated[Sequence[str], o.option("FILE=A,B", _FILES_HELP, "--file")] = (),
    metric: Metric = "pass_rate",
    where: o.Where = None,
    limit: Annotated[int | None, o.option("N", "Only so many cases of each suite.", min=1)] = None,
    dry_run: Annotated[bool, o.flag("Count calls and estimate cost; call nothing.")] = False,
    resume: Annotated[bool, o.flag("A sweep always carries on.", hidden=True)] = False,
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

    request = RunRequest(
        where=o.filters(where), limit=limit, budget=budget, concurrency=concurrency, no_cache=no_cache, offline=offline
    )
    sweep = Sweep(suites, combinations(keys, files), metric, request)
    if dry_run:
        emit(sweep.estimate(), as_json, render_estimate)
        return
    with progress_bar() as progress:
        result = sweep.run(progress)
    _present(result, html, as_json)
    all_crashed = all(entry.status == "crashed" for entry in result.experiments)
    raise Exit(STOP_CODES[result.stopped or ("outage" if all_crashed else None)])


@command(EVERY_DAY)
def exp_show(
    names: Annotated[Sequence[str], o.argument("Experiments, revisions or run ids.", unset="every experiment")] = (),
    metric: Metric = "pass_rate",
    suite: o.Suite = None,
    html: Html = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Rank experiments or revisions, and mark those that are tied with the best.

    Example: evreg exp show main new-prompt new-model --html compare.html
    """
    _present(show_with(Session(fetch=bool(names) and not offline), names, metric, suite), html, as_json)


@command(EVERY_DAY)
def exp_remove(
    names: Annotated[Sequence[str], o.argument("Experiments.")] = (),
    everything: Annotated[bool, o.flag("Remove every experiment.", "--all")] = False,
) -> None:
    """Forget experiments. The work tree is not touched.

    Example: evreg exp remove --all
    """
    if bool(names) == everything:
        raise UsageError("name experiments or give --all, but not both", fix="`evreg exp list` shows their names.")
    store = ExperimentStore(Session(fetch=False))
    chosen = list(store.all().values()) if everything else store.named(names)
    for experiment in chosen:
        store.remove(experiment)
    say(f"Removed {count(len(chosen), 'experiment')}.")
