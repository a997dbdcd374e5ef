"""A rubric, its prompt and a judge as one measuring instrument, and the check that uses it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Discriminator, PrivateAttr, Tag

from evreg.checks.base import Case, Identity, Output, SlowCheck
from evreg.checks.judge import wording
from evreg.checks.judge.labels import BACKGROUND, Label, labels_hash, read_labels
from evreg.checks.judge.model import JudgeModel, JudgeReply, Question
from evreg.checks.judge.prompts import Prompt, Unrenderable
from evreg.checks.judge.replies import read_verdict
from evreg.checks.output import split_thinking
from evreg.errors import DefinitionError
from evreg.hashing import digest, digest_settings
from evreg.models.base import as_text
from evreg.models.outcomes import Outcome, Unscored, one_line
from evreg.models.resources import Resources
from evreg.models.rubric import UNCERTAIN, Rubric, spelt
from evreg.models.suite import Judged

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext

DEFAULT_JUDGE = "default"
_MESSAGE_KEYS = ("role", "content", "tool_calls")  # any other might name the model
_BY_FORM = Discriminator(lambda rubric: "file" if isinstance(rubric, str) else "inline")


def shown_of_case(case: Mapping[str, Any]) -> dict[str, Any]:
    shown = {name: case.get(name) for name in ("context", "expected")} | {"input": case.get("input", case.get("turns"))}
    return {name: as_text(value) for name, value in shown.items() if value not in (None, "", [])}


def _shown_message(message: Mapping[str, Any]) -> dict[str, Any]:
    shown = {key: message[key] for key in _MESSAGE_KEYS if key in message}
    if shown.get("role") == "assistant" and isinstance(shown.get("content"), str):
        shown["content"] = split_thinking(shown["content"]).answer
    return shown


def shown_of(case: Case, output: Output) -> dict[str, Any]:
    """All that a judge may see of a case and its output: never a model's name, a cost or a label."""
    extras = {
        "retrieved": output.get("retrieved"),
        "trace": output.get("trace") or output.get("tool_calls"),
        "messages": list(map(_shown_message, output.messages)),
    }
    return shown_of_case(case) | {name: value for name, value in extras.items() if value} | {"output": output.text}


@lru_cache(maxsize=32)  # a history loads the same prompt at every commit
def _prompt(source: str, name: str, judged: tuple[str, ...], scoring_json: str) -> Prompt:
    # One prompt may serve every kind of rubric.
    fields = (*BACKGROUND, "output", "output_a", "output_b")
    return Prompt(source, name, fields, judged, {"rubric": json.loads(scoring_json)})


