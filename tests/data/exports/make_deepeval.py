"""Writes deepeval-*.json with DeepEval 4.3.1. The judge is scripted, and no model is called.

Usage: DEEPEVAL_TELEMETRY_OPT_OUT=1 python make_deepeval.py baseline|candidate
"""

import shutil
import sys
from contextlib import suppress

from deepeval import evaluate
from deepeval.dataset import EvaluationDataset, Golden
from deepeval.evaluate import AsyncConfig, ErrorConfig
from deepeval.metrics import BaseMetric, ConversationalGEval, ExactMatchMetric, GEval, ToxicityMetric
from deepeval.models import DeepEvalBaseLLM
from deepeval.test_case import ConversationalTestCase, LLMTestCase, MultiTurnParams, SingleTurnParams, Turn
from deepeval.tracing import observe, update_current_span

side = sys.argv[1]
worse = side == "candidate"


class Judge(DeepEvalBaseLLM):
    def load_model(self):
        return self

    def get_model_name(self):
        return "scripted-judge"

    def generate(self, prompt, schema=None):
        rude = "you fool" in prompt
        replies = {
            "score": 2 if rude else 9,
            "reason": "It is rude." if rude else "It is polite.",
            "opinions": ["you fool" if rude else "a plain answer"],
            "verdicts": [{"verdict": "yes" if rude else "no", "reason": "its wording"}],
        }
        return schema(**{name: value for name, value in replies.items() if name in schema.model_fields})

    async def a_generate(self, prompt, schema=None):
        return self.generate(prompt, schema)


class Short(BaseMetric):
    threshold = 0.5
    __name__ = "Short"

    def measure(self, test_case):
        if test_case.input == "What is 7 + 7?":
            raise ValueError("the metric crashed")
        self.score = 1.0
        return self.score

    def is_successful(self):
        self.success = self.error is None and self.score >= self.threshold
        return self.success


cases = [
    LLMTestCase(
        name=f"sum-{n}" if n < 4 else None,
        input=f"What is {n} + {n}?",
        actual_output="No idea, you fool" if n == 0 or (worse and n < 7) else str(2 * n),
        expected_output=str(2 * n),
        retrieval_context=[f"a passage that the {side} found"],
        completion_time=0.25,
        token_cost=0.001,
        tags=["sums"],
        metadata={"category": "odd" if n % 2 else "even"},
    )
    for n in range(8)
]
polite = {"name": "Polite", "evaluation_steps": ["Is it polite?"], "model": Judge()}
options = {"async_config": AsyncConfig(run_async=False), "error_config": ErrorConfig(ignore_errors=True)}
metrics = [
    ExactMatchMetric(),
    GEval(**polite, evaluation_params=[SingleTurnParams.ACTUAL_OUTPUT]),
    ToxicityMetric(model=Judge()),
    Short(),
]
evaluate(cases, metrics, hyperparameters={"model": f"model-{side}", "temperature": 0}, **options)
shutil.copy(".deepeval/.latest_run_full.json", f"deepeval-{side}.json")

if not worse:
    turns = [Turn(role="user", content="Hello"), Turn(role="assistant", content="Good morning")]
    metric = ConversationalGEval(**polite, evaluation_params=[MultiTurnParams.CONTENT])
    evaluate([ConversationalTestCase(turns=turns)], [metric], **options)
    shutil.copy(".deepeval/.latest_test_run.json", "deepeval-conversation.json")

    @observe(type="retriever", metrics=[ExactMatchMetric()])
    def retrieve(question):
        update_current_span(test_case=LLMTestCase(input=question, actual_output=question, expected_output="found"))

    @observe()
    def app(question):
        if question == "crash":
            raise ValueError("the app crashed")
        retrieve(question)

    goldens = [Golden(input=question) for question in ("found", "missed", "crash")]
    for golden in EvaluationDataset(goldens=goldens).evals_iterator(**options):
        with suppress(ValueError):
            app(golden.input)
    shutil.copy(".deepeval/.latest_run_full.json", "deepeval-traced.json")
