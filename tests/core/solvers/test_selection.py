import numpy as np
import pytest

from gdlib.core.solvers.selection import Curve, round_numbers, search
from gdlib.errors import NoOptimumError


def curve(penalties, scores, errors=0.0):
    return Curve(np.array(penalties, float), np.array(scores, float), np.full(len(scores), errors))


def test_ties_go_to_the_stronger_penalty_and_nan_never_wins():
    assert curve([100, 10, 1, 0], [np.nan, 0.5, 0.5, np.nan]).winner() == 1
    with pytest.raises(NoOptimumError):
        curve([0], [np.nan]).winner()


def test_the_one_standard_error_rule():
    found = curve([100, 10, 1], [0.7, 0.55, 0.5], errors=0.1)
    assert (found.winner("best"), found.winner("one_se")) == (2, 1)


def test_round_numbers():
    assert round_numbers(0.03, 12) == [10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05]


@pytest.mark.parametrize("best", [2e-4, 5.0, 5e4])
def test_the_grid_widens_to_reach_the_best(best):
    found = search(lambda grid: curve(grid, 1 + np.log(np.array(grid) / best) ** 2), 1, 100)
    assert found.penalties[found.winner()] == best
    assert not found.edge()
    assert len(set(found.penalties)) == len(found.penalties)


def test_the_grid_does_not_widen_along_a_plateau():
    assert len(search(lambda grid: curve(grid, 1 + 1e-9 * np.array(grid)), 1, 100).penalties) == 7
