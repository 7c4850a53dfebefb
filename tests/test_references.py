"""Published results: the three recipes that gdlib grew from, textbook fits, and NIST's."""

import hashlib
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from helpers import frame, read_json, run_stages, set_params
from numpy.testing import assert_allclose
from solving import fit_sgd

import gdlib
from gdlib import pipeline
from gdlib.core.data.rows import make_rows
from gdlib.core.losses.logistic import Logistic
from gdlib.core.settings import SgdSettings

RAW = {"test_size": 0, "standardize": False}


def to_digits(found, printed):
    """Each value rounds to the one printed."""
    for value, text in zip(np.ravel(found), printed.split(), strict=True):
        assert f"{value:.{len(text.partition('.')[2])}f}" == text


def numbers(model):
    return [*model.coefficients.values(), model.intercept]


@pytest.fixture
def classification(example):
    pipeline.generate("classification")
    return pd.read_csv("data/raw/classification.csv")


def test_the_classification_table(classification):
    assert list(classification) == ["x1", "x2", "y"]
    to_digits(classification[["x1", "x2"]].mean(), "-0.02077113 0.01676885")
    to_digits(classification[["x1", "x2"]].std(ddof=0), "1.39204168 1.26812651")
    to_digits(
        numbers(gdlib.fit(classification, "y", lambda_=25, **RAW)), "-0.038495 2.002554 0.192671"
    )


def test_the_logistic_recipe(classification):
    X, y = classification[["x1", "x2"]].to_numpy(), classification.y.to_numpy()
    X = (X - X.mean(0)) / X.std(0)
    train, test = torch.randperm(1000, generator=torch.Generator().manual_seed(123)).split(800)
    best = gdlib.LogisticRegression(C=1 / 25).fit(X[train], y[train])
    to_digits([best.coef_[0, 0], *best.intercept_], "-0.029958 0.118222")
    to_digits(best.coef_[0, 1], "2.0084615")  # on the edge of rounding; published as 2.008462
    assert best.score(X[test], y[test]) == 0.955

    rows = make_rows(X[train].astype(np.float32), y[train], centre=False)
    replay = fit_sgd(
        rows, Logistic(), 25, SgdSettings(20, 0.01, 100, start="normal", average=False)
    )
    assert_allclose([*replay.weights[0], *replay.intercept], [-0.0359, 2.0143, 0.1083], atol=0.05)
    scores = X[test] @ replay.weights[0].numpy() + replay.intercept.item()
    assert np.mean((scores > 0) == y[test]) == pytest.approx(0.955, abs=0.0051)


def test_the_lucky_split(classification):
    X, y = classification[["x1", "x2"]].to_numpy(), classification.y.to_numpy()
    X, model = (X - X.mean(0)) / X.std(0), gdlib.LogisticRegression(C=1 / 25)
    splits = (np.split(np.random.default_rng(seed).permutation(1000), [800]) for seed in range(200))
    to_digits(np.median([model.fit(X[a], y[a]).score(X[b], y[b]) for a, b in splits]), "0.92")


def test_the_ridge_recipe(classification):
    def error(model):
        return np.mean((model.predict(classification) - classification.y) ** 2)

    settings = {"family": "ridge", "lambda_": 10, **RAW}
    best = gdlib.fit(classification, "y", **settings)
    to_digits([*numbers(best), error(best)], "0.001416 0.075055 0.497771 0.184585")
    steps = {"epochs": 40, "learning_rate": 0.05, "start": "normal", "average": False}

    def gives_the_printed_figures(penalty):
        own = settings | steps | {"lambda_": penalty}
        replay = gdlib.fit(classification, "y", solver="sgd", verify=False, **own)
        gaps = np.subtract([*numbers(replay), error(replay)], [0.0011, 0.0749, 0.4993, 0.1848])
        return (np.abs(gaps) < [0.01, 0.003, 0.01, 0.002]).all()  # the last step's noise

    assert list(filter(gives_the_printed_figures, [7, 9, 10, 11, 20, 25])) == [10]


def test_the_table_that_the_ridge_recipe_meant(example):
    pipeline.download("linreg")
    path = example / "data/raw/linreg.csv"
    assert hashlib.sha256(path.read_bytes()).hexdigest().startswith("0fbe7dd9ec06abb772dccfbaf8d7")
    strong, y = gdlib.fit(path, "y", lambda_=10, **RAW), pd.read_csv(path).y
    to_digits(numbers(strong), "-0.088843 6.385661 -1.067008")
    to_digits(1 - np.mean((strong.predict(path) - y) ** 2) / y.var(ddof=0), "0.23")
    to_digits(numbers(gdlib.fit(path, "y", lambda_=0, **RAW)), "-0.084949 40.014759 -0.335991")


@pytest.mark.parametrize("gradient", ["manual", "autograd", "module"])
def test_the_least_squares_recipe(example, gradient):
    set_params({"models.least_squares.average": False, "models.least_squares.gradient": gradient})
    pipeline.generate("line")
    run_stages("line", "least_squares", last="train")
    to_digits(numbers(gdlib.load("models/least_squares.json")), "-0.911044 0")
    losses = [point["objective"] for point in read_json("plots/loss/least_squares.json")]
    to_digits(losses, "0.289491 0.150519 0.150225" + " 0.150228" * 7)
    set_params({"models.least_squares.solver": "auto"})
    run_stages("line", "least_squares")
    to_digits(numbers(gdlib.load("models/least_squares.json")), "-0.912589 0")


