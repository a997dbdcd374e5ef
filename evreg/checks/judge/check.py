"""A rubric, put to a judge."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Discriminator, PrivateAttr, Tag

from evreg.checks.base import Case, Identity, Output, SlowCheck
from evreg.checks.judge.grader import Grader, shown_of
from evreg.errors import DefinitionError
from evreg.models.outcomes import Outcome
from evreg.models.resources import Resources
from evreg.models.rubric import Rubric

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext


def _form(value: Any) -> str:
    return "file" if isinstance(value, str) else "inline"


class Judge(SlowCheck):
    """`rubric` is a file's path, or the rubric itself."""

    costly: ClassVar[bool] = True

    rubric: Annotated[Annotated[str, Tag("file")] | Annotated[Rubric, Tag("inline")], Discriminator(_form)]
    judge: str | None = None
    _grader: Grader = PrivateAttr()

    @property
    def grader(self) -> Grader:
        return self._grader

    def load(self, resources: Resources) -> Identity:
        if "pass_at" in self.model_fields_set:
            raise DefinitionError("a judge's pass mark is calibrated with its rubric", fix="Set `scale.pass_at` there.")
        self._grader = grader = Grader.load(resources, self.rubric, self.judge)
        grader.require_kind(pairwise=False)
        return Identity(grader.parts, grader.judged, grader.rubric.pass_at)

    def settings(self) -> dict[str, Any]:
        return self._grader.settings()

    async def start(self, run_context: "RunContext") -> None:
        await self._grader.start(run_context)

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        return self._grader.outcome(await self._grader.ask(run_context, shown_of(case, output), case.id))
