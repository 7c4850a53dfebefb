"""One sheet of a workbook."""

__lazy_modules__ = ["python_calamine"]

import datetime
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from gdlib.console import listed, quoted
from gdlib.errors import GdlibError
from gdlib.params import FileParams
from gdlib.tables.cells import arrow, strings
from gdlib.tables.readers import layout, skipped_rows
from gdlib.tables.readers.frames import InMemory, cell_text
from gdlib.tables.readers.layout import HEAD_ROWS, Row, is_blank
from gdlib.tables.readers.skipped_rows import MAX_FOOTER_LINES, SectionRows
from gdlib.tables.readers.source import Source
from gdlib.tables.readers.xlsx_checks import (
    MAX_EMPTY_CELLS,
    find_stray_cells,
    find_uncalculated_cells,
)


class Sheet(InMemory):
    is_typed = False

    def __init__(
        self, path: Path, sheet: Any, params: FileParams, expected: Collection[str]
    ) -> None:
        label, grid, (top, left) = str(path), sheet.to_python(), sheet.start
        header, below_header = layout.find_header(_texts(grid[:HEAD_ROWS]), params, expected, label)
        header += [""] * (sheet.width - len(header))
        first, footer_count = below_header + (params.skip_rows or 0), params.skip_footer or 0
        last = _trim_empty_rows(grid, first, len(grid))
        end = _trim_empty_rows(grid, first, max(last - footer_count, first))
        head = _texts(grid[first : min(first + HEAD_ROWS, end)])
        notes = layout.Notes(head, len(header))
        end, note_count = notes.find_start(end, _iter_rows_upwards(grid, first, end))
        merged_rows = _fill_merged_cells(grid, sheet, range(first, end))
        sections = SectionRows(header, head)
        skipped = _find_section_rows(grid, range(first, end), sections, merged_rows)
        indices = [index for index in range(first, end) if index not in skipped]

        columns = list(zip(*(grid[index] for index in indices), strict=True)) or [()] * len(header)
        kinds = [set(map(type, cells)) for cells in columns]
        super().__init__(label, header, list(map(_column, columns, kinds)))
        pairs = zip(self.names, kinds, strict=True)
        self.types = {name: "time" for name, kind in pairs if datetime.timedelta in kind}
        self.notices += layout.skipped_notes(label, note_count + footer_count)
        self.notices += skipped_rows.describe_section_rows(label, list(skipped.values()))

        self._row_numbers, self._header_row_number = np.add(indices, top + 1), top + below_header
        tail_start = max(end - MAX_FOOTER_LINES, first)
        self._tail = dict(enumerate(_texts(grid[tail_start:last]), top + tail_start + 1))
        filled = [index for index in indices[:HEAD_ROWS] if not is_blank(_texts([grid[index]])[0])]
        self._body = _texts([grid[index] for index in filled])
        self.side_columns = layout.list_side_columns(self.names, header, self._body)
        if filled:
            skip_counts = [index + 1 - below_header for index in filled]
            place = f"{label}, row {top + filled[0] + 1:,}"
            layout.check_extra_headers(self._body, skip_counts, params, place)

        # A row of nothing but such formulas reads as empty, so it may lie beyond `end`.
        self._uncalculated_rows: dict[str, int] = {}
        for row, column in find_uncalculated_cells(path, sheet.name):
            is_skipped = row - top < first or (last > end and row - top >= end)
            if not is_skipped and 0 <= column - left < len(self.names):
                self._uncalculated_rows.setdefault(self.names[column - left], row + 1)

    def check_columns(self, names: Collection[str]) -> None:
        for name, row_number in self._uncalculated_rows.items():
            if name in names:
                raise GdlibError(
                    f"{self.label}, row {row_number:,}, column {quoted(name)}: the formula has no "
                    "stored result. Open the workbook in a spreadsheet program and save it again."
                )

    def place(self, row: int) -> str:
        return f"row {self._row_numbers[row]:,}"

    def suggest_skip(self, row: int, is_summary: bool = False) -> str:
        row_number = int(self._row_numbers[row])
        if row == 0:
            return skipped_rows.suggest_skip_rows(row_number - self._header_row_number)
        return skipped_rows.suggest_skip_footer(row_number, self._tail, self._body, is_summary)


