"""One step of gradient descent, as docs/gradients.md derives it. Start reading here.

Every model with `gradient: manual` is trained by these lines. A long run may be handed to a
compiled loop, but only after that loop has taken the same first steps, so any edit here counts.

    X        a batch of rows (n, q), the first column all ones if there is an intercept
    y        what a perfect model would predict for them (n, k); k is 1 but for softmax
    w        the coefficients (q, k)
    weights  how many times each row counts (n, 1)
"""

from torch import Tensor

from gdlib.core.data.block import Block
from gdlib.core.losses.base import Loss
from gdlib.core.penalties.base import Penalty


def forward(X: Block, w: Tensor) -> Tensor:
    """Each row's score z."""
    return X @ w


def gradient(X: Block, z: Tensor, y: Tensor, weights: Tensor, loss: Loss) -> Tensor:
    """The slope of the batch's summed loss, for each coefficient."""
    p = loss.mean(z)  # the prediction: sigmoid(z) for logistic regression, z itself for ridge
    slope = p - y if loss.is_canonical else loss.derivative(z, y)
    return X.T @ (weights * slope)


def update(w: Tensor, gradient: Tensor, rate: float, penalty: Penalty, alpha: Tensor) -> Tensor:
    """Go downhill, then shrink. `alpha` is the batch's share of the penalty; 0 for the intercept.

    For ridge, shrinking is dividing by 1 + rate * alpha. That has the same fixed point as
    subtracting rate * alpha * w, but cannot overshoot however large alpha is.
    """
    return penalty.prox(w - rate * gradient, rate * alpha)
