"""`solver: sgd`: epochs of mini-batch steps. The step itself is in `by_hand.py`."""

import math
from collections.abc import Callable, Hashable
from functools import partial

import torch
from torch import Tensor

from gdlib.core import fast
from gdlib.core.data import fused
from gdlib.core.data.rows import Rows
from gdlib.core.devices import CPU, move
from gdlib.core.fast.layout import formulas_of
from gdlib.core.settings import SgdSettings
from gdlib.core.solvers import by_hand
from gdlib.core.solvers.objective import Objective
from gdlib.core.solvers.sgd_rate import auto_rate, rate_unit
from gdlib.core.solvers.solution import Solution
from gdlib.errors import NOT_FINITE, FitError

AVERAGED_SHARE = 0.25
_DRAWABLE = 3  # two weights and an intercept
_WORTH_SPEEDING_UP = 3000  # steps: about what the torch loop does while Numba loads

# Steps through the rows in an order, adding w to the total from a batch on. Gives the objective.
Epoch = Callable[[Tensor, int], float]


class _Stepper:
    """Takes steps on `w` (k, q), in place, and keeps the `total` of those that are averaged."""

    def __init__(self, objective: Objective, settings: SgdSettings, w: Tensor, rate: float) -> None:
        self.objective, self.settings, self.w, self.total = objective, settings, w, 0 * w
        self.size = min(settings.batch_size, objective.rows.size[0])
        self.rate = rate * rate_unit(objective, settings, self.size)
        self._adam = torch.optim.Adam([w], lr=rate) if settings.optimizer == "adam" else None
        # The intercept is the weight of a column of ones. On "meta", no random start is drawn.
        self._linear = torch.nn.Linear(w.shape[1], w.shape[0], bias=False, device="meta")
        self._linear.weight = torch.nn.Parameter(w)  # shares w's memory

    def epoch(self, order: Tensor, first_kept: int) -> float:
        rows = self.objective.rows
        count, parts = rows.size[0], order.split(self.size)
        if rows.ranks.count > 1:  # each rank brings its part of every batch
            parts = order.tensor_split(math.ceil(count / self.size))
        value = self.total.new_zeros(())
        for number, batch_rows in enumerate(parts):
            share = len(batch_rows) / count if rows.ranks.count == 1 else 1 / len(parts)
            value += self.step(batch_rows, share)
            if number >= first_kept:
                self.total += self.w
        return float(value)

    def step(self, batch_rows: Tensor, share: float) -> Tensor:
        """One update. Returns the batch's part of the objective, from before the update."""
        rows, penalty, w = self.objective.rows, self.objective.penalty, self.w.T
        value, gradient = map(rows.ranks.total, self._loss_and_gradient(rows.take(batch_rows)))
        alpha = share * self.objective.strengths[0].T
        value = value + penalty.value(w, alpha).sum()
        if self._adam is None:
            w.copy_(by_hand.update(w, gradient, self.rate, penalty, alpha))
        else:  # Adam rescales each gradient, so the penalty has to be inside it
            self.w.grad = (gradient + penalty.gradient(w, alpha)).T.contiguous()
            self._adam.step()
            w.copy_(penalty.prox(w, 0 * alpha))  # which only keeps any bounds
        return value

    def _loss_and_gradient(self, batch: Rows) -> tuple[Tensor, Tensor]:
        X, y, weights, loss = batch.design.block(), batch.y, batch.counts, self.objective.loss
        if self.settings.gradient == "manual":
            z = by_hand.forward(X, self.w.T)
            gradient = by_hand.gradient(X, z, loss.expected(y), weights, loss)
            return (weights * loss.value(z, y)).sum(), gradient
        with torch.enable_grad():
            if self.settings.gradient == "module":
                leaf: Tensor = self._linear.weight
                z = self._linear(X.densified())
            else:
                leaf = self.w.detach().requires_grad_()
                z = X @ leaf.T
            value = (weights * loss.value(z, y)).sum()
        return value.detach(), torch.autograd.grad(value, leaf)[0].T


def fit_sgd(objective: Objective, settings: SgdSettings, epochs: int) -> Solution:
    """Run the epochs, or raise `FitError` if the steps diverge."""
    rows = objective.rows
    batch_size = min(settings.batch_size, rows.size[0])
    batches = math.ceil(rows.size[0] / batch_size)
    steps = epochs * batches
    kept_steps = math.ceil(AVERAGED_SHARE * steps) if settings.average else 1

    random = torch.Generator(CPU).manual_seed(settings.seed)  # on the CPU, so devices agree
    w = _start(objective, settings, random)
    random.manual_seed(settings.seed + 1 + rows.ranks.index)
    start_value = _value(objective, w)
    if not math.isfinite(start_value):
        raise FitError(NOT_FINITE)
    safe_rate, rate = (
        partial(auto_rate, objective, settings, batch_size, steps),
        settings.learning_rate,
    )
    stepper = _Stepper(objective, settings, w, safe_rate() if rate == "auto" else rate)
    run_epoch = _fastest_epoch(stepper) if steps >= _WORTH_SPEEDING_UP else stepper.epoch
    history, track = [], [w.clone()] if w.numel() <= _DRAWABLE else []
    for epoch in range(epochs):
        order = torch.arange(len(rows.y), device=CPU)
        if settings.shuffle:
            order = torch.randperm(len(rows.y), generator=random, device=CPU)
        first_kept = steps - kept_steps - epoch * batches
        history.append(run_epoch(move(order, rows.design.dense.device), first_kept))
        if track:
            track.append(w.clone())
        if not math.isfinite(history[-1]):
            break

    answer = objective.without_common_shift(stepper.total / kept_steps)
    value = _value(objective, answer)
    # Noise may leave a fit that had little to learn slightly above its start. A blow-up can hide
    # in the average, as its steps alternate in sign, so the last epoch counts too.
    if not (value <= 1.05 * start_value and history[-1] <= 2 * start_value):
        raise FitError(
            f"SGD diverged: the objective went from {start_value:.4g} to "
            f"{max(history[-1], value):.4g}. Try learning_rate: auto, which is "
            f"{safe_rate():.2g} here."
        )
    weights, intercept = rows.design.unshifted(answer)
    drawn = rows.design.unshifted(torch.cat(track))[0] if track else None
    return Solution(weights, intercept, "epochs done", epochs, value, history, None, drawn)


