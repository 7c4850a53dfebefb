"""The GPU path matches the CPU's, on a pretend card everywhere and on a real one if there is."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import customers, frame, problem
from numpy.testing import assert_allclose
from solving import fit_exact, fit_sgd

import gdlib
from gdlib.core import cluster, devices
from gdlib.core.data import design as design_module
from gdlib.core.data import sparse as sparse_module
from gdlib.core.data import sums
from gdlib.core.data.rows import make_rows
from gdlib.core.data.sparse import Sparse
from gdlib.core.devices import resolve_device
from gdlib.core.fit import Fitter
from gdlib.core.losses.logistic import Logistic
from gdlib.core.losses.softmax import Softmax
from gdlib.core.losses.squared import Squared
from gdlib.core.penalties.elastic_net import ElasticNet
from gdlib.core.penalties.l2 import L2
from gdlib.core.settings import Method, SgdSettings
from gdlib.core.solvers import ladder, sgd_epochs
from gdlib.core.solvers.curvature import Curvature
from gdlib.core.solvers.exact import Walker
from gdlib.core.solvers.inference import standard_errors
from gdlib.core.solvers.objective import Objective
from gdlib.core.solvers.quasi_newton import descend
from gdlib.core.solvers.stopping import Goal
from gdlib.errors import FitError, GdlibError

LOSSES = {0: Squared(), 2: Logistic(), 3: Softmax(3)}
CARDS = ["pretend", pytest.param("cuda", marks=pytest.mark.gpu)]


def in_torch(rows):
    return replace(rows, design=replace(rows.design, compiled=False))


def everything(kind, classes, device):
    """Runs every solver, and returns their answers."""
    shape = {"wide": (30, 310), "sampled": (120_000, 9)}.get(kind, (400, 4))
    X, y = problem(*shape, classes)
    count, loss, sparse = len(y), LOSSES[classes], None
    if kind == "categories":
        sparse = Sparse(
            torch.from_numpy(np.arange(count + 1)),
            torch.from_numpy(np.arange(count, dtype=np.int32) % 5),
            None,
            5,
            1,
        )
    rows = in_torch(make_rows(X, y, sparse=sparse, weights=1 + np.arange(count) % 2, device=device))
    alphas = [10.0, 1.0]
    sweep = Fitter(
        rows.with_folds(np.arange(count) % 3, 1 - np.eye(3), np.eye(3)),
        loss,
        Method(tolerance=1e-9),
    )
    found = [fit_exact(rows, loss, 1.0).weights, sweep.restore(sweep.path(alphas))[0]]
    net = Fitter(sweep._given, loss, Method(tolerance=1e-9), ElasticNet())
    found += [net.fit(3.0).weights, net.restore(net.path(alphas))[0]]
    if kind != "wide":
        unpenalised = fit_exact(rows, loss, 0.0)
        errors = standard_errors(
            rows,
            loss,
            unpenalised,
            torch.zeros_like(unpenalised.weights[0]),
            not classes,
            1.5 * count,
        )
        found += [unpenalised.weights] + ([errors.weights] if errors else [])
    if not classes:
        found.append(Fitter(rows, loss).leave_one_out(alphas)[0])
    for gradient, optimizer in (("manual", "sgd"), ("module", "adam")):
        settings = SgdSettings(2, batch_size=count // 7, gradient=gradient, optimizer=optimizer)
        found.append(fit_sgd(rows, loss, 1.0, settings).weights)
    return [each if isinstance(each, np.ndarray) else each.cpu().numpy() for each in found]


each_problem = pytest.mark.parametrize(
    ("kind", "classes"),
    [
        pytest.param(
            kind, classes, marks=[] if (kind, classes) == ("dense", 2) else pytest.mark.slow
        )
        for kind in ("dense", "categories", "wide", "sampled")
        for classes in LOSSES
    ],
)


@each_problem
def test_no_tensor_is_made_without_a_device(kind, classes):
    expected = everything(kind, classes, torch.device("cpu"))
    with torch.device("meta"):
        found = everything(kind, classes, torch.device("cpu"))
    for pair in zip(found, expected, strict=True):
        assert_allclose(*pair, atol=1e-12)


@each_problem
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("device", CARDS, indirect=True)
def test_the_card_matches_the_cpu_and_repeats(kind, classes, streamed, device, monkeypatch):
    if streamed:
        monkeypatch.setattr(design_module, "free_bytes", lambda _: 0)
        monkeypatch.setitem(design_module._BLOCK_CELLS, "cuda", 1 << 16)
    first, again = (everything(kind, classes, device) for _ in range(2))
    for mine, repeat, expected in zip(
        first, again, everything(kind, classes, torch.device("cpu")), strict=True
    ):
        assert_allclose(mine, expected, atol=1e-6 * np.abs(expected).max())
        assert (mine == repeat).all()


@pytest.mark.slow
@pytest.mark.parametrize("device", CARDS, indirect=True)
@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("churn", {"threshold": "f1", "class_weight": "balanced"}),
        ("churn", {"lambda_": 1, "solver": "sgd"}),
        ("spend", {"cv": "loo"}),
        ("city", {"lambda_": 0}),
    ],
)
def test_a_table_gives_the_same_model_on_a_card(target, settings, device):
    table = customers().assign(twice=lambda table: 2 * table.age)
    found, expected = (
        gdlib.fit(table, target, device=name, **settings) for name in ("cuda", "cpu")
    )
    assert_allclose(found.weights, expected.weights, rtol=1e-6, atol=1e-10)
    assert (found.penalty, found.threshold) == (expected.penalty, expected.threshold)


@pytest.mark.parametrize("device", CARDS, indirect=True)
@pytest.mark.parametrize("kind", ["LogisticRegression", "LogisticRegressionCV", "Ridge", "RidgeCV"])
def test_estimators_take_tensors_on_a_card(kind, device):
    X, y = problem()
    there, estimator = torch.tensor(X).to(device), getattr(gdlib, kind)
    found = estimator().fit(there, torch.tensor(y).to(device)).predict(there)
    assert_allclose(found, estimator(device="cpu").fit(X, y).predict(X), atol=1e-8)


def test_the_host_waits_for_no_block_and_no_batch(pretend, monkeypatch):
    def waits(block_rows, batch_size):
        monkeypatch.setattr(design_module.Design, "block_rows", lambda *_: block_rows)
        rows, before = make_rows(*problem(2000), device=resolve_device("cuda")), pretend.waits
        passes = fit_exact(rows, Logistic(), 1.0, tolerance=1e-7).passes
        exact, before = pretend.waits - before, pretend.waits
        fit_sgd(rows, Logistic(), 1.0, SgdSettings(2, 0.001, batch_size))
        assert 0 < exact <= 8 * passes
        return exact, pretend.waits - before

    assert waits(1000, 1000) == waits(50, 20)


def test_auto_keeps_small_exact_fits_on_the_cpu(pretend):
    X, y = problem(569, 30)
    gdlib.LogisticRegression().fit(X, y)
    gdlib.fit(frame(X, y), "y")
    assert not +pretend.calls
    gdlib.fit(frame(X[:, :2], y), "y", lambda_=10, solver="sgd")
    assert pretend.calls.pop("addmm_")


@pytest.mark.parametrize(
    ("entry_count", "pass_count", "thread_count", "expected"),
    [
        (10**6, devices.SWEEP_PASSES, 1, "cpu"),
        (10**7, devices.SWEEP_PASSES, 1, "cuda"),
        (10**9, devices.SWEEP_PASSES, 16, "cuda"),
        (10**9, devices.FIT_PASSES, 2, "cuda"),
        (10**9, devices.FIT_PASSES, 16, "cpu"),  # the transfer alone takes longer
    ],
)
def test_auto_counts_the_transfer(
    entry_count, pass_count, thread_count, expected, pretend, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    assert resolve_device("auto", entry_count, pass_count).type == expected


@pytest.mark.parametrize("fold_count", [0, 3])
def test_an_iteration_waits_for_the_gpu_once(fold_count, pretend, monkeypatch):
    monkeypatch.setattr(ladder, "_EVERY_STEP", 0)  # as on a large table, keep the Hessian
    rows = make_rows(*problem(2000), device=resolve_device("cuda"))
    if fold_count:
        rows = rows.with_folds(np.arange(2000) % 3, 1 - np.eye(3), np.eye(3))
    objective = Objective(rows, Logistic(), L2(), rows.y.new_ones(rows.problems))
    start = 0.97 * Walker(0).walk(objective, Goal(1e-6)).coefficients

    def count_waits(iteration_count):
        before, goal = pretend.waits, Goal(1e-14, iterations=iteration_count)
        descent = descend(objective, Curvature(objective, None), objective.at(start), goal)
        assert descent.passes == iteration_count
        return pretend.waits - before

    assert np.diff([count_waits(count) for count in (1, 2, 3, 4)]).tolist() == [1, 1, 1]


@pytest.mark.parametrize("device", CARDS, indirect=True)
@pytest.mark.parametrize("layout", ["row-major", "column-major", "strided"])
def test_a_large_array_moves_in_pinned_parts(layout, device, request, monkeypatch):
    monkeypatch.setattr(devices, "_STAGED_BYTES", 1 << 16)
    array = torch.arange(600_000.0).view(-1, 20)
    array = {"row-major": array, "column-major": array.view(20, -1).T, "strided": array[:, ::2]}[
        layout
    ]
    moved = devices.move(array, device)
    assert moved.is_cuda
    assert torch.equal(moved.cpu(), array)
    assert (moved.stride(0) == 1) == (layout == "column-major")
    if "pretend" in request.fixturenames:
        assert 0 < request.getfixturevalue("pretend").largest_pinned <= 1 << 16


def test_a_card_that_torch_cannot_use_is_passed_over_with_the_reason(pretend, caplog):
    pretend.failure = RuntimeError("CUDA error: no kernel image is available\nFor debugging...")
    assert resolve_device("auto").type == "cpu"
    assert "cannot use the GPU: CUDA error: no kernel image is available." in caplog.text
    with pytest.raises(GdlibError, match=r"no kernel image is available\. Use device cpu"):
        resolve_device("cuda")
    assert cluster._backend("auto", 0, 1) == "gloo"


def test_ranks_on_the_cpu_leave_the_card_alone(pretend, monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    assert (cluster._backend("cpu", 0, 1), chosen, +pretend.calls) == ("gloo", [], {})
    assert ("nccl" in cluster._backend("auto", 0, 1), chosen) == (True, [0])


@pytest.mark.parametrize(
    ("failure", "message"),
    [(torch.OutOfMemoryError, "ran out of memory"), (torch.AcceleratorError, "GPU failed: busy")],
)
@pytest.mark.parametrize("kind", ["LogisticRegression", "RidgeCV"])
def test_a_failure_of_the_card_is_explained(failure, message, kind, pretend):
    assert devices.resolve_device("cuda").type == "cuda"
    pretend.failure = failure("busy")
    with pytest.raises(GdlibError, match=f"{message}.*use device cpu"):
        getattr(gdlib, kind)(device="cuda").fit(*problem())


def test_many_categories_make_no_temporary_past_a_block(pretend, monkeypatch):
    monkeypatch.setitem(design_module._BLOCK_CELLS, "cuda", 1 << 19)
    monkeypatch.setattr(sparse_module, "_TEMPORARY_CELLS", 1 << 18)
    (X, y), codes = (
        problem(3000, 100),
        np.arange(3000 * 50) % 50 * 2 + np.arange(3000 * 50) % 7 // 4,
    )
    sparse = Sparse(torch.arange(3001) * 50, torch.tensor(codes).int(), None, 100, 50)
    rows = make_rows(X, y, sparse=sparse, device=resolve_device("cuda"))
    rows = rows.with_folds(np.arange(3000) % 5, 1 - np.eye(5), np.eye(5))
    sums.hessian(rows, Logistic(), rows.y.new_zeros(5, 1, 201))
    assert pretend.largest_allocation <= 8 << 19


def test_streaming_a_data_frame_pins_one_block(pretend, monkeypatch):
    monkeypatch.setitem(design_module._BLOCK_CELLS, "cuda", 1 << 16)
    pretend.free_bytes, (X, y) = 0, problem(60_000, 10, 0)
    gdlib.Ridge(device="cuda").fit(pd.DataFrame(X), y)
    assert 0 < pretend.largest_pinned <= 8 << 16


def test_sgd_gives_up_after_as_many_epochs_on_any_device(device, monkeypatch):
    monkeypatch.setattr(sgd_epochs, "_MOST_PLAIN_STEPS", 100)
    monkeypatch.setattr(sgd_epochs, "_MOST_OTHER_STEPS", 30)
    X, y = problem(100, classes=0)
    with pytest.raises(FitError, match="After 80 epochs"):
        gdlib.Ridge(0.01, solver="sgd", device=str(device)).fit(X * [1e4, 1, 1, 1, 1], y)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no card")
def test_auto_falls_back_but_an_absent_card_is_an_error():
    assert resolve_device("auto").type == "cpu"
    with pytest.raises(GdlibError, match="finds no such GPU"):
        resolve_device("cuda")
