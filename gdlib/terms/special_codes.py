"""A term for each special code of a number, such as -999 for "not asked"."""

from typing import cast

import numpy as np

from gdlib.tables.missing_codes import match_code
from gdlib.tables.store import Columns
from gdlib.terms.base import DenseTerms, Share, Term
from gdlib.terms.expressions import Points


class CodeIndicators(DenseTerms):
    """The number's own term treats these rows as missing, and each indicator adds to that."""

    codes: list[float]
    shares: list[Share]

    def terms(self) -> list[Term]:
        pairs = zip(self.codes, self.shares, strict=True)
        return [Term(f"{self.name} (code {code:.15g})", share=share) for code, share in pairs]

    def fill(self, out: np.ndarray, columns: Columns, centre: bool) -> None:
        for row, code in zip(out, self.codes, strict=True):
            row[:] = match_code(cast(np.ndarray, columns[self.name]), code)

    def expression(self, weights: np.ndarray) -> Points:
        return Points(self.name, self.codes, weights.tolist())
