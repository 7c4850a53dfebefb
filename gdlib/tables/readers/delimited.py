"""CSV, TSV and their kin. The text is cut into blocks of whole rows, which Arrow parses.

Arrow parses a block on every core, which its own streaming reader does not.
"""

import bisect
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import batched, islice
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gdlib.errors import GdlibError
from gdlib.params import FileParams
from gdlib.tables.cells import matches, strings
from gdlib.tables.numbers import PLAIN_MISSING, plain_numbers, plain_type
from gdlib.tables.readers import layout, skipped_rows
from gdlib.tables.readers.dialect import MAX_CELL_BYTES, Record, find_dialect
from gdlib.tables.readers.frames import compute_batch_size
from gdlib.tables.readers.layout import HEAD_ROWS, Row, is_blank
from gdlib.tables.readers.skipped_rows import MAX_FOOTER_LINES, SectionRows
from gdlib.tables.readers.source import Source, marking_the_last
from gdlib.tables.readers.text import MAX_LINE_BYTES, Text

_MAX_GAP_BYTES = 1 << 26  # of empty rows; a spreadsheet may save a million of them
_HEAD_BYTES, _FEWEST_HEAD_ROWS = 1 << 20, 9
# A block has this many rows, within these sizes, so that the work on a column outweighs its call.
_BLOCK_ROWS, _LEAST_BYTES, _MOST_BYTES = 1 << 15, 1 << 22, 1 << 24
_WIDE, _MOST_WIDE_BYTES = 2000, 1 << 26
_THREAD_BYTES = 1 << 20  # the least that one core parses at a time
_MAX_PYTHON_BATCH_ROWS = 20_000
_LEGEND_START_ROWS = 5  # a legend beside the table starts within this many rows
_TOO_LONG = f"a cell is over the limit of {MAX_CELL_BYTES:,} bytes, or a quote is never closed"


