"""The page: every model side by side, then each model's section. One file, with no requests."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from pydantic import BaseModel

from gdlib.files import write_text


class Measure(BaseModel):
    key: str
    value: float | None
    interval: list[float] | None
    guess: float | None


class Section(BaseModel):
    name: str
    family: str
    effects: str
    target: str
    lambda_: float
    tuned: bool
    solver: str
    is_refitted: bool
    measures: list[Measure]
    warning: str | None  # shown at the top of the page
    checks: dict[str, Any] | None
    html: str


def write_page(path: Path, sections: list[Section], comparisons: Sequence[Any] = ()) -> None:
    """A comparison is a model's name, its rival's, and their `Difference`s."""
    write_text(path, render("page.html", sections=sections, comparisons=comparisons))


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gdlib.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, count="{:,}".format)
    return environment


def _number(value: Any, digits: int = 4, absent: str = "undefined") -> str:
    if isinstance(value, str):
        return value
    if value is None or math.isnan(value):
        return absent
    return (
        f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"
    )
