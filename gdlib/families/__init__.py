"""One file a family. Listing its name here offers it in params.yaml, the commands and Python."""

from importlib import import_module
from typing import Any

NAMES = ("logistic", "ridge", "poisson", "gamma", "tweedie")
DEFAULTS = {"classification": "logistic", "regression": "ridge"}  # by task


def named(name: str, power: float | None = None) -> Any:
    """That `Family`. Its file is imported only now, so that `gdlib --help` needs no NumPy."""
    family = import_module(f"{__name__}.{name}").FAMILY
    return family if power is None or family.power is None else type(family)(power)
