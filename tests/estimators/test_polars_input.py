"""Polars frames and Arrow tables are treated as the equivalent pandas frame."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import problem
from numpy.testing import assert_allclose

import gdlib

LEVELS = ["1", "10", "2"]


def make_table():
    X, y = problem(classes=0)
    codes = np.arange(len(y)) % 3
    table = pd.DataFrame({"a": X[:, 0], "level": np.array(LEVELS)[codes], "b": X[:, 1]})
    return table, y + 2 * (codes == 1)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("name", ["AdditiveRegressor", "AdditiveClassifier", "Ridge"])
def test_reordered_or_renamed_columns_are_rejected(name, convert):
    table, y = make_table()
    model = getattr(gdlib, name)().fit(convert(table[["a", "b"]]), (y > 1) * 1)
    with pytest.raises(ValueError, match="same order"):
        model.predict(convert(table[["b", "a"]]))
    with pytest.raises(ValueError, match="unseen at fit time"):
        model.predict(convert(table[["a", "b"]].rename(columns={"b": "c"})))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["u", "v", "w"])])
@pytest.mark.parametrize("name", ["AdditiveRegressor", "AdditiveClassifier"])
def test_additive_fit_on_text_and_missing_values_matches_pandas(name, dtype):
    table, y = make_table()
    table["level"] = table.level.map(dict(zip(LEVELS, "uvw", strict=True)))
    table.loc[::11, "level"], table.loc[::13, "a"] = None, np.nan
    y = y if name == "AdditiveRegressor" else np.where(y > 1, "high", "low")
    polars_table = pl.from_pandas(table).cast({"level": dtype})
    actual = getattr(gdlib, name)().fit(polars_table, pl.Series(y))
    expected = getattr(gdlib, name)().fit(table, y)
    method = "predict" if name == "AdditiveRegressor" else "predict_proba"
    assert actual.feature_names_in_.tolist() == ["a", "level", "b"]
    for X in (polars_table, table):
        assert_allclose(getattr(actual, method)(X), getattr(expected, method)(table), atol=1e-9)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(LEVELS)])
def test_linear_fit_on_categories_matches_pandas(dtype):
    table, y = make_table()
    unrelated_column = pl.Series(["unrelated"], dtype=pl.Categorical)
    polars_table = pl.from_pandas(table).cast({"level": dtype})
    table = table.astype({"level": "category"})
    actual, expected = gdlib.Ridge().fit(polars_table, y), gdlib.Ridge().fit(table, y)
    assert unrelated_column[0] not in actual.categories_["level"]
    assert_allclose(actual.coef_, expected.coef_, atol=1e-9)
    for model in (actual, expected):
        assert_allclose(model.predict(polars_table[::-1]), expected.predict(table)[::-1], atol=1e-9)
