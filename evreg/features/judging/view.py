"""Calibrations and win rates in a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from evreg.describe import count
from evreg.hashing import short
from evreg.models.judging import Bias, Interval
from evreg.models.outcomes import one_line
from evreg.render.text import at_most, styled, table
from evreg.workflows.judging.calibrate import CalibrationReport
from evreg.workflows.judging.prefer import PreferenceList

SCREENFUL = 10
_LISTED = ("inconsistent", "error", "uncertain", "loss")
_brief = partial(one_line, limit=80)


def _rate(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def _range(bounds: Interval | None) -> str:
    return f"[{bounds[0]:.1%}, {bounds[1]:.1%}]" if bounds else ""


def _kappa(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def _bias(name: str, bias: Bias | None, meaning: str) -> list[str]:
    bounds = f"[{bias.interval[0]:+.3f}, {bias.interval[1]:+.3f}]" if bias else ""
    return [name, f"{bias.value:+.3f}" if bias else "", bounds, meaning]


def _measures(report: CalibrationReport) -> list[list[str]]:
    good, bad = (report.label_counts.get(name) for name in ("pass", "fail"))
    rows = [
        ["accuracy", _rate(report.accuracy), _range(report.accuracy_interval), ""],
        ["kappa", _kappa(report.kappa), "", ""],
        ["false pass", _rate(report.false_pass), _range(report.false_pass_interval), f"of {bad} bad outputs"],
        ["false fail", _rate(report.false_fail), _range(report.false_fail_interval), f"of {good} good outputs"],
        ["orders agree", _rate(report.order_agreement), "", ""],
        _bias("position bias", report.position_bias, "above 0 favours the first shown"),
        _bias("length bias", report.length_bias, "above 0 favours the longer"),
    ]
    return [["measure", "value", "95% interval", ""], *(row for row in rows if row[1])]


def _section(header: list[str], rows: Iterable[Sequence[object]], everything: bool) -> list[str]:
    lines = table([header, *rows])
    return ["", *at_most(lines, None if everything else SCREENFUL + 1, "; --all shows them")] if lines else []


def _notes(warnings: list[str], cost: float | None) -> list[str]:
    lines = [f"  {styled('warning', 'review')} {text}" for text in warnings]
    lines += [f"  cost: judge ${cost:.4g}"] if cost else []
    return ["", *lines] if lines else []


def calibration_view(report: CalibrationReport, everything: bool = False) -> Iterator[str]:
    word = styled("QUALIFIED", "pass") if report.qualified else styled("NOT QUALIFIED", "block")
    model = "+".join(report.served_models) or report.model or "unnamed"
    undecided = f", without {report.undecided} that people did not decide" if report.undecided else ""
    yield f"{word}  judge {report.judge} ({model}) on {report.rubric}"
    yield f"  calibration {short(report.id)} on {count(report.n, 'label')}{undecided}"
    yield from (f"  {text}" for text in report.shortfalls)
    yield ""
    yield from table(_measures(report))

    confusion = ([label, *row.values()] for label, row in report.confusion.items())
    yield from _section(["label \\ judge", *next(iter(report.confusion.values()))], confusion, everything)
    categories = (
        [name, item.n, _rate(item.accuracy), _kappa(item.kappa), _rate(item.false_pass), _rate(item.false_fail)]
        for name, item in report.categories.items()
    )
    yield from _section(["category", "labels", "accuracy", "kappa", "false pass", "false fail"], categories, everything)
    pairs = ([" and ".join(two.reviewers), two.n, _rate(two.agreement), _kappa(two.kappa)] for two in report.reviewers)
    yield from _section(["reviewers", "rows", "agree", "kappa"], pairs, everything)
    wrong = ([row.id, row.label, ", ".join(row.verdicts), _brief(row.reason)] for row in report.disagreements)
    yield from _section(["disagreement", "label", "judge", "its reason"], wrong, everything)
    yield from _notes(report.warnings, report.judge_cost)


def preferences_view(result: PreferenceList, everything: bool = False) -> Iterator[str]:
    names = f"{result.candidate} against {result.baseline}"
    for report in result.preferences:
        if report is not result.preferences[0]:
            yield ""
        yield f"{styled(report.suite, 'bold')}  {names} by {report.rubric}, recorded as {short(report.id)}"
        rate = f"{_rate(report.win_rate)} {_range(report.interval)}"
        yield f"  win rate {rate} on {count(report.n, 'case')}; judge: {report.agreement}"
        apart = ((report.errors, "errored"), (report.uncertain, "uncertain"), (report.left_out, "left out"))
        counts = [f"{report.wins} won", f"{report.losses} lost", f"{report.ties} tied"]
        counts += [f"{report.inconsistent} inconsistent between orders", *(f"{n} {word}" for n, word in apart if n)]
        yield f"  {', '.join(counts)}"
        listed = [case for outcome in _LISTED for case in report.cases if case.outcome == outcome]
        rows = ([case.id, case.outcome, _brief(case.reason)] for case in listed)
        yield from _section(["case", "outcome", "the judge's reason"], rows, everything)
        yield from _notes(report.warnings, report.judge_cost)
