"""CSV and TSV, or the grid of a workbook, into rows under a header."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, chain, islice

from evreg.errors import DefinitionError
from evreg.patterns import lazy_pattern
from evreg.project.documents import MEBIBYTE, decode

Line = tuple[int, list[str]]  # its number, and its cells

HEADER_WITHIN = 50
MAX_COLUMNS = 1000
MAX_CELLS = 10_000_000
MAX_CELL_CHARACTERS = 16 * MEBIBYTE
# One of these marks a row as the header. A suite adds the columns that it names.
HEADER_MARKS = frozenset({"input", "prompt", "question", "context", "contextref", "turns", "output", "outputa"})
_ROW_NUMBERS = lazy_pattern(r"(Unnamed: 0)?")  # how pandas heads its index
_ANNOUNCED = lazy_pattern(rb'(?:\xef\xbb\xbf)?"?sep=([,;|\t])"?[\r\n]')  # Excel's own hint
_KEPT_AS_TEXT = lazy_pattern(r'="([^"]*)"')  # how exports keep Excel from dropping leading zeros


@dataclass(eq=False, repr=False)
class Table:
    """What the rest of a table says about one of its cells."""

    rows: list["TableRow"]
    decimal_comma: bool  # semicolons separate cells in the regions where a comma marks decimals
    _separated: dict[str, bool] = field(default_factory=dict)

    def is_separated(self, column: str) -> bool:
        """Whether nine in ten of a column's cells are lists, so that it plainly has a separator of its own."""
        if column not in self._separated:
            cells = [row[column] for row in self.rows if row[column]]
            self._separated[column] = sum(";" in cell or "|" in cell for cell in cells) >= 0.9 * len(cells)
        return self._separated[column]


class TableRow(dict[str, str]):
    """Cells under their headers as typed. What a cell means depends on the field that it fills."""

    __slots__ = ("table",)
    table: Table


@lru_cache(maxsize=4096)
def squashed(name: str) -> str:
    """What `Must Contain`, `must-contain` and `mustContain` have in common."""
    return re.sub(r"(?<=[^\s_-])[\s_-]+", "", name.casefold().strip().rstrip(":*?")) or name


def plain(header: str) -> str:
    """A header as a field's name: `Customer Plan` is `customer_plan`."""
    if re.fullmatch(r"[a-z]\w*", header):
        return header
    return re.sub(r"[\s-]+", "_", header.lower().rstrip(":*? ")) or header


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def is_marked(cells: Sequence[str], marks: Collection[str]) -> bool:
    return any(len(cell) < 200 and (squashed(cell) in marks or cell.strip().startswith("__expected")) for cell in cells)


def _header_index(top: Sequence[Line], marks: Collection[str]) -> int:
    """The first of the widest rows that name a known column; failing that, the first row of several cells."""
    widths = [_filled(cells) for _, cells in top]
    if marked := [index for index, (_, cells) in enumerate(top) if is_marked(cells, marks)]:
        return max(marked, key=widths.__getitem__)
    return next((index for index, width in enumerate(widths) if width > 1), 0)


def refuse_many_cells(count: int, name: str) -> None:
    if count > MAX_CELLS:
        what = f"this table is over the limit of {MAX_CELLS:,} cells"
        raise DefinitionError(what, where=name, fix="Delete unused rows and columns, or split it.")


def not_empty(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(map(str.strip, line[1])))


def _columns(header: Sequence[str], where: str) -> dict[int, str]:
    columns = {index: cell.strip() for index, cell in enumerate(header) if not _ROW_NUMBERS.fullmatch(cell.strip())}
    if len(columns) > MAX_COLUMNS:
        what = f"this table is over the limit of {MAX_COLUMNS:,} columns"
        raise DefinitionError(what, where=where, fix="Delete unused columns.")
    seen: set[str] = set()
    for column in columns.values():
        same = column if column.startswith("__") else squashed(column)
        if same in seen:
            raise DefinitionError(f"two columns are headed '{column}'", where=where, fix="Rename or remove one.")
        seen.add(same)
    return columns


