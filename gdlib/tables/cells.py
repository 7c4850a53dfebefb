"""What cells have in common, whatever their type: missing marks, and faults that name a cell.

`pa.array` and `pa.scalar` import pandas, which takes a third of a second; `arrow`, `strings` and
`scalar` here do not.
"""

import unicodedata
import uuid
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SPREADSHEET_ERRORS = ("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
# Compared in lower case. `NA` has its own rule in categories, where it can be Namibia.
MISSING_MARKS = frozenset(
    ["", "n/a", "n.a.", "nan", "-nan", "nat", "null", "<na>", "?", "\\n", *_SPREADSHEET_ERRORS]
)
DASHES = frozenset(["-", "--", "\u2013", "\u2014"])
# Among numbers and dates these mean missing too; among words they may be levels.
MISSING_NUMBER_MARKS = MISSING_MARKS | DASHES | {"na", "none", "missing", ".", "..", ":"}
# Eurostat's status flags, which follow a value or its missing mark: `2.0 e`, `: c`.
STATUS_FLAG = r" (?-i:[bcdefnprsuz]{1,3})"


class CellError(Exception):
    """A cell that cannot be read. Whoever knows the table and column turns it into a message.

    With `row` None, the fault is the column's, and the value is an example.
    """

    def __init__(self, row: int | None, value: object, reason: str) -> None:
        self.row, self.value, self.reason = row, value, reason


@dataclass(frozen=True)
class Distinct:
    """A batch's cells as their distinct texts, so that slow parsing sees each text once."""

    texts: pa.Array  # trimmed
    index: np.ndarray  # of each cell's text

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.index, minlength=len(self.texts))

    def are_missing(self, marks: Collection[str]) -> np.ndarray:
        lowered = [*MISSING_NUMBER_MARKS, *(mark.strip().lower() for mark in marks)]
        is_missing = flags(pc.is_in(pc.utf8_lower(self.texts), strings(lowered)))
        if flags(pc.starts_with(self.texts, ": ")).any():
            is_missing |= matches(self.texts, f":{STATUS_FLAG}")
        return is_missing

    def refuse(self, bad: np.ndarray, reason: str) -> None:
        """Raise for the first cell whose text is marked in `bad`, if there is one."""
        if bad.any() and (cells := bad[self.index]).any():
            row = int(cells.argmax())
            raise CellError(row, self.texts[int(self.index[row])].as_py(), reason)


def distinct(column: pa.Array) -> Distinct:
    encoded = as_text(column).dictionary_encode()
    texts = pc.utf8_trim(encoded.dictionary, " \t\r\n\0\x1a\xa0\u202f\u3000\ufeff")
    # A space after the separator keeps a CSV reader from seeing the quotes as quotes.
    if pc.any(pc.starts_with(texts, '"')).as_py():
        texts = pc.replace_substring_regex(texts, r'^"([^"]*)"$', r"\1")
    return Distinct(texts, np.from_dlpack(encoded.indices))


def as_text(column: pa.Array) -> pa.Array:
    """Any column as a CSV would spell it."""
    if pa.types.is_floating(column.type):  # whole numbers without an exponent or ".0"
        values = floats(column)
        whole = (np.floor(values) == values) & (np.abs(values) < 1e18)
        integers = arrow(np.where(whole, values, 0).astype(np.int64))
        column = pc.if_else(arrow(whole), integers.cast(pa.string()), column.cast(pa.string()))
    elif column.type in (pa.uuid(), pa.binary(16)):
        cells = column.cast(pa.binary(16)).to_pylist()
        return strings(str(uuid.UUID(bytes=cell)) if cell else "" for cell in cells)
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:
        reason = f"is of a type that no model can use ({column.type}). Drop the column"
        raise CellError(0, column[0], reason) from None
    return pc.coalesce(text, scalar("")) if text.null_count else text


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    if not len(texts):  # Arrow compiles the pattern at each call, which can take milliseconds
        return np.zeros(0, bool)
    return flags(pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True))


def rewritten(texts: pa.Array, rules: Iterable[tuple[str, str]]) -> pa.Array:
    """Each rule is a pattern and its replacement."""
    for pattern, replacement in rules:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def flags(booleans: pa.Array) -> np.ndarray:
    return np.from_dlpack(booleans.cast(pa.uint8())).astype(bool)


def floats(column: pa.Array) -> np.ndarray:
    """Nulls become NaN."""
    if column.type != pa.float64():
        column = column.cast(pa.float64(), safe=False)
    if column.null_count:
        column = pc.coalesce(column, arrow(np.array([np.nan]))[0])
    return np.from_dlpack(column)


def only(texts: pa.Array, wanted: np.ndarray) -> pa.Array:
    """The same texts, with null in place of those not wanted."""
    return pc.if_else(arrow(wanted), texts, pa.nulls(len(texts), texts.type))


def arrow(values: np.ndarray) -> pa.Array:
    if values.dtype == bool:
        kind, data = pa.bool_(), np.packbits(values, bitorder="little")
    else:
        kind, data = pa.from_numpy_dtype(values.dtype), np.ascontiguousarray(values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])


def strings(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def scalar(text: str) -> pa.Scalar:
    return strings([text])[0]
