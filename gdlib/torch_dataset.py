"""A prepared table as a torch `Dataset`, for people with their own training loop."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from gdlib.errors import GdlibError
from gdlib.steps.stored import prepared
from gdlib.tables.store import Part, SplitTable
from gdlib.terms.encoding import Encoding


class TableDataset(Dataset[tuple[Tensor, Tensor]]):
    """The rows of data set `name`, standardized as they are read with the training statistics.

    An item is (x, y): x has a value for each of `terms`; y is the target, or its position in
    `labels`. Rows stay on disk, so the table may be larger than memory.
    """

    def __init__(
        self,
        name: str,
        part: Part = "train",
        project: str | os.PathLike[str] = ".",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        if part not in ("train", "test"):
            raise GdlibError(f"part must be train or test, not {part!r}.")
        self._name, self._part, self._dtype = name, part, dtype
        self._project = Path(project).resolve()
        table, encoding = self._prepared
        self.terms, self.labels = encoding.terms, table.info.labels
        self._rows = table.info.train_rows if part == "train" else table.info.test_rows

    @cached_property
    def _prepared(self) -> tuple[SplitTable, Encoding]:
        return prepared(self._name, self._project)

    def __getstate__(self) -> dict[str, Any]:
        """A loader's worker maps the files afresh, rather than receiving a copy of them."""
        return {key: value for key, value in vars(self).items() if key != "_prepared"}

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        table, encoding = self._prepared
        rows, order = np.unique([range(len(self))[index] for index in indices], return_inverse=True)
        batch = table.gathered(self._part, rows)
        X: Any = encoding.encode(batch.columns, len(batch)).matrix()
        x = X if isinstance(X, np.ndarray) else X.toarray()
        pairs = (torch.tensor(part[order], dtype=self._dtype) for part in (x, batch.y))
        return list(zip(*pairs, strict=True))