def is_plain(rows: Rows, settings: SgdSettings) -> bool:
    """Whether the steps are of the kind that the faster loops can take."""
    is_by_hand = settings.gradient == "manual" and settings.optimizer == "sgd"
    return is_by_hand and rows.ranks.count == 1 and rows.design.grids is None


def _fastest_epoch(stepper: _Stepper) -> Epoch:
    """The stepper's own epoch, or the same steps with less overhead."""
    objective, w, size = stepper.objective, stepper.w, stepper.size
    rows, count = objective.rows, objective.rows.size[0]
    if not is_plain(rows, stepper.settings):
        return stepper.epoch
    if rows.design.is_dense_on_device and (epoch := _select_gpu_epoch(stepper)) is not None:
        return epoch
    if w.is_cpu:
        step = (size, stepper.rate, float(objective.alpha) / count)
        compiled = partial(fast.cpu.sgd_epoch, rows.table, objective.loss, w, stepper.total, step)
        ends = [_trial(epoch, stepper) for epoch in (compiled, stepper.epoch)]
        if (ends[0] - ends[1]).abs().max() < 1e-10 * ends[1].abs().max():
            return compiled
    return stepper.epoch


def _select_gpu_epoch(stepper: _Stepper) -> Epoch | None:
    """Return the epoch as one Triton kernel, or else as CUDA graphs; None if neither applies."""
    objective, w, total, size = stepper.objective, stepper.w, stepper.total, stepper.size
    rows, loss, design = objective.rows, objective.loss, objective.rows.design
    if _fits_epoch_kernel(stepper):
        data = fused.describe_design(design), rows.y, rows.weights
        strengths = objective.strengths.flatten()
        kernel = partial(
            fast.gpu.sgd.run_epoch, *data, loss, strengths, w, total, size, stepper.rate
        )
        variant = fused.get_kernel_variant(design), loss.value, rows.weights is None
        if _verify_gpu_epoch("SGD kernel", variant, kernel, stepper, step_count=3):
            return kernel
    # A step with bounds copies their signs from the host, which a graph cannot record.
    if w.is_cuda and getattr(objective.penalty, "signs", None) is None:
        take_step = partial(stepper.step, share=size / len(rows.y))
        graphs = fast.gpu.cuda_graphs.build_graph_epoch(take_step, w, total, size, stepper.epoch)
        step_count = 2 * fast.gpu.cuda_graphs.STEPS_PER_GRAPH  # the first graph's run records it
        # Each graph is a new recording, so its check has a key of its own.
        if _verify_gpu_epoch("CUDA graph", object(), graphs, stepper, step_count):
            return graphs
    return None


def _fits_epoch_kernel(stepper: _Stepper) -> bool:
    loss, design = stepper.objective.loss, stepper.objective.rows.design
    is_scalar = loss.outputs == 1 and formulas_of(loss) is not None
    if not (design.supports_triton and is_scalar and stepper.objective.penalty.is_quadratic):
        return False
    limits = fast.gpu.sgd
    return design.dense.shape[1] <= limits.MAX_WIDTH and stepper.size <= limits.MAX_BATCH_SIZE


def _verify_gpu_epoch(
    name: str, variant: Hashable, epoch: Epoch, stepper: _Stepper, step_count: int
) -> bool:
    """Return whether `step_count` steps of `epoch` equal those by hand. Both are undone."""
    w, total = stepper.w, stepper.total
    order = torch.arange(step_count * stepper.size, device=w.device) % len(stepper.objective.rows.y)

    def run_probe(run_epoch: Epoch) -> list[Tensor]:
        start = w.clone()
        try:
            objective = run_epoch(order, 1)
            return [w.clone(), total.clone(), w.new_tensor(objective)]
        finally:
            w.copy_(start)
            total.zero_()

    return fast.gpu.verification.verify_fast_path(
        name, variant, partial(run_probe, epoch), partial(run_probe, stepper.epoch)
    )


def _trial(epoch: Epoch, stepper: _Stepper) -> Tensor:
    """How a nudge and two steps would change the coefficients. They are put back."""
    start, rows = stepper.w.clone(), min(2 * stepper.size, len(stepper.objective.rows.y))
    stepper.w += 0.01  # the first rows may have no gradient at 0
    epoch(torch.arange(rows, device=CPU), rows)
    change = stepper.w - start
    stepper.w.copy_(start)
    return change


def _start(objective: Objective, settings: SgdSettings, random: torch.Generator) -> Tensor:
    design = objective.rows.design
    w = torch.zeros(objective.loss.outputs, design.width, dtype=torch.float64, device=CPU)
    if settings.start == "normal":
        w[:, int(design.intercept) :].normal_(0, 0.1, generator=random)
    w = w.to(design.device)
    return w + objective.featureless()[0] if objective.loss.is_exponential else w


def _value(objective: Objective, w: Tensor) -> float:
    return float(objective.value_and_gradient(objective.at(w[None]))[0])
