"""SciPy's sparse matrices, whose indices neither SciPy's loops nor ours check as they go."""

from typing import Any

import numpy as np
import scipy.sparse

from gdlib.core.data.sparse import Sparse
from gdlib.core.devices import as_tensor
from gdlib.errors import GdlibError


def checked(matrix: Any) -> Any:
    """A sound matrix of the same values. The caller's is not changed, nor copied if it is CSR."""
    try:
        return _rebuilt(matrix)
    except (ValueError, TypeError, OverflowError) as error:
        raise GdlibError(f"X is not a valid {matrix.format.upper()} matrix: {error}.") from None


def _rebuilt(matrix: Any) -> Any:
    """Constructors check the parts, which may have been changed since the matrix was made."""
    kind, shape = type(matrix), matrix.shape
    if matrix.format == "coo":
        return kind((matrix.data, matrix.coords), shape)
    if matrix.format == "dia":
        return kind((matrix.data, matrix.offsets), shape)
    if matrix.format == "dok":
        return matrix.tocoo()
    if matrix.format == "lil":
        lengths = list(map(len, matrix.rows))
        if len(lengths) != shape[0] or lengths != list(map(len, matrix.data)):
            raise ValueError("its lists of columns and of values differ in length")
        return _rebuilt(matrix.tocsr())
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # SciPy misses it if the last is 0
        raise ValueError("indptr must be a non-decreasing sequence")
    compressed = kind((matrix.data, matrix.indices, matrix.indptr), shape)
    compressed.check_format(full_check=True)
    return compressed


def columns_of(matrix: scipy.sparse.csr_array) -> Sparse:
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    starts, columns, values = map(as_tensor, (matrix.indptr, matrix.indices, matrix.data))
    longest = int(np.diff(matrix.indptr).max())
    return Sparse(starts.long(), columns.int(), values.double(), matrix.shape[1], longest)
