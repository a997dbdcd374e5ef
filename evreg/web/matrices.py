"""Confusion matrices: what was expected against what came."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from evreg.gating.judges import agreement
from evreg.models.base import as_text
from evreg.models.outcomes import Evidence
from evreg.models.suite import Suite
from evreg.stats.classes import confusion_matrix
from evreg.stats.columns import clears
from evreg.web.views import SuiteView

_MOST_CLASSES = 12
_LONGEST_CLASS = 40
_OTHER, _UNSCORED = "(other)", "(no score)"
Counts = Mapping[str, Mapping[str, int]]  # by row and column
Tally = defaultdict[str, Counter[str]]


@dataclass(frozen=True)
class Matrix:
    title: str
    row_axis: str
    column_axis: str
    counts: Counts
    rows: Sequence[str]
    note: str = ""
    good: tuple[str, str] | None = None  # a cell off the diagonal that is welcome

    @property
    def columns(self) -> list[str]:
        return [*self.rows, *sorted({name for row in self.counts.values() for name in row if row[name]} - {*self.rows})]

    def cell(self, row: str, column: str) -> tuple[int, str]:
        """Its count, and the classes that shade it by its share of the row."""
        count, total = self.counts[row].get(column, 0), sum(self.counts[row].values())
        tone = "same" if row == column else "better" if (row, column) == self.good else "worse"
        return count, f"{tone} heat-{1 + min(2, 3 * count // total)}" if count else "empty"


class Answers:
    """Gathers, as the evidence goes by, the checks that sort outputs into a few classes."""

    def __init__(self, suite: Suite) -> None:
        types = {name: instrument.type for name, instrument in suite.instruments.items()}
        self.refusals = {name: Tally(Counter) for name in types if types[name].endswith("refusal")}
        self.labels = {name: Tally(Counter) for name in types if types[name] == "equals"}

    def add(self, row: Evidence) -> None:
        case, text = row["case"], (row["output"] or {}).get("text", "").strip().casefold()
        for name, check in row["checks"].items():
            unscored, right = isinstance(check["score"], str), check["score"] == 1
            if name in self.refusals and "expected_refusal" in case:
                wanted = bool(case["expected_refusal"])
                came = _UNSCORED if unscored else "refuse" if wanted == right else "answer"
                self.refusals[name]["refuse" if wanted else "answer"][came] += 1
            elif name in self.labels:
                expected = as_text(case.get("expected"))
                label = expected.strip().casefold() if isinstance(expected, str) else ""
                # Passing with another text means that the check does not compare the output with this label.
                if not 0 < len(label) <= _LONGEST_CLASS or (right and label not in text):
                    del self.labels[name]
                else:
                    wrong = _OTHER if text == label else text[: _LONGEST_CLASS + 1]
                    self.labels[name][label][_UNSCORED if unscored else label if right else wrong] += 1

    def matrices(self) -> Iterator[Matrix]:
        for name, counts in self.refusals.items():
            if counts:
                yield Matrix(name, "Expected", "Did", counts, ("refuse", "answer"))
        for name, counts in self.labels.items():
            if 1 < len(counts) <= min(_MOST_CLASSES, sum(row.total() for row in counts.values()) // 2):
                named = {*counts, _UNSCORED}
                merged = {
                    label: Counter(came if came in named else _OTHER for came in row.elements())
                    for label, row in counts.items()
                }
                yield Matrix(name, "Expected", "Answered", merged, sorted(counts))


def flips(view: SuiteView) -> Iterator[Matrix]:
    """For each check on which some case passed on one side only."""
    for check, paired in view.paired.items():
        mark, counts = view.candidate.measured.suite.pass_marks[check], Tally(Counter)
        for cells, count in Counter(zip(paired.before, paired.after, strict=True)).items():
            before, after = ("pass" if clears(min(cell.points), mark) else "fail" for cell in cells)
            counts[before][after] += count
        if counts["pass"]["fail"] or counts["fail"]["pass"]:
            title = f"{check}, case by case"
            yield Matrix(title, "Baseline", "Candidate", counts, ("pass", "fail"), good=("fail", "pass"))


def of_checks(view: SuiteView) -> Iterator[Matrix]:
    """Each `label` check against its expected classes, and each judge against people's labels."""
    measured = view.candidate.measured
    for check in measured.suite.instruments:
        if confusion := confusion_matrix(check, measured.results):
            yield Matrix(check, "Expected", "Answered", confusion, list(confusion))
    for check, calibration in view.calibrations.items():
        if calibration.confusion:
            yield judge_matrix(f"The judge of {check}", calibration.confusion, agreement(calibration))


def judge_matrix(title: str, confusion: Counts, note: str = "") -> Matrix:
    labels = sorted(confusion, key=lambda label: (label != "pass", label))
    return Matrix(title, "Label", "Judge", confusion, labels, note)
