"""XLSX: each cell as the text that the sheet shows, without rounding."""

import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice, repeat
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils.cell import column_index_from_string
from openpyxl.utils.escape import unescape

from evreg.errors import DefinitionError, suggest
from evreg.project.cells import ShownDate
from evreg.project.documents import MEBIBYTE, refuse_large
from evreg.project.tables import HEADER_WITHIN, Line, TableRow, is_marked, not_empty, refuse_many_cells, table_rows

MAX_EXPANDED_BYTES = 256 * MEBIBYTE
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_PADDED = re.compile(r"(0+)(?:\.(0+))?(%?)")


def _number(value: float, shown_as: str) -> str:
    # Excel holds 15 digits; the rest is the noise of binary fractions.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    percent = "%" if shown_as.endswith("%") else ""
    whole, _, fraction = f"{number * 100 if percent else number:f}".partition(".")
    fraction = fraction.rstrip("0")
    if padding := _PADDED.fullmatch(shown_as):
        whole, fraction = whole.zfill(len(padding[1])), fraction.ljust(len(padding[2] or ""), "0")
    return whole + (f".{fraction}" if fraction else "") + percent


def _moment(value: date | time | timedelta, shown_as: str) -> str:
    text = str(value.date() if isinstance(value, datetime) and value.time() == time() else value)
    return text if shown_as.replace("\\", "").lower().startswith("yyyy-mm-dd") else ShownDate(text)


def _text(cell: Any, where: str) -> str:
    value = cell.value
    if cell.data_type == "e":
        raise DefinitionError(f"cell {cell.coordinate} shows the error {value}", where=where, fix="Correct the cell.")
    if value is None or isinstance(value, str):
        return unescape(value or "").replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    return _number(value, cell.number_format) if isinstance(value, int | float) else _moment(value, cell.number_format)


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # the size that a sheet declares may be wrong
    yield from sheet.iter_rows()


class _Workbook:
    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        self.archive = zipfile.ZipFile(io.BytesIO(data))
        expanded = sum(member.file_size for member in self.archive.infolist())
        refuse_large(expanded, name, MAX_EXPANDED_BYTES, "unpacked, this workbook is")
        self.values = load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)

    def _formulas(self, title: str, xml: bytes) -> Iterator[Any]:
        if not _FORMULA.search(xml):
            return repeat(())
        return _cells(load_workbook(io.BytesIO(self.data), read_only=True, keep_links=False)[title])

    def lines(self, title: str) -> Iterator[Line]:
        sheet: Any = self.values[title]
        # The streaming reader tells of neither merged cells nor formulas that have no result.
        xml = self.archive.read(sheet._worksheet_path)
        merged_until = {
            (int(first), column_index_from_string(column.decode()) - 1): int(last)
            for column, first, last in _MERGED.findall(xml)
        }
        carried: dict[int, tuple[int, str]] = {}
        count = characters = 0
        for number, (cells, formulas) in enumerate(zip(_cells(sheet), self._formulas(title, xml), strict=False), 1):
            where, count = f"{self.name}:{number}", count + max(len(cells), len(carried), 1)
            refuse_many_cells(count, self.name)
            for cell, formula in zip(cells, formulas, strict=False):
                if formula.data_type == "f" and cell.value is None and cell.data_type != "str":
                    raise DefinitionError(
                        f"cell {cell.coordinate} holds a formula that was never calculated",
                        where=where,
                        fix="Open and save the workbook in a spreadsheet program, or store the cell as text.",
                    )
            if not any(cell.value is not None for cell in cells):
                continue
            texts = [_text(cell, where) for cell in cells] + [""]
            for column, text in enumerate(texts) if merged_until else ():
                if last := merged_until.get((number, column)):
                    carried[column] = last, text
            for column, (last, text) in carried.items():
                if number <= last:
                    texts += [""] * (column + 1 - len(texts))
                    texts[column] = text
            # Cells may share one long text, which the archive holds once.
            characters += sum(map(len, texts))
            refuse_large(characters, self.name, MAX_EXPANDED_BYTES, "unpacked, this workbook is")
            yield number, texts

    def _has_header(self, title: str, marks: Collection[str]) -> bool:
        top = islice(_cells(self.values[title]), HEADER_WITHIN)
        return any(is_marked([str(cell.value) for cell in cells], marks) for cells in top)

    def title(self, chosen: str, marks: Collection[str]) -> str:
        titles = [sheet.title for sheet in self.values.worksheets]
        if chosen and chosen not in titles:
            raise DefinitionError(f"there is no sheet '{chosen}'", where=self.name, fix=suggest(chosen, titles))
        if chosen or len(titles) == 1:
            return chosen or titles[0]
        shown = [sheet.title for sheet in self.values.worksheets if sheet.sheet_state == "visible"]
        found = [title for title in shown if self._has_header(title, marks)]
        if len(found) > 1:
            raise DefinitionError(
                f"several sheets hold cases: {', '.join(found)}",
                where=self.name,
                fix=f"Name each one that you mean, like '{self.name.rpartition('/')[2]}#{found[0]}'.",
            )
        return found[0] if found else next((title for title in shown if any(not_empty(self.lines(title)))), titles[0])


def workbook_rows(data: bytes, name: str, marks: Collection[str], sheet: str = "") -> list[tuple[TableRow, str]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and validations, which we don't read
            workbook = _Workbook(data, name)
            lines = workbook.lines(workbook.title(sheet, marks))
            return table_rows(lines, f"{name}#{sheet}" if sheet else name, marks)
    except DefinitionError:
        raise
    except Exception as error:  # openpyxl has no error type of its own for a damaged workbook
        raise DefinitionError(
            f"this is not a readable XLSX workbook ({str(error)[:100] or type(error).__name__})",
            where=name,
            fix="Save it again as .xlsx without a password. If Git LFS holds it, commit it as CSV instead.",
        ) from error
