"""`policies/*.yaml`: what a change must satisfy."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evreg.models.base import OneOrMore, Strict, Text
from evreg.models.metrics import AMOUNTS, LATENCY, LOWER_IS_BETTER
from evreg.models.suite import Where

JITTER_MS = 10.0
MAX_ERROR_RATE = 0.05
OnNoise = Literal["pass", "review", "block"]


def _is_percentage(value: Any) -> bool:
    return isinstance(value, str) and value.strip().endswith("%")


def _share(value: Any) -> Any:
    return float(value.strip()[:-1]) / 100 if _is_percentage(value) else value


class Tolerance(Strict):
    amount: float = Field(ge=0)
    relative: bool = False

    def allowed(self, baseline: float) -> float:
        return self.amount * abs(baseline) if self.relative else self.amount

    def __str__(self) -> str:
        return f"{self.amount * 100:g}%" if self.relative else f"{self.amount:g}"


def _tolerance(value: Any) -> Any:
    if isinstance(value, Tolerance | dict):
        return value
    return {"amount": _share(value), "relative": _is_percentage(value)}


Level = Annotated[float, BeforeValidator(_share, json_schema_input_type=float | str)]
Allowance = Annotated[Tolerance, BeforeValidator(_tolerance, json_schema_input_type=float | str)]


class Rule(Strict):
    metric: str
    suite: str | None = None
    where: Where = {}
    by: str | None = None
    owner: OneOrMore[str] = ()
    advisory: bool = False
    on_noise: OnNoise | None = None
    detect: Allowance | None = None
    rationale: str = ""

    def _refuse_beyond_one(self, *limits: float | None) -> None:
        if self.metric not in AMOUNTS and any(limit is not None and limit > 1 for limit in limits):
            raise ValueError(f"{self.metric} runs from 0 to 1, so write a limit such as 0.05 or 5%")

    @property
    def noise(self) -> OnNoise:
        return self.on_noise or "review"


class Gate(Rule):
    """A limit on the candidate alone."""

    min: Level | None = None
    max: Level | None = None
    max_gap: Level | None = None

    @model_validator(mode="after")
    def _has_limit(self) -> Self:
        if self.min is None and self.max is None and self.max_gap is None:
            raise ValueError("a gate needs min, max or max_gap")
        if self.max_gap is not None and (self.by is None or self.min is not None or self.max is not None):
            raise ValueError("max_gap needs `by`, and a rule of its own without min or max")
        self._refuse_beyond_one(self.min, self.max, self.max_gap)
        return self

    @property
    def limit(self) -> str:
        limits = (("min", self.min), ("max", self.max), ("max gap", self.max_gap))
        return ", ".join(f"{name} {value:g}" for name, value in limits if value is not None)


class Comparison(Rule):
    """A limit on the change from the baseline, over paired cases."""

    max_drop: Allowance | None = None
    max_rise: Allowance | None = None
    floor: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        if (self.max_drop is None) == (self.max_rise is None):
            raise ValueError("a comparison needs either max_drop or max_rise")
        if self.max_drop and self.metric in LOWER_IS_BETTER:
            raise ValueError(f"a lower {self.metric} is better, so limit it with max_rise")
        if self.floor is not None and self.metric not in LATENCY:
            raise ValueError("only a latency rule has a floor")
        self._refuse_beyond_one(None if self.tolerance.relative else self.tolerance.amount)
        return self

    @property
    def tolerance(self) -> Tolerance:
        tolerance = self.max_drop or self.max_rise
        assert tolerance is not None
        return tolerance

    @property
    def worse(self) -> int:
        """The sign of a change for the worse."""
        return -1 if self.max_drop else 1

    @property
    def jitter(self) -> float:
        if self.floor is not None:
            return self.floor
        return JITTER_MS if self.metric in LATENCY and self.tolerance.relative else 0.0

    @property
    def noise(self) -> OnNoise:
        return self.on_noise or ("pass" if self.by or self.metric in LATENCY else "review")

    @property
    def limit(self) -> str:
        return f"max {'drop' if self.max_drop else 'rise'} {self.tolerance}"

    def allowed(self, baseline: float) -> float:
        return max(self.tolerance.allowed(baseline), self.jitter)


def default_rule(check: str) -> Comparison:
    """What binds a check on the cases that no comparison covers."""
    return Comparison(metric=check, max_drop=Tolerance(amount=0))


class PreferenceRule(Strict):
    """A floor on the win rate that `evreg prefer` records."""

    rubric: Annotated[str, AfterValidator(lambda path: re.sub(r".*/|\.ya?ml$", "", path))]  # in suites/rubrics
    min: Level = Field(ge=0, le=1)
    suite: str | None = None
    owner: OneOrMore[str] = ()
    advisory: bool = False
    rationale: str = ""

    @property
    def metric(self) -> str:
        return f"win rate by {self.rubric}"

    @property
    def limit(self) -> str:
        return f"min {self.min:g}"


AnyRule = Gate | Comparison | PreferenceRule


class CalibrationBar(Strict):
    min_labels: int = Field(default=15, ge=1)
    min_kappa: float = Field(default=0.6, ge=-1, le=1)
    max_false_pass: Level = Field(default=0.1, ge=0, le=1)
    max_age_days: float = Field(default=180, ge=0)


class SamplingLimit(Strict):
    """Sampling ends at whichever of the two is more."""

    max_runs: float = Field(default=8, ge=0)
    max_calls: int = Field(default=2000, ge=0)

    def calls(self, one_run: int) -> int:
        return max(round(self.max_runs * one_run), self.max_calls)


class ReviewWhen(Strict):
    model_changed: bool = False
    paths: OneOrMore[str] = ()


class Policy(Strict):
    decision: str = ""
    population: str = ""
    rationale: str = ""
    owner: OneOrMore[str] = ()
    suites: OneOrMore[Text] = ()
    stage: Literal["merge", "release"] = "merge"
    holdout: bool = False
    max_error_rate: Level = Field(default=MAX_ERROR_RATE, ge=0, le=1)
    gates: tuple[Gate, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    preferences: tuple[PreferenceRule, ...] = ()
    calibration: CalibrationBar = Field(default_factory=CalibrationBar)
    sampling: SamplingLimit = Field(default_factory=SamplingLimit)
    review_when: ReviewWhen = Field(default_factory=ReviewWhen)
    anchor: Text | None = None
    self_approval: bool = False
    trusted_runners: OneOrMore[str] = ()
    ci_signers: OneOrMore[str] = ()

    @property
    def rules(self) -> tuple[Gate | Comparison, ...]:
        return (*self.gates, *self.comparisons)

    @property
    def every_rule(self) -> tuple[AnyRule, ...]:
        return (*self.rules, *self.preferences)

    def applies_at(self, stage: str) -> bool:
        return self.stage in ("merge", stage)

    def covers(self, suite: str) -> bool:
        return not self.suites or suite in self.suites or suite in self.named_suites

    @property
    def named_suites(self) -> set[str]:
        return {*self.suites, *(rule.suite for rule in self.every_rule if rule.suite)}

    def reaches(self, rule: Rule | PreferenceRule, suite: str) -> bool:
        return rule.suite == suite if rule.suite else not self.suites or suite in self.suites
