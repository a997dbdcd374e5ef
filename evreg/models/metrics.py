"""The metrics that every suite has."""

LATENCY = {"latency_p50": 0.5, "latency_p95": 0.95}
AMOUNTS = (*LATENCY, "cost_per_task", "tokens_per_task")
OVER_REPEATS = ("pass_all", "pass_any", "flip_rate")
OVER_ALL_CHECKS = ("pass_rate", *OVER_REPEATS)
LOWER_IS_BETTER = (*AMOUNTS, "error_rate", "flip_rate")
BUILT_IN = ("pass_rate", "error_rate", *AMOUNTS, *OVER_REPEATS)
MACRO_F1 = "/macro_f1"  # after the name of a `label` check

# Far below any real difference, and far above the rounding in 0.95 - 0.93.
EPSILON = 1e-9


def check_of(metric: str) -> str:
    """The check whose outcomes a metric is made from. A built-in metric gives its own name."""
    return metric.removesuffix(MACRO_F1)


def higher_is_better(metric: str) -> bool:
    return metric not in LOWER_IS_BETTER
