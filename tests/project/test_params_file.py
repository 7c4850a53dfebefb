"""A new project's params.yaml says the same to every reader."""

import pytest
import yaml
from dvc.utils.serialize import parse_yaml
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from gdlib.project.params_file import _line

HOSTILE = ["no", "Y", "On", "null", "~", "007", "1e3", "2020-01-01", "<<", "=", "a: b #c", "?", ""]
HOSTILE += [
    "a\nb",
    "\x85",
    "\u2028",
    "\ufeff",
    "\x00",
    "'\"\\",
    "都市😀",
    " a ",
    "x" * 2000,
    "[a], {b}",
]


def check(text):
    for value in (text, [text, text], {text: text}):
        written = f"top:\n{_line(2, text, value, 'a note')}\n"
        for read in (yaml.safe_load, YAML(typ="base").load, lambda t: parse_yaml(t, "params")):
            assert read(written) == {"top": {text: value}}


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_hostile_text_stays_that_text(text):
    check(text)


@given(st.text())
def test_any_text_stays_that_text(text):
    check(text)
