"""The workload on Pydantic Evals, without a progress bar or Logfire."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, Evaluator, EvaluatorContext
from pydantic_evals.reporting import EvaluationReportAdapter

from workloads import common
from workloads.system import make_system

PATTERN = re.compile(common.REGEX)


@dataclass
class Excludes(Evaluator[str, str]):
    """Pass when the forbidden word is absent."""

    def evaluate(self, ctx: EvaluatorContext[str, str]) -> bool:
        return common.NOT_CONTAINS not in ctx.output


@dataclass
class Matches(Evaluator[str, str]):
    """Pass when the pattern is found."""

    def evaluate(self, ctx: EvaluatorContext[str, str]) -> bool:
        return PATTERN.search(ctx.output) is not None


def main() -> None:
    """Run the suite and write the report as JSON (the library stores nothing itself)."""
    dataset = Dataset[str, str, None](
        name="bench",
        cases=[Case(name=case["id"], inputs=case["question"]) for case in common.load_cases()],
        evaluators=[Contains(common.CONTAINS), Excludes(), Matches()],
    )
    report = dataset.evaluate_sync(make_system(), max_concurrency=common.CONCURRENCY, progress=False)
    Path("results/report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
    passed = sum(all(check.value for check in case.assertions.values()) for case in report.cases)
    common.report(len(report.cases), passed)


if __name__ == "__main__":
    main()
