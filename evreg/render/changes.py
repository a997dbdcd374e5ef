"""Changes to definitions, for a reviewer."""

from collections.abc import Iterator, Sequence

from evreg.models.changes import Change, DiffReport
from evreg.render.escape import markdown_text
from evreg.render.text import at_most, styled

_WORDS = {"loosens": "loosens", "breaks_series": "breaks the series", "tightens": "tightens", "neutral": "neutral"}
_STYLES = {"loosens": "block", "breaks_series": "refused", "tightens": "pass", "neutral": "dim"}
_MOST_DETAILS = 12


def _effect(change: Change) -> str:
    return "worth a look" if change.flagged else _WORDS[change.effect]


def render_changes(report: DiffReport) -> Iterator[str]:
    if not report.changes:
        yield f"{report.candidate} changes no definition or input of {report.baseline}."
    for change in report.changes:
        yield f"{change.message}: {styled(_effect(change), 'review' if change.flagged else _STYLES[change.effect])}"
        yield from at_most([f"    {detail}" for detail in change.details], _MOST_DETAILS)


def changes_as_markdown(changes: Sequence[Change]) -> Iterator[str]:
    for change in changes:
        yield f"- {markdown_text(change.message)}: " + (
            _effect(change) if _effect(change) == "neutral" else f"**{_effect(change)}**"
        )
        yield from (f"  - {markdown_text(detail)}" for detail in change.details[:_MOST_DETAILS])


def render_changes_markdown(report: DiffReport) -> str:
    heading = f"### What {markdown_text(report.candidate)} changes from {markdown_text(report.baseline)}"
    return "\n".join([heading, "", *(list(changes_as_markdown(report.changes)) or ["No definition or input changed."])])
