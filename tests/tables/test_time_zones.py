"""Timestamps with an offset or zone are read as local wall-clock time."""

import functools
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gdlib
from gdlib.params import DatasetParams
from gdlib.steps.split import split
from gdlib.tables.reading import Reading
from gdlib.tables.time_zones import choose_time_zone, find_time_zones

ZONE = "America/Chicago"
MOMENTS = pd.Series(pd.date_range("2023-01-02", "2023-08-01", freq="7h", tz=ZONE))
EXPECTED = 100.0 * MOMENTS.dt.hour.between(9, 16)
STORAGES = {
    "zone": lambda moments: moments,
    "offsets": lambda moments: moments.map(datetime.isoformat),
    "objects": lambda moments: pd.Series(
        [datetime.fromisoformat(moment.isoformat()) for moment in moments], dtype=object
    ),
    "naive": lambda moments: moments.dt.tz_localize(None),
}


@functools.cache
def fit_office_hours(storage):
    table = pd.DataFrame({"at": STORAGES[storage](MOMENTS), "y": EXPECTED + MOMENTS.index % 7 / 99})
    return gdlib.fit(table, "y", task="regression", effects="curves", verify=False)


def read_days(texts, time_zone, trained_days=None):
    reading = Reading(order="day", time_zone=time_zone, trained_days=trained_days)
    return reading.read("date", pa.array(texts), [])


@pytest.mark.parametrize("new_storage", STORAGES)
@pytest.mark.parametrize("storage", STORAGES)
def test_hours_are_local_in_every_storage(storage, new_storage):
    predictions = fit_office_hours(storage).predict({"at": STORAGES[new_storage](MOMENTS)})
    assert_allclose(predictions, EXPECTED, atol=0.5)


@pytest.mark.parametrize("new_storage", ["zone", "offsets"])
@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_new_rows_are_converted_to_a_named_training_zone(zone, new_storage, tmp_path):
    fit_office_hours("zone").save(tmp_path / "model.json")
    column = STORAGES[new_storage](MOMENTS.dt.tz_convert(zone))
    assert_allclose(gdlib.load(tmp_path / "model.json").predict({"at": column}), EXPECTED, atol=0.5)


@pytest.mark.parametrize("new_storage", ["zone", "offsets"])
@pytest.mark.parametrize("storage", ["offsets", "naive"])
def test_utc_is_an_error_where_the_training_zone_is_unknown(storage, new_storage):
    column = STORAGES[new_storage](MOMENTS.dt.tz_convert("UTC"))
    with pytest.raises(gdlib.GdlibError, match=r"row 1, column 'at'.*trained on local time"):
        fit_office_hours(storage).predict({"at": column})


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2024-01-05", "2024-01-06 00:00:00"], "any"),
        (["2024-01-05 10:00"], "local"),
        (["2024-01-05T10:00Z", "2024-01-05 10:00+00:00", "5 Jan 2024 10:00 GMT"], "UTC"),
        (["2024-01-05T10:00+0530", "2024-01-05 10:00:00.5 +05:30", "2024-01-05 10:00"], "+05:30"),
        (["2024-01-05T10:00-06", "2024-07-05T10:00-05"], "local"),
        (["2024-01-05T10:00Z", "2024-07-05T10:00+01:00"], "mixed"),
    ],
)
def test_training_zone_is_inferred(texts, expected):
    assert choose_time_zone(find_time_zones(pa.array(texts))) == expected


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-05T23:30:00-08:00",
        "2024-03-05 23:30:00.000+0530",
        "20240305T2330+01",
        "05/03/2024 11:30 PM -0800",
        "05/Mar/2024:23:30:00 +0900",
        "Tue, 5 Mar 2024 23:30:00 -0300",
    ],
)
def test_offset_is_dropped_in_every_date_format(text):
    assert_array_equal(read_days([text, ""], "local"), read_days(["2024-03-05 23:30", ""], "UTC"))


def test_utc_is_converted_to_one_offset_only_where_daylight_saving_cannot_change_it():
    winter = tuple(read_days(["2024-01-01", "2024-02-01"], "UTC"))
    for text, time_zone, trained_days, expected in [
        ("2024-01-15T05:00Z", "-05:00", winter, "2024-01-15"),
        ("2024-07-15T05:00Z", "-05:00", (0, 400), "2024-07-15"),
        ("2024-07-14T15:00Z", "+09:00", winter, "2024-07-15"),
        ("2024-07-15T00:00-04:00", "-05:00", winter, "2024-07-15"),
    ]:
        assert read_days([text], time_zone, trained_days) == read_days([expected], "UTC")
    table = pd.DataFrame({"at": STORAGES["offsets"](MOMENTS[:99]), "y": np.arange(99) / 7})
    with pytest.raises(gdlib.GdlibError, match="trained on local time"):
        gdlib.fit(table, "y", lambda_=1, verify=False).predict({"at": ["2023-07-15T05:00Z"]})


def test_time_split_orders_rows_by_instant(tmp_path):
    instants = pd.date_range("2024-01-01", periods=50, freq="10min", tz="UTC")
    zones = ["Asia/Tokyo", "America/Lima"] * 25
    texts = [at.tz_convert(zone).isoformat() for at, zone in zip(instants, zones, strict=True)]
    table = pd.DataFrame({"at": texts, "y": np.arange(50) + 0.5})
    stored = split(DatasetParams(path="table", target="y", time="at"), tmp_path, 1 << 30, table)
    assert_array_equal(stored.sample("test", 50).y, table.y[40:])
