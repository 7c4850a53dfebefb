"""Every loss and penalty in the package, so that a new one is under contract without a listing."""

import inspect
import pkgutil
from importlib import import_module

import numpy as np
import torch

from gdlib.core import losses, penalties
from gdlib.core.losses.base import Loss
from gdlib.core.penalties.base import Penalty


def kinds_in(package, base):
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    kinds = [kind for kind in base.__subclasses__() if kind.__module__.startswith("gdlib.")]
    return [
        leaf
        for kind in kinds
        for leaf in (kinds_in(package, kind) if inspect.isabstract(kind) else [kind])
    ]


def _each_loss():
    """One that takes a number of targets or classes is given 3."""
    for kind in kinds_in(losses, Loss):
        sizes = [p for p in inspect.signature(kind).parameters.values() if p.kind != p.KEYWORD_ONLY]
        if all(size.default is not size.empty for size in sizes):
            yield kind()
        if sizes:
            yield kind(3)


LOSSES, PENALTIES = list(_each_loss()), kinds_in(penalties, Penalty)


def name_of(member):
    return getattr(member, "__name__", None) or f"{type(member).__name__}{member.outputs}"


def targets_near(loss, z, random):
    """Noisy targets for scores (..., k): classes, or the mean of a nearby score."""
    if loss.classes:
        ranks = z if loss.outputs > 1 else torch.cat([0 * z, z], -1)
        return (ranks + torch.tensor(random.gumbel(size=ranks.shape))).argmax(-1, True).double()
    return loss.mean(z.clamp(-20, 20) + 0.3 * torch.tensor(random.standard_normal(z.shape)))


def scores_and_targets(loss, seed, scale):
    random = np.random.default_rng(seed)
    z, other = torch.tensor(random.standard_normal((2, 6, 1, loss.outputs)))
    return scale * z, targets_near(loss, other, random)
