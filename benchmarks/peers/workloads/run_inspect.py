"""The workload on Inspect AI, with its display, live log and control server turned off."""

from __future__ import annotations

import re

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, includes, scorer
from inspect_ai.solver import Generate, Solver, TaskState, generate, solver

from workloads import common


@solver
def instant() -> Solver:
    """Answer in process; this skips the model layer, so it is lighter than ``mockllm``."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.output = ModelOutput.from_content(common.MODEL, common.answer(state.input_text))
        return state

    return solve


@scorer(metrics=[accuracy()])
def excludes() -> Scorer:
    """Pass when the forbidden word is absent."""

    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=INCORRECT if common.NOT_CONTAINS in state.output.completion else CORRECT)

    return score


@scorer(metrics=[accuracy()])
def matches() -> Scorer:
    """Pass when the pattern is found (the built-in ``pattern`` compares with the target)."""
    pattern = re.compile(common.REGEX)

    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=CORRECT if pattern.search(state.output.completion) else INCORRECT)

    return score


def main() -> None:
    """Run the suite and write an ``.eval`` log."""
    url = common.base_url()
    samples = [Sample(id=case["id"], input=case["question"], target=common.CONTAINS) for case in common.load_cases()]
    task = Task(
        dataset=samples,
        solver=generate() if url else instant(),
        scorer=[includes(), excludes(), matches()],
    )
    (log,) = eval(
        task,
        model=f"openai-api/local/{common.MODEL}" if url else "none",
        model_base_url=url,
        max_connections=common.CONCURRENCY,
        max_samples=common.CONCURRENCY,
        display="none",
        score_display=False,
        ctl_server=False,
        log_realtime=False,
        log_buffer=len(samples),
        log_header_only=True,
        log_dir="results",
    )
    if log.results is None:
        raise SystemExit(f"the run ended with status {log.status}: {log.error}")
    total = log.results.completed_samples
    # Only one of the three checks ever fails, so the lowest accuracy is the pass rate.
    pass_rate = min(score.metrics["accuracy"].value for score in log.results.scores)
    common.report(total, round(total * pass_rate))


if __name__ == "__main__":
    main()
