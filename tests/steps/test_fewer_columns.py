"""`l1_ratio`, `max_columns`, `unpenalised` and `monotone`, from settings to a verified model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import customers, frame, problem, project_for, read_json, set_params
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import gdlib
from gdlib import families, pipeline
from gdlib.errors import GdlibError, NoOptimumError
from gdlib.steps import record, stored


def houses(family="ridge", rows=1500):
    """`size`, `age` and `area` matter, and the first of them more in one area."""
    random = np.random.default_rng(0)
    table = frame(random.standard_normal((rows, 6)), 0).rename(columns={"x0": "size", "x1": "age"})
    table["area"], table["agent"] = random.choice(list("abcd"), rows), random.choice(80, rows)
    z = table["size"] * (1 + (table.area == "a")) + table.age**2 / 2 + 2 * (table.area == "b")
    y = {
        "ridge": z + random.standard_normal(rows) / 2,
        "logistic": z + random.logistic(size=rows) > 1,
        "classes": np.array(list("lmn"))[np.digitize(z + random.logistic(size=rows), [0, 2])],
    }.get(family, random.gamma(4, np.exp(z / 3)))
    return table.drop(columns="y").assign(agent="agent " + table.agent.astype(str), y=y)


@pytest.mark.parametrize("family", [*families.NAMES, "classes"])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_l1_makes_exact_zeros_and_is_verified(family, l1_ratio, here):
    settings = {"l1_ratio": l1_ratio, "family": "logistic" if family == "classes" else family}
    project_for(houses(family), model=settings)
    model, checks = gdlib.load("models/m.json"), read_json("metrics/verify/m.json")
    assert (model.weights == 0).any()
    assert checks["digits"] >= 6
    if family in ("poisson", "gamma", "tweedie"):
        assert "referee" not in checks
    set_params({"models.m.lambda": 1.02 * model.penalty})
    with pytest.raises(GdlibError, match=r"gdlib is the worse|not at its optimum"):
        pipeline.verify("m")


def test_lambda_is_twice_the_elastic_nets_alpha():
    X, y = problem(classes=0)
    model = gdlib.fit(frame(X, y), "y", l1_ratio=0.7, lambda_=0.4, test_size=0, standardize=False)
    theirs = ElasticNet(0.2, l1_ratio=0.7, tol=1e-14).fit(X, y)
    assert_allclose(model.weights[:, 0], theirs.coef_, atol=1e-9)


@pytest.mark.parametrize("unpenalised", [[], ["size"]])
def test_the_grid_starts_where_all_weights_are_zero(unpenalised, here):
    table, settings = houses(), {"l1_ratio": 0.8, "unpenalised": unpenalised}
    project_for(table, model=settings, last="train")
    top = stored.record("m").validation.lambdas[0]
    for lambda_, count in ((top, 0), (0.98 * top, 1)):
        model = gdlib.fit(table, "y", lambda_=lambda_, **settings)
        assert np.count_nonzero(model.weights) == count + len(unpenalised)


def test_a_lasso_needs_only_the_columns_that_it_uses():
    table = houses()
    model = gdlib.fit(table, "y", l1_ratio=1, lambda_=0.2)
    expected = model.predict(table)
    assert_allclose(model.predict(table[["size", "area"]]), expected, atol=1e-12)
    assert_allclose(expected.mean(), table.y.mean(), atol=0.1)
    assert (model.summary().coefficient != 0).sum() == 3  # the intercept, size and area=b


@pytest.mark.parametrize("effects", ["linear", "curves", "pairs", "auto"])
@pytest.mark.parametrize("family", ["ridge", "logistic", "gamma", "classes"])
def test_max_columns_keeps_the_columns_that_matter(effects, family):
    table, wanted = houses(family), {"size", "area"} | ({"age"} if effects != "linear" else set())
    name = "logistic" if family == "classes" else family
    model = gdlib.fit(table, "y", family=name, effects=effects, max_columns=len(wanted))
    assert set(model.encoding.columns) == wanted
    assert (model.predict(table[list(wanted)]) == model.predict(table)).all()


def test_max_columns_sees_a_category_of_many_levels():
    table = houses()
    table["y"] += 3 * np.sin(table.agent.str[6:].astype(int))
    assert gdlib.fit(table, "y", max_columns=1).encoding.columns == ["agent"]


def test_choosing_columns_from_noise_flatters_no_score(here):
    random = np.random.default_rng(0)
    table = frame(random.standard_normal((100, 400)), random.standard_normal(100))
    project_for(table, {"test_size": 0}, {"max_columns": 10})
    assert read_json("metrics/train/m.json")["cv_loss"] > 0.9 * table.y.var()


def test_the_report_shows_the_choice(cli):
    houses().to_csv("table.csv", index=False)
    options = ["--max-columns", 3, "--unpenalised", "x5", "--monotone", "size=increasing"]
    cli("fit", "table.csv", "--target", "y", *options, "-o", "m.json", "--report", "page.html")
    assert set(gdlib.load("m.json").encoding.columns) == {"x5", "size", "area"}
    for text in (
        "Score by number of columns",
        "How often the folds chose",
        "optimality conditions",
    ):
        assert text in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_unpenalised_columns_are_not_shrunk(l1_ratio):
    table = houses("logistic")
    settings = {"lambda_": 1e12, "l1_ratio": l1_ratio, "test_size": 0}
    model = gdlib.fit(table, "y", unpenalised=["SIZE", "area"], **settings)
    X = sm.add_constant(pd.get_dummies(table[["size", "area"]], drop_first=True, dtype=float))
    expected = sm.Logit(table.y, X).fit(disp=False).predict()
    assert_allclose(model.predict_proba(table)[:, 1], expected, atol=1e-7)


@pytest.mark.parametrize("column", ["x5", "area", "agent"])
@pytest.mark.parametrize("monotone", [{}, {"x5": "decreasing"}])
def test_nor_are_they_among_curves(column, monotone):
    table = houses().eval("y = y - x5")
    settings = {"effects": "curves", "lambda_": 1e12, "test_size": 0, "monotone": monotone}
    found = gdlib.fit(table, "y", unpenalised=column, **settings).predict(table)
    if column == "x5":
        assert_allclose(np.polyfit(table.x5, found, 1), np.polyfit(table.x5, table.y, 1), atol=0.02)
    else:
        assert_allclose(found, table.y.groupby(table[column]).transform("mean"), atol=1e-6)


@pytest.mark.parametrize("effects", ["linear", "curves"])
def test_an_unpenalised_column_that_separates_is_an_error(effects):
    table = houses("logistic").eval("y = y and area != 'c'")
    with pytest.raises(NoOptimumError, match="`unpenalised` column separates"):
        gdlib.fit(table, "y", unpenalised="area", effects=effects)


@pytest.mark.parametrize("family", ["ridge", "logistic", "gamma"])
@pytest.mark.parametrize(
    "settings",
    [
        {"effects": "linear"},
        {"lambda_": 0, "drop": "agent"},
        {"lambda_": 3, "solver": "sgd", "drop": "agent"},
        {"l1_ratio": 0.5},
        {"effects": "pairs", "pairs": [["size", "age"], ["age", "x2"], ["age", "x3"]]},
    ],
)
def test_monotone_holds_for_every_row(family, settings):
    table, ways = houses(family), {"size": "increasing", "age": "decreasing", "x2": "increasing"}
    table.loc[::9, "age"], table["x2"] = np.nan, table.x2 - table.y
    model = gdlib.fit(table, "y", family=family, monotone=ways, **settings)
    for column, way in ways.items():
        moved = (table[:200].assign(**{column: x}) for x in np.linspace(-6, 6, 25))
        scores = [model.decision_function(each, allow_unusual=True) for each in moved]
        assert (np.diff(scores, axis=0) * (1 if way == "increasing" else -1) >= -1e-12).all()
        assert column != "size" or np.ptp(scores, axis=0).min() > 0.3


def test_a_true_direction_costs_little_and_keeps_its_pair():
    table, fresh = houses(rows=6000)[:3000], houses(rows=6000)[3000:]
    free, bound = (gdlib.fit(table, "y", monotone=m) for m in ({}, {"size": "increasing"}))
    errors = [np.mean((each.predict(fresh) - fresh.y) ** 2) for each in (free, bound)]
    assert errors[1] < 1.03 * errors[0]
    slope = np.polyfit((curve := bound.curves[0]).knots, curve.values, 1)[0]
    assert slope == pytest.approx(1.25, abs=0.1)  # the mean over the areas


@pytest.mark.parametrize(
    "settings", [{"l1_ratio": 1}, {"effects": "pairs", "monotone": {"size": "increasing"}}]
)
def test_rows_on_disk_and_a_sample_to_verify(settings, here, monkeypatch):
    monkeypatch.setattr(record, "FEWEST_SAMPLE_ROWS", 300)
    project_for(houses(), model=settings, memory="100MB")
    checks = read_json("metrics/verify/m.json")
    assert checks["passed"]
    assert checks.keys() & {"sample_rows", "referee"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"l1_ratio": 1, "cv": "loo"}, "loo cannot be combined with `l1_ratio`"),
        ({"l1_ratio": 1, "solver": "sgd"}, "`l1_ratio` needs solver auto"),
        ({"l1_ratio": 1, "effects": "curves"}, "`max_columns` selects curves"),
        ({"monotone": {"city": "increasing"}}, "'city', a category"),
        ({"monotone": {"age": "up"}}, "should be 'increasing' or 'decreasing'"),
        ({"unpenalised": "spent"}, "Did you mean 'spend'"),
        ({"max_columns": 1, "unpenalised": ["age", "city"]}, "name 2 columns"),
        ({"power": 1.2}, "`power` is for family tweedie"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(GdlibError, match=message):
        gdlib.fit(customers(), "churn", **settings)
