"""`suites/rubrics/*.yaml`: the one question that a judge answers."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from evreg.models.base import OneOrMore, Strict, Text

UNCERTAIN = "uncertain"
ERROR = "error"  # stands in for the answer of a judge that gave none
Answer = str | float  # a verdict, or a point on a scale


class Scale(Strict):
    min: int = Field(default=1, ge=-100, le=100)
    max: int = Field(default=5, ge=-100, le=100)
    pass_at: float
    levels: dict[Text, Text] = {}

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.min < self.pass_at <= self.max:
            raise ValueError("pass_at must be above min, and at most max")
        if strays := self.levels.keys() - set(map(str, self.points)):
            raise ValueError(f"the level '{min(strays)}' is not a point from {self.min} to {self.max}")
        return self

    @property
    def points(self) -> range:
        return range(self.min, self.max + 1)

    def share(self, score: float) -> float:
        return (score - self.min) / (self.max - self.min)


class Rubric(Strict):
    version: Text = ""
    name: Text = ""
    description: str = ""
    owner: OneOrMore[str] = ()
    kind: Literal["verdict", "scale", "pairwise"] = "verdict"
    question: Text = Field(pattern=r"\S")
    passes: Text = Field(default="", alias="pass")
    fails: Text = Field(default="", alias="fail")
    scale: Scale | None = None
    prompt: str | None = None
    labels: str | None = None
    judge: str | None = None  # for where a check or command names none

    @model_validator(mode="after")
    def _scale_fits_kind(self) -> Self:
        if self.kind == "scale" and self.scale is None:
            raise ValueError("a scale rubric needs, for example, scale: {min: 1, max: 5, pass_at: 4}")
        if self.kind != "scale" and self.scale is not None:
            raise ValueError("only a rubric with `kind: scale` has a scale")
        return self

    def scoring(self) -> dict[str, Any]:
        """All that a judge may see, so that editing anything else cannot change a verdict."""
        texts = {"question": self.question, "pass": self.passes, "fail": self.fails}
        scale = self.scale and self.scale.model_dump() | {"levels": dict(sorted(self.scale.levels.items(), key=_point))}
        return {"kind": self.kind, **{name: text.strip() for name, text in texts.items()}, "scale": scale}

    @property
    def judged(self) -> tuple[str, ...]:
        """The fields that hold what is being judged."""
        return ("output_a", "output_b") if self.kind == "pairwise" else ("output",)

    @property
    def verdicts(self) -> tuple[str, ...]:
        """The decided answers. A scale has points instead."""
        return {"verdict": ("pass", "fail"), "pairwise": ("A", "B", "tie"), "scale": ()}[self.kind]

    @property
    def pass_at(self) -> float:
        return self.scale.share(self.scale.pass_at) if self.scale else 1.0

    def score(self, answer: Answer) -> float:
        """A decided answer from 0 to 1. For a pair it is A's share."""
        if self.scale:
            return self.scale.share(float(answer))
        return {"pass": 1.0, "fail": 0.0, "A": 1.0, "B": 0.0, "tie": 0.5}[str(answer)]

    def accepts(self, answer: Answer) -> bool:
        return self.score(answer) >= self.pass_at

    def answer(self, written: Any) -> Answer | None:
        """None for anything that is not an answer to this rubric."""
        word = str(written).strip().casefold()
        if found := next((name for name in (*self.verdicts, UNCERTAIN) if name.casefold() == word), None):
            return found
        try:
            return float(word) if self.scale and self.scale.min <= float(word) <= self.scale.max else None
        except ValueError:
            return None


def _point(level: tuple[str, str]) -> int:
    return int(level[0])


def spelt(answer: Answer) -> str:
    return answer if isinstance(answer, str) else f"{answer:g}"
