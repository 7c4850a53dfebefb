"""The stages, called in-process: settings, tuning, evaluation and verification."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    customers,
    frame,
    problem,
    project_for,
    read_json,
    referee,
    run_stages,
    set_params,
)
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import Ridge

import gdlib
from gdlib import pipeline
from gdlib.errors import GdlibError
from gdlib.model.measures import Scored, bootstrap_intervals, measures
from gdlib.params import Params
from gdlib.steps import record
from gdlib.steps.stored import prepared

SHIPPED = {
    "logistic": "classification",
    "ridge": "linreg",
    "least_squares": "line",
    "ridge_tuned": "linreg",
}


def prepare(model):
    dataset = SHIPPED[model]
    (pipeline.download if dataset == "linreg" else pipeline.generate)(dataset)
    run_stages(dataset, last="standardize")


@pytest.mark.parametrize("model", SHIPPED)
def test_any_lambda_passes_verify(example, model):
    prepare(model)
    for penalty in (0, 1e-3, 0.1, 1, 10, 100, 1e3, 1e4):
        set_params({f"models.{model}.lambda": penalty})
        pipeline.train(model)
        pipeline.verify(model)
        assert read_json(f"metrics/verify/{model}.json")["passed"] is True


@pytest.mark.parametrize("solver", ["auto", "sgd"])
@pytest.mark.parametrize("fault", ["wrong lambda", "flipped sign", "undertrained", "all zero"])
def test_verify_fails_a_bad_model_and_keeps_its_metrics(example, fault, solver):
    prepare("logistic")
    settings = {
        "models.logistic.solver": solver,
        "models.logistic.lambda": 1e5 if fault == "all zero" else 25,
    }
    changes = {
        "wrong lambda": {"models.logistic.lambda": 25.01 if solver == "auto" else 60},
        "undertrained": {"models.logistic.solver": "sgd", "models.logistic.epochs": 1},
    }
    set_params(settings | changes.get(fault, {}))
    pipeline.train("logistic")
    if fault not in changes:
        model, factor = gdlib.load("models/logistic.json"), -1 if fault == "flipped sign" else 0
        model.coefficients = {term: factor * value for term, value in model.coefficients.items()}
        absorbed = factor * model.encoding.means @ model.weights[:, 0]
        model.intercept = float(model.centred_intercept - absorbed)
        model.save("models/logistic.json")
    set_params(settings)
    with pytest.raises(GdlibError, match="The fit of gdlib is the worse"):
        pipeline.verify("logistic")
    assert (
        read_json("metrics/verify/logistic.json").items()
        >= {"passed": False, "worse": "gdlib"}.items()
    )


def test_verify_records_the_equivalent_penalty(example):
    for model, expected in (("logistic", ("C", 1 / 25)), ("ridge", ("alpha", 800 * 10 / 2))):
        prepare(model)
        run_stages(SHIPPED[model], model)
        assert expected in read_json(f"metrics/verify/{model}.json").items()


@pytest.mark.parametrize("target", ["churn", "spend", "city"])
def test_a_table_too_large_for_scikit_learn_is_checked_by_sample_and_gradient(
    here, monkeypatch, target
):
    monkeypatch.setattr(record, "FEWEST_SAMPLE_ROWS", 500)
    table = customers(2000)
    project_for(table[[*table.columns.drop(target), target]], model={"lambda": 1}, memory="100MB")
    assert (
        read_json("metrics/verify/m.json").items() >= {"passed": True, "sample_rows": 500}.items()
    )
    set_params({"models.m.lambda": 1.1})
    with pytest.raises(GdlibError, match="does not match"):
        pipeline.verify("m")


def test_divergence_saves_no_model(example):
    prepare("ridge")
    set_params({"models.ridge.learning_rate": 50, "models.ridge.lambda": 0})
    with pytest.raises(GdlibError, match="diverged"):
        pipeline.train("ridge")
    assert not Path("models/ridge.json").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models.ridge.lamda": 1}, "models.ridge: unknown key 'lamda'. Did you mean 'lambda'"),
        (
            {"models.ridge.lambda": -1},
            "models.ridge.lambda is '-1', but should be greater than or equal to 0",
        ),
        ({"models.ridge.lambda": "nan"}, "models.ridge.lambda"),
        ({"models.ridge.solver": "lbfgs"}, "solver is 'lbfgs', but should be 'auto' or 'sgd'"),
        ({"models.ridge.weight": "w"}, "It is a key of a data set"),
        ({"datasets.linreg.target": None}, "datasets.linreg.target: is required"),
        ({"datasets.linreg.test_size": 1.5}, "test_size must be a share below 1"),
        ({"datasets.linreg.columns": {"x1": "numbr"}}, "columns.x1.type is 'numbr'"),
        ({"memory": "plenty"}, "memory is 'plenty'"),
    ],
)
def test_a_bad_setting_is_named(example, change, message):
    set_params(change)
    with pytest.raises(GdlibError, match=message):
        (Params().model("ridge"), Params().dataset("linreg"), Params().memory)


def test_yaml_scalars_are_typed_by_the_schema(here):
    Path("params.yaml").write_text(
        "datasets: {d: {path: t.csv, target: no, positive: 007, standardize: no}}\n"
        "models: {m: {dataset: d, lambda: 1e-3}}"
    )
    dataset = Params().dataset("d")
    assert (dataset.target, dataset.positive, dataset.standardize) == ("no", "007", False)
    assert Params().model("m").lambda_ == 0.001


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_fold_scores_match_scikit_learn(here, classes):
    table, lambdas = frame(*problem(203, classes=classes)), [30, 1, 0.01]
    table.insert(0, "n", 1 + np.arange(203) % 3)
    task = "classification" if classes else "regression"
    project_for(table, {"weight": "n", "task": task}, {"lambda": lambdas[::-1]})
    stored, encoding = prepared("d")
    rows = stored.sample("train", 999)
    X, y, expected = encoding.encode(rows.columns, len(rows)).dense, rows.y, []
    for penalty in lambdas:
        scores = []
        for held in (rows.fold == fold for fold in range(5)):
            model = (
                referee(1 / penalty) if classes else Ridge(rows.weights[~held].sum() * penalty / 2)
            )
            model.fit(X[~held], y[~held], rows.weights[~held])
            score, predicted = (
                (metrics.log_loss, model.predict_proba)
                if classes
                else (metrics.mean_squared_error, model.predict)
            )
            scores.append(score(y[held], predicted(X[held]), sample_weight=rows.weights[held]))
        expected.append(np.mean(scores))
    assert_allclose(
        [point["score"] for point in read_json("plots/validation/m.json")], expected, atol=1e-5
    )
    assert read_json("metrics/train/m.json")["lambda"] == lambdas[np.argmin(expected)]


def test_leave_one_out_matches_refits(here):
    X, y = problem(30, classes=0)
    project_for(frame(X, y), {"test_size": 0, "standardize": False}, {"lambda": [0.5], "cv": "loo"})
    errors = [
        Ridge(29 * 0.5 / 2).fit(np.delete(X, n, 0), np.delete(y, n)).predict(X[[n]]) - y[n]
        for n in range(30)
    ]
    assert read_json("metrics/train/m.json")["cv_loss"] == pytest.approx(np.mean(np.square(errors)))


def test_a_list_whose_edge_wins_gets_a_notice_and_one_se_is_stronger(caplog):
    table = frame(*problem(classes=0))
    assert gdlib.fit(table, "y", lambda_=[10, 100]).penalty == 10
    assert "at the edge of the list" in caplog.text
    assert gdlib.fit(table, "y", select="one_se").penalty > gdlib.fit(table, "y").penalty


def test_two_positives_in_a_hundred(here):
    table = frame(problem(100)[0], (np.arange(100) < 2) * 1)
    project_for(table)
    assert read_json("metrics/evaluate/m.json")["auc"] == "undefined"
    with pytest.raises(GdlibError, match="training rows: '1': 1, '0': 79"):
        project_for(table.assign(y=(np.arange(100) < 1) * 1))


def test_a_tuned_threshold_ignores_the_test_rows_and_is_used(here):
    X, _ = problem(2000)
    table = frame(X, (X[:, 0] + np.random.default_rng(1).logistic(size=2000) > 3) * 1)
    thresholds = []
    for labels in (table.y, 1 - table.y):
        table.assign(y=labels).to_csv("test.csv", index=False)
        project_for(
            table, {"test_path": "test.csv"}, {"lambda": 1, "threshold": "balanced_accuracy"}
        )
        thresholds.append(gdlib.load("models/m.json").threshold)
    model = gdlib.load("models/m.json")
    assert thresholds[0] == thresholds[1] == pytest.approx(table.y.mean(), abs=0.04)
    assert (model.predict(table) == (model.predict_proba(table)[:, 1] > model.threshold)).all()


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_measures_match_scikit_learn(classes):
    X, y = problem(classes=classes)
    table, weights = frame(X[:, :1].round(), y), 1.0 + np.arange(300) % 4  # with many ties
    model = gdlib.fit(table, "y", family="logistic" if classes else "ridge", lambda_=1)
    rows, options = (
        Scored(model.decision_function(table).reshape(300, -1), y, weights),
        {"sample_weight": weights},
    )
    if classes:
        probabilities = model.predict_proba(table)
        ranked = probabilities if classes > 2 else probabilities[:, 1]
        expected = [
            metrics.log_loss(y, probabilities, **options),
            metrics.accuracy_score(y, model.predict(table), **options),
            metrics.roc_auc_score(y, ranked, multi_class="ovr", **options),
        ]
    else:
        kinds = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
        expected = [kind(y, model.predict(table), **options) for kind in kinds]
    assert_allclose(list(measures(model, rows).values()), expected, rtol=1e-12)


@pytest.mark.parametrize("count", [400, 100_000])
def test_bootstrap_intervals_have_the_binomial_width(count):
    X, y = problem(count)
    model = gdlib.fit(frame(X[:400], y[:400]), "y", lambda_=1)
    rows = Scored(model.decision_function(frame(X, y))[:, None], y, np.ones(count))
    accuracy, (low, high) = (
        measures(model, rows)["accuracy"],
        bootstrap_intervals(model, rows)["accuracy"],
    )
    assert low < accuracy < high
    assert high - low == pytest.approx(
        2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / count), rel=0.15
    )


def test_duplicates_in_a_test_file_are_counted(here):
    table = frame(*problem(classes=0))
    results = []
    for rows in (table[200:], table[170:]):
        rows.to_csv("test.csv", index=False)
        project_for(table[:200], {"test_path": "test.csv"}, {"lambda": 0})
        results.append(read_json("metrics/evaluate/m.json"))
    assert [metrics.get("duplicates") for metrics in results] == [None, 30]


def test_with_no_intercept_nothing_is_centred():
    X, y = problem(classes=0)
    model = gdlib.fit(frame(X + 5, y), "y", lambda_=0, intercept=False, test_size=0)
    assert model.intercept == 0
    assert_allclose(model.weights[:, 0], np.linalg.lstsq(X + 5, y)[0])


def test_the_torch_dataset(here):
    project_for(customers(), model={"lambda": 1})
    with pytest.raises(GdlibError, match="no prepared data set 'other'"):
        gdlib.TableDataset("other")
    rows = gdlib.TableDataset("d", dtype=torch.float64)
    loader = torch.utils.data.DataLoader(rows, 50, shuffle=True)
    X, y = map(torch.cat, zip(*loader, strict=True))
    assert X.shape == (192, len(rows.terms))
    assert_allclose(
        [X[:, :3].mean(0), X[:, :3].std(0, correction=0)], [[0] * 3, [1] * 3], atol=1e-12
    )
    model = gdlib.load("models/m.json")
    standardized = model.weights[:, 0] * model.encoding.deviations
    assert_allclose(referee().fit(X, y).coef_[0], standardized, atol=1e-9)
    assert torch.equal(rows[-1][0], rows[191][0])


def test_only_train_imports_torch(example, run):
    prepare("logistic")
    pipeline.train("logistic")
    set_params({"models": {"logistic": Params().model("logistic").model_dump(by_alias=True)}})
    shutil.copy("data/raw/classification.csv", "new.csv")
    script = """