class Delimited(Source):
    def __init__(self, text: Text, params: FileParams, expected: Collection[str]) -> None:
        label, self._text, self._quotes = str(text.path), text, params.quotes
        skip_count, self._footer_line_count = params.skip_rows or 0, params.skip_footer or 0
        lines = _first_lines(text, 2 * skip_count)  # a skipped row may have two lines
        start = b"".join(lines[:HEAD_ROWS])
        self._dialect = find_dialect(start, params, expected)
        self.separator = self._dialect.separator
        head = list(self._dialect.records(b"".join(lines)))
        head_rows = [cells for _, cells in head[:HEAD_ROWS]]
        header, below_header = layout.find_header(head_rows, params, expected, label)
        if (first := below_header + skip_count) > len(head):
            raise GdlibError(f"`skip_rows` is {skip_count:,}, which leaves no row of {label}.")
        self._lines_above = head[first - 1].line if first else 0
        self._bytes_above = sum(map(len, lines[: self._lines_above]))
        indices = [n for n in range(first, len(head)) if not is_blank(head[n].cells)][:HEAD_ROWS]
        header, self._width, self._min_width = _aligned(header, [head[n].cells for n in indices])
        self._sections = SectionRows(header[: self._min_width], [head[n].cells for n in indices])
        indices = [n for n in indices if not self._sections.matches(head[n].cells)]
        body = [head[n].cells for n in indices]
        super().__init__(label, header, [text.path])
        self.side_columns = layout.list_side_columns(self.names, header, body)
        self._skip_counts = [n + 1 - below_header for n in indices]  # for `skip_rows`, by row
        self._first_line = head[indices[0]].line if body else None
        if body:
            place = f"{label}, line {self._first_line:,}"
            layout.check_extra_headers(body, self._skip_counts, params, place)
        self._notes = layout.Notes(body, self._min_width)
        self._head = [cells for cells in body if len(cells) == self._width]
        # Looking for missing marks slows Arrow by a tenth, so it waits until the file shows one.
        self._has_blanks = not all(map(set(PLAIN_MISSING).isdisjoint, self._head))
        self._fields = [*self.names, *(f"\0{n}" for n in range(len(self.names), self._width))]
        self._first_rows: list[int] = []  # of each block that has been read
        self._head_bytes, line_bytes = len(start), max(map(len, lines))
        most = _MOST_WIDE_BYTES if self._width > _WIDE else _MOST_BYTES
        self._block_bytes = min(max(_BLOCK_ROWS * line_bytes, _LEAST_BYTES), most)

    def _batches(self, names: Sequence[str], numbers: Collection[str]) -> Iterator[pa.RecordBatch]:
        wanted, row = [*names, *self._fields[len(self.names) :]], 0
        heads = zip(self.names, zip(*self._head, strict=True), strict=False)
        found = {name: plain_type(cells) for name, cells in heads if name in numbers}
        types = {name: kind for name, kind in found.items() if kind is not None}
        section_texts: list[str] = []
        for number, (text, end) in enumerate(self._blocks()):
            if number == len(self._first_rows):
                self._first_rows.append(row)
            batch = self._parse_regular_block(text, end, wanted, types)
            if batch is None:
                self._refuse_stray_quotes(number, text, end, 0)
                batches = self._parse_irregular_block(number, text[:end], names, section_texts)
            else:
                if not all(matches(extra, r"\s*").all() for extra in batch.columns[len(names) :]):
                    self._refuse_bad_rows(number, "a row has too many fields")
                self._refuse_stray_quotes(number, text, end, len(batch))
                batches = iter([batch.select(names)])
            for batch in batches:
                if any(map(_has_oversized_cell, batch.columns)):
                    self._refuse_bad_rows(number, _TOO_LONG)
                row += len(batch)
                yield batch
        self._add_notices(skipped_rows.describe_section_rows(self.label, section_texts))
        self._add_notices(self._text.notices)

    def _parse_regular_block(
        self, text: bytes, end: int, names: list[str], types: dict[str, pa.DataType]
    ) -> pa.RecordBatch | None:
        """Parse with Arrow, or return None if the block needs `_parse_irregular_block`.

        Columns that turn out not to hold plain numbers are removed from `types`.
        """
        safe_types = types
        if pa.int64() in types.values() and _has_hex_prefix(text):  # Arrow reads 0x1F as 31
            safe_types = {name: kind for name, kind in types.items() if kind != pa.int64()}
        try:
            try:
                batch = self._parsed(text, end, names, safe_types)
            except pa.ArrowInvalid:  # some cell is not a plain number, unless a row is bad
                batch = self._parsed(text, end, names, {})
                plain_types = _plain_types(batch, types)
                types.clear()
                types.update(plain_types)
                self._has_blanks = True
        except pa.ArrowInvalid:  # a ragged row, or one longer than Arrow's share of the block
            return None
        return None if self._may_have_section_rows(text, end, batch) else batch

    def _may_have_section_rows(self, text: bytes, end: int, batch: pa.RecordBatch) -> bool:
        """Return whether full-width section rows could be in `batch`; numbers rule them out."""
        numeric = {field.name for field in batch.schema if field.type != pa.string()}
        header, separator = self._sections.header, self._dialect.separator.encode()
        if self._sections.allows_padding and self.names[0] not in numeric:
            heading = rb"\n[^\d\n%s][^\n]*?%s[^\S\n]*\n" % (
                re.escape(separator),
                re.escape(padding := separator * (self._width - 1)),
            )
            if padding in text and re.search(heading, b"\n" + text[:end].replace(b"\r", b"\n")):
                return True
        if header is None or numeric:
            return False
        forms = (separator.join(cell.encode() for cell in header), f'"{header[0]}"'.encode())
        return any(form in text for form in forms)

    def _parse_irregular_block(
        self, number: int, text: bytes, names: Sequence[str], section_texts: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """Parse with Python's reader, as text. Skipped rows are appended to `section_texts`."""
        indices = {name: index for index, name in enumerate(self.names)}
        size = min(compute_batch_size(self.names), _MAX_PYTHON_BATCH_ROWS)
        for records in batched(self._iter_rows(text, section_texts), size):
            if not all(self._fits_header(cells) for _, cells in records):
                self._refuse_bad_rows(number, "a row has the wrong number of fields")
            columns = list(zip(*(cells for _, cells in records), strict=True))
            yield pa.record_batch([strings(columns[indices[name]]) for name in names], names)

    def _iter_rows(self, text: bytes, section_texts: list[str]) -> Iterator[Record]:
        """Yield a block's data rows, with line numbers that count from the block's start."""
        for line, cells in self._dialect.records(text):
            if is_blank(cells) and self._width not in (1, len(cells)):
                continue
            if cells and self._sections.matches(cells):
                section_texts.append(cells[0])
                continue
            if self._min_width <= max(len(cells), 1) < self._width or not cells:
                cells += [""] * (self._width - len(cells))
            yield Record(line, cells)

    def _fits_header(self, cells: Row) -> bool:
        return len(cells) == self._width and is_blank(cells[len(self.names) :])

    def _parsed(
        self, text: bytes, end: int, names: list[str], types: dict[str, pa.DataType]
    ) -> pa.RecordBatch:
        separator, has_quotes = self._dialect.separator, self._has_quotes(text, end)
        block = self._dialect.single_spaced(text[:end]) if separator == " " else text
        share = max(end // (2 * pa.cpu_count()) + 1, _THREAD_BYTES, 4 * self._head_bytes)

        def on_ragged_row(row: Any) -> str:
            return "error" if row.text.strip(f' \t"{separator}') else "skip"

        table = pyarrow.csv.read_csv(
            pa.py_buffer(block)[:end],
            pyarrow.csv.ReadOptions(column_names=self._fields, block_size=share),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=self._width > 1,  # in a lone column, they are missing values
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()) | types,
                include_columns=names,
                null_values=PLAIN_MISSING if self._has_blanks else [],
                check_utf8=False,
            ),
        )
        return pa.record_batch([pa.concat_arrays(each.chunks) for each in table.columns], names)

    def _has_quotes(self, text: bytes, end: int) -> bool:
        return self._dialect.quotes and text.find(b'"', 0, end) >= 0

    def _blocks(self) -> Iterator[tuple[bytes, int]]:
        """Texts, each of whole rows up to its end. Empty rows and notes after the last are left."""
        chunks, newline = self._text.chunks(self._block_bytes), self._dialect.newline
        rest, above, number, notes = b"", self._bytes_above, 0, 0
        for chunk, is_last in marking_the_last(filter(None, chunks)):
            text = rest + chunk + (newline if is_last else b"")
            text, above = text[above:], max(above - len(text), 0)
            footer = self._find_footer(text)
            end = self._whole_rows(text, footer)
            if end < footer and (is_last or footer - end > MAX_LINE_BYTES):
                self._refuse(number, text, end, _TOO_LONG)
            end = self._trim_empty_rows(text, end)
            end, notes = self._notes.find_start(end, self._iter_rows_upwards(text, end))
            if is_last and end and self._is_cut_off(text, end):
                line = self._lines_before(number) + text.count(newline, 0, end)
                self._refuse_field_count(line, 1)
            if len(rest := text[end:]) > _MAX_GAP_BYTES:
                self._refuse(
                    number, text, end, f"over {_MAX_GAP_BYTES:,} bytes of empty rows or footer"
                )
            if end:
                yield text, end
                number += 1
        self._add_notices(layout.skipped_notes(self.label, notes + self._footer_line_count))

    def _find_footer(self, text: bytes) -> int:
        """Return where the last `skip_footer` lines start; empty lines after them do not count."""
        if not self._footer_line_count:
            return len(text)
        end = len(text.rstrip(self._filler))
        for _ in range(self._footer_line_count):
            if (end := text.rfind(self._dialect.newline, 0, end)) < 0:
                break
        return end + 1

    @property
    def _filler(self) -> bytes:
        """The bytes that an empty row may hold."""
        return f' \t\r\n\x1a"{self.separator}'.encode()

    def _whole_rows(self, text: bytes, end: int) -> int:
        """Where the last row ends that is complete before `end`."""
        while True:
            end = text.rfind(self._dialect.newline, 0, end) + 1
            if (opening := self._dialect.open_quote(text, end)) is None:
                return end
            end = opening

    def _get_last_line(self, text: bytes, end: int) -> tuple[int, bytes]:
        start = text.rfind(self._dialect.newline, 0, max(end - 1, 0)) + 1
        return start, text[start:end]

    def _parse_line(self, line: bytes) -> list[str]:
        return next(self._dialect.records(line), Record(0, [])).cells or [""]

    def _trim_empty_rows(self, text: bytes, end: int) -> int:
        """Return where the last non-empty row before `end` ends."""
        newline = self._dialect.newline
        if not self._get_last_line(text, end)[1].strip(self._filler):
            filled = len(text[:end].rstrip(self._filler if self._width > 1 else b" \t\r\n"))
            end = filled and text.index(newline, filled) + 1
            while self._dialect.open_quote(text, end) is not None:  # those were a cell's lines
                end = text.index(newline, text.index(b'"', end)) + 1
        return end

    def _iter_rows_upwards(self, text: bytes, end: int) -> Iterator[tuple[int, Row, bool]]:
        """Yield the last rows as `Notes.find_start` takes them, up to one of several lines."""
        for _ in range(MAX_FOOTER_LINES):
            start, line = self._get_last_line(text, end)
            if not end or (self._dialect.quotes and line.count(b'"') % 2):
                return
            after_blank = start > 0 and not self._get_last_line(text, start)[1].strip(self._filler)
            end = self._trim_empty_rows(text, start)
            yield end, self._parse_line(line), after_blank

    def _is_cut_off(self, text: bytes, end: int) -> bool:
        """Return whether the last row is a lone cell that would pass for a section heading."""
        _, line = self._get_last_line(text, end)
        cells = self._parse_line(line)
        return b'"' not in line and len(cells) == 1 and self._sections.matches(cells)

    def _refuse_stray_quotes(self, number: int, text: bytes, end: int, rows: int) -> None:
        """Two quotes that are plain characters make one cell of all the rows between them."""
        newline, separator = self._dialect.newline, self._dialect.separator.encode()
        if self._quotes or not self._has_quotes(text, end) or text.count(newline, 0, end) == rows:
            return
        each = self._width - 1
        lines_are_rows = text.count(separator, 0, end) == each * text.count(newline, 0, end)
        for cell in self._dialect.quoted_cell.finditer(text, 0, end):
            if breaks := cell[0].count(newline):
                ends_early = text[cell.end() : cell.end() + 1] not in b" \r\n" + separator
                holds_rows = cell[0].count(separator) == each * breaks > 1
                if ends_early or (holds_rows and lines_are_rows):
                    reason = (
                        f"a quote here makes one cell of {breaks + 1:,} lines. If quotes in this "
                        "file are plain characters, set `quotes` to false; if not, to true"
                    )
                    self._refuse(number, text, cell.start(), reason)

    def place(self, row: int) -> str:
        line = self._find_line(row)
        return super().place(row) if line is None else f"line {line:,}"

    def suggest_skip(self, row: int, is_summary: bool = False) -> str:
        line = self._find_line(row)
        return "" if line is None else self._suggest_line_skip(line, is_summary)

    def _find_line(self, row: int) -> int | None:
        number = bisect.bisect(self._first_rows, row) - 1
        found = next(islice(self._records(number), row - self._first_rows[number], None), None)
        return found and found.line

    def _suggest_line_skip(self, line: int, is_summary: bool = False) -> str:
        if line == self._first_line:
            return skipped_rows.suggest_skip_rows(self._skip_counts[0])
        newline, tail, line_count = self._dialect.newline, b"", 0
        try:
            for chunk in self._text.chunks(_HEAD_BYTES):
                tail, line_count = tail[-_HEAD_BYTES:] + chunk, line_count + chunk.count(newline)
        except GdlibError:  # the fault in `line` is the one to report
            return ""
        filled = tail.rstrip(self._filler)
        last_line = line_count - tail.count(newline, len(filled)) + 1
        lines = filled.split(newline)[-MAX_FOOTER_LINES - self._footer_line_count :]
        first_line = last_line - len(lines) + 1
        if line < first_line:
            return ""
        valid_lines = (text.decode(errors="replace").encode() for text in lines)
        rows = dict(enumerate(map(self._parse_line, valid_lines), first_line))
        return skipped_rows.suggest_skip_footer(line, rows, self._head, is_summary)

    def _lines_before(self, number: int) -> int:
        blocks = islice(self._blocks(), number)
        newline = self._dialect.newline
        return self._lines_above + sum(text.count(newline, 0, end) for text, end in blocks)

    def _records(self, number: int) -> Iterator[Record]:
        """A block's rows. Arrow does not know their lines, so faults are looked for here."""
        above, (text, end) = self._lines_before(number), next(islice(self._blocks(), number, None))
        return (Record(above + line, cells) for line, cells in self._iter_rows(text[:end], []))

    def _refuse_bad_rows(self, number: int, otherwise: str) -> NoReturn:
        for line, cells in self._records(number):
            if max(len(cell.encode()) for cell in cells) > MAX_CELL_BYTES:
                raise GdlibError(f"{self.label}, line {line:,}: {_TOO_LONG}.")
            if not self._fits_header(cells):
                self._refuse_field_count(line, len(cells))
        raise GdlibError(f"{self.label} cannot be read: {otherwise}.")

    def _refuse_field_count(self, line: int, field_count: int) -> NoReturn:
        raise GdlibError(
            f"{self.label}, line {line:,}: {field_count} fields, but the header has "
            f"{len(self.names)}.{self._suggest_line_skip(line)} Fields are separated by "
            f"{self.separator!r}; if that is wrong, set `separator`. If quotes are plain "
            "characters, set `quotes` to false."
        )

    def _refuse(self, number: int, text: bytes, position: int, reason: str) -> NoReturn:
        line = self._lines_before(number) + text.count(self._dialect.newline, 0, position) + 1
        raise GdlibError(f"{self.label}, line {line:,}: {reason}.")


