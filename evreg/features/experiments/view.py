"""Experiments in a terminal, and `evreg exp list`."""

from collections.abc import Iterator, Sequence

from evreg.console.commands import EVERY_DAY, command
from evreg.describe import count, some
from evreg.features.experiments.show import Entry, Experiments, entries
from evreg.hashing import short
from evreg.models.outcomes import one_line
from evreg.render.text import interval, number, share, styled, table
from evreg.workflows.rows import as_cell
from evreg.workflows.session import Session

AMOUNT_HEADINGS = {"cost_per_task": "$ per case", "latency_p50": "median ms"}


def setting_texts(entry: Entry) -> dict[str, str]:
    return {label: one_line(as_cell(value) or "null", 60) for label, value in entry.settings.items()}


def standing(entry: Entry, ranking: Sequence[Entry]) -> str:
    return "" if len(ranking) == 1 else "best" if entry.best else "tied" if entry.tied_with_best else "worse"


def conclusion(ranking: Sequence[Entry]) -> str:
    best, tied = ranking[0].name, sum(entry.tied_with_best for entry in ranking) - 1
    if len(ranking) == 1:
        return f"{best} has nothing to be compared with."
    if not tied:
        return f"{best} is best, by more than luck explains."
    return f"{best} scored best, but may only have been lucky: it is tied with {count(tied, 'other')}."


def why_unranked(entry: Entry, metric: str | None) -> str:
    unfinished = entry.status == "unfinished"
    return entry.error or ("run the same command again to finish it" if unfinished else f"it has no {metric}")


def _unread_model_id(result: Experiments) -> str:
    """An app that names its own model never sees `model.id`, so its variants would differ only by luck."""
    varied = [entry for entry in result.experiments if entry.served_models and "model.id" in entry.settings]
    served = {entry.served_models for entry in varied}
    if len(served) > 1 or len({str(entry.settings["model.id"]) for entry in varied}) < 2:
        return ""
    names = ", ".join(served.pop())
    return f"Whatever `model.id` said, {names} answered. Vary the setting that your app reads, with -S FILE:KEY."


def notes(result: Experiments) -> Iterator[str]:
    rankings = result.rankings()
    yield from filter(None, [_unread_model_id(result)])
    if unpriced := list(dict.fromkeys(entry.name for entry in result.experiments if entry.lacks_price)):
        yield (
            f"The cost of {some(unpriced)} is unknown, because `price` is another model's. "
            "Run each with its own, as in -S price.input=3 -S price.output=15."
        )
    if len({ranking[0].suite for ranking in rankings}) < len(rankings):
        yield "Runs whose checks or cases differ are ranked apart."
    for entry in (entry for ranking in rankings for entry in ranking):
        if entry.score and (left_out := entry.metrics[result.metric or ""].n - entry.score.n) > 0:
            yield f"{entry.name} is ranked without {count(left_out, 'case')} that not all of the others share."


def _ranking(ranking: Sequence[Entry], metric: str) -> list[str]:
    labels = list(dict.fromkeys(label for entry in ranking for label in entry.settings))
    amounts = {name: heading for name, heading in AMOUNT_HEADINGS.items() if name != metric}
    rows = [["", "name", *labels, metric, "95% interval", *amounts.values(), "errors", "run"]]
    for entry in ranking:
        assert entry.score
        word, settings = standing(entry, ranking), setting_texts(entry)
        row = [word and styled(word, "pass" if entry.tied_with_best else "dim"), entry.name]
        row += (settings.get(label, "") for label in labels)
        row += share(metric, entry.score.value, entry.score.n), interval(metric, entry.score.interval)
        row += ("" if (value := entry.value(name)) is None else number(name, value) for name in amounts)
        rows.append([*row, str(entry.metrics["error_rate"].errors or ""), short(entry.run or "")])
    return [styled(ranking[0].suite, "bold"), *table(rows), f"  {conclusion(ranking)}"]


def _described(entry: Entry) -> str:
    return " ".join(f"{label}={text}" for label, text in setting_texts(entry).items())


def _remarks(result: Experiments) -> Iterator[str]:
    if not result.experiments:
        yield "There are no experiments. Try: evreg exp run -S model.id=small,large"
    for entry in result.unranked():
        word = styled(entry.status, "block") if entry.status != "finished" else "not ranked"
        yield f"{word}  {entry.name} on {entry.suite}  {_described(entry)}".rstrip()
        yield f"  {one_line(why_unranked(entry, result.metric))}"
    yield from notes(result)
    if result.stopped:
        yield "The budget ran out." if result.stopped == "budget" else "The sweep was interrupted."
    if result.calls:
        spent = f" Spent ${result.spent:,.4g}." if result.spent else ""
        yield f"Made {count(result.calls.made, 'call')} and reused {result.calls.reused:,}.{spent}"
    winners = [ranking[0] for ranking in result.rankings()]
    if len({winner.name for winner in winners}) == 1 and winners[0].is_experiment and not result.stopped:
        yield f"To keep it: evreg exp apply {winners[0].name}"


def render_experiments(result: Experiments) -> list[str]:
    parts = [*(_ranking(ranking, result.metric or "") for ranking in result.rankings()), list(_remarks(result))]
    return [line for part in parts if part for line in ("", *part)][1:]


def _list_view(result: Experiments) -> list[str]:
    rows = [
        [e.name, e.suite, e.status, e.created[:16].replace("T", " "), e.commit[:8], _described(e)]
        for e in result.experiments
    ]
    header = ["name", "suite", "status", "made (UTC)", "on commit", "settings"]
    return table([header, *rows], "") if rows else render_experiments(result)


@command(EVERY_DAY, _list_view)
def exp_list() -> Experiments:
    """List this clone's experiments, oldest first.

    Example: evreg exp list
    """
    return Experiments(experiments=[entry for entry, _ in entries(Session(fetch=False), (), None)])
