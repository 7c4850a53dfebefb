"""New rows that are unlike the training rows are counted aloud, and past a point refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_helpers import fit, saved, stores

from gdlib.errors import GdlibError

TABLE = stores(60).assign(opened=pd.date_range("2020-01-01", periods=60))
CHANGES = {
    "errors": ({"floor": "#REF!"}, "'floor': {} blank values"),
    "cents": ({"floor": TABLE.floor * 100}, "'floor': {} values, such as"),
    "a code": ({"floor": -999}, "such as -999, lie far outside"),
    "recoded": ({"region": TABLE.region.str[0]}, "'region': {} values that training never saw"),
}


@pytest.fixture(scope="module")
def model():
    return fit(TABLE)


@pytest.mark.parametrize("change", CHANGES)
def test_a_few_are_counted_and_many_stop_unless_allowed(change, model, cli, caplog):
    columns, notice = CHANGES[change]
    new = TABLE.assign(**columns)
    assert len(model.predict(new[:19])) == 19
    assert notice.format(19) in caplog.text
    with pytest.raises(GdlibError, match=rf"Most values of '{next(iter(columns))}'.*allow_unusual"):
        model.predict(new[:20])
    model.save("model.json")
    cli("predict", "model.json", saved(new), "-o", "out.csv", ok=False)
    assert not Path("out.csv").exists()
    cli("predict", "model.json", "table.csv", "-o", "out.csv", "--allow-unusual")
    assert len(pd.read_csv("out.csv")) == 60


def test_the_training_rows_are_no_surprise(model, caplog):
    model.predict(TABLE)
    assert not caplog.text


def test_dates_that_move_on_never_stop(model):
    assert len(model.predict(TABLE.assign(opened=TABLE.opened + pd.Timedelta(days=4000)))) == 60


@pytest.mark.parametrize(
    ("name", "trained", "new"),
    [
        ("season", [2018, 2019, 2020], 2026),
        ("billed", [202310, 202311, 202312], 202401),
        ("created_at", [1.700e9, 1.701e9, 1.702e9], 1.75e9),
        ("month", [1, 2, 3], 11),
        ("month", ["Jan", "Feb", "Mar"], "Apr"),
        ("host_id", [11, 12, 13], 14),
    ],
)
def test_later_periods_and_new_ids_do_not_stop(name, trained, new, caplog):
    model = fit(TABLE.assign(**{name: trained * 20}))
    assert len(model.predict(TABLE.assign(**{name: new}))) == 60
    assert f"'{name}': 60 values" in caplog.text


@pytest.mark.parametrize(("name", "trained"), [("timestamp", [1.7e9, 1.8e9]), ("time", [3, 9])])
def test_a_time_in_another_unit_stops(name, trained):
    table = TABLE.assign(**{name: trained * 30})
    with pytest.raises(GdlibError, match=f"Most values of '{name}'"):
        fit(table).predict(table.assign(**{name: table[name] * 1000}))


@pytest.mark.parametrize(
    ("name", "trained", "new"),
    [
        ("day", ["weekday", "weekend", "holiday"], ["WD", "WE", "H"]),
        ("season", ["low", "high", "peak"], ["l", "h", "p"]),
        ("month", ["Jan", "Feb", "Mar"], ["?", "?", "?"]),
        ("store_id", ["S1", "S2", "S3"], ["north", "south", "east"]),
        ("time", [3.5, 6.25, 9.0], [35.0, 62.5, 90.0]),
        ("price", [20_000, 20_500, 21_000], [28_000, 28_700, 29_400]),
    ],
)
def test_recoded_or_rescaled_columns_stop_whatever_their_name(name, trained, new):
    model = fit(TABLE.assign(**{name: trained * 20}))
    with pytest.raises(GdlibError, match=f"Most values of '{name}'"):
        model.predict(TABLE.assign(**{name: new * 20}))


def test_period_labels_advance_whatever_their_name():
    model = fit(TABLE.assign(billing=["FY2021", "FY2022", "FY2023"] * 20))
    assert len(model.predict(TABLE.assign(billing="FY2024"))) == 60


def test_blanks_are_unexpected_only_where_training_had_few():
    emptied = TABLE.assign(floor=np.nan)
    usual = fit(TABLE.assign(floor=TABLE.floor.where(TABLE.index % 2 == 0)))
    assert len(usual.predict(emptied)) == 60
    with pytest.raises(GdlibError, match="blank values"):
        fit(TABLE.assign(floor=TABLE.floor.where(TABLE.index > 3))).predict(emptied)
