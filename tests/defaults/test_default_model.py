"""Explicit defaults, constraints, the summary, and what a model file reveals of single rows."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import customers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import gdlib
from gdlib.api import sorted_settings
from gdlib.errors import GdlibError
from gdlib.params import DatasetParams, ModelParams
from gdlib.tables.rounding import round_bounds, round_knots

DEFAULTS = {
    key: field.default
    for key, field in (ModelParams.by_key() | DatasetParams.by_key()).items()
    if not field.is_required()
} | {"effects": "auto"}


def make_bent_table(has_labels):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(-3, 3, (1200, 3)), columns=["a", "b", "c"])
    y = 2 * np.cos(2 * table.a) + table.b * table.c / 2 + random.logistic(size=1200)
    return table.assign(y=1 * (y > 0) if has_labels else y)


@given(
    st.sets(st.sampled_from(sorted(DEFAULTS))),
    st.sampled_from([{}, {"family": "logistic"}, {"exposure": "t"}, {"positive": "a"}]),
)
def test_explicit_defaults_give_the_same_settings(keys, settings):
    explicit = {key: DEFAULTS[key] for key in keys} | settings
    assert sorted_settings("t", "y", explicit) == sorted_settings("t", "y", settings)


@pytest.mark.parametrize("has_labels", [False, True])
def test_the_chosen_settings_give_the_same_model(has_labels, caplog):
    table = make_bent_table(has_labels)
    model = gdlib.fit(table, "y", verify=False, **DEFAULTS)
    assert model.effects == "pairs"
    again = gdlib.fit(table, "y", verify=False, lambda_=model.penalty, effects=model.effects)
    assert_allclose(again.decision_function(table), model.decision_function(table), atol=1e-12)
    with caplog.at_level("INFO", "gdlib"):
        assert gdlib.fit(table, "y", verify=False, lambda_=model.penalty).effects == "linear"
    assert "linear effects" in caplog.text


def test_lambda_auto_on_the_command_line_is_the_default(cli):
    make_bent_table(False).to_csv("table.csv", index=False)
    cli("fit", "table.csv", "--target", "y", "-o", "model.json", "--lambda", "auto", "--no-verify")
    assert gdlib.load("model.json").effects == "pairs"


@pytest.mark.parametrize("cut", [-0.1, 0.1])
def test_class_counts_never_decide_a_direction(cut, caplog):
    random = np.random.default_rng(0)
    debt = random.normal(size=1000)
    labels = np.where(debt + random.normal(0, 0.3, 1000) > cut, "bad", "good")
    table, monotone = pd.DataFrame({"debt": debt, "y": labels}), {"debt": "increasing"}
    with pytest.raises(GdlibError, match="Set `positive`"):
        gdlib.fit(table, "y", monotone=monotone)
    assert gdlib.fit(table, "y", monotone=monotone, positive="bad").metrics["auc"] > 0.95
    assert "constraint removes" not in caplog.text
    gdlib.fit(table, "y", monotone=monotone, positive="good")
    assert "the probability of 'good' falls with it. The constraint removes" in caplog.text


def test_the_summary_multiplies_out():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": random.uniform(20, 60, 4000), "zone": random.choice(list("abc"), 4000)}
    )
    table["y"] = 1 * (random.random(4000) < expit(table.x / 10 - 4 + (table.zone == "b")))
    table.loc[::10, "x"] = -999
    model = gdlib.fit(table, "y", effects="curves")
    ratios = model.summary().odds_ratio
    odds = (
        ratios["(intercept)"] * ratios["zone=b"] * np.r_[ratios["x"] ** 45, ratios["x (code -999)"]]
    )
    assert_allclose(
        model.predict_proba({"x": [45, -999], "zone": ["b", "b"]})[:, 1], odds / (1 + odds)
    )


@pytest.mark.parametrize("effects", ["linear", "pairs"])
def test_the_model_file_holds_no_single_value(effects, tmp_path):
    table = customers(240).drop(columns="churn").assign(w=np.linspace(50.123, 90.456, 240))
    table["y"] = (100 * np.sin(table.spend / 400) + table.joined.dt.year).round(3)
    gdlib.fit(table, "y", weight="w", effects=effects, test_size=0).save(tmp_path / "model.json")
    content = json.loads((tmp_path / "model.json").read_text())
    days = (table.joined - pd.Timestamp(0)).dt.days
    private = {*days[days.map(days.value_counts()) < 3], *table.spend, *table.y, *table.w}
    assert not private & set(map(float, re.findall(r"-?\d+\.\d+", json.dumps(content))))


@given(st.lists(st.floats(-1e12, 1e12).map(lambda x: round(x, 3)), min_size=2, unique=True))
def test_rounded_knots_and_bounds_enclose_the_values(values):
    values = np.sort(values)
    low, high = round_bounds(values[0], values[-1])
    knots = round_knots(values, values)
    assert max(low, knots[0]) <= values[0] < values[-1] <= min(high, knots[-1])
    assert not ({low, high, *knots} - {0}) & set(values)
