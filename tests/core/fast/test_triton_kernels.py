"""The Triton kernels give plain torch's results on the CPU, and the same bits on every run.

The tests that take `kernel_device` run on a GPU, and under Triton's interpreter. The interpreter is
chosen when Triton is imported, so `test_kernels_under_the_interpreter` starts a new process.
"""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from members import LOSSES, name_of, targets_near
from numpy.testing import assert_allclose
from solving import fit_sgd

from gdlib.core.data import design as design_module
from gdlib.core.data import fused, sums
from gdlib.core.data.rows import make_rows
from gdlib.core.devices import CPU, resolve_device
from gdlib.core.fast.gpu import verification
from gdlib.core.fit import Fitter
from gdlib.core.losses.logistic import Logistic
from gdlib.core.losses.poisson import Poisson
from gdlib.core.losses.softmax import Softmax
from gdlib.core.losses.squared import Squared
from gdlib.core.losses.tweedie import Tweedie
from gdlib.core.settings import SgdSettings
from gdlib.core.solvers import sgd

pytest.importorskip("triton")

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
ROW_COUNT = 141 if IS_INTERPRETED else 70_001
ALL_LOSSES = [*LOSSES, Tweedie(power=1.2)]
LAYOUTS = {
    "float32": lambda X: X.float(),
    "float64": lambda X: X,
    "column-major": lambda X: X.float().T.contiguous().T,
    "strided": lambda X: X.float().repeat_interleave(2, 0).repeat(1, 2)[::2, : X.shape[1]],
}


@pytest.fixture(params=["cpu" if IS_INTERPRETED else pytest.param("cuda", marks=pytest.mark.gpu)])
def kernel_device(request, monkeypatch):
    """The device on which the kernels take every X. A fallback to torch fails the test."""
    monkeypatch.setattr(design_module, "_MIN_TRITON_ENTRIES", 0)
    monkeypatch.setattr(fused, "PROBE_ROWS", 20)
    monkeypatch.setattr(verification, "_results", {})
    yield resolve_device(request.param)
    assert verification._results
    assert all(verification._results.values())


def make_row_pair(device, loss, width=12, fold_count=0, layout="float32", is_plain=False):
    """Return the same rows for the kernels on `device`, and for torch on the CPU.

    Unless `is_plain`, they have weights, an intercept, and columns far from 0.
    """
    random = np.random.default_rng(width)
    X = torch.tensor(random.standard_normal((ROW_COUNT, width)))
    scores = X @ torch.tensor(random.standard_normal((width, loss.outputs))) / width**0.5
    y = targets_near(loss, scores, random)
    if isinstance(loss, Poisson | Tweedie):
        y[::4] = 0
    X = (X + (0 if is_plain else 1000)).float().double()
    weights, cells = None if is_plain else np.arange(ROW_COUNT) % 3 / 2, random.random(ROW_COUNT)
    pair = []
    for target in (device, CPU):
        rows = make_rows(X, y, weights=weights, intercept=not is_plain, device=target)
        dense, is_kernel = LAYOUTS[layout](X.to(target)), not pair
        design = replace(rows.design, dense=dense, compiled=False, supports_triton=is_kernel)
        rows = replace(rows, design=design)
        if fold_count:
            test = np.eye(fold_count)
            rows = rows.with_folds((cells * fold_count).astype(int), 1 - test, test)
        pair.append(rows)
    return pair


def make_coef(rows, loss):
    shape = rows.problems, loss.outputs, rows.design.width
    values = np.random.default_rng(0).standard_normal(shape) / shape[-1] ** 0.5
    return rows.y.new_tensor(values)


def assert_sums_match(compute, rows, reference_rows, tolerance=1e-12):
    """`compute(rows)` returns tensors."""
    results = zip(compute(rows), compute(rows), compute(reference_rows), strict=True)
    for actual, repeated, expected in results:
        assert_allclose(actual.cpu(), expected, 0, tolerance * float(expected.abs().max()))
        assert torch.equal(actual, repeated)


def assert_gradients_match(loss, pair):
    assert_sums_match(lambda rows: sums.loss_and_gradient(rows, loss, make_coef(rows, loss)), *pair)


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=name_of)
@pytest.mark.parametrize("fold_count", [0, 5])
def test_gradient_of_every_loss(loss, fold_count, kernel_device):
    assert_gradients_match(loss, make_row_pair(kernel_device, loss, fold_count=fold_count))
    assert [name for name, _ in verification._results] == ["gradient kernel"]


