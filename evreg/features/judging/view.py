"""Calibrations and win rates in a terminal."""

from collections.abc import Iterator

from evreg.describe import count
from evreg.hashing import short
from evreg.models.judging import Agreement, Bias, CalibrationReport, Interval, PreferenceList, PreferenceReport
from evreg.models.outcomes import one_line
from evreg.render.escape import printable
from evreg.render.text import at_most, styled, table

SCREENFUL = 10
_REASON_WIDTH = 80
_LISTED = ("inconsistent", "error", "uncertain", "loss")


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


def _category(name: str, item: Agreement) -> list[str]:
    rates = map(_rate, (item.false_pass, item.false_fail))
    return [printable(name), str(item.n), _rate(item.accuracy), _kappa(item.kappa), *rates]


def _tables(report: CalibrationReport) -> Iterator[list[list[str]]]:
    verdicts = next(iter(report.confusion.values()))
    yield [
        ["label \\ judge", *verdicts],
        *([label, *map(str, row.values())] for label, row in report.confusion.items()),
    ]
    yield [
        ["category", "labels", "accuracy", "kappa", "false pass", "false fail"],
        *(_category(*item) for item in report.categories.items()),
    ]
    yield [
        ["reviewers", "rows", "agree", "kappa"],
        *(
            [printable(" and ".join(pair.reviewers)), str(pair.n), _rate(pair.agreement), _kappa(pair.kappa)]
            for pair in report.reviewers
        ),
    ]
    yield [
        ["disagreement", "label", "judge", "its reason"],
        *(
            [printable(item.id), item.label, ", ".join(item.verdicts), printable(one_line(item.reason, _REASON_WIDTH))]
            for item in report.disagreements
        ),
    ]


def _section(rows: list[list[str]], everything: bool) -> list[str]:
    shown = at_most(table(rows), None if everything else SCREENFUL + 1, "; --all shows them")
    return ["", *shown] if len(rows) > 1 else []


def _notes(warnings: list[str], cost: float | None) -> list[str]:
    lines = [f"  {styled('warning', 'review')} {printable(text)}" for text in warnings]
    lines += [f"  cost: judge ${cost:.4g}"] if cost else []
    return ["", *lines] if lines else []


def render_calibration(report: CalibrationReport, everything: bool = False) -> str:
    word = styled("QUALIFIED", "pass") if report.qualified else styled("NOT QUALIFIED", "block")
    model = f" ({'+'.join(report.served_models) or report.model or 'unnamed'})"
    undecided = f", without {report.undecided} that people did not decide" if report.undecided else ""
    lines = [
        f"{word}  {printable(f'judge {report.judge}{model} on {report.rubric}')}",
        f"  calibration {short(report.id)} on {count(report.n, 'label')}{undecided}",
        *(f"  {printable(text)}" for text in report.shortfalls),
        "",
        *table(_measures(report)),
    ]
    for rows in _tables(report):
        lines += _section(rows, everything)
    return "\n".join([*lines, *_notes(report.warnings, report.judge_cost)])


def _preference(report: PreferenceReport, names: str, everything: bool) -> str:
    apart = ((report.errors, "errored"), (report.uncertain, "uncertain"), (report.left_out, "left out"))
    counts = [f"{report.wins} won", f"{report.losses} lost", f"{report.ties} tied"]
    counts += [f"{report.inconsistent} inconsistent between orders", *(f"{n} {word}" for n, word in apart if n)]
    listed = [case for outcome in _LISTED for case in report.cases if case.outcome == outcome]
    rows = [[printable(case.id), case.outcome, printable(one_line(case.reason, _REASON_WIDTH))] for case in listed]
    return "\n".join(
        [
            f"{styled(printable(report.suite), 'bold')}  {names} by {printable(report.rubric)}, "
            f"recorded as {short(report.id)}",
            f"  win rate {_rate(report.win_rate)} {_range(report.interval)} on {count(report.n, 'case')}; "
            f"judge: {report.agreement}",
            f"  {', '.join(counts)}",
            *_section([["case", "outcome", "the judge's reason"], *rows], everything),
            *_notes(report.warnings, report.judge_cost),
        ]
    )


def render_preferences(result: PreferenceList, everything: bool = False) -> str:
    names = printable(f"{result.candidate} against {result.baseline}")
    return "\n\n".join(_preference(report, names, everything) for report in result.preferences)
