"""How a delimited file parts its fields and rows, and finding that from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import NamedTuple

from gdlib.params import FileParams
from gdlib.tables.readers.layout import header_row, is_blank
from gdlib.tables.readers.source import key_of

MAX_CELL_BYTES = 1_000_000
_SEPARATORS = ("\t", ";", "|", ",")  # in a tie, the rarer in ordinary text wins
_LINE_PADDING = re.compile(rb"^[ \t]+|(?<![ \t])[ \t]++(?=\r?$)", re.MULTILINE)
_GAP_OR_QUOTED = re.compile(rb'[ \t]+("[^"]*")?')
_MIN_REGULAR_FRACTION = 0.8  # of the first rows; the rest may be titles and notes
# Two numbers and anything else, but not one number with spaces as its thousands marks.
_SEVERAL_NUMBERS = re.compile(
    r"(?! *[+-]?\d{1,3}( \d{3})+([.,]\d*)? *$)(.* )?[+-]?\.?\d[\d.]* +[+-]?\.?\d[\d.]*( .*)?"
)


class Record(NamedTuple):
    line: int  # the last that it is on, counted from 1
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str  # a space stands for any run of spaces and tabs
    newline: bytes
    quotes: bool

    def single_spaced(self, text: bytes) -> bytes:
        if self.separator != " ":
            return text
        return _GAP_OR_QUOTED.sub(rb" \1", _LINE_PADDING.sub(b"", text))

    def records(self, text: bytes) -> Iterator[Record]:
        """Python's reader is slow, but it takes rows of any length, and knows their lines."""
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        reader = csv.reader(
            io.StringIO(self.single_spaced(text).decode(), newline=""),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
        )
        return (Record(reader.line_num, cells) for cells in reader)

    def open_quote(self, text: bytes, end: int) -> int | None:
        """Where the quoted cell starts that is still open at `end`, if there is one."""
        last = text.rfind(b'"', 0, end)
        if last < 0 or not self.quotes:
            return None
        outside = self._last_quote_after_text.match(text, 0, min(last + 2, end))
        for cell in self.quoted_cell.finditer(text, outside.end() if outside else 0, end):
            if not cell["close"]:
                return cell.start()
        return None

    @cached_property
    def quoted_cell(self) -> re.Pattern[bytes]:
        """A quote opens a cell only at its start."""
        return re.compile(rb'"(?<![^%s\r\n]")(?:[^"]++|"")*+(?P<close>"?)' % self._escaped)

    @cached_property
    def _last_quote_after_text(self) -> re.Pattern[bytes]:
        """Such a quote closes a cell or is a plain character, so no cell is open after it."""
        return re.compile(rb'.*[^%s\r\n"]"(?!")' % self._escaped, re.DOTALL)

    @property
    def _escaped(self) -> bytes:
        return re.escape(self.separator.encode())


def find_dialect(head: bytes, params: FileParams, expected: Collection[str]) -> Dialect:
    newline = b"\r" if head.count(b"\r") > 2 * head.count(b"\n") else b"\n"

    def judged(separator: str) -> tuple[_Plausibility, Dialect]:
        dialect = Dialect(separator, newline, params.quotes is not False)
        return _plausibility([cells for _, cells in dialect.records(head)], expected), dialect

    if params.separator:
        return judged(params.separator)[1]
    usual, dialect = max(map(judged, _SEPARATORS), key=lambda pair: pair[0])
    # Spaces are common inside cells, so they come into question only where all else has failed.
    if not usual.named and (usual.width == 1 or not params.names):
        spaced, with_spaces = judged(" ")
        if (spaced.named or usual.width == 1) and spaced.alike > max(usual.alike, usual.uncut / 2):
            return with_spaces
    if dialect.separator == "\t" and _has_spaces_and_tabs(head, dialect, params, expected):
        return replace(dialect, separator=" ")
    return dialect


def _has_spaces_and_tabs(
    head: bytes, tabs: Dialect, params: FileParams, expected: Collection[str]
) -> bool:
    """Return whether spaces also separate the fields of a file that has tabs.

    They do if most rows then have one greater width, and it is that of `names`, or shows an
    expected name that tabs do not, or splits cells of several numbers.
    """
    if b" " not in head:
        return False
    tab_rows, rows = (
        [cells for _, cells in dialect.records(head) if not is_blank(cells)]
        for dialect in (tabs, replace(tabs, separator=" "))
    )
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if count < _MIN_REGULAR_FRACTION * len(rows) or width <= median(map(len, tab_rows)):
        return False
    if params.names:
        return len(params.names) == width
    keys = set(map(key_of, expected))
    tab_names, names = (
        keys.intersection(map(key_of, cells[header_row(cells, expected)[0]]))
        for cells in (tab_rows, rows)
    )
    if names != tab_names:
        return names > tab_names
    if names and len(rows[header_row(rows, expected)[0]]) != width:
        return False
    return 2 * sum(any(map(_SEVERAL_NUMBERS.fullmatch, row)) for row in tab_rows) > len(tab_rows)


class _Plausibility(NamedTuple):
    """The right separator shows an expected name, and gives most rows the header's width."""

    named: bool
    alike: int
    width: int
    uncut: int  # with one column, any separator will do that does not cut the cells


def _plausibility(head: list[list[str]], expected: Collection[str]) -> _Plausibility:
    position, named = header_row(head, expected)
    width = len(head[position])
    if width == 1:
        return _Plausibility(named, 0, 1, sum(len(cells) == 1 for cells in head))
    alike = sum(abs(len(cells) - width) <= 1 and len(cells) > 1 for cells in head[position:])
    return _Plausibility(named, alike, width, 0)