def _first_lines(text: Text, extra_count: int) -> list[bytes]:
    """Return the lines that show the layout, and `extra_count` more."""
    head = b""
    lines: list[bytes] = []
    for chunk in text.chunks(min(_HEAD_BYTES + 100 * extra_count, MAX_LINE_BYTES)):
        head += chunk
        lines = head.splitlines(keepends=True)
        if lines and len(lines[-1]) > MAX_LINE_BYTES:
            raise GdlibError(
                f"{text.path}, line {len(lines):,}: over the limit of {MAX_LINE_BYTES:,} bytes."
            )
        if len(head) >= _HEAD_BYTES and len(lines) > _FEWEST_HEAD_ROWS + extra_count:
            lines.pop()  # it may be cut short
            break
    if not head.strip():
        raise GdlibError(f"{text.path} is empty.")
    if 0 in lines[0]:
        raise GdlibError(f"{text.path} is not readable text: its first line holds NUL bytes.")
    return lines[: HEAD_ROWS + extra_count]


def _aligned(header: list[str], body: list[list[str]]) -> tuple[list[str], int, int]:
    """Return the column names, and the most and the fewest fields that a row may have."""
    if spacer := _find_ragged_legend(header, body):
        width = max(map(len, [header, *body]))
        return header + [""] * (width - len(header)), width, spacer
    widths = Counter(map(len, body))
    usual = max([len(header), *widths], key=widths.__getitem__)
    rows, shorter = [cells for cells in body if len(cells) == usual], min(usual, len(header))
    # Either the header or the rows, but not both, may end with a separator.
    if all(is_blank(cells[shorter:]) for cells in [header, *rows]):
        return header[:shorter], usual, usual
    # R gives its column of row names no heading.
    if usual == len(header) + 1 > 2 and len({cells[0] for cells in rows}) == len(rows) > 1:
        return ["", *header], usual, usual
    return header, len(header), len(header)


