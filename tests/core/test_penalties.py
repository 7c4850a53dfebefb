"""The contract that every penalty passes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from members import PENALTIES, name_of
from torch.testing import assert_close

from gdlib.core.fast import coordinates
from gdlib.core.penalties.elastic_net import ElasticNet


@pytest.mark.parametrize("kind", PENALTIES, ids=name_of)
@given(seed=st.integers(0, 10**6))
def test_value_gradient_and_prox_agree(kind, seed):
    penalty, random = kind(), np.random.default_rng(seed)
    w, strengths = torch.tensor(random.standard_normal(8)), torch.tensor(random.exponential(size=8))
    strengths[0] = 0
    gradient = penalty.gradient(w, strengths)
    assert_close(gradient, torch.func.grad(lambda v: penalty.value(v, strengths).sum())(w))
    assert penalty.is_quadratic == torch.allclose(gradient, strengths * w)
    assert (penalty.value(w, strengths) >= 0).all()

    best = penalty.prox(w, strengths)
    rivals = best + torch.linspace(-2, 2, 401)[:, None]
    costs = [penalty.value(v, strengths) + (v - w) ** 2 / 2 for v in (best, rivals)]
    assert (costs[0] <= costs[1] + 1e-12).all()
    assert best[0] == w[0]
    assert not kind(np.ones(8)).is_isotropic


@given(seed=st.integers(0, 10**6), ratio=st.sampled_from([0, 0.3, 1]))
def test_the_compiled_sweep_and_the_subgradient_agree_with_prox(seed, ratio):
    random = np.random.default_rng(seed)
    net, target = ElasticNet(None, ratio, random.integers(-1, 2, 8)), random.standard_normal(8)
    strengths, w = torch.tensor(random.exponential(size=8)), np.zeros(8)
    best = net.prox(torch.tensor(target), strengths)
    assert coordinates.sweeps(
        np.eye(8), -target, w, np.array(net.parts(strengths)), False, 3, 1e-20
    )
    assert_close(torch.tensor(w), best)
    assert (net.signs * w >= 0).all()
    assert net.steepest(best, best - torch.tensor(target), strengths).abs().max() < 1e-12
    if ratio and (top := net.zeroing(-torch.tensor(target), strengths)):
        assert not net.prox(torch.tensor(target), 1.001 * top * strengths).any()
        assert net.prox(torch.tensor(target), 0.999 * top * strengths).any()