def _refuse_stray_cells(cells: Sequence[str], columns: Collection[int], where: str) -> None:
    for index, cell in enumerate(cells):
        if index not in columns and cell.strip() and not (index == 0 and cell.isdigit()):
            raise DefinitionError(
                f"cell {index + 1} ({cell[:40]!r}) is under no header",
                where=where,
                fix="Give its column a header. In a CSV file, put quotes around text that holds the separator.",
            )


def table_rows(
    lines: Iterable[Line], name: str, marks: Collection[str], *, decimal_comma: bool = False
) -> list[tuple[TableRow, str]]:
    remaining = not_empty(lines)
    if not (top := list(islice(remaining, HEADER_WITHIN))):
        return []
    start = _header_index(top, marks)
    header_line, header = top[start]
    columns = _columns(header, f"{name}:{header_line}")
    for number, cells in top[:start]:
        if _filled(cells) >= len(columns) > 1:
            raise DefinitionError(
                f"this row is as full as a case, but stands above the header on line {header_line}",
                where=f"{name}:{number}",
                fix="Move it below the header, or remove it.",
            )
    # Whoever pads the header to line up the columns pads the cells too.
    padded = all(cell != cell.strip() for cell in header[1:-1] or header[1:] or [""])
    table = Table([], decimal_comma)
    places: list[str] = []
    for number, cells in chain(top[start + 1 :], remaining):
        where = f"{name}:{number}"
        refuse_many_cells(len(places) * len(header), name)
        if [cell.strip("\ufeff ") for cell in cells[:1]] + cells[1:] == [header[0].strip(), *header[1:]]:
            continue  # files that were joined end to end
        if len(cells) == 1 < len(columns):
            raise DefinitionError(
                f"this line has one cell ({cells[0][:40]!r}), but the header has {len(columns)}",
                where=where,
                fix="Remove notes and totals, and use the header's separator on every line.",
            )
        if len(cells) > len(columns) or len(header) > len(columns):
            _refuse_stray_cells(cells, columns, where)
        cells = [cell.strip() for cell in cells] if padded else cells
        row = TableRow((column, cells[index] if index < len(cells) else "") for index, column in columns.items())
        row.table = table
        table.rows.append(row)
        places.append(where)
    return list(zip(table.rows, places, strict=True))


def _unwrapped(cell: str) -> str:
    return match[1] if cell.startswith('="') and (match := _KEPT_AS_TEXT.fullmatch(cell)) else cell


def _csv_lines(data: bytes, name: str, separator: str, *, spaced: bool = False) -> Iterator[Line]:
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


def _csv_header(data: bytes, name: str, separator: str, marks: Collection[str]) -> list[str]:
    top: list[Line] = []
    with suppress(DefinitionError):
        top.extend(islice(not_empty(_csv_lines(data, name, separator)), HEADER_WITHIN))
    return top[_header_index(top, marks)][1] if top else []


def delimited_rows(data: bytes, name: str, marks: Collection[str]) -> list[tuple[TableRow, str]]:
    """The separator is the one that divides the header best."""
    if "\0" in decode(data, name)[:1000]:
        raise DefinitionError("this is not UTF-8 text, or it holds NUL", where=name, fix="Save it as CSV UTF-8.")
    announced = _ANNOUNCED.match(data)
    separators = announced[1].decode() if announced else "\t,;|" if name.lower().endswith(".tsv") else ",;\t|"
    headers = {separator: _csv_header(data, name, separator, marks) for separator in separators}
    separator = max(headers, key=lambda choice: (is_marked(headers[choice], marks), _filled(headers[choice])))
    header = headers[separator]
    if data.count(separator.encode()) + data.count(b"\n") > MAX_CELLS:  # it may be too large: count before building
        for cells in accumulate(len(line) for _, line in _csv_lines(data, name, separator)):
            refuse_many_cells(cells, name)
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    return table_rows(_csv_lines(data, name, separator, spaced=spaced), name, marks, decimal_comma=separator == ";")
