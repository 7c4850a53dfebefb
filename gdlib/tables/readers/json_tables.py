"""JSON documents, which are read whole, and JSON lines, which stream.

The standard library parses them. Arrow's reader fails on a column of mixed types and converts
timestamps to UTC, and pandas' rounds large integers.
"""

__lazy_modules__ = ["pandas"]

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import batched
from typing import Any

import pandas as pd
import pyarrow as pa

from gdlib.errors import GdlibError
from gdlib.tables.cells import strings
from gdlib.tables.readers.frames import cell_text, compute_batch_size, from_frame
from gdlib.tables.readers.source import Source
from gdlib.tables.readers.text import MAX_LINE_BYTES, Text

_CHUNK_BYTES = 1 << 22
_MAX_BATCH_ROWS = 20_000  # as Python objects, rows take ten times the memory
_INT64_LIMIT = 1 << 63


def read_json_document(text: Text) -> Source:
    """Read a list of records, an object that wraps one, or an object of columns."""
    label = str(text.path)
    document = _parse_json(b"".join(text.chunks(_CHUNK_BYTES)), label)
    if isinstance(document, dict):
        record_lists = list(filter(_is_record_list, document.values()))
        if len(record_lists) == 1:
            document = record_lists[0]
        elif {"columns", "data"} <= document.keys() <= {"columns", "data", "index"}:
            with suppress(ValueError, TypeError):
                return from_frame(pd.DataFrame(**document, dtype=object), label)
            document = None
        elif all(isinstance(column, dict) for column in document.values()):
            document = pd.DataFrame(document, dtype=object)
    if not (isinstance(document, dict | pd.DataFrame) or _is_record_list(document)):
        raise GdlibError(f"{label} is JSON, but not a list of records or an object of columns.")
    source = from_frame(document, label)
    source.notices += text.notices
    return source


def _is_record_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _parse_json(content: bytes, location: str) -> Any:
    try:
        return json.loads(content.decode())
    except (ValueError, RecursionError) as error:
        raise GdlibError(f"{location} is not valid JSON: {error}.") from None


class JsonLines(Source):
    """A first pass finds every key and its type, since either can first appear in any line."""

    is_typed = True

    def __init__(self, text: Text) -> None:
        self._text = text
        value_types: dict[str, set[type]] = {}
        for record in self._iter_records():
            for key, value in record.items():
                is_oversized = type(value) is int and abs(value) >= _INT64_LIMIT
                value_types.setdefault(key, set()).add(str if is_oversized else type(value))
        if not value_types:
            raise GdlibError(f"{text.path} is empty.")
        super().__init__(str(text.path), list(value_types), [text.path])
        self._keys = dict(zip(self.names, value_types, strict=True))
        self._types = {name: _select_type(value_types[key]) for name, key in self._keys.items()}
        self.notices += text.notices

    def _iter_lines(self) -> Iterator[bytes]:
        rest = b""
        for chunk in self._text.chunks(_CHUNK_BYTES):
            *lines, rest = (rest + chunk).splitlines(keepends=True) or [b""]
            yield from lines
            if len(rest) > MAX_LINE_BYTES:
                raise GdlibError(
                    f"{self._text.path} has a line over the limit of {MAX_LINE_BYTES:,} bytes."
                )
        yield rest

    def _iter_records(self) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(self._iter_lines(), 1):
            if line.strip():
                location = f"{self._text.path}, line {number:,}"
                if not isinstance(record := _parse_json(line, location), dict):
                    raise GdlibError(f"{location} is not a JSON object.")
                yield record

    def _batches(self, names: Sequence[str], numbers: Collection[str]) -> Iterator[pa.RecordBatch]:
        size = min(compute_batch_size(self.names), _MAX_BATCH_ROWS)
        for records in batched(self._iter_records(), size):
            yield pa.record_batch({name: self._build_column(name, records) for name in names})

    def _build_column(self, name: str, records: Sequence[dict[str, Any]]) -> pa.Array:
        key, data_type = self._keys[name], self._types[name]
        values = [record.get(key) for record in records]
        if data_type == pa.string():
            return strings(map(cell_text, values))
        if data_type == pa.float64():
            values = [None if value is None else float(value) for value in values]
        return pa.array(values, data_type)


def _select_type(value_types: set[type]) -> pa.DataType:
    """Mixed and nested values are text, as a CSV would hold them."""
    present = value_types - {type(None)}
    if present == {bool}:
        return pa.bool_()
    if present == {int}:
        return pa.int64()
    return pa.float64() if present <= {int, float} else pa.string()
