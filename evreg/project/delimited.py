"""CSV and TSV."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import accumulate, islice

from evreg.errors import DefinitionError
from evreg.project.documents import MEBIBYTE, decode
from evreg.project.tables import (
    HEADER_WITHIN,
    MAX_CELLS,
    Line,
    TableRow,
    filled,
    header_index,
    is_marked,
    not_empty,
    refuse_many_cells,
    table_rows,
)

MAX_CELL_CHARACTERS = 16 * MEBIBYTE
_ANNOUNCED = re.compile(rb'(?:\xef\xbb\xbf)?"?sep=([,;|\t])"?[\r\n]')  # Excel's own hint
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how exports keep Excel from dropping leading zeros


def _unwrapped(cell: str) -> str:
    return match[1] if cell.startswith('="') and (match := _KEPT_AS_TEXT.fullmatch(cell)) else cell


def _lines(data: bytes, name: str, separator: str, *, spaced: bool = False) -> Iterator[Line]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    # Line ends become LF inside cells too, so that a Windows checkout has the same hashes.
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig")
    reader = csv.reader(text, delimiter=separator, strict=True, skipinitialspace=spaced)
    number = 1
    try:
        for cells in reader:
            if number > 1 or not _ANNOUNCED.match(data):
                yield number, list(map(_unwrapped, cells))
            number = reader.line_num + 1
    except csv.Error as error:
        what = "a quoted cell that starts in this row is not closed, or has text after its closing quote"
        if "field limit" in str(error):
            what = f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters"
        fix = 'Close every quote, and double a quote inside a quoted cell: "say ""hi""".'
        raise DefinitionError(what, where=f"{name}:{number}", fix=fix) from error


def _header(data: bytes, name: str, separator: str, marks: Collection[str]) -> list[str]:
    top: list[Line] = []
    with suppress(DefinitionError):
        top.extend(islice(not_empty(_lines(data, name, separator)), HEADER_WITHIN))
    return top[header_index(top, marks)][1] if top else []


def delimited_rows(data: bytes, name: str, marks: Collection[str]) -> list[tuple[TableRow, str]]:
    """The separator is the one that divides the header best."""
    if "\0" in decode(data, name)[:1000]:
        raise DefinitionError("this is not UTF-8 text, or it holds NUL", where=name, fix="Save it as CSV UTF-8.")
    announced = _ANNOUNCED.match(data)
    separators = announced[1].decode() if announced else "\t,;|" if name.lower().endswith(".tsv") else ",;\t|"
    headers = {separator: _header(data, name, separator, marks) for separator in separators}
    separator = max(headers, key=lambda choice: (is_marked(headers[choice], marks), filled(headers[choice])))
    header = headers[separator]
    if data.count(separator.encode()) + data.count(b"\n") > MAX_CELLS:  # it may be too large: count before building
        for cells in accumulate(len(line) for _, line in _lines(data, name, separator)):
            refuse_many_cells(cells, name)
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    return table_rows(_lines(data, name, separator, spaced=spaced), name, marks, decimal_comma=separator == ";")
