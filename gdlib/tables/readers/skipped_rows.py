"""Rows inside a table that are not data, and advice on `skip_rows` and `skip_footer`."""

import re
from collections.abc import Mapping, Sequence
from statistics import median

from gdlib.console import quoted
from gdlib.tables.cells import MISSING_NUMBER_MARKS
from gdlib.tables.readers.layout import Row, count_quantities, is_blank, is_split_sentence

MAX_FOOTER_LINES = 100
_MAX_SUMMARY_ROWS = 3  # such as a total, a mean and a standard deviation
_WORD = re.compile(r"[^\W\d_]{2}")
_DIGITS = re.compile(r"\d+")
_NUMBER_AFTER_SEPARATOR = re.compile(r"[\t;|][-+]?\d|,[-+]?\d+[.,]|\s[-+\d.]+\s+[-+\d.]+(\s|$)")


class SectionRows:
    """Recognises section headings, and repeats of the header, between a table's rows."""

    def __init__(self, header: Row, body: Sequence[Row]) -> None:
        self._width = len(header)
        full_rows = [row for row in body if len(row) >= self._width and not is_blank(row[1:])]
        first_cells = [row[0].strip() for row in full_rows]
        self._rows_are_padded = any(row[1].startswith(" ") for row in full_rows)
        self._first_patterns = {_DIGITS.sub("0", cell) for cell in first_cells}
        # A heading padded with empty cells differs from a row of blanks only above quantities.
        is_quantity = 2 * count_quantities(first_cells) > len(first_cells)
        self.allows_padding = is_quantity and self._width > 2
        can_differ = self._width > 1 and any(map(count_quantities, body))
        self.header = list(header) if can_differ and not count_quantities(header[:1]) else None

    def matches(self, cells: Row) -> bool:
        """Return whether to skip `cells`. A lone cell like the first column's is a cut-off row."""
        if self.header is not None and cells[: self._width] == self.header:
            return is_blank(cells[self._width :])
        text = cells[0].strip()
        if len(cells) < self._width and is_split_sentence(cells) and not self._rows_are_padded:
            cells = cells[:1]
        if not _WORD.search(text) or self._width == 1 or not is_blank(cells[1:]):
            return False
        if len(cells) > 1 and not (self.allows_padding and not count_quantities([text])):
            return False
        return not (
            text.lower() in MISSING_NUMBER_MARKS
            or _DIGITS.sub("0", text) in self._first_patterns
            or _NUMBER_AFTER_SEPARATOR.search(text)  # a row with another separator
        )


def describe_section_rows(label: str, texts: Sequence[str]) -> list[str]:
    """Return the notice about skipped rows, given the first cell of each."""
    if not texts:
        return []
    return [
        f"Skipped section headings or repeated headers in {label}: {len(texts):,}, such as "
        f"{quoted(texts[0])}."
    ]


def suggest_skip_rows(count: int) -> str:
    return f" If that row is not data, set `skip_rows` to {count}."


def suggest_skip_footer(
    line: int, tail: Mapping[int, Row], body: Sequence[Row], is_summary: bool
) -> str:
    """Return advice if no data follows `line`. `tail` maps the last lines' numbers to their cells.

    `body` holds the first data rows. With `is_summary`, `line` has numbers but is not data.
    """
    if line not in tail or not body:
        return ""
    min_quantities = median(map(count_quantities, body)) / 2
    data_lines = [n for n, cells in tail.items() if count_quantities(cells) > min_quantities]
    if sum(n >= line for n in data_lines) > (_MAX_SUMMARY_ROWS if is_summary else 0):
        return ""
    last_data_line = max((n for n in data_lines if n < line), default=line)
    start = next((n for n in range(last_data_line, line) if is_blank(tail[n][1:])), line)
    count = max(tail) - start + 1
    return f" If the table ends above it, set `skip_footer` to {count}."
