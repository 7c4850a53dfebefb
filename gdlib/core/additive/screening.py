"""Which pairs of columns could explain the residuals, judged from small 2-D histograms."""

import numpy as np

from gdlib.core.additive.axes import Axis
from gdlib.core.additive.backfitting import Backfitting
from gdlib.core.data.grids import padded
from gdlib.core.fast import grid_kernels

_SIDE = 8  # nodes
# A pair's variance is tried at these multiples of the least that its rows could notice.
_VARIANCES = 4.0 ** np.arange(7)
_MOST_CELLS = 1 << 22  # at a time


class Screen:
    def __init__(self, axes: list[Axis]) -> None:
        self._nodes = np.empty((len(axes), len(axes[0].positions)), np.uint8)
        # Each axis's shapes, uncorrelated over the rows, and as large as they are expected to be.
        self._shapes = np.zeros((len(axes), _SIDE, _SIDE - 1))
        for nodes, shapes, fine in zip(self._nodes, self._shapes, axes, strict=True):
            axis = fine.coarser(_SIDE - 1)
            nodes[:], features = axis.positions.round(), axis.rough
            turned = features @ np.linalg.svd(features * axis.shares[:, None] ** 0.5, False)[2].T
            shapes[: axis.size, : turned.shape[1]] = turned[:, : _SIDE - 1]

    def gains(self, fit: Backfitting, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's gain in the log of the evidence, and its best variance; both (pairs, L)."""
        count, amounts = len(fit.problems), []
        for working in map(fit.working, range(fit.loss.outputs)):
            both = np.hstack([working.residuals[:, :count], working.weights[:, :count]])
            amounts.append(padded(both / np.tile(fit.dispersions, 2)))
        pieces = -(-len(pairs) * _SIDE**2 * count * len(amounts) // _MOST_CELLS)
        found = [self._gains(amounts, count, some) for some in np.array_split(pairs, pieces)]
        gains, variances = np.concatenate(found, 1)
        return gains, variances

    def _gains(self, amounts: list[np.ndarray], count: int, pairs: np.ndarray) -> np.ndarray:
        """Each product of two shapes is taken as a weight that is estimated on its own."""
        first, second = self._shapes[pairs[:, 0], None].mT, self._shapes[pairs[:, 1], None]
        slopes, curvatures = [], []
        for own in amounts:
            flat = np.zeros((len(pairs) * _SIDE**2, own.shape[1]))
            grid_kernels.add_histograms(flat, self._nodes, pairs, _SIDE, own)
            cells = np.moveaxis(flat.reshape(len(pairs), _SIDE, _SIDE, -1), -1, 1).copy()
            slopes.append(first @ cells[:, :count] @ second)
            curvatures.append(first**2 @ cells[:, count : 2 * count] @ second**2)
        slope, curvature = (
            np.concatenate(each, -1).reshape(len(pairs), count, -1) for each in (slopes, curvatures)
        )
        unit = 1 / (curvature.max(-1, keepdims=True) + 1e-100)
        square, known = ((each * unit).astype(np.float32) for each in (slope**2, curvature))
        gains = np.array(
            [
                (square * v / (1 + v * known) - np.log1p(v * known)).sum(-1) / 2
                for v in _VARIANCES.tolist()
            ]
        )
        return np.array([gains.max(0), _VARIANCES[gains.argmax(0)] * unit[..., 0]])
