"""Integer codes for the values of a column that identifies subjects."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from gdlib.tables.cells import distinct
from gdlib.tables.levels import level_key, missing_keys, without_full_stop

_LEADING_ZEROS = re.compile(r"^0+(?=\d+$)")


class GroupEncoder:
    """Spellings that a spreadsheet could have made of one id, such as 007 and 7, share a code."""

    def __init__(self, missing_marks: Collection[str]) -> None:
        self._missing_keys = missing_keys(missing_marks, na_is_missing=False)
        self._codes: dict[str, int] = {}

    def encode(self, column: pa.Array) -> np.ndarray:
        """float64 codes in order of first appearance; NaN where the value is missing."""
        cells = distinct(column)
        return np.array(list(map(self._encode_text, cells.texts.to_pylist())), float)[cells.index]

    def _encode_text(self, text: str) -> float:
        key = level_key(text)
        if key in self._missing_keys:
            return np.nan
        key = _LEADING_ZEROS.sub("", without_full_stop(key, False))
        return self._codes.setdefault(key, len(self._codes))
