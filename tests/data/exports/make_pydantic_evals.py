"""Writes pydantic-evals-*.json with pydantic-evals 2.85.0. The judge is scripted, and no model is called.

Usage: python make_pydantic_evals.py baseline|candidate
"""

import sys
from dataclasses import dataclass
from pathlib import Path

from pydantic_ai.models.test import TestModel
from pydantic_evals import Case, Dataset, increment_eval_metric
from pydantic_evals.evaluators import Contains, EqualsExpected, Evaluator, LLMJudge
from pydantic_evals.reporting import EvaluationReportAdapter

side = sys.argv[1]
worse = side == "candidate"


@dataclass
class Style(Evaluator):
    limit: int = 4

    def evaluate(self, ctx):
        if ctx.inputs == 6:
            raise ValueError("the evaluator crashed")
        return {"brevity": 1 - len(ctx.output) / 10, "short": len(ctx.output) <= self.limit, "tone": "plain"}


def double(n):
    if n == 7:
        raise TimeoutError("the model took too long")
    increment_eval_metric("input_tokens", 10)
    increment_eval_metric("output_tokens", 2)
    return "?" if n == 0 or (worse and n < 7) else str(2 * n)


cases = [
    Case(
        name=f"sum-{n}" if n < 4 else None,
        inputs=n,
        expected_output=str(2 * n),
        metadata={"category": "odd" if n % 2 else "even"},
        evaluators=(Contains(str(2 * n)),) if n in (1, 2) else (),
    )
    for n in range(8)
]
judge = LLMJudge("It is polite.", model=TestModel(custom_output_args={"reason": "It is.", "pass": True, "score": 1}))
dataset = Dataset(name="sums", cases=cases, evaluators=[EqualsExpected(), Style(limit=3), judge])
report = dataset.evaluate_sync(double, repeat=2, progress=False, metadata={"model": f"model-{side}"})
text = EvaluationReportAdapter.dump_json(report).decode()
# Stack traces name the folders of the machine that made them.
Path(f"pydantic-evals-{side}.json").write_text(text.replace(sys.prefix, "").replace(str(Path.cwd()), ""))
