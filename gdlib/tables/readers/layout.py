"""Where the table is in a grid that a person laid out: below titles, and above notes."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import compress, pairwise, takewhile, zip_longest
from typing import NamedTuple

from gdlib.console import listed, quoted
from gdlib.errors import GdlibError
from gdlib.params import FileParams
from gdlib.tables.cells import DASHES, MISSING_NUMBER_MARKS, STATUS_FLAG
from gdlib.tables.readers.source import key_of

HEAD_ROWS = 200  # the header has to be among these
Row = Sequence[str]
_MAX_EXTRA_HEADER_ROWS = 5
_MAX_LEGEND_KEY_LENGTH = 3

_NUMBER = re.compile(rf"([+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?)({STATUS_FLAG})?")
_QUANTITY_START = re.compile(r"\s*\W{0,2}\d")
# A label and a colon, a footnote's mark or heading, or three words.
_PROSE = re.compile(
    r"(?is)(?=.*[^\W\d_]{2})(.*[^\W\d_] ?:|[*#©†(]|\d[.)] |(note|source)s?$|\S+\s+\S+\s+\S)"
)
_CLAUSE = re.compile(r" \S*[^\W\d_]")


class Header(NamedTuple):
    names: list[str]
    first_row: int  # of the data


def is_blank(cells: Row) -> bool:
    return not any(map(str.strip, cells))


def count_quantities(cells: Row) -> int:
    """Return how many cells start as a number, an amount or a date does."""
    return sum(_QUANTITY_START.match(cell) is not None for cell in cells)


def find_spacer(rows: Sequence[Row]) -> int | None:
    """Return the index of the first empty column between a table and cells to its right."""
    longest = max(rows, key=len, default=[])
    empty = [
        index
        for index, cell in enumerate(longest)
        if not cell.strip() and all(is_blank(row[index : index + 1]) for row in rows)
    ]
    spacer = next((index for skipped, index in enumerate(empty) if index - skipped >= 2), None)
    return None if spacer is None or all(is_blank(row[spacer:]) for row in rows) else spacer


def list_side_columns(names: Sequence[str], header: Row, body: Sequence[Row]) -> set[str]:
    """Return the `names` that could be a legend's: right of an empty column, or with no heading."""
    spacer = find_spacer([header, *body]) or len(names)
    return {
        names[index]
        for index in range(1, len(names))
        if (index >= spacer or not header[index].strip())
        and any(is_blank(row[index : index + 1]) for row in body)
    }


