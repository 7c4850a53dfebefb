"""One contract for every kind of storage, in torch and compiled: each sum equals plain NumPy's."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
import torch

from gdlib.core.data import design as design_module
from gdlib.core.data import sparse as sparse_module
from gdlib.core.data import sums
from gdlib.core.data.rows import make_rows
from gdlib.core.data.sparse import Sparse
from gdlib.core.devices import as_tensor
from gdlib.core.losses.logistic import Logistic
from gdlib.core.losses.softmax import Softmax
from gdlib.core.losses.squared import Squared

ROWS, FOLDS = 1100, 3
KINDS = ["dense", "float32", "column-major", "strided", "mapped", "categories", "sparse", "mixed"]


def stored(kind, tmp_path):
    """The dense part, the sparse part, and the whole as one array."""
    random = np.random.default_rng(0)
    dense = random.standard_normal((ROWS, 0 if kind == "sparse" else 6)) + 3
    if kind == "float32":
        dense = dense.astype(np.float32)
    elif kind == "column-major":
        dense = np.asfortranarray(dense)
    elif kind == "strided":
        dense = np.repeat(dense, 2, 1)[:, ::2]
    elif kind == "mapped":
        np.save(tmp_path / "X.npy", dense)
        dense = np.load(tmp_path / "X.npy", mmap_mode="r")
    if kind not in ("categories", "sparse", "mixed"):
        return dense, None, dense.astype(np.float64)
    matrix = scipy.sparse.random_array((ROWS, 9), density=0.3, format="csr", rng=random)
    matrix.sort_indices()
    if kind == "categories":
        matrix.data[:] = 1
    values = None if kind == "categories" else torch.tensor(matrix.data)
    sparse = Sparse(
        torch.tensor(matrix.indptr).long(), torch.tensor(matrix.indices).int(), values, 9, 9
    )
    return dense, sparse, np.hstack([dense, matrix.toarray()])


@pytest.fixture(params=["torch", "scipy", "compiled"])
def engine(request, device, monkeypatch):
    if request.param != "torch" and device.type != "cpu":
        pytest.skip("for the CPU only")
    monkeypatch.setattr(sparse_module, "_SCIPY_FROM", 0 if request.param == "scipy" else 10**9)
    monkeypatch.setattr(design_module.Design, "block_rows", lambda *_: 400)
    monkeypatch.setattr(sums, "_SORTED_ROWS", 700)
    return request.param


def build(kind, loss, intercept, engine, device, tmp_path):
    dense, sparse, X = stored(kind, tmp_path)
    random = np.random.default_rng(1)
    y = (
        random.standard_normal((ROWS, loss.outputs))
        if loss.is_quadratic
        else random.integers(max(loss.outputs, 2), size=ROWS)
    )
    weights, cell = random.random(ROWS), random.integers(FOLDS, size=ROWS)
    rows = make_rows(dense, y, sparse=sparse, weights=weights, intercept=intercept, device=device)
    design = replace(rows.design, dense=as_tensor(dense), compiled=engine == "compiled").resident()
    rows = replace(rows, design=design).with_folds(cell, 1 - np.eye(FOLDS), np.eye(FOLDS))
    X[:, : dense.shape[1]] -= design.shift.cpu().numpy()
    X = np.hstack([np.ones((ROWS, int(intercept))), X])
    coefficients = torch.tensor(0.3 * random.standard_normal((FOLDS, loss.outputs, X.shape[1])))
    return (
        rows,
        torch.tensor(X),
        torch.tensor(weights[:, None] * (cell[:, None] != range(FOLDS))),
        coefficients,
    )


def close(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-11, atol=1e-10)


CASES = [(kind, Logistic(), True) for kind in KINDS]
CASES += [("mixed", Softmax(3), True), ("dense", Squared(2), False), ("sparse", Logistic(), False)]


@pytest.mark.parametrize(("kind", "loss", "intercept"), CASES)
@pytest.mark.slow
def test_every_sum(kind, loss, intercept, engine, device, tmp_path):
    rows, X, weights, coefficients = build(kind, loss, intercept, engine, device, tmp_path)
    z, y, there = (
        torch.einsum("nq,bkq->nbk", X, coefficients),
        rows.y.cpu()[:, None],
        coefficients.to(device),
    )

    value, gradient = sums.loss_and_gradient(rows, loss, there)
    close(value, (weights * loss.of_rows(z, y)).sum(0))
    close(gradient, torch.einsum("nb,nbk,nq->bkq", weights, loss.derivative(z, y), X))

    hessian = torch.einsum("nb,ni,nj->bij", weights * loss.curvature(z, y)[..., 0], X, X)
    close(sums.hessian(rows, loss, there), hessian)
    close(
        sums.hessian_diagonal(rows, loss, there)[0].flatten(0, 1),
        sums.hessian(rows, loss, there, by_class=loss.is_coupled).diagonal(dim1=1, dim2=2).cpu(),
    )

    gram, cross = sums.moments(rows)
    close(gram, torch.einsum("nb,ni,nj->bij", weights, X, X))
    close(cross, torch.einsum("nb,nk,nq->bkq", weights, y[:, 0], X))
    factor = sums.triangular_factor(rows)
    close(factor.mT @ factor, gram.cpu())

    held_out = rows.weights.cpu()[:, None] - weights
    close(
        sums.held_out_means(rows, there[None], loss.of_rows)[0],
        (held_out * loss.of_rows(z, y)).sum(0) / held_out.sum(0),
    )

    chosen = torch.tensor([7, 1099, 7, 0])
    close(rows.take(chosen).design.block().densified(), X[chosen])


def test_coupled_hessian_matches_autograd_where_gradients_point(engine, device, tmp_path):
    loss = Softmax(3)
    rows, X, weights, coefficients = build("mixed", loss, True, engine, device, tmp_path)

    def total(w):
        return weights[:, 0] @ loss.of_rows((X @ w.T)[:, None], rows.y.cpu()[:, None])[:, 0]

    direction = coefficients[1] - coefficients[1].mean(0)
    _, expected = torch.autograd.functional.hvp(total, coefficients[0], direction)
    hessian = sums.coupled_hessian(rows, loss, coefficients.to(device))[0].cpu()
    close(hessian @ direction.flatten(), expected.flatten())