@pytest.mark.parametrize(
    ("file", "options", "printed", "deviance"),
    [
        (
            "SAheart.csv",
            ["--target", "chd", "--drop", "adiposity,typea"],
            "-4.1295997 0.0057607 0.0795256 0.1847793 -0.0345434 0.0006065 0.0425412 0.9391855",
            "483.17",
        ),
        (
            "ucla_binary.csv",
            ["--target", "admit", "--categorical", "rank"],
            "-3.989979073 0.002264426 0.804037549 -0.675442928 -1.340203916 -1.551463677",
            "458.52",
        ),
    ],
)
def test_textbook_logistic_fits(reference, cli, file, options, printed, deviance):
    cli("fit", reference / file, *options, "--lambda", 0, "--test-size", 0, "-o", "model.json")
    model, table = gdlib.load("model.json"), pd.read_csv(reference / file)
    summary, y = model.summary().dropna(), table[options[1]]
    to_digits(summary.coefficient, printed)
    to_digits(-2 * np.log(model.predict_proba(table)[np.arange(len(y)), y]).sum(), deviance)

    X = pd.get_dummies(table, prefix_sep="=", columns=[c.name for c in model.encoding.categories])
    theirs = sm.Logit(y, sm.add_constant(X[summary.index[1:]].astype(float))).fit(tol=1e-12, disp=0)
    assert_allclose(summary.std_error, theirs.bse, rtol=1e-8)
    assert_allclose(summary.p_value, theirs.pvalues, rtol=1e-7)
    assert_allclose(summary[["ci_low", "ci_high"]], theirs.conf_int(), rtol=1e-7)


def test_prostate(reference):
    table = pd.read_csv(reference / "prostate.csv").drop(columns="id")
    is_train, features = table.pop("train") == "T", table.columns[:-1]
    table[features] = (table[features] - table[features].mean()) / table[features].std()
    model = gdlib.fit(table[is_train], "lpsa", lambda_=0, test_size=0)
    to_digits(
        numbers(model),
        "0.679528 0.263053 -0.141465 0.210147 0.305201 -0.288493 -0.021305 0.266956 2.464933",
    )
    to_digits(np.mean((model.predict(table) - table.lpsa)[~is_train] ** 2), "0.521")
    theirs = sm.OLS(table.lpsa[is_train], sm.add_constant(table[features][is_train])).fit()
    assert_allclose(model.summary().p_value, theirs.pvalues, rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "digits"),
    [("Filip", 6), ("Longley", 8), ("Norris", 8), ("Pontius", 8), ("Wampler1", 8)],
)
def test_nist(reference, name, digits):
    path = reference / "nist" / f"{name}.dat"
    certified = np.array(re.findall(r"B\d+ +(\S+) +(\S+)\s*\n", path.read_text()), float)
    data = np.loadtxt(path, skiprows=60)
    X = data[:, 1:] if name == "Longley" else data[:, 1:] ** np.arange(1, len(certified))
    ridge = gdlib.Ridge(0).fit(X, data[:, 0])
    assert_allclose([ridge.intercept_, *ridge.coef_], certified[:, 0], rtol=10.0**-digits)
    summary = gdlib.fit(frame(X, data[:, 0]), "y", lambda_=0, test_size=0).summary()
    assert_allclose(summary.coefficient, certified[:, 0], rtol=10.0**-digits)
    assert_allclose(summary.std_error, certified[:, 1], rtol=1e-6, atol=1e-8 * (name == "Wampler1"))


@pytest.mark.parametrize(
    ("file", "target", "settings", "terms"),
    [
        ("linreg-data.csv", "y", {}, 2),
        ("SAheart.csv", "chd", {}, 10),
        ("prostate.csv", "lpsa", {"drop": "train"}, 8),
        ("ucla_binary.csv", "admit", {}, 3),
        ("titanic_train.csv", "Survived", {}, 11),
        ("Telco-Customer-Churn.csv", "Churn", {}, 46),
        ("bank-additional.csv", "y", {}, 62),
        ("winequality-red.csv", "quality", {}, 11),
        ("AirQualityUCI.csv", "C6H6(GT)", {"missing": -200}, 41),
        ("penguins.csv", "species", {}, 11),
        ("penguins.csv", "sex", {}, 11),
        ("penguins.csv", "body_mass_g", {}, 13),
    ],
)
@pytest.mark.slow
def test_public_tables_pass_verify(reference, file, target, settings, terms):
    lines = gdlib.fit(reference / file, target, effects="linear", **settings)
    assert len(lines.coefficients) == terms
    assert (
        gdlib.fit(reference / file, target, **settings).encoding.columns == lines.encoding.columns
    )


def test_titanic_gets_418_predictions(reference, cli):
    cli("fit", reference / "titanic_train.csv", "--target", "Survived", "-o", "model.json")
    cli(
        "predict",
        "model.json",
        reference / "titanic_test.csv",
        "--keep",
        "PassengerId",
        "-o",
        "out.csv",
    )
    predictions = pd.read_csv("out.csv")
    assert list(predictions.PassengerId) == list(range(892, 1310))
    assert predictions.probability.between(0, 1).all()


def test_adults_test_labels_end_in_a_full_stop(reference, cli):
    command = ["fit", reference / "adult.data", "--target", "target", "--lambda", 1, "-o", "m.json"]
    command += ["--test-path", reference / "adult.test"]
    assert "'<=50K.' is in no training row; those have '<=50K'" in cli(*command, ok=False)
    assert "accuracy 0.853" in cli(*command, "--relabel", "<=50K.=<=50K", "--relabel", ">50K.=>50K")
