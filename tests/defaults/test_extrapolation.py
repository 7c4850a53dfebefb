"""What a curve predicts beyond its knots."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gdlib
from gdlib.errors import GdlibError


def make_table(x, effect, seed=0):
    random = np.random.default_rng(seed)
    z = random.uniform(-2, 2, len(x))
    return pd.DataFrame({"x": x, "z": z, "y": effect + 8 * z**2 + random.normal(size=len(x))})


def predict_at(model, x):
    return model.predict(pd.DataFrame({"x": x, "z": 0.0}), allow_unusual=True)


X = np.random.default_rng(1).uniform(10, 60, 1500)


@pytest.mark.parametrize("settings", [{}, {"monotone": {"x": "decreasing"}}])
def test_a_line_continues_for_three_ranges(settings, tmp_path):
    gdlib.fit(make_table(X, -3 * X), "y", **settings).save(tmp_path / "model.json")
    model = gdlib.load(tmp_path / "model.json")
    assert_allclose(predict_at(model, [-50.0, 90, 200]), [150, -270, -600], rtol=0.01)
    assert predict_at(model, [1e9]) == predict_at(model, [300.0])


@pytest.mark.parametrize(
    ("effect", "extrapolate", "expected_step"),
    [
        (20 * np.cos(X / 4), "auto", 0),
        (3 * X, "constant", 0),
        (3 * np.abs(X - 25), "linear", 3000),
    ],
)
def test_extrapolate_setting(effect, extrapolate, expected_step):
    model = gdlib.fit(make_table(X, effect), "y", columns={"x": {"extrapolate": extrapolate}})
    assert np.diff(predict_at(model, [65.0, 1065.0])) == pytest.approx(expected_step, rel=0.01)


def test_constant_extrapolation_needs_curves():
    table = pd.DataFrame({"x": X, "z": X % 1, "y": X + np.sin(np.arange(len(X)))})
    columns = {"x": {"extrapolate": "constant"}}
    assert predict_at(gdlib.fit(table, "y", columns=columns), [500.0]) == pytest.approx(60, abs=1)
    with pytest.raises(GdlibError, match="`extrapolate` is constant for 'x'"):
        gdlib.fit(table, "y", columns=columns, effects="linear")


@pytest.mark.parametrize("seed", range(3))
def test_a_line_holds_over_a_heavy_tail(seed):
    x = np.random.default_rng(seed).lognormal(3, 1.5, 1500)
    model = gdlib.fit(make_table(x, x / 2), "y", test_size=0)
    assert_allclose(predict_at(model, [x.max(), 2 * x.max()]), [x.max() / 2, x.max()], rtol=0.01)


def test_outliers_that_do_not_follow_the_line_are_not_extrapolated():
    table = make_table(X, 3 * X)
    table.loc[:3, "x"] = [4000, 9000, 25_000, 60_000]
    model = gdlib.fit(table, "y", test_size=0)
    assert_allclose(predict_at(model, [20.0, 50, 30_000, 1e6]), [60, 150, 180, 180], rtol=0.12)


def make_series():
    days = pd.date_range("2021-01-04", periods=1200)
    noise = np.random.default_rng(0).normal(0, 3, len(days))
    return pd.DataFrame(
        {"day": days, "y": 50 + np.arange(1200) / 8 + 25 * (days.day_of_week > 4) + noise}
    )


def test_a_trend_continues_beside_its_cycles():
    table = make_series()
    model, linear = (gdlib.fit(table[:800], "y", time="day", effects=e) for e in ("auto", "linear"))
    assert model.metrics["r2"] > linear.metrics["r2"] + 0.3
    assert_allclose(model.predict(table[800:]).mean(), table.y[800:].mean(), rtol=0.005)
    assert model.predict({"day": ["2051-01-04"]})[0] == pytest.approx(50 + 10_957 / 8, rel=0.02)


@pytest.mark.parametrize("refit", [False, True])
def test_a_sorted_table_is_also_scored_out_of_time(refit, caplog):
    table = make_series()
    table["y"] += np.random.default_rng(1).normal(0, 3, len(table)).cumsum()
    metrics = gdlib.fit(table, "y", refit=refit).metrics
    assert metrics["rmse_out_of_time"] > 1.5 * metrics["rmse"]
    assert "set `time` to 'day'" in caplog.text
    assert "rmse_out_of_time" not in gdlib.fit(table, "y", time="day").metrics


@pytest.mark.parametrize("year_count", [2, 3, 4, 7])
@pytest.mark.parametrize("has_labels", [False, True])
def test_few_periods_give_fewer_folds(year_count, has_labels):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"year": np.repeat(2015 + np.arange(year_count), 60)})
    table["x"] = random.normal(size=len(table))
    y = table.x + random.normal(0, 0.3, len(table))
    model = gdlib.fit(table.assign(y=y > 0 if has_labels else y), "y", time="year")
    assert model.metrics["auc" if has_labels else "r2"] > 0.8
