"""The contract that every loss passes."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from members import LOSSES, name_of, scores_and_targets
from torch.testing import assert_close

from gdlib.core.fast import scalars
from gdlib.core.fast.compiler import row_loop
from gdlib.core.fast.layout import formulas_of
from gdlib.core.losses.logistic import Logistic
from gdlib.core.losses.softmax import Softmax

each_loss = pytest.mark.parametrize("loss", LOSSES, ids=name_of)
cases = given(seed=st.integers(0, 10**6), scale=st.sampled_from([0.01, 1.0, 8.0, 200.0]))


@each_loss
@cases
def test_derivatives_match_autograd(loss, seed, scale):
    z, y = scores_and_targets(loss, seed, scale)

    def total(z):
        return loss.of_rows(z, y).sum()

    assert_close(loss.derivative(z, y), torch.func.grad(total)(z), rtol=1e-10, atol=1e-13)
    hessian = torch.autograd.functional.hessian(total, z)[:, 0, :, :, 0]
    by_row = hessian.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
    assert_close(loss.coupling(z, y)[:, 0], by_row, rtol=1e-9, atol=1e-13)
    root = loss.coupling_root(z, y)
    assert_close(root.mT @ root, loss.coupling(z, y), rtol=1e-9, atol=1e-290)
    mean = by_row.diagonal(dim1=1, dim2=2).sum(1) / (loss.outputs - loss.is_coupled)
    assert_close(loss.curvature(z, y)[:, 0, 0], mean, rtol=1e-9, atol=1e-13)


@each_loss
@cases
def test_the_flags_are_true(loss, seed, scale):
    z, y = scores_and_targets(loss, seed, scale)
    slopes, coupling = loss.derivative(z, y), loss.coupling(z, y)
    if loss.is_canonical:
        assert_close(slopes, loss.mean(z) - loss.expected(y), rtol=1e-10, atol=1e-13)
    assert loss.is_quadratic == torch.equal(slopes, z - y)
    if scale <= 1:
        assert loss.is_coupled == bool(coupling.triu(1).any())
        assert loss.has_units == torch.equal(loss.mean(z), z)


@each_loss
@cases
def test_it_is_a_deviance_and_the_link_undoes_the_mean(loss, seed, scale):
    z, y = scores_and_targets(loss, seed, min(scale, 3))
    assert (loss.value(z, y) >= 0).all()
    assert_close(loss.mean(loss.link(loss.mean(z))), loss.mean(z))
    perfect = loss.link(loss.expected(y))
    assert loss.of_rows(perfect, y).abs().max() < 1e-12
    steepest = torch.linalg.eigvalsh(loss.coupling(perfect if not loss.classes else z, y))
    assert (steepest <= loss.curvature_bound(y) + 1e-12).all()


@each_loss
@cases
def test_numpy_gives_what_torch_gives(loss, seed, scale):
    z, y = scores_and_targets(loss, seed, scale)
    assert_close(loss.mean(z.numpy()), loss.mean(z).numpy(), rtol=1e-12, atol=1e-300)
    found, expected = loss.of_rows(z.numpy(), y.numpy()), loss.of_rows(z, y).numpy()
    assert_close(found, expected, rtol=1e-12, atol=1e-13)


@each_loss
@cases
def test_curvature_fades_no_faster_than_its_rate(loss, seed, scale):
    (z, y), change = scores_and_targets(loss, seed, 3), scores_and_targets(loss, seed + 1, scale)[0]
    before, after = (loss.coupling(each, y).diagonal(dim1=2, dim2=3) for each in (z, z + change))
    least = (-loss.fade_rate * change.abs().amax(2, keepdim=True)).exp()
    assert (after >= least * before * (1 - 1e-9) - 1e-300).all()


@each_loss
@cases
def test_margins_say_whether_scores_can_grow_for_ever(loss, seed, scale):
    change, y = scores_and_targets(loss, seed, scale)
    y[::2] *= ~loss.of_rows(change, 0 * y)[::2, :, None].isfinite()  # 0, if in range
    is_free = loss.of_rows(1e9 * change, y) <= loss.of_rows(0 * change, y)
    assert (is_free == (loss.margins(change, y) >= 0).all(-1)).all()


@each_loss
def test_the_compiled_loop_is_the_same_formula(loss):
    from numba import njit

    loop, _ = row_loop(loss)
    compiled = njit(lambda z, y, weights, spare: loop(z, y, weights, spare))
    for seed, scale in enumerate([0.01, 1.0, 8.0, 200.0] * 5):
        z, y = scores_and_targets(loss, seed, scale)
        weights, slopes = np.arange(6.0), z[:, 0].numpy().T.copy()
        value = compiled(slopes, y[:, 0].numpy().T.copy(), weights, np.empty((2, 6)))
        assert value == pytest.approx(weights @ loss.of_rows(z, y)[:, 0].numpy(), 1e-12, 1e-14)
        expected = weights * loss.derivative(z, y)[:, 0].numpy().T
        np.testing.assert_allclose(slopes, expected, rtol=1e-12, atol=1e-14)


def test_a_formula_that_the_compiled_code_does_not_restate_is_not_compiled():
    class InTorch(Logistic):
        @staticmethod
        def derivative(z, y):
            return torch.sigmoid(z) - y

    class Edited(Softmax):
        @staticmethod
        def derivative(z, y):
            return 2 * Softmax.derivative(z, y)

    assert formulas_of(Logistic())
    assert (row_loop(InTorch()), row_loop(Edited(3))) == (None, None)


@given(st.floats(-699, 0), st.floats(1e-300, 1))
def test_polynomials_match_libm(exponent, unit):
    for x in (exponent, -exponent):
        assert scalars.exp(x) == pytest.approx(math.exp(x), rel=1e-13, abs=0)
    for x in (unit, 1 / unit, 1 + unit):
        assert scalars.log(x) == pytest.approx(math.log(x), rel=1e-13, abs=0)
    assert scalars.log1p_unit(unit) == pytest.approx(math.log1p(unit), rel=1e-13, abs=0)


def test_softmax_keeps_the_digits_of_a_nearly_certain_row():
    z, y, loss = torch.tensor([[[50.0, 0, 0]]]).double(), torch.zeros(1, 1, 1).double(), Softmax(3)
    slopes = z[0].T.numpy().copy()
    row_loop(loss)[0](slopes, np.zeros((1, 1)), np.ones(1), np.empty((2, 1)))
    found = [slopes[0, 0], loss.derivative(z, y)[0, 0, 0], -loss.coupling(z, y)[0, 0, 0, 0]]
    np.testing.assert_allclose(found, -2 * math.exp(-50), rtol=1e-12)


def test_a_confident_mistake_has_a_finite_loss():
    z = torch.tensor([[[-1000.0]]], dtype=torch.float64)
    assert Logistic().value(z, torch.ones_like(z)).item() == 1000
