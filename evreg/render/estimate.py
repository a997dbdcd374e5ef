"""A run's estimated calls and cost, in a terminal."""

from evreg.models.estimate import Calls, Estimate
from evreg.render.escape import printable
from evreg.render.text import table


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.2f}" if cost >= 1 else f"${cost:.2g}"


def _row(item: Calls) -> list[str]:
    names = map(printable, (item.suite, f"{item.role} {item.name}", item.model))
    return [*names, f"{item.calls:,}", dollars(item.cost), item.basis]


def render_estimate(estimate: Estimate) -> str:
    lines = [
        *table([["suite", "who", "model", "calls", "cost", "estimated from"], *map(_row, estimate.items)], ""),
        "",
        f"Nothing was called. A run would make up to {estimate.system_calls:,} system calls and "
        f"{estimate.judge_calls:,} judge calls; estimated cost: {dollars(estimate.cost)}.",
        "Replayed replies take calls off. Retries, tool calls and claims that are judged one by one add some.",
    ]
    return "\n".join(lines + (["Set `price` in the config to know the cost."] if estimate.cost is None else []))
