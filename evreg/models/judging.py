"""Records about judges."""

from collections.abc import Iterator
from typing import Literal

from evreg.models.base import StoredModel
from evreg.models.records import IndexKey, Record
from evreg.models.suite import Judged

Interval = tuple[float, float]


class Bias(StoredModel):
    """A tendency from -1 to 1, where 0 is none."""

    value: float
    interval: Interval
    n: int

    @property
    def is_clear(self) -> bool:
        return not self.interval[0] <= 0 <= self.interval[1]


class Agreement(StoredModel):
    """A judge against labels. The two error rates are None for pairs, which have no passing side."""

    n: int
    accuracy: float
    accuracy_interval: Interval | None = None
    kappa: float | None
    false_pass: float | None = None
    false_pass_interval: Interval | None = None
    false_fail: float | None = None
    false_fail_interval: Interval | None = None


class ReviewerPair(StoredModel):
    reviewers: tuple[str, str]
    n: int
    agreement: float
    kappa: float | None


class Findings(Agreement):
    label_counts: dict[str, int]  # for each class that needs `min_labels`
    confusion: dict[str, dict[str, int]] = {}  # label -> verdict -> count
    errors: int = 0
    uncertain: int = 0
    quotes_not_found: int = 0
    categories: dict[str, Agreement] = {}
    reviewers: tuple[ReviewerPair, ...] = ()
    order_agreement: float | None = None
    orders: dict[str, Agreement] = {}  # for pairs: as labelled, and swapped
    position_bias: Bias | None = None
    length_bias: Bias | None = None


class _JudgesWork(Record):
    root: str | None = None  # of its project, whose settings say where its evidence goes
    served_models: tuple[str, ...] = ()
    judge_cost: float | None = None
    definitions: dict[str, str] = {}  # the rubric and its prompt
    results: tuple[str, ...] = ()  # each id with its verdicts
    evidence: tuple[str, ...] = ()  # prompts and replies

    def objects(self) -> Iterator[str]:
        yield from (*self.definitions.values(), *self.results)

    def evidence_hashes(self) -> tuple[str, ...]:
        return self.evidence


class Calibration(_JudgesWork, Findings):
    """How one judge instrument agreed with one set of labels."""

    kind: Literal["calibration"] = "calibration"
    instrument: str
    labels_hash: str
    rubric: str = ""
    model: str = ""

    def index_keys(self) -> Iterator[IndexKey]:
        yield "instrument", self.instrument


class Preference(_JudgesWork):
    """A pairwise judge's verdicts on two runs' outputs. A tie, or orders that disagree, count as half a win."""

    kind: Literal["preference"] = "preference"
    candidate_run: str
    baseline_run: str
    draft: bool = False  # either run is one
    rubric: str  # its file name without the extension
    judge: Judged
    n: int
    wins: int
    losses: int
    ties: int = 0
    inconsistent: int = 0
    errors: int = 0
    uncertain: int = 0
    left_out: int = 0  # the baseline has no output for them
    win_rate: float  # errors and uncertain verdicts count as losses
    interval: Interval

    def index_keys(self) -> Iterator[IndexKey]:
        yield "about", self.candidate_run

    @property
    def shareable(self) -> bool:
        return not self.draft
