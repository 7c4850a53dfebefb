"""Frequency weights, sampling weights, proportions and exposures."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import frame, problem
from numpy.testing import assert_allclose
from scipy.special import expit

import gdlib
from gdlib.errors import GdlibError
from gdlib.tables import weights


def make_counts(seed=0, scale=60):
    random = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([list("abcd"), [1, 2, 3, 4, 5], ["no", "yes"]])
    table = cells.to_frame(False, ["plan", "size", "y"])
    risk = expit(table.plan.map("abcd".index) - (table["size"] - 3) ** 2 / 2)
    return table.assign(w=1 + random.poisson(scale * np.where(table.y == "yes", risk, 1 - risk)))


def expand_rows(table):
    return table.loc[table.index.repeat(table.w)].drop(columns="w")


def make_weighted_rows(seed):
    table = frame(*problem(200, 3, 0, seed))
    return table.assign(y=table.y + table.x0**2, w=np.random.default_rng(seed).integers(1, 5, 200))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make_table", [make_counts, make_weighted_rows])
@pytest.mark.parametrize("settings", [{}, {"effects": "linear"}])
def test_frequency_weights_equal_expanded_rows(make_table, seed, settings):
    table = make_table(seed)
    weighted = gdlib.fit(table, "y", weight="w", **settings)
    expanded = gdlib.fit(expand_rows(table), "y", verify=False, **settings)
    assert (weighted.weight_type, weighted.penalty) == ("frequency", expanded.penalty)
    assert_allclose(weighted.decision_function(table), expanded.decision_function(table), atol=0.01)
    assert weighted.metrics == pytest.approx(expanded.metrics, rel=0.005)


def test_sample_weight_counts_rows():
    table = make_counts()
    X, rows = table[["plan", "size"]], expand_rows(table)
    weighted = gdlib.AdditiveClassifier().fit(X, table.y, sample_weight=table.w)
    expanded = gdlib.AdditiveClassifier().fit(rows[["plan", "size"]], rows.y)
    assert_allclose(weighted.predict_proba(X), expanded.predict_proba(X), atol=0.002)
    assert np.ptp(weighted.predict_proba(X)[:, 1]) > 0.6


def test_huge_counts_are_not_expanded_one_by_one(monkeypatch):
    monkeypatch.setattr(weights, "MAX_EXPANDED_ROWS", 50_000)
    table = make_counts(scale=1e9)
    rates = (table.w / table.groupby(["plan", "size"]).w.transform("sum"))[table.y == "yes"]
    model = gdlib.fit(table, "y", weight="w", test_size=0)
    assert_allclose(model.predict_proba(table[table.y == "yes"])[:, 1], rates, atol=0.005)


@pytest.mark.parametrize("digits", [0, 2])
def test_survey_weights_are_no_extra_evidence(digits, caplog, tmp_path):
    random = np.random.default_rng(0)
    table = frame(random.normal(size=(400, 6)), random.normal(size=400))
    table["employer"] = [f"firm {n}" if n < 8 else "xy"[n % 2] for n in range(400)]
    table["w"] = random.uniform(2000, 9000, 400).round(digits)
    model = gdlib.fit(table, "y", weight="w", effects="pairs", test_size=0)
    assert "sampling weights" in caplog.text
    assert model.predict(table).std() < 0.25
    model.save(tmp_path / "model.json")
    assert "firm" not in (tmp_path / "model.json").read_text()


def test_ambiguous_weights_need_their_type():
    table = pd.concat([make_counts(0), make_counts(1)])
    with pytest.raises(GdlibError, match="Set `weight_type`"):
        gdlib.fit(table, "y", weight="w")
    assert (
        gdlib.fit(table, "y", weight="w", weight_type="frequency", lambda_=1).metrics["auc"] > 0.7
    )


def test_rescaled_counts_are_refused():
    with pytest.raises(GdlibError, match="must not be rescaled"):
        gdlib.fit(make_counts().eval("w = w / w.sum()"), "y", weight="w")


def test_sampling_weights_have_sandwich_errors():
    table = frame(*problem(300, 2, 0)).assign(w=np.linspace(100.5, 900.5, 300))
    summary = gdlib.fit(table, "y", weight="w", lambda_=0, test_size=0).summary()
    expected = sm.WLS(table.y, sm.add_constant(table[["x0", "x1"]]), table.w).fit(cov_type="HC1")
    assert_allclose(summary.std_error, expected.bse, rtol=1e-7)


@pytest.mark.parametrize("digits", [2, 15])
def test_proportions_with_trials_are_binomial(digits):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"dose": np.linspace(-2, 2, 9), "trials": random.integers(20, 60, 9)})
    successes = random.binomial(table.trials, expit(table.dose))
    table["y"] = (successes / table.trials).round(digits)
    model = gdlib.fit(table, "y", family="logistic", weight="trials", lambda_=0, test_size=0)
    outcomes = np.c_[successes, table.trials - successes]
    expected = sm.GLM(outcomes, sm.add_constant(table.dose), sm.families.Binomial()).fit()
    assert_allclose(model.summary().coefficient, expected.params, rtol=1e-6)
    assert_allclose(model.summary().std_error, expected.bse, rtol=1e-4)
    log_likelihood = (outcomes * np.log(np.c_[expected.mu, 1 - expected.mu])).sum()
    assert model.evaluate(table)["log_loss"] == pytest.approx(-log_likelihood / outcomes.sum())


def make_policies(count=8000):
    """Short policies have a higher rate of claims."""
    random = np.random.default_rng(0)
    years = random.choice([1 / 365, 0.1, 1], count, p=[0.02, 0.23, 0.75])
    zone = random.choice(list("abc"), count)
    claims = random.poisson(0.2 * years * np.where(years < 1, 3, 1) * (1 + (zone == "a")))
    return pd.DataFrame({"zone": zone, "years": years, "y": random.gamma(2 * claims, 400)})


def test_tweedie_predicts_the_training_total():
    table = make_policies()
    model = gdlib.fit(table, "y", family="tweedie", exposure="years", test_size=0)
    assert model.predict(table).sum() == pytest.approx(table.y.sum(), rel=0.01)
    with_claim = pd.concat([table, pd.DataFrame([{"zone": "b", "years": 1 / 365, "y": 2000.0}])])
    before, after = (model.evaluate(rows)["deviance_explained"] for rows in (table, with_claim))
    assert after == pytest.approx(before, rel=0.05)


def test_overdispersed_counts_scale_the_standard_errors():
    random = np.random.default_rng(0)
    table = frame(random.normal(size=(1000, 20)), random.negative_binomial(1, 1 / 21, 1000))
    summary = gdlib.fit(table, "y", family="poisson", lambda_=0, test_size=0).summary()
    glm = sm.GLM(table.y, sm.add_constant(table.drop(columns="y")), sm.families.Poisson())
    assert_allclose(summary.std_error, glm.fit(scale="X2", tol=1e-13).bse, rtol=1e-5)
    assert (summary.p_value[1:] < 0.05).sum() <= 3
    assert summary.std_error_method.str.startswith("scaled by dispersion").all()
