"""A check that is the user's own function."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from evreg.checks.base import Case, Identity, Output, SlowCheck, quote
from evreg.models.base import OneOrMore
from evreg.models.config import FUNCTION
from evreg.models.outcomes import Outcome
from evreg.models.resources import Resources
from evreg.systems.base import CallFailed

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext


def content_ids(resources: Resources, paths: tuple[str, ...]) -> dict[str, str]:
    return {name: blob for path in paths for name, blob in resources.content_ids(path).items()}


class Python(SlowCheck):
    """`function(case, output)` returns a truth value, a score, or `{score, reason}`."""

    function: Annotated[str, Field(pattern=FUNCTION)]
    params: dict[str, Any] = {}
    files: OneOrMore[str] = ()
    timeout: float = Field(default=60, gt=0)

    def load(self, resources: Resources) -> Identity:
        return Identity({**resources.python_sources(self.function), **content_ids(resources, self.files)})

    async def start(self, run_context: "RunContext") -> None:
        await run_context.function(self.function)

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        arguments = [case, output, self.params] if self.params else [case, output]
        try:
            value = (await (await run_context.function(self.function)).call(arguments, self.timeout)).value
        except CallFailed as failure:
            return Outcome.error(f"{self.function}: {failure}")
        score, reason = (value.get("score"), value.get("reason")) if isinstance(value, dict) else (value, None)
        if not isinstance(score, int | float):
            return Outcome.error(f"{self.function} returned {quote(value)}, not a truth value or a score")
        return Outcome(float(score), str(reason or ("" if score == 1 else f"{self.function} returned {score}")))
