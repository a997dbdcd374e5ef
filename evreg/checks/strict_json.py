"""JSON as checks read and compare it."""

import json
import re
from typing import Any, NoReturn

from evreg.patterns import lazy_pattern


def refuse(what: str) -> NoReturn:
    raise ValueError(f"{what} is not allowed")


_STRICT = json.JSONDecoder(parse_constant=refuse)
_FENCED = lazy_pattern(r"\s*+(`{3,}+|~{3,}+)(?:json\w*|\w*[ \t]*\r?\n)?+(.*)\1\s*", re.DOTALL | re.IGNORECASE)


def unfenced(text: str) -> str:
    """The code, if the text is one code block and nothing else."""
    return fenced[2] if (fenced := _FENCED.fullmatch(text)) else text


def parse_answer(text: str) -> Any:
    """Strict JSON; raises ValueError."""
    try:
        return _STRICT.decode(text)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def same_json(left: Any, right: Any) -> bool:
    """Equality in which true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same_json(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same_json, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)
