"""Each row's leave-one-out prediction by ridge, for scorers and `cv_results_`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, RegressorMixin

from gdlib.core.fit import Fitter
from gdlib.core.solvers import spectral

_HELD_CELLS = 1 << 23  # residuals that one pass over X makes: 64 MB


def residuals(fitter: Fitter, alphas: np.ndarray) -> Iterator[np.ndarray]:
    """For each penalty, (n, k): y less the prediction of a fit of all the other rows."""
    rows, found = fitter.rows, fitter.spectrum
    for some in rows.y.new_tensor(alphas).split(max(_HELD_CELLS // rows.y.numel(), 1)):
        blocks = [errors.cpu() for errors, _ in spectral.leave_one_out_errors(rows, found, some)]
        yield from torch.cat(blocks).transpose(0, 1).contiguous().numpy()


class Predicted(RegressorMixin, BaseEstimator):
    """A scorer wants an estimator and X. Give it this, and predictions as X."""

    def predict(self, X: Any) -> Any:
        return X
