"""A rubric, put to a judge."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Discriminator, PrivateAttr, Tag

from evreg.checks.base import Fields, Identity, SlowCheck
from evreg.errors import DefinitionError
from evreg.judges.examiner import Examiner, shown_of
from evreg.models.outcomes import Outcome
from evreg.models.resources import Resources
from evreg.models.rubric import Rubric

if TYPE_CHECKING:
    from evreg.systems.bench import Bench


def _form(value: Any) -> str:
    return "file" if isinstance(value, str) else "inline"


class Judge(SlowCheck):
    """`rubric` is a file's path, or the rubric itself."""

    costly: ClassVar[bool] = True

    rubric: Annotated[Annotated[str, Tag("file")] | Annotated[Rubric, Tag("inline")], Discriminator(_form)]
    judge: str | None = None
    _examiner: Examiner = PrivateAttr()

    @property
    def examiner(self) -> Examiner:
        return self._examiner

    def load(self, resources: Resources) -> Identity:
        if "pass_at" in self.model_fields_set:
            raise DefinitionError("a judge's pass mark is calibrated with its rubric", fix="Set `scale.pass_at` there.")
        self._examiner = examiner = Examiner.load(resources, self.rubric, self.judge)
        examiner.require_kind(pairwise=False)
        return Identity(examiner.parts, examiner.judged, examiner.rubric.pass_at)

    def settings(self) -> dict[str, Any]:
        return self._examiner.settings()

    async def start(self, bench: "Bench") -> None:
        await self._examiner.start(bench)

    async def grade(self, case: Fields, output: Fields, bench: "Bench") -> Outcome:
        return self._examiner.outcome(await self._examiner.ask(bench, shown_of(case, output), case["id"]))