def header_row(head: Sequence[Row], expected: Collection[str]) -> tuple[int, bool]:
    """Which row is the header, below any titles; and whether it holds an expected name."""
    keys = {key_of(name) for name in expected}
    if spacer := find_spacer(head):  # a legend beside the table may repeat the columns' names
        table = [row[:spacer] for row in head]
        head = table if any(not keys.isdisjoint(_keys(row)) for row in table) else head
    # An unnamed first column is a row number, not a sign of a title.
    filled = [
        0 if is_blank(row) else sum(bool(cell.strip()) for cell in row[1:]) + 1 for row in head
    ]
    typical = sorted(count for count in filled if count) or [0]
    full = [row for row, count in enumerate(filled) if count > typical[len(typical) // 2] / 2]
    named = [row for row in full if not keys.isdisjoint(_keys(head[row]))]
    if len(named) > 1 and filled[named[1]] > filled[named[0]]:  # a note that names the target
        return named[1], True
    return (named or full or [0])[0], bool(named)


def _keys(row: Row) -> list[str]:
    """`key_of` each cell, all at once, as a row may have thousands."""
    return [key.strip() for key in key_of("\0".join(row)).split("\0")]


def find_header(
    head: Sequence[Row], params: FileParams, expected: Collection[str], label: str
) -> Header:
    is_unnamed = params.names or params.header is False
    position, _ = header_row(head, () if is_unnamed else expected)
    if is_unnamed:
        width = len(head[position])
        names = params.names or [str(number) for number in range(1, width + 1)]
        if len(names) > width or not is_blank(head[position][len(names) :]):
            raise GdlibError(f"{label} has {width} columns, but `names` has {len(names)}.")
        return Header(names, position + bool(params.header))
    if not params.header and _is_data(head[position], head[position + 1 :]):
        raise GdlibError(
            f"{label} seems to have no header: its first row is {listed(head[position], 4)}. "
            "Set `names` to the columns' names, or `header` to true if these are their names."
        )
    return Header(list(head[position]), position + 1)


def _number(cell: str) -> float | None:
    match = _NUMBER.fullmatch(cell.strip())
    return float(match[1].replace(",", ".")) if match else None


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether every column of numbers is headed by a number like its own.

    Numbers that count up, mostly in equal steps, are names: positions, or years.
    """
    headings, fitting = [], 0
    for cell, column in zip(row, zip_longest(*below, fillvalue=""), strict=False):
        values = [value for value in map(_number, column) if value is not None]
        if len(values) <= len(column) / 2 or cell.strip().lower() in MISSING_NUMBER_MARKS:
            continue
        if (heading := _number(cell)) is None:
            return False
        headings.append(heading)
        span = max(values) - min(values)
        fitting += min(values) - span <= heading <= max(values) + span
    steps = Counter(after - before for before, after in pairwise(headings))
    is_even = max(steps.values(), default=0) > max(steps.total() / 2, 1) or set(steps) == {1}
    are_years = all(1900 <= heading <= 2100 and heading.is_integer() for heading in headings)
    counts_up = min(steps, default=0) > 0 and (is_even or are_years)
    is_positions = [cell.strip() for cell in row if cell.strip()][:2] in (["0"], ["0", "1"])
    return fitting > len(headings) / 2 and not counts_up and not (is_positions and len(steps) < 2)


def check_extra_headers(
    body: Sequence[Row], skip_counts: Sequence[int], params: FileParams, place: str
) -> None:
    """Reject rows of units or descriptions at the top of `body`, the non-empty rows at `place`.

    `skip_counts` has, for each row, the value of `skip_rows` that skips through it.
    """
    if params.summary_rows == "keep":
        return
    rows = range(min(len(body) - 1, _MAX_EXTRA_HEADER_ROWS))
    if labels := list(takewhile(bool, (_find_unit(body[n], body[n + 1 :]) for n in rows))):
        raise GdlibError(
            f"{place}: {quoted(labels[0])} marks a row of units or descriptions. Set `skip_rows` "
            f"to {skip_counts[len(labels) - 1]}, or if it is data, set `summary_rows` to keep."
        )


def _find_unit(row: Row, below: Sequence[Row]) -> str | None:
    """Return a unit in `row`, if it has words or dashes above the numbers, and no data."""
    if len(row) < 2 or any(_number(cell) is not None for cell in row):
        return None
    has_quantities = [any(_number(cell) is not None for cell in cells) for cells in below]
    data = list(compress(below, has_quantities)) or below
    units, placeholders = [], 0
    for index, (cell, column) in enumerate(
        zip(row, zip_longest(*data, fillvalue=""), strict=False)
    ):
        cell = cell.strip()
        is_mark = cell.lower() in MISSING_NUMBER_MARKS
        cells_below = (other.strip() for cells in below for other in cells[index : index + 1])
        if not is_mark and cell in cells_below:
            return None
        filled = [each for each in column if each.strip().lower() not in MISSING_NUMBER_MARKS]
        if all(_number(each) is not None for each in filled):
            if not is_mark:
                units.append(cell)
            placeholders += bool(filled) and (cell in DASHES or not is_mark)
    if set(map(str.strip, row)) <= DASHES | {""}:
        units = [cell for cell in row if cell.strip() and not any(cell in r for r in below)]
    return units[0] if units and placeholders else None


class Notes:
    """Tells a note under the table, such as its source, from its last row."""

    def __init__(self, body: Sequence[Row], width: int) -> None:
        self._width = width
        full = [row for row in body if not is_blank(row[1:]) and len(row) >= width]
        full = [row for row in full if not is_split_sentence(row)] or full
        self._rows_are_padded = any(cell.startswith(" ") for row in full for cell in row[1:2])
        self._rows_start_with_prose = any(_PROSE.match(row[0].strip()) for row in full)

    def find_start(self, end: int, rows: Iterable[tuple[int, Row, bool]]) -> tuple[int, int]:
        """Return where the notes start, or `end` if there are none, and how many lines they have.

        `rows` are the non-empty rows from the last upwards, each with the position where the rows
        above it end, and whether an empty row precedes it.
        """
        count = legend_count = 0
        for position, cells, after_blank in rows:
            is_title = is_blank(cells[1:]) and (after_blank or cells[0].strip().endswith(":"))
            if (legend_count and is_title) or (
                not legend_count and self._is_note(cells, after_blank)
            ):
                end, count, legend_count = position, count + legend_count + 1, 0
            elif self._is_legend_entry(cells):  # a note only if a title follows further up
                legend_count += 1
            else:
                break
        return end, count

    def _is_legend_entry(self, cells: Row) -> bool:
        """Return whether `cells` are a mark and its meaning, such as `e` and `estimated`."""
        if self._width <= 2 or len(cells) < 2 or not is_blank(cells[2:]) or count_quantities(cells):
            return False
        return 0 < len(cells[0].strip()) <= _MAX_LEGEND_KEY_LENGTH < len(cells[1].strip())

    def _is_note(self, cells: Row, after_blank: bool) -> bool:
        first, is_short = cells[0].strip(), len(cells) < self._width
        if self._width == 1 or _number(first) is not None:
            return False
        if is_short and after_blank:
            return True
        if is_split_sentence(cells) and not self._rows_are_padded:
            return bool(_PROSE.match(",".join(cells)))
        stands_alone = is_short or is_blank(cells[1 + first.endswith(":") :])
        is_apart = after_blank or not self._rows_start_with_prose
        return stands_alone and is_apart and bool(_PROSE.match(first))


def is_split_sentence(cells: Row) -> bool:
    """Whether these are the parts of a sentence, which was cut at its commas."""
    return len(cells) > 1 and all(_CLAUSE.match(cell) for cell in cells[1:])


def skipped_notes(label: str, count: int) -> list[str]:
    lines = "1 line" if count == 1 else f"{count:,} lines"
    return [f"Skipped {lines} of notes at the end of {label}."] if count else []
