"""A random few percent of the rows, weighted to stand for all of them."""

from dataclasses import replace

import numpy as np
import torch

from gdlib.core.data.rows import Rows
from gdlib.core.losses.base import Loss

_SHARE = 1 / 16
_ROWS_PER_COLUMN = 60  # with fewer, the sample's Hessian is too rough to save passes
_SMALLEST_TABLE = 1_000_000  # entries
_LARGEST_SAMPLE = 12_000_000  # entries


def draw_sample(rows: Rows, loss: Loss, seed: int = 0) -> Rows | None:
    """None where a sample would not pay, or would miss the rare columns of sparse data."""
    count, entries = rows.size
    wanted = max(
        min(count * _SHARE, _LARGEST_SAMPLE / rows.design.width, 4000 * rows.design.width),
        _ROWS_PER_COLUMN * rows.design.width,
    )
    if rows.design.sparse is not None or entries < _SMALLEST_TABLE or wanted > count / 8:
        return None
    random = np.random.default_rng([seed, rows.ranks.index])
    chance = wanted / count
    chosen = _random_subset(random, len(rows.y), chance)
    chances = np.full(len(chosen), chance)
    if loss.classes:
        chosen, chances = _with_more_of_rare_classes(rows, loss, random, chosen, chance)
    sample = rows.take(torch.from_numpy(chosen))
    weights = torch.from_numpy(1 / chances).to(sample.y)
    return replace(
        sample,
        design=sample.design.resident(),
        weights=weights if sample.weights is None else weights * sample.weights,
    )


def _random_subset(random: np.random.Generator, count: int, chance: float) -> np.ndarray:
    """One random row from each run of 1 / chance, so that sorted files are covered evenly."""
    runs = int(np.ceil(count * chance))
    edges = np.arange(runs + 1) * count // max(runs, 1)
    return edges[:-1] + (random.random(runs) * np.diff(edges)).astype(np.int64)


def _with_more_of_rare_classes(
    rows: Rows, loss: Loss, random: np.random.Generator, chosen: np.ndarray, chance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Curvature gathers around the rows of a rare class, so those get a better chance."""
    labels, classes = rows.y[:, 0], loss.classes
    chosen_labels = labels[torch.from_numpy(chosen)].cpu().numpy().astype(np.int64)
    quota = len(chosen) / (4 * classes)
    is_rare = np.bincount(chosen_labels, minlength=classes) < quota / 2
    parts = [chosen[~is_rare[chosen_labels]]]
    chances = [np.full(len(parts[0]), chance)]
    for label in np.flatnonzero(is_rare):
        members = np.flatnonzero(labels.eq(int(label)).cpu().numpy())
        own_chance = min(quota / max(len(members), 1), 1.0)
        parts.append(members[_random_subset(random, len(members), own_chance)])
        chances.append(np.full(len(parts[-1]), own_chance))
    return np.concatenate(parts), np.concatenate(chances)
