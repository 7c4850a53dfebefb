"""The compiled loops over grids, against torch and against B spelt out."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from gdlib.core.additive.axes import Axis
from gdlib.core.additive.grid import Grid
from gdlib.core.data.grids import Grids, layout_of

SIZES, AXES = [5, 3, 4], [[0], [1], [0, 2], [2, 1]]
RANDOM = np.random.default_rng(0)
POSITIONS = RANDOM.uniform(0, 1, (40, 3)) * (np.array(SIZES) - 1)
POSITIONS[:15], POSITIONS[0] = POSITIONS[:15].round(), np.array(SIZES) - 1


def interpolation(axes):
    hats = [(1 - np.abs(POSITIONS[:, [n]] - np.arange(SIZES[n]))).clip(0) for n in axes]
    return hats[0] if len(hats) == 1 else np.einsum("ni,nj->nij", *hats).reshape(40, -1)


@pytest.mark.parametrize("compiled", [True, False])
def test_products_and_columns(compiled):
    bases = [RANDOM.standard_normal((interpolation(axes).shape[1], 3)) for axes in AXES]
    X = np.hstack([interpolation(axes) @ basis for axes, basis in zip(AXES, bases, strict=True)])
    grids, positions = (
        Grids(layout_of(AXES, SIZES), list(map(torch.tensor, bases))),
        torch.tensor(POSITIONS),
    )
    out = torch.empty(X.shape, dtype=torch.float64)
    grids.fill(out, positions, compiled)
    assert_allclose(out, X, atol=1e-12)
    assert_allclose(grids.times(positions, out[:5].T, compiled), X @ X[:5].T, atol=1e-12)
    assert_allclose(
        grids.transposed_times(positions, out[:, :5], compiled), X.T @ X[:, :5], atol=1e-12
    )


@pytest.mark.parametrize("axes", AXES)
def test_the_search_s_gram_matrix(axes):
    weights, B = RANDOM.random(40), interpolation(axes)
    grid = Grid(*(Axis(POSITIONS[:, n].copy(), SIZES[n]) for n in axes))
    assert_allclose(grid.one_gram(weights), B.T * weights @ B, atol=1e-12)
