"""What every kind of table offers: column names, and its rows a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path

import pyarrow as pa

from gdlib.console import listed, quoted, suggestion
from gdlib.errors import GdlibError
from gdlib.tables.cells import CellError, tidy

MAX_COLUMNS = 100_000


class Source(ABC):
    separator: str | None = None
    is_typed = False  # whether a column of text is text by its author's choice
    types: Mapping[str, str] = {}  # that the file states for columns that it gives as text
    index: Collection[str] = ()  # columns that were a data frame's index
    parsed_types: Mapping[
        str, str
    ] = {}  # of columns that hold gdlib's own numbers, days or seconds
    side_columns: Collection[str] = ()  # columns that the layout sets apart from the table

    def __init__(self, label: str, header: Sequence[str], files: Sequence[Path] = ()) -> None:
        """`files` hold the table; reading fails if one of them changes."""
        if len(header) > MAX_COLUMNS:
            raise GdlibError(f"{label} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
        self.label = label  # for messages
        names = [tidy(cell) or f"(column {n})" for n, cell in enumerate(header, 1)]
        self.names, self.repeats = _number_repeats(names)
        # Each name as it was written. A repeat has its new name, so SQL cannot select the first.
        self.headers = dict(zip(self.names, header, strict=True))
        self.headers |= {name: name for repeats in self.repeats.values() for name in repeats}
        self.notices: list[str] = []  # complete once the table has been read to its end
        if self.repeats:
            renamed = [name for repeats in self.repeats.values() for name in repeats]
            self.notices.append(f"Repeated column names in {label} are read as {listed(renamed)}.")
        self._versions = {file: _get_version(file) for file in files}

    @abstractmethod
    def _batches(self, names: Sequence[str], numbers: Collection[str]) -> Iterator[pa.RecordBatch]:
        pass

    def batches(
        self, names: Sequence[str], numbers: Collection[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        """These columns, as text or in the file's own types. Each batch is read ahead of its use.

        Those in `numbers` may come as numbers wherever their text holds nothing else.
        """
        batches = self._batches(names, numbers)
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(next, batches, None)
            while True:
                batch = None
                try:
                    batch = coming.result()
                finally:
                    # A table of several files checks each as it reads it, and all of them last.
                    if batch is None or len(self._versions) == 1:
                        self._check_unchanged(self._versions)
                if batch is None:
                    return
                coming = pool.submit(next, batches, None)
                if len(batch):
                    yield _cast_string_views(batch)

    def _check_unchanged(self, files: Iterable[Path]) -> None:
        if any(_get_version(file) != self._versions[file] for file in files):
            raise GdlibError(f"{self.label} changed while it was being read. Run this again.")

    def list_repeats(self, name: str) -> list[str]:
        """Return the other columns that the header calls `name`, except those of a legend."""
        return [repeat for repeat in self.repeats.get(name, []) if repeat not in self.side_columns]

    def _add_notices(self, notices: Iterable[str]) -> None:
        """Add each notice once, however many times the table is read."""
        self.notices += [notice for notice in notices if notice not in self.notices]

    def check_columns(self, names: Collection[str]) -> None:  # noqa: B027
        """Raise if the file lacks the values of one of `names`, which the caller will use."""

    def suggest_skip(self, row: int, is_summary: bool = False) -> str:
        """Return a sentence that names the setting to skip `row`, if there is one that would."""
        return ""

    def place(self, row: int) -> str:
        """Where a person would find the row with this number, counted from 0."""
        return f"row {row + 1:,}"

    @contextmanager
    def naming_the_cell(self, name: str, first_row: int = 0) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            place = "" if error.row is None else f"{self.place(first_row + error.row)}, "
            cell = f"{place}column {quoted(name)}: {quoted(error.value)}"
            advice = "" if error.row is None else self.suggest_skip(first_row + error.row)
            raise GdlibError(f"{self.label}, {cell} {error.reason}.{advice}") from None

    def find(self, name: str) -> str | None:
        """The table's spelling of a name, allowing for letter case and spaces."""
        matches = self._by_key.get(key_of(name), [])
        return name if name in matches else matches[0] if len(matches) == 1 else None

    def require(self, name: str, role: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        hint = suggestion(name, self.names) or f" It has {listed(self.names)}."
        raise GdlibError(f"{self.label} has no column {quoted(name)} ({role}).{hint}")

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        by_key: dict[str, list[str]] = {}
        for name in self.names:
            by_key.setdefault(key_of(name), []).append(name)
        return by_key


def marking_the_last[Item](items: Iterable[Item]) -> Iterator[tuple[Item, bool]]:
    remaining = iter(items)
    item = next(remaining, None)
    while item is not None:
        following = next(remaining, None)
        yield item, following is None
        item = following


def key_of(text: str) -> str:
    return tidy(text).casefold()


def _cast_string_views(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Polars stores text and categories as string views, which few of Arrow's kernels accept."""
    if not any(
        getattr(kind, "value_type", kind) == pa.string_view() for kind in batch.schema.types
    ):
        return batch
    columns = batch.columns
    for index, column in enumerate(columns):
        if column.type == pa.string_view():
            columns[index] = column.cast(pa.string())
        elif pa.types.is_dictionary(column.type) and column.type.value_type == pa.string_view():
            levels = column.dictionary.cast(pa.string())
            columns[index] = pa.DictionaryArray.from_arrays(column.indices, levels)
    return pa.record_batch(columns, batch.schema.names)


def _number_repeats(names: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Rename the second `x` to `x (2)`. Return all names, and each repeated name's new names."""
    taken, unique_names = set(names), dict[str, None]()
    repeats: dict[str, list[str]] = {}
    for name in names:
        if name in unique_names:
            renamed = repeats.setdefault(name, [])
            candidates = (f"{name} ({number})" for number in count(len(renamed) + 2))
            renamed.append(next(candidate for candidate in candidates if candidate not in taken))
            taken.add(renamed[-1])
            unique_names[renamed[-1]] = None
        else:
            unique_names[name] = None
    return list(unique_names), repeats


def _get_version(file: Path) -> tuple[int, ...] | None:
    """Return a value that differs once `file` has been written to, replaced or removed."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
