"""`unpenalised` and `monotone`: from the columns that they name to the terms that they affect."""

import numpy as np

from gdlib.console import listed, quoted
from gdlib.errors import GdlibError
from gdlib.params import ModelParams
from gdlib.tables.readers.source import key_of
from gdlib.tables.store import TableInfo
from gdlib.terms.encoding import Encoding
from gdlib.terms.number import Number


def check(encoding: Encoding, params: ModelParams, info: TableInfo, classes: int) -> None:
    if params.monotone and classes == 2 and info.is_positive_by_count:
        raise GdlibError(
            f"`monotone` is the direction of one label's probability. Set `positive` to that "
            f"label of {quoted(info.target)}: one of {listed(info.labels or [])}."
        )
    if params.effects == "linear" and (names := list_constant_columns(encoding, info)):
        raise GdlibError(
            f"`extrapolate` is constant for {listed(names)}, which needs `effects` to be auto, "
            "curves or pairs, not linear."
        )
    for name in params.unpenalised:
        encoding.used(name, "unpenalised")
    numbers = {number.name for number in encoding.numbers}
    for name in params.monotone:
        if encoding.used(name, "monotone") not in numbers:
            raise GdlibError(
                f"`monotone` names {quoted(name)}, a category, whose levels have no order. "
                "If they are numbers, set its type to number."
            )
        if classes > 2:
            raise GdlibError(f"`monotone` needs one score to keep in order, not {classes} classes.")


def list_constant_columns(encoding: Encoding, info: TableInfo) -> list[str]:
    """Those with `extrapolate: constant`, which a linear term cannot honour."""
    names = {feature.name for feature in info.features if feature.extrapolate == "constant"}
    return [name for name in encoding.columns if name in names]


def is_free(column: str, params: ModelParams) -> bool:
    return any(key_of(name) == key_of(column) for name in params.unpenalised)


def sign_of(column: str, params: ModelParams) -> int:
    ways = [way for name, way in params.monotone.items() if key_of(name) == key_of(column)]
    return 0 if not ways else 1 if ways[0] == "increasing" else -1


def of_terms(encoding: Encoding, params: ModelParams) -> tuple[np.ndarray, np.ndarray]:
    """For a model of lines: each term's factor of the penalty, and its sign."""
    factors, signs = np.ones(len(encoding.terms)), np.zeros(len(encoding.terms))
    for part, span in encoding.spans:
        factors[span] = not is_free(part.name, params)
        signs[span] = sign_of(part.name, params) if isinstance(part, Number) else 0
    return factors, signs
