"""How a figure is worded in a card. Tracing words it again from the ledger, and compares."""

import re
from collections.abc import Iterator
from typing import Any

from evreg.describe import answering_model
from evreg.features.audit.cards.citations import ROW_PARTS, Stated
from evreg.features.audit.cards.figures import Figure
from evreg.gating.judges import agreement
from evreg.models.metrics import AMOUNTS, LATENCY
from evreg.models.records import Approval, Run
from evreg.models.suite import describe_where
from evreg.render.escape import markdown_text, printable
from evreg.render.text import number

TABLE_HEAD = "| Metric | Score | 95% interval | Cases | Model and suite | Citation |\n|---|--:|--:|--:|---|---|"
MODEL_SEPARATOR = " + "
_UNITS = dict.fromkeys(LATENCY, " ms") | {"cost_per_task": " USD", "tokens_per_task": " tokens"}


def reading(metric: str, value: float | None) -> str:
    """A value for people: a score as a percentage, an amount with its unit."""
    if value is None:
        return "unknown"
    return number(metric, max(value, 0)) + _UNITS[metric] if metric in AMOUNTS else f"{value:.1%}"


def span(metric: str, bounds: tuple[float, float] | None) -> str:
    return " to ".join(reading(metric, bound) for bound in bounds) if bounds else "unknown"


def model_name(run: Run) -> str:
    return answering_model(run.model.id, run.served_models) or run.system or "unnamed model"


def _origin(run: Run) -> str:
    version = f"version {run.suite_version}" if run.suite_version else run.suite_hash[:8]
    imported = f", imported from {run.imported.tool}" if run.imported else ""
    return f"{model_name(run)}, {run.label} {version}{imported}"


def _subject(figure: Figure) -> str:
    return ", ".join(filter(None, (figure.citation.metric, describe_where(figure.citation.where))))


def _unscored(figure: Figure) -> str:
    metric = figure.metric
    counts = {"errored": metric.errors, "uncertain": metric.uncertain, "skipped": metric.skipped}
    counts["more unknown"] = len(figure.cells) - metric.n
    listed = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    return f" ({listed})" if listed else ""


def _agreement(figure: Figure) -> str:
    return "; ".join(
        f"{'' if check == figure.citation.metric else f'{check} '}judge: {agreement(stored.record if stored else None)}"
        for check, stored in figure.judges.items()
    )


def _spread(figure: Figure) -> str:
    bounds = span(figure.citation.metric, figure.metric.interval)
    return f"n={figure.metric.n}{_unscored(figure)}, 95% interval {bounds}"


def _score(figure: Figure, *, full: bool = False) -> str:
    beside = "; ".join(filter(None, (_spread(figure) if full else "", _agreement(figure))))
    return reading(figure.citation.metric, figure.metric.value) + (f" ({markdown_text(beside)})" if beside else "")


def _description(figure: Figure) -> str:
    return re.sub(r'["\\|<>&`]', r"\\\g<0>", printable(f"{_origin(figure.run)}, {_spread(figure)}"))


def link(figure: Figure, *, full: bool = False) -> str:
    return f'[{_score(figure, full=full)}]({figure.citation} "{_description(figure)}")'


def override_note(identifier: str, approval: Approval, signer: str) -> str:
    return (
        f"**Overridden:** commit {approval.commit[:8]} did not pass its gate. It went ahead by override {identifier}, "
        f"which `{printable(signer).replace('`', '')}` signed on {approval.created[:10]}."
    )


def _cells(figure: Figure) -> list[str]:
    return [
        markdown_text(_subject(figure)).strip(),
        _score(figure),
        span(figure.citation.metric, figure.metric.interval),
        f"{figure.metric.n}{_unscored(figure)}",
        markdown_text(_origin(figure.run)).strip(),
    ]


def row(figure: Figure) -> str:
    return f"| {' | '.join(_cells(figure))} | `{figure.citation}` |"


def _rounded(metric: str, value: float) -> float:
    return float(f"{max(value, 0):.4g}") if metric in AMOUNTS else round(value, 4)


def metadata_dataset(run: Run) -> dict[str, str]:
    named = {"name": run.label, "type": run.suite, "revision": run.suite_hash}
    return named | ({"config": f"version {run.suite_version}"} if run.suite_version else {})


def metadata_metric(figure: Figure) -> dict[str, Any]:
    name, metric = figure.citation.metric, figure.metric
    assert metric.value is not None
    args = {
        "citation": str(figure.citation),
        "n": metric.n,
        "interval": metric.interval and [_rounded(name, bound) for bound in metric.interval],
        "agreement": _agreement(figure) or None,
    }
    known = {key: value for key, value in args.items() if value is not None}
    return {"type": name, "name": _subject(figure), "value": _rounded(name, metric.value), "args": known}


def _expected(stated: Stated, figure: Figure) -> dict[str, Any]:
    if stated.form == "row":
        return dict(zip(ROW_PARTS, _cells(figure), strict=True))
    if stated.form == "link":
        full, described = "interval" in stated.parts["number"], stated.parts["description"]
        return {"number": _score(figure, full=full), "description": _description(figure) if described else ""}
    entry, model, listed = metadata_metric(figure), model_name(figure.run), str(stated.parts.get("model"))
    among = MODEL_SEPARATOR + model + MODEL_SEPARATOR in MODEL_SEPARATOR + listed + MODEL_SEPARATOR
    args = entry.pop("args")
    return {**entry, **args, "model": listed if among else model, "dataset": metadata_dataset(figure.run)}


def _rounds_to(written: str, metric: str, value: float) -> bool:
    digits = re.findall(r"[\d.]+", written.replace(",", ""))
    places = len(digits[0].partition(".")[2])
    scale = 100 if metric not in AMOUNTS and re.search("%|per", written) else 1
    return abs(float(digits[0]) - value * scale) <= 0.5 * 10.0**-places + 1e-9


def _supported(written: str, figure: Figure, values: tuple[float, ...]) -> bool:
    if count := re.fullmatch(r"(\d+)\D+([\d]+)", written.replace(",", "")) if "." not in written else None:
        hits, cases = map(int, count.groups())
        return cases == figure.metric.n and abs(hits - values[0] * cases) < 1e-6
    return any(_rounds_to(written, figure.citation.metric, value) for value in values)


def unsupported_numbers(stated: Stated, figure: Figure) -> list[str]:
    """The numbers before a citation placed by hand that are neither its value nor its interval."""
    values = (figure.metric.value or 0.0, *(figure.metric.interval or ()))
    return [written for written in stated.parts.get("numbers", ()) if not _supported(written, figure, values)]


def mismatches(stated: Stated, figure: Figure) -> Iterator[str]:
    """Each way in which the card departs from the figure."""
    value = figure.metric.value
    if value is None:
        yield f"the run's {figure.citation.metric} is unknown"
    elif stated.form == "prose":
        numbers = stated.parts.get("numbers")
        if numbers and not any(_supported(written, figure, (value,)) for written in numbers):
            yield f"the card says {numbers[-1]}, but the case results give {reading(figure.citation.metric, value)}"
    elif not stated.parts:
        yield "it is not part of a readable model-index entry"
    else:
        expected = _expected(stated, figure)
        for name in {**expected, **stated.parts}:
            if stated.parts.get(name) != expected.get(name):
                yield f"{name}: the card says {stated.parts.get(name)}, but the record gives {expected.get(name)}"
