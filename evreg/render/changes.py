"""Changes to definitions, for a reviewer."""

from collections.abc import Iterator, Sequence

from evreg.models.changes import Change, DiffReport
from evreg.render.markup import plain
from evreg.render.text import at_most, inert, styled

_WORDS = {"loosens": "loosens", "breaks_series": "breaks the series", "tightens": "tightens", "neutral": "neutral"}
_STYLES = {"loosens": "block", "breaks_series": "refused", "tightens": "pass", "neutral": "dim"}
_MOST_DETAILS = 12


def _effect(change: Change) -> str:
    return "worth a look" if change.flagged else _WORDS[change.effect]


def render_changes(report: DiffReport) -> str:
    if not report.changes:
        return inert(f"{report.candidate} changes no definition or input of {report.baseline}.")
    lines = []
    for change in report.changes:
        style = "review" if change.flagged else _STYLES[change.effect]
        lines.append(f"{inert(change.message)}: {styled(_effect(change), style)}")
        lines += at_most([f"    {inert(detail)}" for detail in change.details], _MOST_DETAILS)
    return "\n".join(lines)


def changes_as_markdown(changes: Sequence[Change]) -> Iterator[str]:
    for change in changes:
        yield f"- {plain(change.message)}: " + (
            _effect(change) if _effect(change) == "neutral" else f"**{_effect(change)}**"
        )
        yield from (f"  - {plain(detail)}" for detail in change.details[:_MOST_DETAILS])


def render_changes_markdown(report: DiffReport) -> str:
    heading = f"### What {plain(report.candidate)} changes from {plain(report.baseline)}"
    return "\n".join([heading, "", *(list(changes_as_markdown(report.changes)) or ["No definition or input changed."])])
