"""Which runs and points the charts show."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from evreg.features.audit.cards.wording import model_name, reading
from evreg.features.history.series import Series
from evreg.models.metrics import LATENCY
from evreg.models.records import Metric, Run, Stored
from evreg.models.verdict import Movement
from evreg.render.charts import Axis, Dot, Scatter


def _dot(label: str, stored: Stored[Run], role: str, quality: Metric, metric: str, amount: float) -> Dot:
    figures = f"{reading('pass_rate', quality.value)} at {reading(metric, amount)}"
    return Dot(label, stored.id, role, quality.value or 0, quality.interval, amount, figures)


def _amounts(known: Iterable[str]) -> list[str]:
    """Tokens stand in where no cost is known."""
    names = set(known)
    cost = "cost_per_task" if "cost_per_task" in names else "tokens_per_task"
    return [name for name in (cost, "latency_p95") if name in names]


def trade_offs_between_runs(runs: Sequence[Stored[Run]]) -> Iterator[Scatter]:
    """The page is about the first run. Latency is comparable only within its environment."""
    first = runs[0].record

    def dots(name: str) -> Iterator[Dot]:
        for stored in runs:
            run, role = stored.record, "candidate" if stored is runs[0] else "peer"
            quality, amount = run.metrics["pass_rate"], run.metrics[name].value
            if amount is not None and (name not in LATENCY or run.environment == first.environment):
                label = f"{model_name(run)} at {run.commit[:8]}"
                yield _dot(label, stored, role, quality, name, amount)

    for name in _amounts(name for name, metric in first.metrics.items() if metric.value is not None):
        yield Scatter("pass_rate", name, list(dots(name)))


def trade_offs_between_sides(
    metrics: Mapping[str, Movement], baseline: Stored[Run], candidate: Stored[Run]
) -> Iterator[Scatter]:
    """On the paired cases. Each side's own interval holds only where those are all of its cases."""
    quality = metrics.get("pass_rate")
    if quality is None or quality.baseline is None or quality.candidate is None:
        return

    def dot(role: str, stored: Stored[Run], name: str) -> Dot:
        value, whole = getattr(quality, role), stored.record.metrics["pass_rate"]
        paired = whole if whole.n == quality.n and math.isclose(whole.value or 0, value) else Metric(value=value, n=0)
        return _dot(f"{role}: {model_name(stored.record)}", stored, role, paired, name, getattr(metrics[name], role))

    for name in _amounts(name for name, moved in metrics.items() if moved.delta is not None):
        if name not in LATENCY or baseline.record.environment == candidate.record.environment:
            yield Scatter("pass_rate", name, [dot("baseline", baseline, name), dot("candidate", candidate, name)])


@dataclass(frozen=True)
class Timeline:
    metric: str
    series: Series

    @property
    def up(self) -> Axis:
        values: list[float | None] = []
        for point in self.series.points:
            values += (point.metric.value, *(point.metric.interval or ()))
            values += (point.step.before, point.step.after) if point.step else ()
        return Axis.over(self.metric, (value for value in values if value is not None))

    def x(self, index: float) -> str:
        return f"{100 * (index + 0.5) / len(self.series.points):.2f}%"

    def is_labelled(self, index: int) -> bool:
        """The newest point, and at most three more, which fit a narrow screen."""
        count = len(self.series.points)
        return (count - 1 - index) % math.ceil(count / 4) == 0
