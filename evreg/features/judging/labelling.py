"""A queue that somebody labels one output at a time, and the judge's agreement with them so far."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from evreg.checks.judge.calibration import JudgedLabel, findings
from evreg.checks.judge.grader import Grader
from evreg.checks.judge.labels import Label
from evreg.features.judging.judgements import Judgement, text_hash
from evreg.models.judging import Findings
from evreg.models.rubric import ERROR, Rubric
from evreg.workflows.judging.session import JudgeSession, JudgeTask
from evreg.workflows.options import RunOptions
from evreg.workflows.session import Session


def answers_to(rubric: Rubric) -> list[str]:
    return list(map(str, rubric.scale.points if rubric.scale else rubric.verdicts))


@dataclass(frozen=True)
class LabelQueue:
    """It keeps no progress of its own: an output is done once the rubric's file has a label for it."""

    grader: Grader
    items: dict[str, Judgement]  # by the hash of their text, in the order to label them
    samples: dict[tuple[str, int], list[str]]  # the hashes for each case and repeat

    @classmethod
    def of(cls, grader: Grader, ordered: Iterable[Judgement]) -> "LabelQueue":
        queue = cls(grader, {}, {})
        for item in ordered:
            queue.items.setdefault(key := text_hash(item.data), item)
            queue.samples.setdefault((item.case, item.repeat), []).append(key)
        return queue

    def reloaded(self, session: Session) -> "LabelQueue":
        """With the rubric and the labels as they are now."""
        project = session.workspace
        return replace(self, grader=project.grader(project.resources(""), self.grader.path, self.grader.judge.name))

    @cached_property
    def labels(self) -> dict[str, Label]:
        return {key: label for label in self.grader.labels if (key := text_hash(label.data)) in self.items}

    def next_key(self, after: str = "") -> str | None:
        """The first output with no label, going on from `after` and then round to those that were skipped."""
        keys = list(self.items)
        start = keys.index(after) + 1 if after in self.items else 0
        return next((key for key in (*keys[start:], *keys[:start]) if key not in self.labels), None)

    @cached_property
    def agreement(self) -> Findings | None:
        """On the labelled outputs that the judge gave a verdict on."""
        rows = [
            JudgedLabel(label, label.answer, (verdict,))
            for key, label in self.labels.items()
            if label.answer is not None and (verdict := self.items[key].verdict) != ERROR
        ]
        return findings(rows, (), self.grader.rubric) if rows else None

    def ask_judge(self, session: Session) -> None:
        """About the labelled outputs that have no verdict, as in live traffic. Nothing is recorded."""
        keys = [key for key in self.labels if self.items[key].verdict == ERROR]
        judge = JudgeSession.open(session, self.grader.path, self.grader.judge.name, RunOptions())
        items = [(self.items[key].case, self.items[key].data) for key in keys]
        answered = JudgeTask(judge, items, lambda answered, _: answered).carry_out()
        for key, said in zip(keys, answered, strict=True):
            reason = judge.redactor.text(said.reason(0))
            self.items[key] = replace(self.items[key], verdict=said.answers[0], reason=reason)
