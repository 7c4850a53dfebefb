"""Forward selection: add whole columns one at a time, each the one that gains most.

A column is a few features under a mild ridge penalty. Its gain is in the log of the evidence,
given the columns before it, so a column of many levels has no head start.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import cho_solve, solve_triangular

from gdlib.core.losses.base import Loss

_PENALTY_ROWS = 5.0  # the penalty weighs as much as this many rows
_STEPS, _LONGEST_STEP = 6, 3.0  # of a refit, where the loss is not quadratic; and in any score


class Order(NamedTuple):
    columns: list[int]
    gains: list[float]
    losses: list[float]  # the mean on the test rows, after each column


class Forward:
    """X has the intercept's ones, and then each column's features, at its `spans`.

    All Hessians take one curvature for every row, so adding a column only extends their factor.
    """

    def __init__(
        self, X: np.ndarray, spans: list[slice], y: np.ndarray, weights: np.ndarray, loss: Loss
    ) -> None:
        """A weight of 1 is one independent observation."""
        self._X, self._spans, self._loss = X, spans, loss
        self._y = torch.from_numpy(y)[:, None]
        self._weights = weights
        self._used, self._factor = np.zeros(0, int), np.zeros((0, 0))
        self._explained = np.zeros((0, X.shape[1]))  # the factor's inverse times XᵀWX's used rows
        by_width: dict[int, list[int]] = {}
        for column, span in enumerate(spans):
            by_width.setdefault(span.stop - span.start, []).append(column)
        # Columns of one width, their features' places, and what is left of their Gram matrices.
        self._groups = []
        for columns in by_width.values():
            places = np.array([np.arange(spans[n].start, spans[n].stop) for n in columns])
            grams = np.array([(X[:, spans[n]].T * self._weights) @ X[:, spans[n]] for n in columns])
            self._groups.append((columns, places, grams))
        mean = self._weights @ loss.expected(self._y).numpy() / self._weights.sum()
        self._w = np.zeros((0, loss.outputs))
        self._add(slice(0, 1), penalty=0.0)
        self._w[0] = loss.link(torch.from_numpy(mean)).numpy()
        self._z = X[:, :1] @ self._w
        self._penalty = _PENALTY_ROWS * self._derivatives()[1].sum() / self._weights.sum()

    def order(self, first: Sequence[int], count: int, test: np.ndarray) -> Order:
        """`count` columns, starting with these. `test` weighs the rows to score on."""
        found = Order([], [], [])
        for step in range(count):
            if step < len(first):
                column, gain = first[step], np.inf
            else:
                gains = self._gains()
                gains[found.columns] = -np.inf
                column, gain = int(gains.argmax()), gains.max()
            self._add(self._spans[column], _PENALTY_ROWS)
            self._refit()
            losses = self._loss.held_out(torch.from_numpy(self._z), self._y).numpy()
            found.columns.append(column)
            found.gains.append(gain)
            found.losses.append(test @ losses / (test.sum() or 1))
        return found

    def _derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Weighted: the slopes (rows, k), and the curvatures (rows,)."""
        z = torch.from_numpy(np.where(self._weights[:, None] > 0, self._z, 0))
        slopes, curvatures = self._loss.derivative(z, self._y), self._loss.curvature(z, self._y)
        return self._weights[:, None] * slopes.numpy(), self._weights * curvatures[:, 0].numpy()

    def _gains(self) -> np.ndarray:
        (slopes, curvatures), gains = self._derivatives(), np.zeros(len(self._spans))
        typical, pulls = curvatures.sum() / self._weights.sum(), self._X.T @ slopes
        dispersion = 1.0 if self._loss.classes else (slopes**2).sum() / curvatures.sum() + 1e-300
        for columns, places, grams in self._groups:
            information = typical / self._penalty * grams + np.eye(places.shape[1])
            fit = (pulls[places] * np.linalg.solve(information, pulls[places])).sum((1, 2))
            narrowing = max(self._loss.outputs - 1, 1) * np.linalg.slogdet(information)[1]
            gains[columns] = (fit / self._penalty / dispersion - narrowing) / 2
        return gains

    def _add(self, span: slice, penalty: float) -> None:
        known = self._explained[:, span]
        rest = (self._X[:, span].T * self._weights) @ self._X - known.T @ self._explained
        corner = np.linalg.cholesky(rest[:, span] + penalty * np.eye(len(rest)))
        new = solve_triangular(corner, rest, lower=True) if len(rest) else rest
        self._factor = np.block([[self._factor, np.zeros(known.shape)], [known.T, corner]])
        self._explained = np.vstack([self._explained, new])
        self._used = np.r_[self._used, span]
        self._w = np.vstack([self._w, np.zeros((len(new), self._w.shape[1]))])
        for _, places, grams in self._groups:
            grams -= np.einsum("sgi,sgj->gij", new[:, places], new[:, places])

    def _refit(self) -> None:
        X, penalties = self._X[:, self._used], self._penalty * (self._used[:, None] > 0)
        for _ in range(1 if self._loss.is_quadratic else _STEPS):
            slopes, curvatures = self._derivatives()
            gradient = X.T @ slopes + penalties * self._w
            step = cho_solve((self._factor, True), gradient)
            moves = X @ step
            curvature = (curvatures @ moves**2).sum() + (penalties * step**2).sum()
            length = (gradient * step).sum() / (curvature + 1e-300)
            if not self._loss.is_quadratic:
                length = min(length, _LONGEST_STEP / (np.abs(moves).max() + 1e-300))
            self._w, self._z = self._w - length * step, self._z - length * moves
