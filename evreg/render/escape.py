"""Users' and models' text, made safe for a terminal, a Markdown page or a spreadsheet. Jinja2 escapes HTML."""

import re
from typing import Any

from evreg.models.base import text_or_json
from evreg.patterns import lazy_pattern

# Control characters, lone surrogates, and marks that reorder or break lines.
_UNSAFE = lazy_pattern("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# CI runners obey these in a job's log.
_WORKFLOW_COMMAND = lazy_pattern(r"(?<=:)(?=:[a-z-]+[ :])|(?<=##)(?=(vso)?\[)", re.IGNORECASE)
_MARKUP = lazy_pattern(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^(?:[-+](?!\d)|[=#])")
# A word joiner stops mentions, issue links, emoji and bare links, and is invisible.
_LINKS = lazy_pattern(r"(?<=[@#])(?=\w)|(?<=[!:])(?=[\w/])|(?<=www)(?=\.)", re.IGNORECASE)
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "|": "&#124;"}
_FORMULA = lazy_pattern("[\t\r\n]|\\s*[-=+@\uff1d\uff0b\uff0d\uff20]")
# A cell keeps its tabs and line breaks. NUL ends a file for many readers, and a lone surrogate is not UTF-8.
_UNSAFE_IN_CELL = lazy_pattern(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def _spelt_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def printable(text: object) -> str:
    """One line that a terminal or CI log shows as it is, and does not obey."""
    return _WORKFLOW_COMMAND.sub("\\\\", _UNSAFE.sub(_spelt_out, str(text)))


def without_controls(text: str) -> str:
    """For a web page, where lines may stay apart and nothing obeys a CI runner's commands."""
    return "\n".join(_UNSAFE.sub(_spelt_out, line) for line in text.replace("\r\n", "\n").split("\n"))


def printable_lines(text: str, indent: str) -> list[str]:
    return [f"{indent}{printable(line)}" for line in text.replace("\r\n", "\n").split("\n")]


def markdown_text(text: object) -> str:
    """One line that renders as itself, in a table cell too."""
    unlinked = _LINKS.sub("\u2060", printable(text))
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), unlinked)


def spreadsheet_cell(value: Any) -> str | float:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = "" if value is None else text_or_json(value)
    text = _UNSAFE_IN_CELL.sub(_spelt_out, text)
    return f"'{text}" if _FORMULA.match(text) else text
