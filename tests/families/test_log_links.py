"""Poisson, gamma and Tweedie models, with and without an exposure."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import frame, problem
from numpy.testing import assert_allclose
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance

import gdlib
from gdlib.errors import GdlibError, NoOptimumError
from gdlib.model.measures import Scored, measures

POWERS = {"poisson": 1, "tweedie": 1.3, "gamma": 2}
each_family = pytest.mark.parametrize("family", POWERS)


def claims(family, level=5, rows=500):
    """`y` is in proportion to `years`."""
    X, random = problem(rows, 3)[0], np.random.default_rng(0)
    years = random.uniform(0.05, 3, rows)
    mean = level * years * np.exp(X @ [0.5, -0.3, 0])
    y = random.gamma(2, mean / 2) if family == "gamma" else random.poisson(mean)
    return frame(X, random.gamma(y) if family == "tweedie" else y).assign(years=years)


def fit(table, family, **settings):
    power = {"power": POWERS[family]} if family == "tweedie" else {}
    return gdlib.fit(table, "y", family=family, exposure="years", **power, **settings)


@each_family
@pytest.mark.parametrize("level", [0.1, 5, 1e6])
def test_an_unpenalised_fit_matches_statsmodels(family, level):
    table = claims(family, level).assign(n=1 + np.arange(500) % 3)
    model = fit(table, family, lambda_=0, test_size=0, weight="n")
    twin = {
        "poisson": sm.families.Poisson(),
        "gamma": sm.families.Gamma(sm.families.links.Log()),
        "tweedie": sm.families.Tweedie(var_power=1.3),
    }[family]
    X = sm.add_constant(table[["x0", "x1", "x2"]])
    glm = sm.GLM(table.y / table.years, X, twin, var_weights=table.years, freq_weights=table.n)
    theirs, summary = glm.fit(tol=1e-13, tol_criterion="params"), model.summary()
    assert_allclose(summary.coefficient, theirs.params, rtol=1e-7, atol=1e-10)
    assert_allclose(summary.std_error, theirs.bse, rtol=1e-6)
    assert_allclose(summary.p_value, theirs.pvalues, rtol=1e-4, atol=1e-200)
    assert_allclose(summary.relativity, np.exp(theirs.params), rtol=1e-7)
    assert_allclose(model.predict(table), theirs.fittedvalues * table.years, rtol=1e-7)


@each_family
@pytest.mark.parametrize("level", [0.1, 1e4])
@pytest.mark.slow
def test_a_large_table_is_swept_and_verified(family, level):
    model = fit(claims(family, level, 200_000), family, effects="linear")
    assert_allclose(model.weights[:, 0], [0.5, -0.3, 0], atol=0.03)


@each_family
def test_curves_find_a_bend_in_the_rate(family):
    table = claims(family, 2, 4000)
    bend = np.exp(np.abs(table.x2).clip(0, 2))
    model = fit(table.assign(years=table.years / bend), family)
    ends = model.decision_function(pd.DataFrame({"x0": 0, "x1": 0, "x2": [-1, 0, 1], "years": 1}))
    assert_allclose(ends, np.log(2) + np.array([1, 0, 1]), atol=0.2)


@each_family
def test_measures_match_scikit_learns(family):
    table, power = claims(family), POWERS[family]
    model, y = fit(table, family, lambda_=1), table.y.to_numpy(float)
    mean = model.predict(table)
    found = measures(model, Scored(np.log(mean)[:, None], y, np.ones(len(y))))
    assert found["deviance"] == pytest.approx(mean_tweedie_deviance(y, mean, power=power))
    assert found["deviance_explained"] == pytest.approx(d2_tweedie_score(y, mean, power=power))
    assert found["dispersion"] == pytest.approx(np.mean((y - mean) ** 2 / mean**power))


def test_predictions_follow_the_exposure_and_never_overflow():
    table = claims("poisson")
    model = fit(table, "poisson", lambda_=1)
    assert_allclose(
        model.predict(table.assign(years=900 * table.years)), 900 * model.predict(table)
    )
    assert not model.predict(table.assign(years=0)).any()
    assert np.isfinite(model.predict(table[:3].assign(x0=[1e9, -1e9, 0]))).all()
    with pytest.raises(GdlibError, match="lacks 'years'"):
        model.predict(table.drop(columns="years"))
    for bad in (-1, np.nan):
        with pytest.raises(GdlibError, match=r"row 2, column 'years': .* not an exposure"):
            model.predict(table[:3].assign(years=[1, bad, 1]))


@pytest.mark.parametrize(
    ("family", "column", "value", "message"),
    [
        ("poisson", "y", -1, "line 9, column 'y': the target is -1, .* 0 or more"),
        ("tweedie", "y", -0.5, "line 9, column 'y': the target is -0.5"),
        ("gamma", "y", 0, "line 9, column 'y': the target is 0, .* above 0"),
        ("gamma", "years", 0, "line 9, column 'years': an exposure must be"),
        ("poisson", "years", np.nan, "line 9, column 'years': an exposure must be"),
        ("ridge", "y", 1, "`exposure` needs a family with a log link"),
    ],
)
def test_a_value_out_of_range_is_named(family, column, value, message, here):
    table = claims("gamma")
    table.loc[7, column] = value
    table.to_csv("table.csv", index=False)
    with pytest.raises(GdlibError, match=message):
        fit("table.csv", family)


def test_targets_of_zero_alone_have_no_optimum():
    table = claims("poisson")
    with pytest.raises(GdlibError, match="Every training row's 'y' is 0"):
        fit(table.assign(y=0), "poisson")
    table = table.assign(
        kind=np.where(table.index < 50, "quiet", "busy"), y=table.y * (table.index >= 50)
    )
    with pytest.raises(NoOptimumError, match="'kind=quiet'"):
        fit(table, "poisson", lambda_=0)


@each_family
def test_ridge_suggests_the_family_that_suits(family, caplog):
    gdlib.fit(claims(family, 1), "y", lambda_=1, task="regression")
    assert f"--family {family}" in caplog.text
    caplog.clear()
    gdlib.fit(frame(*problem(classes=0)).eval("y = y + 50"), "y", lambda_=1)
    assert "--family" not in caplog.text


def test_the_report_has_deciles_and_relativities(here):
    fit(claims("poisson"), "poisson", report="page.html")
    page = Path("page.html").read_text("utf-8")
    for text in ("Actual against expected", "Relativity", "Deviance explained", "Dispersion"):
        assert text in page


@each_family
@pytest.mark.parametrize("settings", [{"effects": "linear"}, {"l1_ratio": 1}, {}])
@pytest.mark.parametrize("wild", [1e6, -1e6])
@pytest.mark.slow
def test_one_wild_row_overflows_no_fold(family, settings, wild):
    table = claims(family, 1e5)
    table.loc[0, "x0"] = wild
    model = fit(table, family, test_size=0, **settings)
    assert np.isfinite(model.predict(table)).all()
