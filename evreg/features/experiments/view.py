"""Experiments in a terminal."""

from collections.abc import Iterator, Sequence

from evreg.describe import count
from evreg.features.experiments.show import Entry, Experiments
from evreg.hashing import short
from evreg.models.outcomes import one_line
from evreg.render.escape import printable
from evreg.render.text import interval, number, share, styled, table
from evreg.workflows.rows import as_cell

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


def notes(result: Experiments) -> Iterator[str]:
    rankings = result.rankings()
    if len({ranking[0].suite for ranking in rankings}) < len(rankings):
        yield "Runs whose checks or cases differ are ranked apart."
    for entry in (entry for ranking in rankings for entry in ranking):
        if entry.score and (left_out := entry.metrics[result.metric or ""].n - entry.score.n) > 0:
            yield f"{entry.name} is ranked without {count(left_out, 'case')} that not all of the others share."


def _ranking(ranking: Sequence[Entry], metric: str) -> list[str]:
    labels = list(dict.fromkeys(label for entry in ranking for label in entry.settings))
    amounts = [name for name in AMOUNT_HEADINGS if name != metric]
    rows = [
        ["", "name", *map(printable, (*labels, metric)), "95% interval", *map(AMOUNT_HEADINGS.__getitem__, amounts)]
    ]
    for entry in ranking:
        assert entry.score
        word, settings, errors = standing(entry, ranking), setting_texts(entry), entry.metrics["error_rate"].errors
        rows.append(
            [
                word and styled(word, "pass" if entry.tied_with_best else "dim"),
                *map(printable, (entry.name, *(settings.get(label, "") for label in labels))),
                share(metric, entry.score.value, entry.score.n),
                interval(metric, entry.score.interval),
                *("" if (value := entry.value(name)) is None else number(name, value) for name in amounts),
                str(errors or ""),
                short(entry.run or ""),
            ]
        )
    rows[0] += ["errors", "run"]
    return [styled(printable(ranking[0].suite), "bold"), *table(rows), f"  {printable(conclusion(ranking))}", ""]


def _described(entry: Entry) -> str:
    return printable(" ".join(f"{label}={text}" for label, text in setting_texts(entry).items()))


def render_experiments(result: Experiments) -> str:
    if not result.experiments:
        return "There are no experiments. Try: evreg exp run -S model.id=small,large"
    rankings = result.rankings()
    lines = [line for ranking in rankings for line in _ranking(ranking, result.metric or "")]
    for entry in result.unranked():
        word = styled(entry.status, "block") if entry.status != "finished" else "not ranked"
        lines.append(f"{word}  {printable(entry.name)} on {printable(entry.suite)}  {_described(entry)}".rstrip())
        lines.append(f"  {printable(one_line(why_unranked(entry, result.metric)))}")
    lines += map(printable, notes(result))
    if result.stopped:
        lines.append("The budget ran out." if result.stopped == "budget" else "The sweep was interrupted.")
    if result.calls:
        spent = f" Spent ${result.spent:,.4g}." if result.spent else ""
        lines.append(f"Made {count(result.calls.made, 'call')} and reused {result.calls.reused:,}.{spent}")
    winners = {ranking[0].name for ranking in rankings}
    if len(winners) == 1 and rankings[0][0].is_experiment and not result.stopped:
        lines.append(f"To keep it: evreg exp apply {winners.pop()}")
    return "\n".join(lines).rstrip()


def render_list(result: Experiments) -> str:
    rows = [
        [e.name, printable(e.suite), e.status, e.created[:16].replace("T", " "), e.commit[:8], _described(e)]
        for e in result.experiments
    ]
    header = ["name", "suite", "status", "made (UTC)", "on commit", "settings"]
    return "\n".join(table([header, *rows], "")) if rows else render_experiments(result)
