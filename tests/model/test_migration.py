"""Model files of format 2 against the predictions that their release gave."""

import json

import pandas as pd
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose

import gdlib
from gdlib.model.migration import FORMAT

DIRECTORY = ROOT / "tests/formats/format-2"
NEW_ROWS = DIRECTORY / "new-rows.csv"
PREDICTIONS = json.loads((DIRECTORY / "predictions.json").read_text())

each_model = pytest.mark.parametrize("name", PREDICTIONS)


def check_predictions(model, table, name):
    predict = model.predict_proba if model.labels else model.predict
    assert_allclose(predict(table, allow_unusual=True), PREDICTIONS[name], rtol=1e-12, atol=1e-14)


@each_model
def test_format_2_predicts_as_released(name):
    path = DIRECTORY / f"{name}.json"
    assert json.loads(path.read_bytes())["format"] == 2
    check_predictions(gdlib.load(path), NEW_ROWS, name)


@each_model
def test_format_2_converts_typed_timestamps_to_utc(name):
    table = pd.read_csv(NEW_ROWS)
    table["seen"] = pd.to_datetime(table.seen, format="ISO8601", utc=True).dt.tz_convert(
        "Asia/Tokyo"
    )
    check_predictions(gdlib.load(DIRECTORY / f"{name}.json"), table, name)


@each_model
def test_format_2_survives_saving_in_the_current_format(name, tmp_path):
    original = gdlib.load(DIRECTORY / f"{name}.json")
    original.save(tmp_path / "model.json")
    reloaded = gdlib.load(tmp_path / "model.json")
    assert reloaded.format == FORMAT
    check_predictions(reloaded, NEW_ROWS, name)
    pd.testing.assert_frame_equal(reloaded.summary(), original.summary())
