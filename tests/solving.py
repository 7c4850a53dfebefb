"""The core's solvers, as one call each."""

from dataclasses import replace

from gdlib import families
from gdlib.core.fit import Fitter
from gdlib.core.losses.squared import Squared
from gdlib.core.settings import Method


def loss_for(classes):
    """0 classes is a quantity."""
    return families.named("logistic").loss(classes) if classes else Squared()


def fit_exact(rows, loss, alpha, **method):
    return Fitter(rows, loss, Method(**method)).fit(alpha)


def fit_sgd(rows, loss, alpha, settings):
    """With learning rates in the units of the loss's family."""
    scale = families.named("logistic" if loss.classes else "ridge").scale
    return Fitter(rows, loss, Method(replace(settings, scale=scale))).fit(alpha)
