"""A table to predict, read as the training file was and checked against it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gdlib.console import listed, log, progress, quoted
from gdlib.errors import GdlibError
from gdlib.model.surprises import Surprises
from gdlib.params import PredictParams
from gdlib.tables import totals
from gdlib.tables.cells import CellError, floats
from gdlib.tables.levels import Coded, coded, level_key
from gdlib.tables.readers import open_table
from gdlib.tables.readers.source import key_of, marking_the_last
from gdlib.tables.reading import QuantityCells, Reading, each_column
from gdlib.tables.scan import new_surveys, with_labels
from gdlib.tables.spelling import FileSpelling, Trained
from gdlib.tables.store import Columns
from gdlib.tables.stored_rows import decode_stored_rows
from gdlib.terms.encoding import Encoding
from gdlib.terms.number import Number


class NewBatch(NamedTuple):
    columns: Columns
    rows: int
    kept: pa.RecordBatch
    first_row: int


class NewRows:
    def __init__(
        self,
        encoding: Encoding,
        table: Any,
        params: PredictParams,
        keep: Sequence[str] = (),
        counts_surprises: bool = True,
    ) -> None:
        self._encoding, self._params, self._counts_surprises = encoding, params, counts_surprises
        levels = (level for category in encoding.categories for level in category.levels)
        source = self.source = decode_stored_rows(
            open_table(table, params, encoding.inputs, levels)
        )
        found = {name: source.find(name) for name in encoding.inputs}
        if absent := [name for name, own in found.items() if own is None]:
            raise GdlibError(
                f"{source.label} lacks {listed(absent)}, which the model needs. "
                f"It has {listed(source.names)}."
            )
        self._names = {name: str(own) for name, own in found.items()}
        self._numbers: dict[str, Number | QuantityCells] = {
            self._names[n.name]: n for n in encoding.quantities
        }
        self.kept = list(dict.fromkeys(source.require(name, "to keep") for name in keep))
        self._readings: dict[str, Reading] = {}

    def also_read(self, name: str, role: str, cells: QuantityCells | None) -> None:
        """A column besides the model's inputs; with no `cells`, as levels."""
        self._names[name] = self.source.require(name, role)
        if cells:
            self._numbers.setdefault(self._names[name], cells)

    def batches(self, most_rows: int) -> Iterator[NewBatch]:
        source, params, encoding = self.source, self._params, self._encoding
        used = list(dict.fromkeys(self._names.values()))
        source.check_columns([*used, *self.kept])
        self._check_repeats(used)
        checks_totals = params.summary_rows != "keep" and not source.parsed_types
        numbers = [name for name, each in self._numbers.items() if each.type == "number"]
        plain = set() if params.decimal == "," else set(numbers) - set(self.kept)
        sums = totals.Sums(source, numbers if checks_totals else [])
        surprises, row = Surprises(encoding), 0
        batches = source.batches(with_labels(source, [*used, *self.kept]), plain)
        for batch, is_last in marking_the_last(progress(batches, "Scoring", "batches")):
            if is_last and checks_totals:
                levels = (level_key(text) for each in encoding.categories for text in each.levels)
                totals.refuse_labelled_end(source, batch, row, levels)
            if not row:
                self._readings = self._settled_readings(batch, is_last, plain)
            typed = each_column(source, batch.select(used), row, self._read)
            sums.add(batch, typed, is_last)
            columns = {name: typed[own] for name, own in self._names.items()}
            if self._counts_surprises:
                surprises.add(columns, len(batch))
            if is_last:  # before its predictions, so that a short file that stops prints none
                surprises.report(stop=not (params.allow_unusual or encoding.spelling.lenient))
            kept = batch.select(self.kept)
            for start in range(0, len(batch), most_rows):
                span = slice(start, min(start + most_rows, len(batch)))
                part = {name: column[span] for name, column in columns.items()}
                yield NewBatch(part, span.stop - start, kept[span], row + start)
            row += len(batch)
        for notice in source.notices:
            log.warning(notice)

    def _check_repeats(self, used: Sequence[str]) -> None:
        """Reject a repeated name that the model needs, unless training had the repeat too."""
        known = set(map(key_of, [*self._encoding.inputs, *self._encoding.left_out]))
        for name in self.source.repeats.keys() & used:
            if not known.issuperset(map(key_of, self.source.list_repeats(name))):
                raise GdlibError(
                    f"{self.source.label} has more than one column named {quoted(name)}, but "
                    "training had one. Rename the others: for text or a workbook, set `names` to "
                    "every column's name, and `header` to true."
                )

    def _is_parsed(self, name: str) -> bool:
        return self.source.parsed_types.get(name) == self._numbers[name].type

    def _read(self, name: str, column: pa.Array) -> np.ndarray | Coded:
        if name not in self._numbers:
            return coded(column)
        if self._is_parsed(name):
            return floats(column)
        number, marks = self._numbers[name], self._encoding.spelling.missing
        values = self._readings[name].read(number.type, column, marks)
        if number is self._encoding.exposure and not (values >= 0).all():
            row = int((values >= 0).argmin())
            cell = column[row].as_py()
            raise CellError(row, "" if cell is None else cell, "is not an exposure of 0 or more")
        return values

    def _settled_readings(
        self, first: pa.RecordBatch, is_all: bool, plain: set[str]
    ) -> dict[str, Reading]:
        """The first batch usually shows how the file spells; if not, the whole file must."""
        trained = {
            name: Trained(each.reading, each.low, each.high) for name, each in self._numbers.items()
        }
        spelling = self._surveyed([first])
        if not (is_all or spelling.is_settled(trained)):
            spelling = self._surveyed(self.source.batches(list(trained), plain))
        return spelling.readings(trained)

    def _surveyed(self, batches: Iterable[pa.RecordBatch]) -> FileSpelling:
        types = {n: each.type for n, each in self._numbers.items() if not self._is_parsed(n)}
        surveys, rows = new_surveys(self.source, types, self._encoding.spelling.missing), 0

        def survey(name: str, cells: pa.Array) -> None:
            number = self._numbers[name]
            # Typed numbers have no spelling; only beside percentages does their size matter.
            is_plain = cells.type == pa.float64() and number.type == "number"
            surveys[name].add(
                cells.drop_null()[:1] if is_plain and not number.reading.sign else cells
            )

        for batch in batches:
            each_column(self.source, batch.select(list(types)), rows, survey)
            rows += len(batch)
        return FileSpelling(self.source, surveys, types, self._params)
