"""Untrusted text in Markdown."""

import re

from evreg.render.text import inert

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^(?:[-+](?!\d)|[=#])")
# A word joiner stops mentions, issue links, emoji and bare links, and is invisible.
_LINKS = re.compile(r"(?<=[@#])(?=\w)|(?<=[!:])(?=[\w/])|(?<=www)(?=\.)", re.IGNORECASE)
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "|": "&#124;"}


def plain(text: object) -> str:
    """One line that renders as itself, in a table cell too."""
    unlinked = _LINKS.sub("\u2060", inert(text))
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), unlinked)
