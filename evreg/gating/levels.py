"""What one look at the candidate says about a floor, a ceiling or a gap."""

import math
from collections.abc import Mapping
from functools import cached_property

from evreg.describe import figure
from evreg.gating.evidence import Evidence
from evreg.gating.readings import Assume, Pooled
from evreg.models.metrics import AMOUNTS, LATENCY, check_of, higher_is_better
from evreg.models.outcomes import NO_CLASS
from evreg.models.policy import Gate
from evreg.models.verdict import Movement
from evreg.stats.columns import Cell, Column
from evreg.stats.distributions import NORMAL, Z
from evreg.stats.sequential import DETECT, Question, beyond
from evreg.stats.summary import summarise_column, value_of


class Level(Evidence):
    """A floor, a ceiling or a gap."""

    @property
    def limit(self) -> float:
        gate = self.requirement.rule
        assert isinstance(gate, Gate)
        limit = gate.max_gap if self.requirement.groups else gate.min if self.requirement.worse < 0 else gate.max
        assert limit is not None
        return limit

    def _excess(self, cells: Column) -> float:
        value = value_of(self.metric, cells.values())
        return -math.inf if value is None else (value - self.limit) * self.requirement.worse

    def _with_edited(self, cells: Column, worse: int) -> Column:
        """Edited cases go as well as they could, so that only the others can fail the limit."""
        if not self.edited:
            return cells
        highest = max((cell.value or 0.0 for cell in cells.values()), default=0.0) if self.metric in AMOUNTS else 1.0
        value = highest if worse < 0 else 0.0
        best, edited = Cell(value, (value,)), (case for case in self.requirement.cases if case in self.edited)
        if check_of(self.metric) == self.metric:
            return cells | dict.fromkeys(edited, best)
        expected = {case: self.before[case].classes[0][0] for case in edited if case in self.before}
        answers = {case: (right, right if value else NO_CLASS) for case, right in expected.items()}
        return cells | {case: best._replace(classes=(pair,)) for case, pair in answers.items()}

    @cached_property
    def cells(self) -> Column:
        cells = self._with_edited(self.after, self.requirement.worse)
        if not (self.shared and beyond(self._excess(cells), 0)):
            return cells
        # Where the reply is the baseline's own, so are the baseline's other results.
        alike = (case for case in self.shared if case in self.theirs and self.before[case].points == cells[case].points)
        theirs = self.read(Pooled({case: self.theirs[case] for case in alike}), self.assume)
        return min(cells, cells | theirs, key=self._excess)

    def _by_group(self, assume: Assume, end: int) -> dict[str, float]:
        """Each slice's value as the top `end` (1) or the bottom one (-1), signed so that higher is better."""
        sign, groups = 1 if higher_is_better(self.metric) else -1, self.requirement.groups
        cells = self._with_edited(self.read(self.ours, assume, -sign), end * sign)
        if self.metric in AMOUNTS and assume is Assume.BEST:  # a failed call might have cost nothing
            cells = cells | {case: Cell(0.0, (0.0,)) for case, cell in cells.items() if cell.errored}
        values = {name: value_of(self.metric, [cells[c] for c in ids if c in cells]) for name, ids in groups.items()}
        return {name: sign * value for name, value in values.items() if value is not None}

    @cached_property
    def ends(self) -> Mapping[str, float]:
        """The best slice and the worst. Unknown results may widen a gap or close it."""
        readings = {Assume.WORST: (Assume.BEST, Assume.WORST), Assume.RECORDED: (Assume.RECORDED, Assume.RECORDED)}
        tops, bottoms = map(self._by_group, readings.get(self.assume, (Assume.WORST, self.assume)), (1, -1))
        highest, lowest = sorted(tops, key=tops.__getitem__)[-2:], sorted(bottoms, key=bottoms.__getitem__)[:2]
        spans = [(tops[top] - bottoms[low], top, low) for top in highest for low in lowest if top != low]
        return {max(spans)[1]: tops[max(spans)[1]], max(spans)[2]: bottoms[max(spans)[2]]} if spans else {}

    @cached_property
    def value(self) -> float | None:
        if not self.requirement.groups:
            return value_of(self.metric, self.cells.values())
        top, bottom = self.ends.values() or (0.0, 0.0)
        return top - bottom if self.ours else None

    @property
    def loss(self) -> float:
        return -math.inf if self.value is None else (self.value - self.limit) * self.requirement.worse

    @property
    def size(self) -> int:
        if self.requirement.groups and not self.ends:
            return 0  # a gap takes two slices
        return sum(cell.value is not None for cell in self.cells.values())

    @property
    def unknown(self) -> int:
        return sum(cell.value is None and not cell.errored for cell in self.cells.values())

    @property
    def is_exact(self) -> bool:
        return bool(self.shared) and self.cells.keys() <= self.fixed

    @property
    def _most_error(self) -> float:
        """The standard error of a score that lies exactly on the limit, were all of its spread noise."""
        calls = sum(len(cell.points) for cell in self.cells.values())
        plain = self.metric not in AMOUNTS and not self.requirement.groups
        return math.sqrt(max(0.0, self.limit * (1 - self.limit)) / calls) if plain else math.inf

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        return summarise_column(self.metric, self.cells, self.requirement.scope.suite).interval

    @cached_property
    def _errors(self) -> tuple[float, float]:
        """The standard errors of the loss upwards and downwards, by the value's interval."""
        assert self.value is not None
        low, high = self.interval or (self.value, self.value)
        up, down = (high - self.value) / Z, (self.value - low) / Z
        return (up, down) if self.requirement.worse > 0 else (down, up)

    @property
    def p_unsampled(self) -> float:
        """A miss can be put down to noise only where the baseline meets the limit."""
        known = {case: cell for case, cell in self.before.items() if not (cell.errored or cell.uncertain)}
        if self.requirement.groups or not known or beyond(self._excess(known), 0):
            return 0.0
        error = self._errors[1] if self.metric in AMOUNTS else self._most_error
        return NORMAL.cdf(-self.loss / error) if error else 0.0

    @property
    def to_detect(self) -> float:
        return self.detect(DETECT * self.limit or DETECT if self.metric in AMOUNTS else DETECT, self.limit)

    @cached_property
    def question(self) -> Question:
        known = {case: cell for case, cell in self.cells.items() if cell.value is not None}
        slices = [self.requirement.groups[name] for name in self.ends] if self.requirement.groups else [list(known)]
        groups = [[case for case in cases if case in known] for cases in slices]
        chosen = {case: len(group) for group in groups for case in group}
        # Without another result of a case, its distance from the mean stands in for its noise.
        centre = (value_of(self.metric, known.values()) or 0.0,) * 2
        before = {case: self.points(cell) for case, cell in self.before.items() if cell.points and not cell.errored}
        cases = {c: self.draws(c, known[c], before.get(c, centre), len(chosen) / size) for c, size in chosen.items()}
        errors = self._errors if self.metric in LATENCY else None
        most_error = self._most_error if check_of(self.metric) == self.metric else math.inf
        common = cases, self.loss, 0.0, self.to_detect, self.requirement.worse, self.metric not in AMOUNTS
        return Question(*common, is_level=True, most_error=most_error, errors=errors)

    def movement(self) -> Movement:
        cells = self.cells.values()
        errors, uncertain = sum(cell.errored for cell in cells), sum(cell.uncertain for cell in cells)
        interval = None if self.requirement.groups else self.interval
        return Movement(candidate=self.value, n=self.size, errors=errors, uncertain=uncertain, interval=interval)

    @property
    def gap(self) -> str:
        return ", ".join(f"{name} {figure(abs(value))}" for name, value in self.ends.items())

    def told(self, reference: str) -> str:
        shown = "unknown" if self.value is None else figure(self.value)
        required = self.requirement
        state = f"has a gap of {shown} ({self.gap})" if required.groups else f"is {shown} on {self.size:,} cases"
        return f"{required.name} {state} and fails {required.limit.limit}"
