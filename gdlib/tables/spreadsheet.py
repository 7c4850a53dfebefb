"""Writing CSV whose text stays text when a spreadsheet opens it."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gdlib.tables.cells import scalar

_FORMULA = r"^(\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r])"
_NUMBER = r"^\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*$"
# A semicolon or tab separates fields for some spreadsheets, and could start a new cell.
_NEEDS_QUOTES = r'[",;\t\r\n]'


def find_formulas(texts: pa.Array) -> pa.Array:
    """Return a mask of the texts that a spreadsheet could run as a formula."""
    matching = pc.match_substring_regex
    return pc.and_not(matching(texts, _FORMULA), matching(texts, _NUMBER))


def csv_field(texts: pa.Array) -> pa.Array:
    """With an apostrophe before anything that could be a formula, and quotes where needed."""
    matching, quote, nothing = pc.match_substring_regex, scalar('"'), scalar("")
    risky = find_formulas(texts)
    texts = pc.if_else(risky, pc.binary_join_element_wise(scalar("'"), texts, nothing), texts)
    doubled = pc.replace_substring(texts, '"', '""')
    quoted = pc.binary_join_element_wise(quote, doubled, quote, nothing)
    return pc.if_else(matching(texts, _NEEDS_QUOTES), quoted, texts)


def csv_lines(fields: Sequence[pa.Array]) -> bytes:
    """Columns of finished fields, as the bytes of their lines."""
    join = pc.binary_join_element_wise
    lines = join(join(*fields, scalar(",")), scalar("\n"), scalar(""))
    size = pc.sum(pc.binary_length(lines)).as_py()
    return bytes(lines.buffers()[2][:size]) if size else b""
