"""`metrics`, `evaluate`, paired comparisons, contributions and reasons."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, customers, frame, problem
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import gdlib
from gdlib.model.comparison import Judged, differences
from gdlib.model.measures import Scored, lifts


def test_metrics_are_those_of_the_test_rows_and_are_saved(here):
    customers(seed=1).to_csv("test.csv", index=False)
    model = gdlib.fit(customers(), "churn", test_path="test.csv")
    model.save("model.json")
    assert gdlib.load("model.json").metrics == model.metrics
    assert list(model.metrics) == ["log_loss", "accuracy", "auc"]
    found = model.evaluate("test.csv")
    assert model.metrics == pytest.approx({key: found[key] for key in model.metrics})


def test_a_classifier_against_scikit_learn():
    table = customers(500).assign(w=np.arange(500) % 3)
    model, new = gdlib.fit(table, "churn", weight="w", threshold=0.3), customers(300, 1)
    new["w"], y, p = np.arange(300) % 4, new.churn == "yes", model.predict_proba(new)[:, 1]
    weights = {"sample_weight": new.w}
    false, true, _ = metrics.roc_curve(y, p, **weights)
    assert model.evaluate(new) == pytest.approx(
        {
            "rows": 225,
            "log_loss": metrics.log_loss(y, p, **weights),
            "accuracy": metrics.accuracy_score(y, p > 0.3, **weights),
            "auc": metrics.roc_auc_score(y, p, **weights),
            "brier": metrics.brier_score_loss(y, p, **weights),
            "ks": (true - false).max(),
            "precision": metrics.precision_score(y, p > 0.3, **weights),
            "recall": metrics.recall_score(y, p > 0.3, **weights),
        }
    )


def test_lift_shares_ties_among_tenths():
    scores, y = np.r_[np.ones(20), np.zeros(80)][:, None], np.r_[np.ones(20), np.arange(80) < 20]
    assert_allclose(lifts(Scored(scores, y, np.ones(100))), [2.5] * 2 + [0.625] * 8)


def test_labels_are_read_as_in_training():
    new = customers(60, 1)
    model = gdlib.fit(
        customers().replace({"churn": {"no": "stay"}}), "churn", relabel={"stay": "no"}
    )
    respelt = new.assign(churn=new.churn.map({"yes": " YES.", "no": "Stay"}))
    blanks = new[:3].assign(churn=["", "NA", None])
    assert model.evaluate(pd.concat([blanks, respelt])) == model.evaluate(new)
    assert model.evaluate(new.assign(churn=new.churn == "yes")) == model.evaluate(new)
    with pytest.raises(gdlib.GdlibError, match="row 1, column 'churn': 'maybe' is not a label"):
        model.evaluate(new.assign(churn="maybe"))
    with pytest.raises(gdlib.GdlibError, match="no column 'churn'"):
        model.evaluate(new.drop(columns="churn"))
    with pytest.raises(gdlib.GdlibError, match="no row with a target"):
        model.evaluate(blanks)


def test_a_quantity_is_read_as_in_training():
    table = customers().assign(y=lambda t: (t.spend / 500).abs().round(), years=0.5)
    table.loc[::9, "y"] = -999
    model = gdlib.fit(table, "y", family="poisson", exposure="years", missing=[-999])
    known = table[table.y >= 0]
    expected = metrics.mean_poisson_deviance(known.y, model.predict(known))
    assert model.evaluate(table)["deviance"] == pytest.approx(expected)
    with pytest.raises(gdlib.GdlibError, match="needs values of 0 or more"):
        model.evaluate(table.assign(y=-1))


def test_a_model_of_format_1():
    model, new = gdlib.load(ROOT / "tests/formats/model-1.json"), customers(50, 1)
    assert model.metrics == {}
    assert model.evaluate(new)["accuracy"] == np.mean(model.predict(new) == new.churn)
    assert_allclose(model.contributions(new).sum(axis=1), model.decision_function(new))


def test_the_command_says_which_differences_are_real(cli):
    table, new = customers(2000), customers(3000, 1)
    new.to_csv("new.csv", index=False)
    models = {"a": {}, "b": {"drop": ["spend"]}, "c": {"positive": "no"}}
    for name, settings in models.items():
        gdlib.fit(table, "churn", lambda_=1, split="random", **settings).save(name)
    text = cli("evaluate", *models, "--data", "new.csv")
    assert "b is worse than a; the difference is real" in text
    assert "c and a differ by no more than chance" in text

    found = json.loads(cli("evaluate", "a", "b", "--data", "new.csv", "--json"))
    picked = np.arange(3000), 1 * (new.churn == "yes")
    losses = [-np.log(gdlib.load(name).predict_proba(new)[picked]) for name in "ba"]
    first = found["differences"][0]
    assert_allclose([first["low"], first["high"]], stats.ttest_rel(*losses).confidence_interval())
    assert found["models"]["a"]["log_loss"] == pytest.approx(losses[1].mean())

    gdlib.fit(table, "spend", lambda_=1).save("d")
    assert "cannot be compared" in cli("evaluate", "a", "d", "--data", "new.csv", ok=False)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_paired_intervals_are_as_wide_as_the_spread_over_samples(classes):
    table = frame(*problem(81_000, classes=classes))
    task = "classification" if classes else "regression"
    drops = [], ["x0", "x2", "x3"]
    models = [gdlib.fit(table[:1000], "y", lambda_=1, drop=own, task=task) for own in drops]
    scores = [model.decision_function(table).reshape(len(table), -1) for model in models]
    found = []
    for start in range(1000, len(table), 400):
        rows = slice(start, start + 400)
        parts = (Scored(own[rows], table.y.to_numpy()[rows], np.ones(400)) for own in scores)
        found.append([each[1:4] for each in differences(*map(Judged.of, models, parts))])
    difference, low, high = np.transpose(found)
    assert_allclose((high - low).mean(1) / 3.92, difference.std(1), rtol=0.15)


@pytest.mark.parametrize("effects", ["linear", "pairs"])
@pytest.mark.parametrize("target", ["churn", "city", "spend"])
def test_contributions_are_exact_and_from_the_average_row(cli, target, effects):
    table = customers(400).rename(columns={"member": "intercept"}).set_axis(range(9, 409))
    pairs = [["age", "joined"]] * (effects == "pairs")
    model = gdlib.fit(table, target, effects=effects, pairs=pairs, test_size=0)
    parts = model.contributions(table)
    assert parts.columns.is_unique
    assert_allclose(parts.sum(axis=1), model.decision_function(table).ravel(), atol=1e-9)
    effects = parts.drop(columns="intercept")
    if target == "city":
        assert_allclose(effects.groupby("class").mean(), 0, atol=1e-9)
        effects = effects.loc[list(zip(table.index, model.predict(table), strict=True))]
    else:
        assert parts.index.equals(table.index)
        assert_allclose(effects.mean(), 0, atol=1e-9)

    model.save("model.json")
    table.to_csv("new.csv", index=False)
    cli("predict", "model.json", "new.csv", "--reasons", 9, "-o", "out.csv")
    reasons, count = pd.read_csv("out.csv").filter(like="reason_"), effects.shape[1]
    names = effects.columns.str.removesuffix(" (column)").to_numpy()
    order = np.argsort(-effects.abs().to_numpy(), 1, kind="stable")
    expected = np.where(np.take_along_axis(effects.to_numpy(), order, 1) == 0, "", names[order])
    assert (reasons.iloc[:, :count].fillna("") == expected).all(axis=None)
    assert reasons.iloc[:, count:].isna().all(axis=None)


def test_a_notebook_shows_names_as_text():
    table = customers().rename(columns={"age": "<script>x</script>", "churn": "<img>"})
    html = gdlib.fit(table, "<img>")._repr_html_()
    assert "&lt;script&gt;" in html
    assert "log_loss" in html
    assert "<script>" not in html
    assert "<img>" not in html


@pytest.mark.parametrize(("family", "metric"), [("poisson", "deviance"), ("tweedie", "rmse")])
def test_deviances_are_compared_only_within_a_family(cli, family, metric):
    table = customers().assign(y=lambda t: t.spend.abs() // 500)
    table.to_csv("table.csv", index=False)
    for name, own in (("a", "poisson"), ("b", family)):
        gdlib.fit(table, "y", family=own, lambda_=1, verify=False).save(name)
    assert f"By {metric}," in cli("evaluate", "a", "b", "--data", "table.csv")