@pytest.mark.parametrize(
    ("width", "layout", "is_plain"),
    [
        (1, "float64", False),
        (37, "column-major", False),
        (64, "float32", True),
        (100, "float32", False),
        (130, "strided", False),
        (300, "float64", True),
    ],
)
@pytest.mark.parametrize("fold_count", [0, 9])
def test_every_sum_for_any_layout(width, layout, is_plain, fold_count, kernel_device):
    loss = Logistic()
    pair = make_row_pair(kernel_device, loss, width, fold_count, layout, is_plain)

    def compute_sums(rows):
        coef = make_coef(rows, loss)
        results = [*sums.loss_and_gradient(rows, loss, coef), *sums.moments(rows)]
        if fold_count:
            return [
                *results,
                sums.held_out_means(rows, coef * coef.new_ones(40, 1, 1, 1), loss.value),
            ]
        return [*results, sums.hessian(rows, loss, coef)]

    assert_sums_match(compute_sums, *pair)


@pytest.mark.parametrize("class_count", [10, 20])
def test_gradient_of_many_classes(class_count, kernel_device):
    loss = Softmax(class_count)
    assert_gradients_match(loss, make_row_pair(kernel_device, loss, fold_count=2))


def test_hessians_over_several_blocks(kernel_device, monkeypatch):
    monkeypatch.setattr(fused, "_BLOCK_CELLS", 3 * ROW_COUNT)
    loss = Softmax(3)

    def compute_hessians(rows):
        coef = make_coef(rows, loss)
        return sums.coupled_hessian(rows, loss, coef), sums.hessian(rows, loss, coef, by_class=True)

    assert_sums_match(compute_hessians, *make_row_pair(kernel_device, loss, fold_count=2))


@pytest.mark.parametrize("fold_count", [0, 3])
def test_overflow_in_a_row_of_weight_zero_is_ignored(fold_count, kernel_device):
    pair = make_row_pair(kernel_device, Poisson(), fold_count=fold_count)
    for rows in pair:
        rows.design.dense[102, 0], rows.design.dense[105, 0] = 1e6, -1e6
    assert_gradients_match(Poisson(), pair)


@pytest.mark.parametrize("fold_count", [0, 3])
def test_nan_in_x_reaches_the_gradient(fold_count, kernel_device):
    rows, _ = make_row_pair(kernel_device, Logistic(), fold_count=fold_count)
    rows.design.dense[-1, 0] = torch.nan
    _, gradient = sums.loss_and_gradient(rows, Logistic(), make_coef(rows, Logistic()))
    assert gradient.flatten(1).isnan().any(1).all()


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=name_of)
def test_fits_and_sweeps_end_at_the_float64_optimum(loss, kernel_device):
    results = []
    for rows in make_row_pair(kernel_device, loss, width=4, fold_count=2):
        fitter = Fitter(rows, loss)
        path = fitter.path([30.0, 1.0])
        solution = fitter.fit(1.0, path[1])
        results.append((solution.weights.cpu(), solution.intercept.cpu(), fitter.fold_scores(path)))
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("loss", "width", "batch_size", "is_plain"),
    [
        *((loss, 12, 50, False) for loss in ALL_LOSSES if loss.outputs == 1),
        (Logistic(), 100, 100, False),
        (Squared(), 3, 7, True),
    ],
)
def test_sgd_kernel_takes_the_steps_by_hand(
    loss, width, batch_size, is_plain, kernel_device, monkeypatch
):
    pair = make_row_pair(kernel_device, loss, width, is_plain=is_plain)
    rows, reference_rows = (rows.take(torch.arange(141)) for rows in pair)
    settings = SgdSettings(3, batch_size=batch_size)
    expected = fit_sgd(reference_rows, loss, 1.0, settings)
    monkeypatch.setattr(sgd, "_WORTH_SPEEDING_UP", 0)
    actual = fit_sgd(rows, loss, 1.0, settings)
    assert "SGD kernel" in [name for name, _ in verification._results]
    assert_allclose(actual.weights.cpu(), expected.weights, rtol=1e-10)
    assert_allclose(actual.intercept.cpu(), expected.intercept, rtol=1e-10)
    assert_allclose(actual.history, expected.history, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.skipif(IS_INTERPRETED, reason="this is the process that it starts")
def test_kernels_under_the_interpreter(run):
    command = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__
    assert " passed, 1 skipped" in run(*command, TRITON_INTERPRET="1")
