"""`id` and `refit`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import customers, project_for, read_json, run_stages, set_params
from numpy.testing import assert_allclose

import gdlib
from gdlib import pipeline
from gdlib.params import Params
from gdlib.steps import stored


def places(table, **dataset):
    """Each row's fold, or -1 for a test row, by its `spend`."""
    project_for(table, dataset | {"target": "churn"}, last="split")
    parts = (batch for part in ("train", "test") for batch in stored.table("d").batches(part))
    return pd.concat(
        pd.Series(b.fold.copy(), b.columns["spend"].copy()) for b in parts
    ).sort_index()


@pytest.mark.parametrize("settings", [{}, {"group": "home"}])
def test_a_row_stays_put_as_the_table_grows_or_is_sorted(here, settings):
    table = customers(3000).assign(spend=np.arange(3000) + 0.5, home=np.arange(3000) // 3)
    before = places(table[:2000], id="customer", **settings)
    after = places(table.sort_values("age"), id="customer", **settings)
    assert after[before.index].equals(before)
    assert_allclose(after.value_counts(normalize=True).sort_index(), [0.2, *[0.16] * 5], atol=0.04)
    assert not places(table, id="customer", seed=1, **settings).equals(after)
    if settings:
        assert (after.groupby(np.arange(3000) // 3).nunique() == 1).all()


def test_ids_that_a_spreadsheet_has_respelt_stay_put(here):
    table = customers().assign(spend=np.arange(240) + 0.5, customer=range(240))
    padded = table.assign(customer=table.customer.map("{:06d}".format))
    assert places(padded, id="customer").equals(
        places(table.astype({"customer": float}), id="customer")
    )


def test_with_a_count_no_training_row_is_later_tested_on(here):
    table = customers(600).assign(spend=np.arange(600) + 0.5)
    before, after = (places(own, id="customer", test_size=50) for own in (table[:300], table))
    assert (before < 0).sum() == (after < 0).sum() == 50
    assert (after[before.index[before >= 0]] >= 0).all()


def test_too_few_ids_are_an_error():
    with pytest.raises(gdlib.GdlibError, match="too few different ids"):
        gdlib.fit(customers().assign(customer="one"), "churn", id="customer")


def test_a_blank_id_is_an_error():
    table = customers()
    table.loc[4, "customer"] = None
    with pytest.raises(gdlib.GdlibError, match="row 5, column 'customer': a split by id"):
        gdlib.fit(table, "churn", id="customer")


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [(400, (), "customer"), (50, (), None), (400, ("--time", "joined"), None)],
)
def test_init_uses_a_unique_id(cli, rows, options, expected):
    customers(rows).to_csv("table.csv", index=False)
    printed = cli("init", ".", "--data", "table.csv", "--target", "churn", *options)
    assert Params().dataset("table").id == expected
    pipeline.split("table")
    assert f"{stored.table('table').info.test_rows} test rows" in printed


@pytest.mark.parametrize(
    "settings",
    [
        {"lambda_": 2},
        {"lambda_": 0, "class_weight": "balanced"},
        {"lambda_": 1, "effects": "curves", "weight": "w"},
        {"lambda_": 2, "l1_ratio": 1, "time": "joined"},
    ],
)
def test_a_refit_is_of_all_rows_with_the_scores_of_the_earlier_fit(settings):
    table = customers(400).assign(w=1 + np.arange(400) % 3)
    first, whole = (gdlib.fit(table, "churn", test_size=size, **settings) for size in (0.2, 0))
    model = gdlib.fit(table, "churn", refit=True, **settings)
    exactness = 0.01 if "effects" in settings else 1e-7  # the search follows the order of rows
    assert_allclose(model.predict_proba(table), whole.predict_proba(table), atol=exactness)
    assert model.metrics == first.metrics | {"scores_of": "the fit before refit"}
    assert model.profile.rows == (table.w.sum() if "weight" in settings else 400)


def test_a_refit_keeps_the_choices_of_the_folds():
    settings = {"max_columns": 2, "threshold": "f1", "monotone": {"joined": "increasing"}}
    first, model = (gdlib.fit(customers(600), "churn", refit=r, **settings) for r in (False, True))
    for key in ("penalty", "threshold", "effects"):
        assert getattr(model, key) == getattr(first, key)
    assert model.encoding.columns == first.encoding.columns


def test_a_project_never_scores_a_refit_on_its_own_rows(here):
    project_for(customers(400), model={"effects": "curves"})
    set_params({"models.all": {"dataset": "d", "effects": "curves", "refit": True}})
    run_stages("d", "all")
    for name in ("m", "all"):
        pipeline.explain(name)
    pipeline.report()
    assert read_json("metrics/verify/all.json")["passed"]
    assert read_json("plots/roc/all.json") == read_json("plots/roc/m.json")
    assert read_json("metrics/evaluate/all.json") == gdlib.load("models/all.json").metrics
    assert {found.difference for found in stored.differences_of("all", "m")} == {0}
    page = Path("reports/index.html").read_text("utf-8")
    for text in ("earlier fit", "Are the differences real?", "Lift by decile", "KS", "Brier"):
        assert text in page


def test_a_refit_takes_in_a_column_that_only_later_rows_vary():
    table = customers().assign(promotion=lambda t: 1 * (t.index > 200))
    model = gdlib.fit(
        table.eval("y = 4 * promotion + spend / 1000"), "y", split="time", refit=True, lambda_=0.01
    )
    assert model.coefficients["promotion"] == pytest.approx(4, rel=0.02)


def test_rows_that_agree_only_in_the_chosen_columns_are_no_duplicates():
    model = gdlib.fit(customers(), "churn", lambda_=1, max_columns=1, unpenalised="city")
    assert "duplicates" not in model.metrics
