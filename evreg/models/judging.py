"""Records about judges."""

from collections.abc import Iterator
from typing import Literal

from evreg.models.records import IndexKey, Record
from evreg.models.suite import Judged


class Calibration(Record):
    """How one judge instrument agreed with one set of labels."""

    kind: Literal["calibration"] = "calibration"
    instrument: str
    labels_hash: str
    served_models: tuple[str, ...] = ()
    n: int
    label_counts: dict[str, int]  # for each class that needs `min_labels`
    accuracy: float
    kappa: float | None
    false_pass: float | None

    def index_keys(self) -> Iterator[IndexKey]:
        yield "instrument", self.instrument


class Preference(Record):
    """A pairwise judge's verdicts on two runs' outputs. A tie, or orders that disagree, count as half a win."""

    kind: Literal["preference"] = "preference"
    candidate_run: str
    baseline_run: str
    rubric: str  # its file name without the extension
    judge: Judged
    served_models: tuple[str, ...] = ()
    n: int
    wins: int
    losses: int
    errors: int = 0
    uncertain: int = 0
    win_rate: float  # errors and uncertain verdicts count as losses
    interval: tuple[float, float]

    def index_keys(self) -> Iterator[IndexKey]:
        yield "about", self.candidate_run
