"""Fits an additive model by refitting each effect in turn to what the others leave."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from gdlib.core.additive.smoothers import Smoother, Working
from gdlib.core.data.grids import padded
from gdlib.core.losses.base import Loss

# Where the loss is not quadratic: the most that one step may move a score, and how far scores may
# move before the loss is approximated anew.
_LONGEST_STEP, _STALE_MOVE = 3.0, 1.5
_LEAST_DISPERSION = 1e-10  # relative to that of guessing
_LEAST_SPARE = 1 / 4  # of the rows; the effects' degrees of freedom overlap, and may sum to more


class Backfitting:
    """`weights` is (rows, L). A row's weight is 0 in a problem that does not train on it."""

    def __init__(
        self, y: np.ndarray, weights: np.ndarray, loss: Loss, relative_weights: np.ndarray
    ) -> None:
        """`relative_weights` (rows,) is the weight of one of a row's observations, about 1."""
        self._relative_weights = relative_weights[:, None]
        self.loss, self.problems = loss, np.arange(weights.shape[1])
        self.weights, self._totals = padded(weights), weights.sum(0)
        self._y = torch.from_numpy(y)[:, None, None]
        means = weights.T @ loss.expected(self._y[:, 0]).numpy() / self._totals[:, None]
        self.guesses = loss.link(torch.from_numpy(means)).numpy().T  # (k, L)
        self.scores = np.zeros((loss.outputs, *self.weights.shape))
        self.scores[..., self.problems] = self.guesses[:, None]
        self.smoothers: list[Smoother] = []
        self._least = 1e-200
        self.dispersions = self._dispersions()
        self._least += _LEAST_DISPERSION * self.dispersions.max()

    @property
    def _z(self) -> torch.Tensor:
        return torch.from_numpy(self.scores).permute(1, 2, 0)

    def losses(self) -> np.ndarray:
        """Of each row in each problem, (rows, L)."""
        return self.loss.held_out(self._z, self._y).numpy()[:, : len(self.problems)]

    def _derivatives(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        slopes, curvatures = self.loss.along(self._z, self._y, label)
        return slopes.numpy(), curvatures.numpy()

    def working(self, label: int) -> Working:
        scores, (slopes, curvatures) = self.scores[label], self._derivatives(label)
        weights = self.weights * curvatures
        return Working(scores, weights, weights * scores - self.weights * slopes)

    def compute_changed_losses(self, rows: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """The negative log likelihood (m, rows, L) after each of m `changes` (m, k, rows, L)."""
        scores = np.moveaxis(self.scores[:, rows][..., self.problems] + changes, 1, -1)
        y = self._y[rows].expand(*scores.shape[:-1], 1)
        losses = self.loss.held_out(torch.from_numpy(scores).flatten(0, 1), y.flatten(0, 1))
        weights = self.weights[rows][:, self.problems] / self.dispersions
        return np.where(weights > 0, losses.numpy().reshape(scores.shape[:-1]), 0) * weights

    def compute_slopes(self) -> np.ndarray:
        """The derivative of each row's loss by each score, (k, rows, padded L)."""
        return np.array([self._derivatives(label)[0] for label in range(self.loss.outputs)])

    def scale_weights(self, factor: float) -> None:
        self.weights, self._totals = factor * self.weights, factor * self._totals
        for smoother in self.smoothers:
            smoother.grams.clear()

    @contextmanager
    def restore_on_exit(self) -> Iterator[None]:
        scores, states = self.scores.copy(), [each.get_state() for each in self.smoothers]
        yield
        self.scores[:] = scores
        for smoother, state in zip(self.smoothers, states, strict=True):
            vars(smoother).update(state)

    def penalise(self, strength: float) -> None:
        """At 1, the penalties are those that the variances stand for."""
        for smoother in self.smoothers:
            smoother.penalise(strength * self.dispersions)

    def sweep(self) -> None:
        """Refit every effect once."""
        longest = np.inf if self.loss.is_quadratic else _LONGEST_STEP
        for label in range(self.loss.outputs):
            working, moved = self.working(label), 0.0
            for smoother in self.smoothers:
                moved += smoother.step(working, label, longest)
                if moved > _STALE_MOVE and not self.loss.is_quadratic:
                    working, moved = self.working(label), 0.0

    def learn(self, new_grams: bool) -> None:
        """One sweep under the present variances, and then new ones."""
        if new_grams and not self.loss.is_quadratic:
            for smoother in self.smoothers:
                smoother.grams.clear()
        self.penalise(1.0)
        self.sweep()
        for smoother in self.smoothers:
            smoother.learn()
        self.dispersions = self._dispersions()

    def _dispersions(self) -> np.ndarray:
        """The slopes' variance over the curvature. For squared error, that is the noise's."""
        if self.loss.classes:
            return np.ones(len(self.problems))
        spare, (slopes, curvatures) = self._totals.copy(), self._derivatives(0)
        for smoother in self.smoothers:
            spare[smoother.problems] -= smoother.freedom.sum((0, 2))
        square, curvature = (
            np.einsum("nl,nl->l", self.weights, each)[self.problems]
            for each in (self._relative_weights * slopes**2, curvatures)
        )
        ratios = square / curvature / np.maximum(spare / self._totals, _LEAST_SPARE)
        return np.maximum(ratios, self._least)
