"""A model as one Python module: `standalone.py`, with the formula written in as data."""

from importlib.resources import files
from pprint import pformat
from typing import Any

from gdlib.exports.formula import Formula
from gdlib.exports.standalone import normalize_level
from gdlib.tables.time_zones import UNKNOWN_OFFSET
from gdlib.terms.expressions import NUMBER_PATTERN, Codes


def module(formula: Formula) -> str:
    source = files("gdlib.exports").joinpath("standalone.py").read_text("utf-8")
    categories = {name: _normalize_keys(codes) for name, codes in formula.categories.items()}
    fields = _plain(formula._replace(categories=categories))
    del fields["headers"]  # rows are matched by their columns' tidied names
    fields |= {"number_pattern": NUMBER_PATTERN, "unknown_offset_message": UNKNOWN_OFFSET}
    data = pformat(fields, width=100, compact=True, sort_dicts=False)
    return f"{source.rstrip().removesuffix('{}')}(\n{data}\n)\n"


def _normalize_keys(codes: Codes) -> Codes:
    of_text: dict[str, int] = {}
    for text, code in codes.of_text.items():
        of_text.setdefault(normalize_level(text, codes.match_case), code)
    return codes._replace(of_text=of_text)


def _plain(value: Any) -> Any:
    """With named tuples as dicts."""
    value = value._asdict() if isinstance(value, tuple) else value  # type: ignore[attr-defined]
    if isinstance(value, dict):
        return {key: _plain(own) for key, own in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
