"""Kept text stays text in CSV, and is exact in Parquet."""

import datetime

import pandas as pd
import polars as pl
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose
from table_helpers import fit, saved, stores

TABLE = stores()
IDS = ["-Nx3aB", "=1+1", "@home", "007", "-5", " padded ", *"abcdef"]


@pytest.fixture
def model(here):
    model = fit(TABLE.assign(y=(TABLE.y > 400).astype(int)), lambda_=1)
    model.save("model.json")
    return model


def test_csv_escapes_formulas_and_counts_them(model, cli):
    output = cli(
        "predict", "model.json", saved(TABLE.assign(id=IDS)), "--keep", "id", "-o", "p.csv"
    )
    assert pd.read_csv("p.csv").id[:5].tolist() == ["'-Nx3aB", "'=1+1", "'@home", "007", "-5"]
    assert "3 cells in 'id'" in output
    assert "-o FILE.parquet" in output


def test_parquet_holds_kept_text_exactly(model, cli):
    path = saved(TABLE.assign(id=IDS))
    output = cli("predict", "model.json", path, "--keep", "id", "--reasons", 1, "-o", "p.parquet")
    actual = pyarrow.parquet.read_table("p.parquet").to_pydict()
    assert list(actual) == ["id", "prediction", "probability", "reason_1"]
    assert actual["id"] == IDS
    assert actual["prediction"] == model.predict(TABLE).tolist()
    assert_allclose(actual["probability"], model.predict_proba(TABLE)[:, 1], rtol=1e-14)
    assert "apostrophe" not in output


def test_parquet_keeps_the_types_of_kept_columns(model, cli):
    kept = {"id": [2**60 + n for n in range(12)], "day": [datetime.date(2024, 5, 1)] * 12}
    frame = pl.DataFrame(TABLE.to_dict("list") | kept).cast({"region": pl.Categorical})
    frame.write_ipc("new.arrow")
    cli("predict", "model.json", "new.arrow", "--keep", "id,day,region", "-o", "p.parquet")
    actual = pyarrow.parquet.read_table("p.parquet", columns=["id", "day", "region"]).to_pydict()
    assert actual == kept | {"region": TABLE.region.tolist()}


def test_a_table_with_no_rows_gives_an_empty_parquet_file(model, cli):
    cli("predict", "model.json", saved(TABLE[:0]), "--keep", "region", "-o", "p.parquet")
    actual = pyarrow.parquet.read_table("p.parquet").to_pydict()
    assert actual == {"region": [], "prediction": [], "probability": []}
