"""A split's train.arrow or test.arrow, read as the table that it was made from."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from gdlib.errors import GdlibError
from gdlib.tables import store
from gdlib.tables.cells import arrow, floats, strings
from gdlib.tables.levels import level_key
from gdlib.tables.readers.columnar import ColumnarSource
from gdlib.tables.readers.source import Source


def decode_stored_rows(source: Source) -> Source:
    """Return `source` itself, unless it is a file that the split stage wrote."""
    if not isinstance(source, ColumnarSource):
        return source
    is_split = {store.TARGET, store.FOLD} <= set(source.stored_names.values())
    return StoredRows(source) if is_split else source


class StoredRows(Source):
    """Restores the target's and weight's names, and the levels and labels that codes stand for."""

    is_typed = True

    def __init__(self, file: ColumnarSource) -> None:
        info_path = Path(file.label).with_name(store.INFO_FILE)
        try:
            info = store.TableInfo.model_validate_json(info_path.read_bytes())
        except (FileNotFoundError, ValidationError):
            raise GdlibError(
                f"{file.label} holds a split's rows, which need a valid {info_path} beside them. "
                "Run the split stage again."
            ) from None
        stored_names = {feature.name: feature.name for feature in info.features}
        stored_names[info.target] = store.TARGET
        quantities = [feature for feature in info.features if feature.type != "category"]
        self.parsed_types = {feature.name: feature.type for feature in quantities}
        self._levels = {f.name: strings(f.levels) for f in info.features if f.type == "category"}
        if info.labels:
            self._levels[info.target] = strings(_undo_relabel(info.labels, info.relabel))
        elif info.target_cells:
            self.parsed_types[info.target] = info.target_cells.type
        if info.weight:
            stored_names[info.weight.name] = store.WEIGHT
            self.parsed_types[info.weight.name] = info.weight.type
        super().__init__(file.label, list(stored_names))
        file_names = {stored: name for name, stored in file.stored_names.items()}
        if not file_names.keys() >= set(stored_names.values()):
            raise GdlibError(f"{file.label} does not match {info_path}. Run the split stage again.")
        self._file = file
        self._file_names = {name: file_names[stored] for name, stored in stored_names.items()}

    def _batches(self, names: Sequence[str], numbers: Collection[str]) -> Iterator[pa.RecordBatch]:
        for batch in self._file.batches([self._file_names[name] for name in names]):
            yield pa.record_batch(list(map(self._decode_column, names, batch.columns)), names)

    def _decode_column(self, name: str, column: pa.Array) -> pa.Array:
        if name not in self._levels:
            return column
        codes, levels = np.nan_to_num(floats(column), nan=-1).astype(np.int64), self._levels[name]
        with_missing = pa.concat_arrays([levels, strings([""])])
        return with_missing.take(arrow(np.where(codes < 0, len(levels), codes)))


def _undo_relabel(labels: list[str], relabel: dict[str, str]) -> list[str]:
    """Evaluation applies `relabel` again, so return a text that it maps to each label."""
    old_keys = set(map(level_key, relabel))
    originals = {level_key(new): old for old, new in relabel.items()}
    keys = map(level_key, labels)
    return [
        originals.get(key, label) if key in old_keys else label
        for key, label in zip(keys, labels, strict=True)
    ]
