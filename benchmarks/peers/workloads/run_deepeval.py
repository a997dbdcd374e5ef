"""The workload on DeepEval, without its indicator, printed results or cache.

``evaluate`` only scores, so the answers are gathered first.
"""

from __future__ import annotations

import asyncio
import re
from abc import abstractmethod

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import BaseMetric
from deepeval.test_case import LLMTestCase

from workloads import common
from workloads.system import make_system

PATTERN = re.compile(common.REGEX)


class Check(BaseMetric):
    """A pass-or-fail test of the output text."""

    def __init__(self) -> None:
        self.threshold = 1.0

    @abstractmethod
    def holds(self, output: str) -> bool: ...

    def measure(self, test_case: LLMTestCase, *args: object, **kwargs: object) -> float:
        self.success = self.holds(test_case.actual_output or "")
        self.score = float(self.success)
        return self.score

    async def a_measure(self, test_case: LLMTestCase, *args: object, **kwargs: object) -> float:
        return self.measure(test_case)

    def is_successful(self) -> bool:
        return bool(self.success)

    @property
    def __name__(self) -> str:
        return type(self).__qualname__


class Contains(Check):
    def holds(self, output: str) -> bool:
        return common.CONTAINS in output


class Excludes(Check):
    def holds(self, output: str) -> bool:
        return common.NOT_CONTAINS not in output


class Matches(Check):
    def holds(self, output: str) -> bool:
        return PATTERN.search(output) is not None


async def gather_test_cases() -> list[LLMTestCase]:
    """Call the system once per case, a bounded number at a time."""
    system = make_system()
    slots = asyncio.Semaphore(common.CONCURRENCY)

    async def one(case: common.Case) -> LLMTestCase:
        async with slots:
            output = await system(case["question"])
        return LLMTestCase(name=case["id"], input=case["question"], actual_output=output)

    return await asyncio.gather(*map(one, common.load_cases()))


def main() -> None:
    """Run the suite and write the test run as JSON."""
    result = evaluate(
        asyncio.run(gather_test_cases()),
        [Contains(), Excludes(), Matches()],
        async_config=AsyncConfig(max_concurrent=common.CONCURRENCY),
        display_config=DisplayConfig(
            show_indicator=False,
            print_results=False,
            inspect_after_run=False,
            results_folder="results",
        ),
        cache_config=CacheConfig(write_cache=False),
    )
    common.report(len(result.test_results), sum(test.success for test in result.test_results))


if __name__ == "__main__":
    main()
