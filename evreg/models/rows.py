"""Results as flat rows, and as tables in a notebook."""

from collections.abc import Iterable, Mapping
from html import escape
from itertools import islice
from typing import Any, NamedTuple, TypeVar

Row = TypeVar("Row", bound=NamedTuple)
_SHOWN_ROWS, _SHOWN_CHARACTERS = 50, 200


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    shown = text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)
    return escape(shown.encode(errors="backslashreplace").decode())


def _line(tag: str, values: Iterable[Any]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_cell(value)}</{tag}>" for value in values) + "</tr>"


def html_table(caption: str, rows: Iterable[Mapping[str, Any]], total: int = 0) -> str:
    """The first rows, without the columns that are empty in all of them."""
    shown = list(islice(rows, _SHOWN_ROWS))
    every = dict.fromkeys(name for row in shown for name in row)
    names = [name for name in every if any(_cell(row.get(name)) for row in shown)]
    caption += f" (the first {len(shown)} of {total:,})" * (total > len(shown))
    body = "".join(_line("td", map(row.get, names)) for row in shown)
    # Without these classes, Jupyter reads the text between two dollar signs as mathematics.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>'
        f"<thead>{_line('th', names)}</thead><tbody>{body}</tbody></table>"
    )


class Rows(list[Row]):
    """A list of named tuples, which `pandas.DataFrame` and `polars.DataFrame` take as it is."""

    def _repr_html_(self) -> str:
        return html_table("rows" if self else "no rows", (row._asdict() for row in self), len(self))
