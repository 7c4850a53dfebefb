"""What a learning rate means, and how large it can safely be."""

import torch

from gdlib.core.settings import SgdSettings
from gdlib.core.solvers.objective import Objective

_PROBE_ENTRIES = 500_000


def rate_unit(objective: Objective, settings: SgdSettings, batch_size: int) -> float:
    """Turns `learning_rate` into a rate on the batch's summed loss.

    A short last batch has the full size's scale too, or its few rows would count for more.
    """
    rows = objective.rows
    return settings.scale(batch_size) / (float(rows.total_weight) / rows.size[0])


def auto_rate(objective: Objective, settings: SgdSettings, batch_size: int, steps: int) -> float:
    if settings.optimizer == "sgd":
        return _stable_rate(objective, batch_size) / rate_unit(objective, settings, batch_size)
    # Adam moves each weight by about its rate a step, so the rate follows the size of the scores.
    rows, size = objective.rows, 1.0
    if objective.loss.has_units:
        at_zero = objective.at(torch.zeros_like(objective.featureless())).loss
        size = float(2 * at_zero / rows.total_weight) ** 0.5 or 1.0
    return size * min(0.1, 0.7 / steps**0.5, 1 / rows.design.width)


def _stable_rate(objective: Objective, batch_size: int) -> float:
    """A rate on the batch's summed loss, a quarter of the one at which steps would blow up.

    A batch's curvature is at most about that of an average batch in its steepest direction,
    plus that of the longest row.
    """
    rows = objective.rows
    count, entries = rows.size
    spaced = torch.arange(0, len(rows.y), max(entries // _PROBE_ENTRIES, 1), device=rows.y.device)
    probe = rows.take(spaced)
    block = probe.design.block()
    weights = probe.counts
    weights = weights * objective.loss.curvature_bound(probe.y)
    direction = torch.arange(1, rows.design.width + 1, device=rows.y.device).double().sin()[:, None]
    for _ in range(12):  # power iteration
        direction = rows.ranks.total(block.T @ (weights * (block @ (direction / direction.norm()))))
    steepest = float(direction.norm()) / probe.size[0]

    lengths = block.dense.square().sum(1)
    if block.sparse is not None:
        lengths += block.sparse.row_squares(lengths)
    bound = min(batch_size, count) * steepest + rows.ranks.largest(weights[:, 0] * lengths)
    return 0.5 / bound if bound > 0 else 1.0
