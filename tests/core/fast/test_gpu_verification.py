"""A fast path that fails its first-use check is replaced by plain torch, with one warning."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import problem
from numpy.testing import assert_allclose
from solving import fit_sgd

from gdlib.core.data import design as design_module
from gdlib.core.data import sums
from gdlib.core.data.rows import make_rows
from gdlib.core.devices import resolve_device
from gdlib.core.fast.gpu import cuda_graphs, verification
from gdlib.core.losses.logistic import Logistic
from gdlib.core.losses.softmax import Softmax
from gdlib.core.losses.squared import Squared
from gdlib.core.settings import SgdSettings
from gdlib.core.solvers import sgd


def raise_compiler_error(*_, **__):
    raise RuntimeError("at 3:4\nFailed to find C compiler.")


@pytest.mark.parametrize(
    ("run_fast", "message"),
    [
        (lambda: [torch.tensor([1.0, 2.001])], "differs from torch by 1.0e-03"),
        (lambda: [torch.tensor([1.0, torch.nan])], "differs from torch by nan"),
        (raise_compiler_error, "RuntimeError: Failed to find C compiler."),
    ],
)
def test_a_failed_check_warns_once(run_fast, message, caplog, monkeypatch):
    monkeypatch.setattr(verification, "_results", {})
    for _ in range(2):
        assert not verification.verify_fast_path(
            "kernel", 0, run_fast, lambda: [torch.arange(1, 3)]
        )
    assert caplog.text.count(message) == 1


def test_a_check_on_non_finite_data_is_repeated(caplog, monkeypatch):
    monkeypatch.setattr(verification, "_results", {})
    for value in (torch.nan, 1.0):
        run_probe = [torch.tensor(value)].copy
        assert verification.verify_fast_path("kernel", 0, run_probe, run_probe) == (value == 1)
    assert not caplog.text


def test_sums_and_sgd_fall_back_when_no_kernel_compiles(pretend, caplog, monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setattr(triton.JITFunction, "__getitem__", raise_compiler_error)
    monkeypatch.setattr(design_module, "_MIN_TRITON_ENTRIES", 0)
    monkeypatch.setattr(design_module.Design, "block_rows", lambda *_: 70)
    monkeypatch.setattr(sgd, "_WORTH_SPEEDING_UP", 0)
    plain = make_rows(*problem(), weights=1 + np.arange(300) % 2, device=resolve_device("cuda"))
    plain = plain.with_folds(np.arange(300) % 3, 1 - np.eye(3), np.eye(3))
    coef, loss = plain.y.new_full((3, 1, 6), 0.1), Logistic()

    def compute_results(rows):
        weights = fit_sgd(rows, loss, 1.0, SgdSettings(2)).weights
        gradient_and_moments = *sums.loss_and_gradient(rows, loss, coef), *sums.moments(rows)
        return weights, *gradient_and_moments, sums.hessian(rows, loss, coef)

    actual = compute_results(replace(plain, design=replace(plain.design, supports_triton=True)))
    for result, expected in zip(actual, compute_results(plain), strict=True):
        assert_allclose(result.cpu(), expected.cpu(), rtol=1e-11, atol=1e-12)
    for name in ("gradient", "score", "product", "Gram", "SGD"):
        assert f"{name} kernel failed its check" in caplog.text


def test_a_graph_that_replays_nothing_is_not_used(pretend, caplog, monkeypatch):
    rows = make_rows(*problem(), device=resolve_device("cuda"))
    expected = fit_sgd(rows, Logistic(), 1.0, SgdSettings(2, batch_size=5))
    monkeypatch.setattr(sgd, "_WORTH_SPEEDING_UP", 0)
    monkeypatch.setattr(cuda_graphs, "record_graph", lambda _: lambda *_: None)
    actual = fit_sgd(rows, Logistic(), 1.0, SgdSettings(2, batch_size=5))
    assert "CUDA graph failed its check" in caplog.text
    assert torch.equal(actual.weights, expected.weights)


@pytest.mark.parametrize(("classes", "loss"), [(0, Squared()), (2, Logistic()), (3, Softmax(3))])
@pytest.mark.parametrize("row_count", [160, 353])
@pytest.mark.parametrize(
    "device", ["pretend", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)
def test_graph_epochs_take_the_steps_by_hand(classes, loss, row_count, device, monkeypatch):
    weights, settings = 1 + np.arange(row_count) % 2, SgdSettings(3, batch_size=5)
    rows = make_rows(*problem(row_count, 4, classes), weights=weights, device=device)
    rows = replace(rows, design=replace(rows.design, supports_triton=False))
    expected = fit_sgd(rows, loss, 1.0, settings)
    monkeypatch.setattr(sgd, "_WORTH_SPEEDING_UP", 0)
    monkeypatch.setattr(verification, "_results", {})
    actual = fit_sgd(rows, loss, 1.0, settings)
    checks = [(name, passed) for (name, _), passed in verification._results.items()]
    assert checks == [("CUDA graph", True)]
    assert_allclose(actual.weights.cpu(), expected.weights.cpu(), rtol=1e-12)
    assert_allclose(actual.history, expected.history, rtol=1e-12)