import sys, gdlib
from gdlib import pipeline as p
p.generate("classification"), p.download("linreg"), p.split("linreg"), p.standardize("linreg")
p.evaluate("logistic"), p.verify("logistic"), p.explain("logistic"), p.report()
gdlib.load("models/logistic.json").predict("new.csv")
print({"torch", "numba"} & set(sys.modules))
"""
    assert "set()" in run("python", "-c", script)


def test_generated_columns_can_be_correlated(here):
    set_params(
        {"generate.t": {"kind": "classification", "rows": 5000, "features": 30, "correlation": 0.9}}
    )
    pipeline.generate("t")
    assert np.median(np.diagonal(pd.read_csv("data/raw/t.csv").corr(), 1)) == pytest.approx(
        0.9, abs=0.01
    )


@pytest.mark.parametrize(
    "entry", ["{url: 'ftp://me:secret@host/t.csv'}", "https://me:secret@host/"]
)
def test_a_rejected_url_is_not_echoed(entry, here):
    (here / "params.yaml").write_text(f"download:\n  d: {entry}\n")
    with pytest.raises(GdlibError, match=r"download\.d") as caught:
        pipeline.download("d")
    assert "secret" not in str(caught.value)


def test_verify_samples_where_scikit_learn_would_outlast_the_run(here, monkeypatch):
    monkeypatch.setattr("gdlib.steps.record._SLOW_CELLS", 100_000)
    monkeypatch.setattr("gdlib.steps.record._SAMPLE_CELLS", 90_000)
    project_for(frame(*problem(rows=10_000)), model={"lambda": 1})
    found = read_json("metrics/verify/m.json")
    assert found.items() >= {"passed": True, "sample_rows": 6000}.items()
