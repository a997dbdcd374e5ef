"""A time limit on each answer."""

from pydantic import Field

from evreg.checks.base import Case, InstantCheck, Output
from evreg.models.outcomes import Outcome


class Latency(InstantCheck):
    reads_text = False

    max_ms: float = Field(gt=0)

    def score(self, case: Case, output: Output) -> Outcome:
        if (latency := output.get("latency_ms")) is None:
            return Outcome.error("the latency is unknown")
        return Outcome.of(latency <= self.max_ms, f"took {latency:.0f} ms, over the limit of {self.max_ms:g}")
