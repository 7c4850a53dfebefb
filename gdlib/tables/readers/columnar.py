"""Typed files that Arrow streams: Parquet, a directory of Parquet parts, Feather and ORC."""

__lazy_modules__ = ["pyarrow", "pyarrow.parquet"]

import os
import re
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet
from pyarrow import dataset

from gdlib.console import listed
from gdlib.errors import GdlibError
from gdlib.tables.readers.frames import compute_batch_size
from gdlib.tables.readers.source import Source

PARQUET_SIGNATURE = b"PAR1"
# Arrow's default, nanoseconds, cannot hold a date such as 9999-12-31.
_INT96_UNIT = "us"
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}|__HIVE_DEFAULT_PARTITION__")
# These keep the files of old versions, and a log that says which are current.
_TABLE_LOGS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Apache Hudi",
    "metadata/*.metadata.json": "Apache Iceberg",
}


class ColumnarSource(Source):
    is_typed = True

    def __init__(self, path: Path, format_name: str, schema: pa.Schema, files: list[Path]) -> None:
        super().__init__(str(path), schema.names, files)
        self._format_name = format_name
        self.stored_names = dict(zip(self.names, schema.names, strict=True))
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index = [name for name, stored in self.stored_names.items() if stored in index]

    @abstractmethod
    def _read_batches(self, columns: list[str] | None, size: int) -> Iterator[pa.RecordBatch]:
        """Yield batches of at most `size` rows of the stored `columns`; None selects all."""

    def _batches(self, names: Sequence[str], numbers: Collection[str]) -> Iterator[pa.RecordBatch]:
        # Arrow cannot select a column whose name is repeated.
        columns = None if self.repeats else [self.stored_names[name] for name in names]
        with translate_errors(self.label, self._format_name):
            for batch in self._read_batches(columns, compute_batch_size(columns or self.names)):
                if columns is None:
                    yield batch.rename_columns(self.names).select(names)
                else:
                    yield batch.select(columns).rename_columns(list(names))


class ParquetFile(ColumnarSource):
    def __init__(self, path: Path) -> None:
        with translate_errors(path, "Parquet"):
            self._file = pyarrow.parquet.ParquetFile(
                path, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit=_INT96_UNIT
            )
        super().__init__(path, "Parquet", self._file.schema_arrow, [path])

    def _read_batches(self, columns: list[str] | None, size: int) -> Iterator[pa.RecordBatch]:
        return self._file.iter_batches(size, columns=columns)


class DatasetSource(ColumnarSource):
    """An Arrow dataset, read one file at a time in the order given."""

    def __init__(self, path: Path, format_name: str, parts: dataset.FileSystemDataset) -> None:
        super().__init__(path, format_name, parts.schema, list(map(Path, parts.files)))
        self._parts = parts

    def _read_batches(self, columns: list[str] | None, size: int) -> Iterator[pa.RecordBatch]:
        for part in self._parts.get_fragments():
            for batch in part.to_batches(
                self._parts.schema, columns=columns, batch_size=size, batch_readahead=0
            ):
                self._check_unchanged([Path(part.path)])
                yield batch


def open_dataset_file(path: Path, format_name: str) -> Source:
    """Open a Feather (Arrow IPC) or ORC file."""
    with translate_errors(path, format_name):
        return DatasetSource(path, format_name, dataset.dataset(path, format=format_name.lower()))


def open_parquet_directory(path: Path) -> Source:
    """Open the parts in name order. A subdirectory such as `year=2024` gives its parts a column."""
    _check_has_no_log(path)
    is_part = {file: _is_parquet(file) for file in _list_files(path)}
    files = [str(file.absolute()) for file in is_part if is_part[file]]
    if not files:
        raise GdlibError(f"{path} is a folder with no Parquet file in it.")
    with translate_errors(path, "Parquet"):
        file_format = dataset.ParquetFileFormat(coerce_int96_timestamp_unit=_INT96_UNIT)
        fragments = dataset.dataset(files, format=file_format).get_fragments()
        schemas = [fragment.physical_schema for fragment in fragments]
        if len({frozenset(schema.names) for schema in schemas}) > 1:
            raise GdlibError(f"The Parquet files in {path} do not all have the same columns.")
        directories = {file.parent.relative_to(path) for file in is_part if is_part[file]}
        partition_schema = _infer_partition_schema(directories, schemas[0].names)
        parts = dataset.dataset(
            files,
            pa.unify_schemas([*schemas, partition_schema], promote_options="permissive"),
            file_format,
            partitioning=dataset.HivePartitioning(partition_schema),
            partition_base_dir=str(path.absolute()),
        )
    source = DatasetSource(path, "Parquet", parts)
    if ignored := [file.relative_to(path) for file in is_part if not is_part[file]]:
        source.notices.append(f"Ignored in {path}, as not Parquet: {listed(ignored)}.")
    return source


def _check_has_no_log(path: Path) -> None:
    """Reject a versioned table, or a directory of one: its files include deleted rows."""
    resolved = path.resolve()
    for pattern, format_name in _TABLE_LOGS.items():
        if any(resolved.rglob(pattern)) or any(any(p.glob(pattern)) for p in resolved.parents):
            raise GdlibError(
                f"{path} holds files of a {format_name} table, which may include replaced and "
                "deleted rows. Export the table's current version to Parquet."
            )


def _list_files(directory: Path) -> Iterator[Path]:
    """Yield files in name order, without hidden ones and those such as _SUCCESS or _temporary."""
    for root, subdirectories, names in os.walk(directory, followlinks=True):
        subdirectories[:] = sorted(n for n in subdirectories if n[0] not in "._" or "=" in n)
        yield from (Path(root, name) for name in sorted(names) if name[0] not in "._")


def _is_parquet(file: Path) -> bool:
    """A damaged part is Parquet by its suffix, so that it is an error and is not skipped."""
    if file.suffix.lower() in (".parquet", ".parq", ".pq"):
        return True
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE


def _infer_partition_schema(directories: set[Path], stored_names: Collection[str]) -> pa.Schema:
    """A key is an integer only if that loses no character, as it would of `zip=02134`.

    Keys in `stored_names` are omitted: Polars also stores them in the files, with their own type.
    """
    types: dict[str, pa.DataType] = {}
    for segment in (part for directory in sorted(directories) for part in directory.parts):
        key, equals_sign, value = map(unquote, segment.partition("="))
        if equals_sign and key not in stored_names and types.get(key) != pa.string():
            types[key] = pa.int64() if _CANONICAL_INTEGER.fullmatch(value) else pa.string()
    return pa.schema(types)


@contextmanager
def translate_errors(label: object, format_name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise GdlibError(
            f"{label} is damaged {format_name}, or not {format_name}: {error}"
        ) from None