@dataclass(frozen=True)
class Grader:
    rubric: Rubric
    path: str  # empty for a rubric written inside a check
    prompt: Prompt
    judge: JudgeModel
    labels: list[Label]

    @classmethod
    def load(cls, resources: Resources, rubric: str | Rubric, judge: str | None = None) -> "Grader":
        """`rubric` is a path, relative to the file that names it, or the rubric itself."""
        path = ""
        if isinstance(rubric, str):
            written, path = rubric, resources.locate(rubric)
            rubric, resources = resources.settings(written, Rubric), resources.beside(written)
        source, name = wording.DEFAULT_PROMPT, "the default prompt"
        if rubric.prompt and "{{" in rubric.prompt:
            source, name = rubric.prompt, f"the prompt in {path or 'the check'}"
        elif rubric.prompt:
            source, name = resources.text(rubric.prompt), resources.locate(rubric.prompt)
        prompt = _prompt(source, name, rubric.judged, json.dumps(rubric.scoring()))
        # Labels are gathered over time, so a file that is named but not yet written holds none.
        rows = resources.rows(rubric.labels) if rubric.labels and resources.exists(rubric.labels) else []
        model = JudgeModel.load(resources, judge or rubric.judge or DEFAULT_JUDGE)
        return cls(rubric, path, prompt, model, read_labels(rows, rubric))

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).stem

    def require_kind(self, *, pairwise: bool) -> None:
        if pairwise and self.rubric.kind != "pairwise":
            fix = "Use `kind: pairwise`."
            raise DefinitionError("this rubric does not compare two outputs", where=self.path, fix=fix)
        if not pairwise and self.rubric.kind == "pairwise":
            raise DefinitionError("a check cannot use a pairwise rubric", fix="Compare two runs with: evreg prefer")

    @cached_property
    def _rubric_parts(self) -> dict[str, str]:
        scoring = self.rubric.scoring()
        said = [self.prompt.source.rstrip(), wording.instructions(self.rubric), wording.DATA_NOTICE]
        return {
            "rubric question": digest(scoring["question"]),
            "rubric criteria": digest_settings({name: value for name, value in scoring.items() if name != "question"}),
            "judge prompt": digest(said),
        }

    @property
    def parts(self) -> dict[str, str]:
        return self._rubric_parts | self.judge.parts

    @cached_property
    def judged(self) -> Judged:
        return Judged(
            hash=digest(self.parts),
            rubric=self.path,
            rubric_hash=digest(self._rubric_parts),
            rubric_version=self.rubric.version,
            model=self.judge.spec.model.id,
            labels_hash=labels_hash(self.labels),
        )

    def settings(self) -> dict[str, Any]:
        """What `evreg diff` shows of an edit."""
        model = self.judge.spec.model
        return {
            "rubric": {name: value for name, value in self.rubric.scoring().items() if value},
            "prompt": self.prompt.source.rstrip(),
            "judge": {"model": model.id, "params": model.params},
        }

    def question(self, data: Mapping[str, Any], name: str = "") -> Question:
        """Raises `Unrenderable`."""
        prompt, tag = self.prompt.render(data)
        system = f"{wording.instructions(self.rubric)}\n\n{wording.DATA_NOTICE.format(tag=tag)}"
        if self.judge.spec.chat:
            messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
            schema = wording.reply_schema(self.rubric)
            return Question(system, prompt, {"messages": messages, "response_schema": schema})
        # A judge that is a program also gets the fields apart.
        raw = {field: data.get(field) for field in (*BACKGROUND, *self.rubric.judged)}
        extras = {"case_input": raw["input"], "rubric": self.rubric.scoring(), "input": prompt, "system": system}
        return Question(system, prompt, {"id": name, **raw, **extras})

    async def start(self, run_context: "RunContext") -> None:
        await run_context.caller(self.judge.spec)

    async def ask(self, run_context: "RunContext", data: Mapping[str, Any], name: str = "") -> JudgeReply:
        """Put the rubric to the judge about `data`, as `shown_of` gives it. `name` is the id of the case."""
        try:
            question = self.question(data, name)
        except Unrenderable as error:
            return JudgeReply(None, str(error), {})
        heard = await self.judge.consult(run_context, question, lambda reply: read_verdict(reply, self.rubric, data))
        if reading := heard.value:
            heard.details.update(verdict=reading.answer, reason=reading.reason, evidence=list(reading.quotes))
            if reading.unfound:
                heard.details["quotes_not_found"] = list(reading.unfound)
        return heard

    def outcome(self, heard: JudgeReply) -> Outcome:
        if (reading := heard.value) is None:
            return Outcome(Unscored.ERROR, heard.error, heard.details)
        flag = f'[quote not found in the text: "{one_line(reading.unfound[0], 60)}"] ' if reading.unfound else ""
        score = Unscored.UNCERTAIN if reading.answer == UNCERTAIN else self.rubric.score(reading.answer)
        return Outcome(score, f"{flag}{spelt(reading.answer)}: {reading.reason}".removesuffix(": "), heard.details)


class Judge(SlowCheck):
    """`rubric` is a file's path, or the rubric itself."""

    costly: ClassVar[bool] = True

    rubric: Annotated[Annotated[str, Tag("file")] | Annotated[Rubric, Tag("inline")], _BY_FORM]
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
