"""Rows of totals or units are neither trained on nor scored."""

import itertools

import numpy as np
import pandas as pd
import pytest
from table_helpers import fit, saved, stores

from gdlib.errors import GdlibError
from gdlib.tables.readers import delimited

TABLE = stores()


def with_sums(label, rows=slice(None), table=TABLE):
    """The sums of `rows`, right below them."""
    sums = table[rows].sum(numeric_only=True).to_frame().T.assign(region=label)
    below = table[rows.stop :] if rows.stop else table[:0]
    return pd.concat([table[rows], sums, below])


def append_averages(digits):
    averages = TABLE.mean(numeric_only=True).round(digits).to_frame().T
    return pd.concat([TABLE, averages])


SUMMARIES = {
    "averages": (lambda: saved(append_averages(12)), 14),
    "rounded averages": (lambda: saved(append_averages(1)), 14),
    "no label": (lambda: saved(with_sums("")), 14),
    "an unknown label": (lambda: saved(with_sums("Yhteensä")), 14),
    "above a note": (lambda: saved(with_sums("Total").to_csv(index=False) + "Source: us,,,\n"), 14),
    "a subtotal": (lambda: saved(with_sums("Q1 subtotal", slice(2))), 4),
    "a subtotal with no label": (lambda: saved(with_sums("", slice(5))), 7),
    "on top": (lambda: saved(with_sums("All")[::-1]), 2),
    "dashes": (lambda: saved(TABLE.to_csv(index=False).replace("y\n", "y\n,-,-,\n", 1)), 2),
    "units": (lambda: saved(TABLE.to_csv(index=False).replace("y\n", "y\n,-,-,EUR\n", 1)), 2),
}


@pytest.mark.parametrize("kind", SUMMARIES)
def test_a_summary_row_stops_training_and_predicting(kind, here):
    make, line = SUMMARIES[kind]
    for use in (fit, fit(TABLE).predict):
        with pytest.raises(GdlibError, match=rf"line {line}: .* row of (totals|units).*`summary_r"):
            use(make())


def test_totals_are_found_across_blocks_and_can_be_kept(here, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_BYTES", 20_000)
    path = saved(with_sums("", table=stores(15_000)))
    with pytest.raises(GdlibError, match="line 15,002: this is a row of totals"):
        fit(path)
    assert len(fit(path, summary_rows="keep").predict(path, summary_rows="keep")) == 15_001


def test_chance_sums_and_levels_named_like_totals_are_data():
    random = np.random.default_rng(0)
    table = stores(30).assign(region=["Good", "Poor", "Average"] * 10)
    model = fit(table)
    assert len(model.predict(table[:3])) == 3
    for rows in random.integers(1, 12, 300):
        counts = pd.DataFrame(random.poisson(3, (rows, 2)), columns=["floor", "tills"])
        assert len(model.predict(counts.assign(region="Good"))) == rows
    assert fit({"x": [10, 20, 30, 60], "y": [20, 40, 60, 120]}).coefficients["x"] > 0


def test_averages_are_found_without_a_label_column_and_despite_missing_values():
    table = stores(200).drop(columns="region").astype(float)
    table.loc[::7, "floor"] = np.nan
    with pytest.raises(GdlibError, match=r"row 201: .* the averages of those above"):
        fit(pd.concat([table, table.mean().round(2).to_frame().T]))


def test_a_centre_point_or_an_imputed_row_is_data():
    design = pd.DataFrame(itertools.product([101.5, 163.25], repeat=4), columns=list("abcd"))
    design.loc[16] = design.mean()
    assert fit(design.assign(y=design.a + 2 * design.b)).coefficients["b"] == pytest.approx(2)
    imputed = stores(40).astype({"floor": float, "tills": float})
    imputed.loc[3::4, ["floor", "tills"]] = np.nan
    assert len(fit(TABLE).predict(imputed.fillna(imputed.mean(numeric_only=True)))) == 40


def test_a_series_that_doubles_is_data():
    doses = 2.0 ** np.arange(14)
    assert fit({"dose": doses, "y": 3 * doses}).coefficients["dose"] == pytest.approx(3)


@pytest.mark.parametrize("years", [[2019, 2020, 2022], [1870, 1880, 1890, 1900, 1920]])
def test_years_with_a_gap_are_a_header(years, here):
    counts = np.random.default_rng(0).integers(0, 5000, (20, len(years)))
    model = fit(saved(pd.DataFrame(counts, columns=years)), str(years[-1]))
    assert list(model.coefficients) == list(map(str, years[:-1]))
