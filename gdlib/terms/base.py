"""What a kind of term is. One instance stands for all the terms that it makes of its column."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, NamedTuple, Self, cast

import numpy as np
from pydantic import Field

from gdlib.tables.reading import Stored
from gdlib.tables.store import Columns, SplitTable
from gdlib.terms.expressions import Grid, Line, Points

Share = Annotated[float, Field(ge=0, le=1)]


class Term(NamedTuple):
    """One coefficient's column of X."""

    name: str
    mean: float = 0.0  # what centring takes from it
    deviation: float = 1.0  # what standardizing divides it by
    share: float = np.nan  # of the training rows in which it is 1, if it is 0 or 1
    level: str = ""  # if it is one of a set of which each row has exactly one


class Entries(NamedTuple):
    """Some rows of a sparse matrix."""

    lengths: np.ndarray  # how many entries each row has
    columns: np.ndarray
    values: np.ndarray


class Terms(Stored, ABC):
    name: str  # of the column

    @classmethod
    def learn(cls, table: SplitTable) -> Iterator[Self | tuple[str, str]]:
        """From the training rows: for each column of this kind, its terms or why it has none."""
        return iter(())

    @abstractmethod
    def terms(self) -> list[Term]: ...

    @abstractmethod
    def scores(self, columns: Columns, marks: list[str], weights: np.ndarray) -> np.ndarray:
        """Its centred terms times `weights` (terms, k). `marks` mean a missing value."""

    @abstractmethod
    def expression(self, weights: np.ndarray) -> Line | Grid | Points:
        """What `scores` computes, for the exports."""

    @cached_property
    def centre(self) -> np.ndarray:
        """The centred terms' means over the training rows."""
        return np.nan_to_num([term.share for term in self.terms()])

    def reference_term(self, penalised: bool) -> int | None:
        """Of levels, the one that the others are measured against."""
        return None

    def decision(self) -> tuple[str, str] | None:
        """The column's type and a remark, for a person; None if other terms speak for it."""
        return None


class DenseTerms(Terms):
    @abstractmethod
    def fill(self, out: np.ndarray, columns: Columns, centre: bool) -> None:
        """Write the terms' values into `out` (terms, rows), less their means if `centre`."""

    def scores(self, columns: Columns, marks: list[str], weights: np.ndarray) -> np.ndarray:
        values = np.empty((len(weights), len(cast(np.ndarray, columns[self.name]))))
        self.fill(values, columns, centre=True)
        return np.einsum("jn,jk->nk", values, weights)


class SparseTerms(Terms):
    @abstractmethod
    def entries(self, columns: Columns, marks: list[str]) -> Entries:
        """`marks` are the user's marks of a missing value."""

    @abstractmethod
    def most_entries(self, rows: int, max_rare_rows: int) -> int:
        """In `rows` training rows, of which at most `max_rare_rows` have no term."""
