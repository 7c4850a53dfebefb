import html
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import customers, frame, problem, project_for, read_json
from numpy.testing import assert_allclose

import gdlib
from gdlib import pipeline

SCRIPT, MATH = "<script>alert(1)</script>", "$x^$"


def page_for(table, dataset=None, model=None):
    project_for(table, dataset, model)
    pipeline.explain("m")
    pipeline.report()
    return Path("reports/index.html").read_text("utf-8")


def titles(page):
    return [html.unescape(title) for title in re.findall("<figcaption><b>(.*?)</b>", page)]


RANKING = ["ROC", "Precision and recall", "Calibration", "Confusion matrix"]
BINARY = [*RANKING[:3], "Lift by decile", *RANKING[3:]]
ERRORS = ["Predicted against actual", "Residuals"]
SGD = {"lambda": 1, "solver": "sgd", "epochs": 100}


@pytest.mark.parametrize(
    ("columns", "classes", "model", "expected"),
    [
        (5, 2, {}, ["Validation curve", "Coefficient path", *BINARY]),
        (2, 2, SGD, ["SGD by epoch", "Decision boundary", "SGD's track", *BINARY]),
        (1, 0, SGD, ["SGD by epoch", "The fit", "SGD's track", *ERRORS]),
        (2, 0, {"lambda": 0}, ["The fit", *ERRORS]),
        (2, 3, {"lambda": 0}, ["Decision boundary", *RANKING]),
        (1, 3, {"lambda": 1}, ["The fit", *RANKING]),
    ],
)
def test_each_model_gets_its_charts(here, columns, classes, model, expected):
    task = "classification" if classes else "regression"
    page = page_for(frame(*problem(400, columns, classes)), {"task": task}, model)
    assert titles(page) == ["Coefficients", *expected]
    assert ("<th>p-value" in page) == (model.get("lambda") == 0)
    assert ("<th>Deviation over folds" in page) == (not model)
    assert "scikit-learn agrees" in page


def test_the_page_shows_the_metrics_and_the_score_of_guessing(here):
    table = customers()
    page_for(table)
    shown = {each["key"]: each for each in read_json("data/report/m.json")["measures"]}
    metrics = read_json("metrics/evaluate/m.json")
    assert list(shown) == [*metrics, "brier", "ks", "precision", "recall"]
    assert {key: shown[key]["value"] for key in metrics} == pytest.approx(metrics)
    assert shown["auc"]["guess"] == 0.5
    assert shown["accuracy"]["guess"] == pytest.approx((table.churn == "no").mean(), abs=0.02)


def test_the_coefficient_file_is_the_summary_and_holds_no_formula(here):
    page_for(customers().rename(columns={"spend": "=spend"}), model={"lambda": 0})
    stored, summary = (
        pd.read_csv("reports/m-coefficients.csv", index_col=0),
        gdlib.load("models/m.json").summary(),
    )
    assert list(stored.index[:2]) == ["(intercept)", "'=spend"]
    assert list(stored.pop("reference").fillna("")) == list(summary.pop("reference"))
    assert_allclose(stored, summary)
    assert_allclose(summary.odds_ratio, np.exp(summary.coefficient))


def test_softmax_standard_errors_match_statsmodels():
    X, y = problem(500, 2, 3)
    summary = gdlib.fit(frame(X, y), "y", family="logistic", lambda_=0, test_size=0).summary()
    covariance = sm.MNLogit(y, sm.add_constant(X)).fit(tol=1e-12, disp=0).cov_params()
    # Theirs are against the first class; ours are against the average class.
    change = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(3))
    expected = np.sqrt(np.diag(change @ covariance @ change.T)).reshape(3, 3).T.ravel()
    assert_allclose(summary.std_error, expected, rtol=1e-7)


def test_many_rows_and_terms_stay_small(here):
    table = frame(*problem(60_000, 2, 0))
    table.insert(0, "shop", [f"shop {n % 4000}" for n in range(len(table))])
    page = page_for(table, model={"lambda": 0.01})
    assert len(page.encode()) < 1_000_000
    assert "The largest 20 of 4,002 coefficients" in titles(page)


def test_in_a_browser_names_appear_as_typed_and_nothing_is_requested(here):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None
    )
    if browser is None:
        pytest.skip("no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    customers().rename(columns={"spend": SCRIPT, "age": MATH}).to_csv("table.csv", index=False)
    gdlib.fit("table.csv", "churn", report="report.html")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        page, events = (
            playwright.chromium.launch(executable_path=browser, args=quiet).new_page(),
            [],
        )
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: events.append(dialog.message))
        page.goto((here / "report.html").as_uri())
        assert events == [(here / "report.html").as_uri()]
        assert page.locator("script").count() == 0
        for place in ("td", "svg text"):
            assert {SCRIPT, MATH} <= set(page.locator(place).all_text_contents())
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
