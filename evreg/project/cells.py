"""What the text of a spreadsheet cell means, which depends on the field that it fills."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from evreg.errors import DefinitionError
from evreg.patterns import lazy_pattern
from evreg.project.documents import parse_json, parse_yaml

_SEPARATORS = {"\n": "line breaks", ";": "semicolons", "|": "bars"}
_COMMA = lazy_pattern(r"(?<!\d),|,(?!\d)")  # not the one in 1,000
_DOTS = "\u2022\u25e6\u25aa\u25cf\u25cb\u2023\u00b7\u30fb\uf0b7"
# A dash or star is a bullet only before a space, unlike those in -5 and *.txt.
_BULLET = lazy_pattern(rf"[{_DOTS}]\s*(?=[^\s{_DOTS}])|[-*+\u2013\u2014]\s+")
_NUMBERED = lazy_pattern(r"\(?(\d+)[.)]\s+")
_PERHAPS_MARKED = lazy_pattern(r"-[^\W\d_]{3}|\(?1[.)]\s")
_BRACKETED = lazy_pattern(r"\s*\[([^][]*)\]\s*")
_QUOTED = lazy_pattern(r"""["'\u201c\u2018][^"\u201c\u201d]+["'\u201d\u2019]""")
_PLACEHOLDER = lazy_pattern(r"n/a|#n/a|[-\u2013\u2014]{1,2}", re.IGNORECASE)
_TRUTHS = {"true": True, "false": False}


class ShownDate(str):
    """A date or time in ISO form, which a spreadsheet shows another way and may have made from other text."""


def _json(cell: str) -> Any:
    """The list or object that a cell spells out, or None."""
    text = cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    with suppress(DefinitionError):
        return parse_json(text, "")
    if text.startswith(("['", '["')):  # a list of texts, as pandas saves it
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return listed if _is_list_of(listed := ast.literal_eval(text), str) else None
    return None


def _is_list_of(value: Any, *types: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, types) for item in value)


def _refuse_broken_list(cell: str) -> None:
    if re.match(r"""\s*\[\s*["'“‘{]""", cell) and cell.rstrip().endswith("]"):  # noqa: RUF001
        raise ValueError('this looks like a list, but is not valid JSON; write it like ["one", "two"]')


def split(cell: str, separator: str) -> list[str]:
    """A backslash keeps a separator inside its item."""
    items = re.split(rf"(?<!\\){re.escape(separator)}", cell)
    return [item.strip().replace(f"\\{separator}", separator) for item in items if item.strip()]


def _unsure(what: str, items: list[str]) -> ValueError:
    literal = json.dumps(items[:3], ensure_ascii=False)
    return ValueError(f"{what} may mark a list or be part of the text; remove them, or keep them with {literal:.120}")


def _unmarked(items: list[str]) -> list[str]:
    """Without bullets or numbering, which no answer would match."""
    numbers = [_NUMBERED.match(item) for item in items]
    if len(items) > 1 and all(found and found[1] in ("1", str(place)) for place, found in enumerate(numbers, 1)):
        return [_NUMBERED.sub("", item, count=1) for item in items]
    if all(map(_BULLET.match, items)):
        # Bullets may also follow each other on one line.
        return [part for item in items for part in re.split(rf"\s+[{_DOTS}]\s*", _BULLET.sub("", item, count=1))]
    if any(map(_BULLET.match, items)) or all(map(_PERHAPS_MARKED.match, items)):
        raise _unsure("the signs before these items", items)
    return items


def _separated(cell: str) -> list[str] | None:
    _refuse_broken_list(cell)
    used = [separator for separator in _SEPARATORS if separator in cell.strip()]
    if len(used) > 1:
        mixed = " and ".join(_SEPARATORS[separator] for separator in used)
        raise ValueError(f'this list is ambiguous, because it has both {mixed}; write it like ["one", "two"]')
    return split(cell, used[0]) if used else None


def _names(cell: str) -> Any:
    """Tags, ids and tool names, which commas may separate too."""
    if (value := _json(cell)) is not None:
        return value
    _refuse_broken_list(cell)
    bare = bracketed[1] if (bracketed := _BRACKETED.fullmatch(cell)) else cell
    return _unmarked(_separated(bare) or split(bare, ","))


def _phrases(cell: str, commas_are_text: bool = False) -> Any:
    if _is_list_of(value := _json(cell), str):
        return value
    if _PLACEHOLDER.fullmatch(cell.strip()):
        raise ValueError(
            f"{cell.strip()} may stand for nothing; empty the cell, or keep it with {json.dumps([cell.strip()])}"
        )
    items = _separated(cell)
    # A token such as [REDACTED] or [1] is plainly meant as it stands.
    if (inside := _BRACKETED.fullmatch(cell)) and (items or inside[1] != inside[1].upper()):
        raise _unsure("the brackets", [cell.strip()])
    if not items and not commas_are_text and _COMMA.search(cell):
        raise ValueError(
            f"the comma in {cell[:60]!r} is ambiguous; separate several phrases with semicolons, "
            'or write one phrase like ["one, with a comma"]'
        )
    items = _unmarked(items or [cell.strip()])
    if not commas_are_text and all(map(_QUOTED.fullmatch, items)):
        raise _unsure("the quotation marks", items)
    return items


def _structure(cell: str) -> Any:
    if (value := _json(cell)) is not None:
        return value
    with suppress(DefinitionError):
        if isinstance(value := parse_yaml(cell, ""), dict | list):
            return value
    raise ValueError(f"expected a JSON list or object, not {cell[:60]!r}")


def _input(cell: str) -> Any:
    value = _json(cell)
    return value if value and _is_list_of(value, dict) and all("role" in item for item in value) else cell


def _context(cell: str) -> Any:
    if _is_list_of(value := _json(cell), str, dict):
        return value
    if value is None:
        _refuse_broken_list(cell)
    return cell


def _expected(cell: str) -> Any:
    # `[1, 2]` is far likelier to be the answer than two answers, either of which would pass.
    value = _json(cell)
    return value if isinstance(value, dict) or (value and _is_list_of(value, str, dict, list)) else cell


def _own(cell: str) -> Any:
    value = _json(cell)
    return _TRUTHS.get(cell.strip().lower(), cell) if value is None else value


_MEANINGS: dict[str, Callable[[str], Any]] = {
    "input": _input,
    "context": _context,
    "expected": _expected,
    **dict.fromkeys(("output", "output_a", "output_b"), str),
    **dict.fromkeys(("id", "context_ref", "label"), str.strip),
    **dict.fromkeys(("tags", "relevant", "expected_tools", "forbidden_tools"), _names),
    **dict.fromkeys(("must_contain", "must_not_contain", "canaries", "in_scope", "out_of_scope"), _phrases),
    **dict.fromkeys(("turns", "tools", "checks", "known_failure", "expected_state"), _structure),
}


def cell_value(field: str, cell: str, *, commas_are_text: bool = False) -> Any:
    """Raises ValueError where the cell is ambiguous."""
    if isinstance(cell, ShownDate) and field in _MEANINGS:
        raise ValueError(
            f"the spreadsheet made this cell a date or time ({cell}), so its spelling is lost; "
            "format the column as Text and type it again"
        )
    meaning = _MEANINGS.get(field, _own)
    return _phrases(cell, commas_are_text) if meaning is _phrases else meaning(str(cell))


def list_value(cell: str, separator: str) -> Any:
    """A cell of a column that the suite declares to hold lists."""
    return value if isinstance(value := _json(cell), list) else _unmarked(split(cell, separator))