def _find_ragged_legend(header: list[str], body: list[list[str]]) -> int | None:
    """Return the table's width, if only its first rows go on to a legend beside it."""
    rows = [header, *body]
    spacer = layout.find_spacer(rows)
    if spacer is None or min(map(len, rows)) > spacer + 1:
        return None
    legend_rows = [index for index, cells in enumerate(rows) if not is_blank(cells[spacer:])]
    is_legend = len(legend_rows) > 1 and legend_rows[0] <= _LEGEND_START_ROWS
    are_other_rows_short = all(len(cells) <= spacer + 1 for cells in rows[legend_rows[-1] + 1 :])
    return spacer if is_legend and are_other_rows_short else None


def _has_hex_prefix(text: bytes) -> bool:
    """Searching for one byte is ten times faster than for two, so the letter is tried first."""
    return any(letter in text and b"0" + letter in text for letter in (b"x", b"X"))


def _has_oversized_cell(column: pa.Array) -> bool:
    is_large = column.type == pa.string() and column.nbytes > MAX_CELL_BYTES
    return bool(is_large and pc.max(pc.binary_length(column)).as_py() > MAX_CELL_BYTES)


def _plain_types(batch: pa.RecordBatch, names: Collection[str]) -> dict[str, pa.DataType]:
    plain = (name for name in names if plain_numbers(batch[name]) is not None)
    types = {name: plain_type(batch[name].unique()[:HEAD_ROWS].to_pylist()) for name in plain}
    return {name: kind for name, kind in types.items() if kind is not None}
