"""Whether an answer follows from its sources and addresses its question, by a judge or a local model."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, PrivateAttr

from evreg.checks.base import Case, Identity, Output, Unreadable, judge_details, quote
from evreg.checks.judge import wording
from evreg.checks.judge.grader import Grader
from evreg.checks.local_models import EMBEDDING, ENTAILMENT, Pretrained
from evreg.checks.retrieval.citations import Citing, nothing_to_grade
from evreg.checks.retrieval.claims import read_claims
from evreg.checks.retrieval.passages import supplied, with_text
from evreg.errors import DefinitionError
from evreg.models.base import as_text
from evreg.models.outcomes import Outcome, Unscored
from evreg.models.resources import Resources
from evreg.models.rubric import Rubric

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext

_USEFULNESS = (1.0, Unscored.ERROR, Unscored.UNCERTAIN, 0.0)  # the first that any claim gets is the passage's
Finding = tuple[str, Outcome]  # a claim or passage, and whether it holds


class _JudgedOrLocal(Pretrained):
    """Naming a `judge` or a `rubric` puts the question to a judge instead of the local model."""

    question: ClassVar[Rubric]

    judge: str | None = None
    rubric: str | None = None
    _grader: Grader | None = PrivateAttr(None)

    @property
    def grader(self) -> Grader | None:
        return self._grader

    def load(self, resources: Resources) -> Identity:
        if not (self.judge or self.rubric):
            return super().load(resources)
        if local := sorted({"model", "revision", "threshold"} & self.model_fields_set):
            raise DefinitionError(f"`{local[0]}` is for the local model, not a judge", fix="Keep one of the two.")
        self._grader = grader = Grader.load(resources, self.rubric or self.question, self.judge)
        grader.require_kind(pairwise=False)
        return Identity(grader.parts, grader.judged)

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if not self._grader:
            return settings
        local = ("model", "revision", "threshold")
        return {name: value for name, value in settings.items() if name not in local} | self._grader.settings()

    def require_installed(self) -> None:
        if not self._grader:
            super().require_installed()

    async def start(self, run_context: "RunContext") -> None:
        await (self._grader.start(run_context) if self._grader else super().start(run_context))

    async def ask(self, run_context: "RunContext", case: Case, **shown: Any) -> Outcome:
        """The judge's answer as pass or fail."""
        assert self._grader
        outcome = self._grader.outcome(await self._grader.ask(run_context, shown, case.id))
        if isinstance(outcome.score, Unscored):
            return outcome
        return Outcome(float(outcome.score >= self._grader.rubric.pass_at), outcome.message, outcome.details)


def _share(findings: Sequence[Finding], complaint: str, asked: Sequence[Finding] = ()) -> Outcome:
    """An error leaves the whole unknown. So does doubt, unless something has failed for certain."""
    details = judge_details([outcome for _, outcome in asked or findings])
    details["findings"] = [{"about": name, "score": item.score, **item.details} for name, item in asked or findings]
    for name, outcome in findings:
        if outcome.score is Unscored.ERROR:
            return Outcome(Unscored.ERROR, f"{quote(name)}: {outcome.message}", details)
    failed = [name for name, outcome in findings if outcome.score == 0]
    if not failed and (doubted := [name for name, outcome in findings if outcome.score is Unscored.UNCERTAIN]):
        return Outcome(Unscored.UNCERTAIN, f"the judge is uncertain about {quote(doubted[0])}", details)
    message = f"{complaint}: {', '.join(quote(name, 160) for name in failed)}" if failed else ""
    return Outcome(sum(outcome.score == 1 for _, outcome in findings) / len(findings), message, details)


class _Entailing(_JudgedOrLocal):
    usual = ENTAILMENT
    question = wording.ENTAILMENT

    async def start(self, run_context: "RunContext") -> None:
        await super().start(run_context)
        if not self._grader and "entailment" not in self._encoder.labels:
            raise DefinitionError(f"{self.model} has no `entailment` label", fix="Name a model trained for NLI.")

    async def follows(self, run_context: "RunContext", case: Case, claim: str, sources: Sequence[str]) -> Outcome:
        if not (sources := list(filter(str.strip, sources))):
            return Outcome(0.0)
        if self._grader:
            return await self.ask(run_context, case, context="\n\n".join(sources), output=claim)
        best = 0.0
        # Such models were trained on single sentences, and lose a fact in a long passage.
        sentences = (found.text for source in sources for found in read_claims(source)[0])
        for premise in dict.fromkeys([*sources, *sentences]):
            best = max(best, (await asyncio.to_thread(self._encoder.highest, premise, claim))["entailment"])
            if best >= self.threshold:
                break
        return Outcome(float(best >= self.threshold), details={"probability": best})


class Faithfulness(Citing, _Entailing):
    """The share of claims that follow from the case's context or the retrieved passages."""

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        passages = supplied(case, output)
        claims = self.cited(output, [passage.id for passage in passages]).claims
        if not claims:
            return nothing_to_grade(output)
        sources = [passage.text or "" for passage in passages]
        findings = [(claim.text, await self.follows(run_context, case, claim.text, sources)) for claim in claims]
        return _share(findings, "not supported by the context")


class CitationSupport(Citing, _Entailing):
    """The share of cited claims that follow from the passages that they cite."""

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        texts = {passage.id: passage.text or "" for passage in with_text(case, output)}
        cited = self.cited(output, list(texts))
        if not cited.claims:
            return nothing_to_grade(output)
        findings = [
            (claim.text, await self.follows(run_context, case, claim.text, [texts.get(name, "") for name in names]))
            for claim in cited.claims
            if (names := claim.cites or cited.unplaced)
        ]
        return _share(findings, "not supported by what it cites") if findings else Outcome(0.0, "no claim is cited")


class ContextPrecision(_Entailing):
    """The share of retrieved passages from which some claim of `expected` follows."""

    k: int | None = Field(default=None, ge=1)

    @staticmethod
    def _wanted(case: Case) -> list[str]:
        return [claim.text for text in case.expected for claim in read_claims(text)[0]]

    def applies(self, case: Case) -> bool:
        return bool(self._wanted(case))

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        findings, asked = [], []
        for passage in with_text(case, output)[: self.k]:
            outcomes = []
            for claim in self._wanted(case):
                outcomes.append(await self.follows(run_context, case, claim, [passage.text or ""]))
                asked.append((f"{passage.id}: {claim}", outcomes[-1]))
                if outcomes[-1].score == 1:
                    break
            findings.append((passage.id, min(outcomes, key=lambda item: _USEFULNESS.index(item.score))))
        return _share(findings, "of no use to the answer", asked) if findings else Outcome(0.0, "nothing was retrieved")


class AnswerRelevance(_JudgedOrLocal):
    """The answer addresses the question. The local model can tell only whether it is on the same subject."""

    usual = EMBEDDING
    question = wording.RELEVANCE

    threshold: float = Field(default=0.3, gt=0, lt=1)

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        if not (question := case.question).strip():
            raise Unreadable("the case asks no question")
        if self._grader:
            return await self.ask(run_context, case, input=as_text(case.get("input", question)), output=output.text)
        return await self.nearness(output.text, [question], "the question")
