"""Opening a table of any supported kind: a file, a directory of parts or a data frame."""

import os
import zipfile
from collections.abc import Collection, Iterable
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from gdlib.console import listed, quoted
from gdlib.errors import GdlibError
from gdlib.params import FileParams
from gdlib.tables.readers.columnar import PARQUET_SIGNATURE, ParquetFile, open_parquet_directory
from gdlib.tables.readers.delimited import Delimited
from gdlib.tables.readers.formats import detect_format, open_format
from gdlib.tables.readers.frames import from_frame
from gdlib.tables.readers.source import Source
from gdlib.tables.readers.text import Text
from gdlib.tables.readers.workbook import from_workbook

_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}


def open_table(
    table: Any, params: FileParams, expected: Collection[str], levels: Iterable[str] = ()
) -> Source:
    """`table` is a path, a data frame, or columns or rows as dicts.

    The `expected` column names find the header; they and a model's `levels` find the encoding.
    """
    if not isinstance(table, str | os.PathLike):
        return from_frame(table)
    path, member = Path(table), None
    if path.is_dir():
        return open_parquet_directory(path)
    if path.exists() and not path.is_file():
        raise GdlibError(f"{path} is a pipe or a device. Save the table to a file first.")
    with path.open("rb") as stream:
        start = stream.read(4)
    if start == PARQUET_SIGNATURE:
        return ParquetFile(path)
    if start == _ZIP:
        member = _zipped_table(path, params.sheet)
    if member and member.lower().endswith((".parquet", ".xlsx", ".xls", ".ods")):
        raise GdlibError(f"{path} holds {quoted(member)}. Unpack it: only text is read from a zip.")
    if start in (_ZIP, _OLD_WORKBOOK) and member is None:
        return from_workbook(path, params, expected)
    text = Text(path, member, params.encoding, chain(expected, levels))
    if format_name := detect_format(text):
        return open_format(format_name, text, params.encoding)
    return Delimited(text, params, expected)


def _zipped_table(path: Path, chosen: str | None) -> str | None:
    """The file to read in a zip archive. None for a workbook, which is a zip archive too."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [each.filename for each in archive.infolist() if not each.is_dir()]
    except zipfile.BadZipFile as error:
        raise GdlibError(f"{path} is not a readable workbook or zip file: {error}.") from None
    if _WORKBOOK_MEMBERS.intersection(names):
        return None
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if chosen is not None:
        if chosen not in names:
            raise GdlibError(f"{path} holds no file {quoted(chosen)}, only {listed(names)}.")
        return chosen
    tables = [name for name in names if name.lower().endswith((".csv", ".tsv"))] or names
    if len(tables) != 1:
        raise GdlibError(f"{path} holds {listed(tables) or 'nothing'}. Set `sheet` to one file.")
    return tables[0]