def from_workbook(path: Path, params: FileParams, expected: Collection[str]) -> Source:
    """The named sheet, or the only visible one whose header holds an expected name."""
    try:
        with path.open("rb") as stream:
            book = calamine.CalamineWorkbook.from_filelike(stream)
        if params.sheet not in (None, *book.sheet_names):
            raise GdlibError(
                f"{path} has no sheet {quoted(params.sheet)}, only {listed(book.sheet_names)}."
            )
        visible = calamine.SheetVisibleEnum.Visible
        titles = [each.name for each in book.sheets_metadata if each.visible == visible]
        titles = titles if params.sheet is None else [params.sheet]
        strays = find_stray_cells(path, titles)
        merges: dict[str, Any] = {} if _is_open_document(path) else {"load_merged_cells": True}
        sheets = [book.get_sheet_by_name(name, **merges) for name in titles if name not in strays]
    except (calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise GdlibError(f"{path} is not a readable workbook: {error}.") from None
    sheets = [sheet for sheet in sheets if sheet.start is not None]
    named = [
        sheet
        for sheet in sheets
        if layout.header_row(_texts(sheet.to_python(nrows=HEAD_ROWS)), expected)[1]
    ]
    if len(named) > 1:
        names = listed([sheet.name for sheet in named])
        raise GdlibError(f"{path} has the table's columns in {names}. Set `sheet`.")
    if strays and not named:
        title, corner = next(iter(strays.items()))
        raise GdlibError(
            f"{path}: sheet {quoted(title)} reaches to {corner}, with over {MAX_EMPTY_CELLS:,} "
            "empty cells on the way. Delete the stray cells, or set `sheet` to another."
        )
    if not sheets:
        raise GdlibError(f"{path} is empty.")
    return Sheet(path, (named or sheets)[0], params, expected)


def _is_open_document(path: Path) -> bool:
    """Their merged cells cannot be loaded."""
    return zipfile.is_zipfile(path) and zipfile.Path(path, "mimetype").exists()


def _merged_ranges(sheet: Any) -> list[Any]:
    try:
        return sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        return []


def _texts(rows: list[list[Any]]) -> list[list[str]]:
    return [list(map(cell_text, row)) for row in rows]


def _trim_empty_rows(grid: list[list[Any]], first: int, end: int) -> int:
    """Return the index after the last non-empty row in `grid[first:end]`, or `first`."""
    while end > first and is_blank(_texts([grid[end - 1]])[0]):
        end -= 1
    return max(end, first)


def _iter_rows_upwards(
    grid: list[list[Any]], first: int, end: int
) -> Iterator[tuple[int, Row, bool]]:
    """Yield the last rows as `Notes.find_start` takes them."""
    while end > first:
        index, end = end - 1, _trim_empty_rows(grid, first, end - 1)
        yield end, _texts([grid[index]])[0], end < index


def _fill_merged_cells(grid: list[list[Any]], sheet: Any, rows: range) -> set[int]:
    """Copy each merged value, which is stored in its top left cell only, to its other cells.

    Return the rows that hold nothing but one text merged across columns, as a heading does.
    """
    (top, left), banner_rows = sheet.start, set()
    for (first_row, start), (last_row, stop) in _merged_ranges(sheet):
        if first_row - top in rows and 0 <= start - left < sheet.width:
            cells = grid[first_row - top]
            value = cells[start - left]
            is_alone = start == left < stop and isinstance(value, str) and set(cells[1:]) == {""}
            if is_alone and value and first_row == last_row:
                banner_rows.add(first_row - top)
            for row in grid[first_row - top : last_row - top + 1]:
                span = slice(start - left, stop - left + 1)
                row[span] = [value] * len(row[span])
    return banner_rows


def _find_section_rows(
    grid: list[list[Any]], rows: range, sections: SectionRows, banner_rows: set[int]
) -> dict[int, str]:
    """Return the index and first cell of each section heading and repeated header."""
    return {
        index: grid[index][0]
        for index in rows
        if index in banner_rows
        or (set(map(type, grid[index])) == {str} and sections.matches(grid[index]))
    }


def _column(cells: tuple[Any, ...], kinds: set[type]) -> pa.Array:
    if kinds <= {int, float}:
        return arrow(np.array(cells, np.float64))
    if kinds <= {int, float, str} and not any(cell for cell in cells if type(cell) is str):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return strings(cells if kinds == {str} else map(cell_text, cells))
