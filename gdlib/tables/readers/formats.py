"""The formats other than delimited text, Parquet and workbooks, known by their first bytes."""

__lazy_modules__ = ["pandas", "pyarrow.feather"]

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.feather

from gdlib.errors import GdlibError
from gdlib.tables.readers.columnar import open_dataset_file
from gdlib.tables.readers.frames import from_frame
from gdlib.tables.readers.json_tables import JsonLines, read_json_document
from gdlib.tables.readers.source import Source
from gdlib.tables.readers.text import Text

_PREFIX_BYTES = 1 << 18
_BOM = rb"(\xef\xbb\xbf)?"
_SIGNATURES = {
    "Parquet": rb"PAR1[\0-\x1f]",
    "Feather": rb"ARROW1\0",
    "Feather version 1": rb"FEA1\0",
    "Arrow stream": rb"\xff{4}",
    "ORC": rb"ORC[^\n]{0,8}[\0-\x08\x11]|ORC\n[\0-\x1f]",
    "JSON lines": _BOM + rb"\s*\{[^\n]*\}\s*\n\s*\{",
    "JSON": _BOM + rb'\s*(\{\s*"[^"\n]*"\s*:|\[\s*(\{\s*["}]|\[))',
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
    "SPSS": rb"\$FL[23]@|[^\n]{40}ASCII SPSS PORT FILE",
    "ARFF": _BOM + rb"(\s|%[^\n]*+)*+(?i:@relation)\s",
    "R data": rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]",
    "SQLite": rb"SQLite format 3\0",
    "DuckDB": rb"(?s:.{8})DUCK(?s:.)\0",
    "HDF5": rb"\x89HDF",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "NumPy": rb"\x93NUMPY",
    "Avro": rb"Obj\x01",
    "Python pickle": rb"\x80[\x02-\x05]",
    "PDF": rb"%PDF-",
    "7-Zip": rb"7z\xbc\xaf",
    "XML or HTML": _BOM + rb"\s*<(\?xml|(?i:!doctype|html|table)\b)",
}
_SUFFIXES = {".json": "JSON", ".jsonl": "JSON lines", ".ndjson": "JSON lines", ".orc": "ORC"}


def _read_sas_transport(path: Path, encoding: str | None) -> Any:
    """pandas decodes this format's zero as 16 ** -65, the smallest IBM float."""
    frame = pd.read_sas(path, format="xport", encoding=encoding or "cp1252")
    return frame.replace(16.0**-65, 0.0)


# Each takes the path and the `encoding` setting, and reads the file whole.
_FRAME_READERS: dict[str, Callable[[Path, str | None], Any]] = {
    "Feather version 1": lambda path, _: pyarrow.feather.read_table(path),
    "Arrow stream": lambda path, _: pa.ipc.open_stream(pa.memory_map(str(path))).read_all(),
    "Stata": lambda path, _: pd.read_stata(path),
    "SAS": lambda path, name: pd.read_sas(path, format="sas7bdat", encoding=name or "infer"),
    "SAS transport": _read_sas_transport,
}


def detect_format(text: Text) -> str | None:
    """Return the name of the format of the decompressed content; None for delimited text."""
    prefix = text.read_prefix(_PREFIX_BYTES)
    by_suffix = _SUFFIXES.get(text.path.suffix.lower())
    if by_suffix == "JSON lines" and prefix.startswith(b"{"):  # its first line may exceed `prefix`
        return by_suffix
    names = (name for name, pattern in _SIGNATURES.items() if re.match(pattern, prefix))
    return next(names, by_suffix)


def open_format(format_name: str, text: Text, encoding: str | None) -> Source:
    path = text.path
    if format_name == "JSON lines":
        return JsonLines(text)
    if format_name == "JSON":
        return read_json_document(text)
    if format_name not in ("Parquet", "Feather", "ORC", *_FRAME_READERS):
        raise GdlibError(
            f"{path} is in the {format_name} format, which gdlib does not read. Export the table "
            "as CSV or Parquet."
        )
    with path.open("rb") as stream:
        is_compressed = stream.read(4) != text.read_prefix(4)
    if is_compressed:
        raise GdlibError(f"{path} is a compressed {format_name} file. Decompress it first.")
    if format_name not in _FRAME_READERS:
        return open_dataset_file(path, format_name)
    try:
        frame = _FRAME_READERS[format_name](path, encoding)
    except MemoryError:
        raise
    except Exception as error:  # pandas' parsers raise many types for a damaged file
        raise GdlibError(f"{path} is not a readable {format_name} file: {error}") from None
    return from_frame(frame, str(path))
