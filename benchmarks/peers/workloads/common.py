"""The work that every tool is given: the cases, the system and the three checks."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TypedDict

CONTAINS = "refund"
NOT_CONTAINS = "sorry"
REGEX = r"ORD-\d{6}"
CONCURRENCY = 64
MODEL = "mock"
CASES_FILE = Path("cases.jsonl")
FILLER = "The amount goes back to the original payment method within five days. " * 5


class Case(TypedDict):
    """One line of the cases file."""

    id: str
    question: str


def answer(question: str) -> str:
    """Return about 400 characters; one case in ten fails the not-contains check."""
    order = question[-10:]
    opening = "We are sorry." if order.endswith("0") else "Good news now."
    return f"{opening} Your refund for {order} is approved. {FILLER}"


def expected_passes(count: int) -> int:
    """Return how many of ``count`` cases pass all three checks."""
    return count - len(range(0, count, 10))


def make_cases(count: int) -> list[Case]:
    """Return ``count`` distinct cases."""
    return [
        {"id": f"case-{i:06d}", "question": f"What is the status of my return for ORD-{i:06d}"} for i in range(count)
    ]


def load_cases() -> list[Case]:
    """Read the cases file in the working directory."""
    return [json.loads(line) for line in CASES_FILE.read_text().splitlines()]


def base_url() -> str | None:
    """Return the mock server's address, or ``None`` for the zero-latency workload."""
    return os.environ.get("BENCH_BASE_URL")


def report(total: int, passed: int) -> None:
    """Leave the tool's own counts for the driver to verify."""
    Path("counts.json").write_text(json.dumps({"total": total, "passed": passed}))
