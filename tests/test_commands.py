"""`gdlib fit` and `gdlib predict`, and the model file between them."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, customers, read_json
from numpy.testing import assert_allclose

import gdlib
from gdlib import families
from gdlib.params import DatasetParams, MemoryParams, ModelParams

TABLE = customers()


@pytest.fixture
def model(cli):
    TABLE.to_csv("table.csv", index=False)
    assert "positive label 'yes'" in cli(
        "fit", "table.csv", "--target", "churn", "--lambda", "0.1,1,10", "-o", "model.json"
    )
    return gdlib.load("model.json")


def predictions(cli, table, *options):
    table.to_csv("new.csv", index=False)
    cli("predict", "model.json", "new.csv", "-o", "out.csv", *options)
    return pd.read_csv("out.csv", keep_default_na=False)


def test_the_command_and_python_give_one_model(model):
    assert gdlib.fit(TABLE, "churn", lambda_=[0.1, 1, 10]).model_dump() == model.model_dump()


def test_the_file_can_be_used_by_hand(model):
    stored, row = read_json("model.json"), TABLE.iloc[1]
    terms = {"spend": row.spend, "age": row.age, "joined": (row.joined - pd.Timestamp(0)).days}
    terms |= {f"city={row.city}": 1, f"member={str(row.member).lower()}": 1}
    score = stored["intercept"] + sum(stored["coefficients"][term] * x for term, x in terms.items())
    assert model.decision_function(TABLE)[1] == pytest.approx(score)


def test_columns_are_matched_by_name(model, cli):
    expected = model.predict_proba(TABLE)[:, 1]
    shuffled = (
        TABLE[TABLE.columns[::-1]].drop(columns="churn").assign(extra="x").rename(columns=str.upper)
    )
    found = predictions(cli, shuffled, "--keep", "customer")
    assert list(found) == ["CUSTOMER", "prediction", "probability"]
    assert list(found.CUSTOMER) == list(TABLE.customer)
    assert_allclose(found.probability, expected)
    assert list(found.prediction) == list(np.where(expected > 0.5, "yes", "no"))

    TABLE.drop(columns="age").to_csv("new.csv")
    assert "lacks 'age'" in cli("predict", "model.json", "new.csv", "-o", "out.csv", ok=False)
    assert len(pd.read_csv("out.csv")) == 240  # the earlier output is intact


def test_one_row_no_rows_and_a_blank_where_training_had_none(model, cli):
    mean = model.encoding.numbers[0].mean
    assert_allclose(
        predictions(cli, TABLE[:1].assign(spend=None)).probability,
        model.predict_proba(TABLE[:1].assign(spend=mean))[:, 1],
    )
    assert predictions(cli, TABLE[:0]).shape == (0, 2)


def test_several_classes_get_a_probability_each(cli):
    TABLE.to_csv("table.csv", index=False)
    cli("fit", "table.csv", "--target", "city", "-o", "model.json")
    found = pd.read_csv(io.StringIO(cli("predict", "model.json", "table.csv")))
    assert list(found)[1:] == ["probability_Köln", "probability_New York", "probability_Paris"]
    assert_allclose(found.iloc[:, 1:].sum(axis=1), 1)


def test_text_never_becomes_a_formula(cli):
    table = TABLE.assign(churn=TABLE.churn.replace({"yes": "=1+1", "no": "-1"})).rename(
        columns={"customer": "@id"}
    )
    table["@id"] = ["+cmd|x", "-5", 'a;=B1,"c"', " =2", *TABLE.customer[4:]]
    gdlib.fit(table, "churn", lambda_=1).save("model.json")
    found = predictions(cli, table, "--keep", "@id")
    assert list(found["'@id"][:4]) == ["'+cmd|x", "-5", 'a;=B1,"c"', "' =2"]
    assert set(found.prediction) == {"'=1+1", "-1"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:400], "damaged"),
        (lambda text: "[1]", "not a gdlib model"),
        (lambda text: text.replace('"format": 3', '"format": 4'), "newer than this gdlib"),
        (lambda text: text.replace('"spend":', '"spent":'), "not those of the encoding"),
        (lambda text: text.replace('"spend": ', '"spend": -', 1), "disagree"),
        (lambda text: json.dumps(json.loads(text) | {"intercept": float("nan")}), "intercept"),
    ],
)
def test_a_damaged_model_is_refused(model, cli, damage, message):
    Path("model.json").write_text(damage(Path("model.json").read_text("utf-8")), "utf-8")
    assert message in cli("predict", "model.json", "table.csv", ok=False)


def test_a_model_of_format_1_still_predicts():
    model = gdlib.load(ROOT / "tests/formats/model-1.json")
    assert_allclose(
        model.predict_proba(TABLE[:3])[:, 1],
        read_json(ROOT / "tests/formats/model-1-probabilities.json"),
    )


def test_an_input_is_never_overwritten(model, cli):
    before = Path("table.csv").read_bytes()
    assert "also an input" in cli(
        "predict", "model.json", "table.csv", "-o", "./table.csv", ok=False
    )
    for outputs in (["-o", "table.csv"], ["-o", "m.json", "--report", "table.csv"]):
        assert "also an input" in cli("fit", "table.csv", "--target", "churn", *outputs, ok=False)
    assert Path("table.csv").read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_leaves_the_old_model(model, run):
    before = Path("model.json").read_bytes()
    script = """
import resource, gdlib
from gdlib.console import reporting
model = gdlib.load("model.json")
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
with reporting():
    model.save("model.json")
"""
    assert "model.json: File too large" in run("python", "-B", "-c", script, ok=False)
    assert Path("model.json").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["model.json", "table.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lambda", "-1"], "lambda is '-1'"),
        (["--drop", "agee"], "Did you mean 'age'"),
        (["--positive", "maybe"], "the labels are 'no', 'yes'"),
        (["--cv", "loo"], "is for ridge"),
    ],
)
def test_bad_options_are_named(model, cli, options, message):
    assert message in cli(
        "fit", "table.csv", "--target", "churn", "-o", "m.json", *options, ok=False
    )
    assert not Path("m.json").exists()


def test_help_imports_nothing_heavy(run):
    imported = run("python", "-X", "importtime", "-m", "gdlib", "fit", "--help").split()
    assert "--target" in imported
    assert not {"torch", "numpy", "pandas", "pyarrow", "sklearn", "dvc"} & set(imported)


def test_predictions_are_not_written_under_the_name_of_another_format(model, cli):
    assert ".csv or .parquet" in cli(
        "predict", "model.json", "table.csv", "-o", "out.xlsx", ok=False
    )
    assert not Path("out.xlsx").exists()


@pytest.mark.slow
def test_sgd_passes_at_its_defaults_where_twenty_epochs_do_not(cli):
    TABLE.to_csv("table.csv", index=False)
    command = ["fit", "table.csv", "--target", "churn", "--solver", "sgd", "-o", "model.json"]
    command += ["--lambda", "0.1"]
    assert "Try epochs: auto" in cli(*command, "--epochs", "20", ok=False)
    assert "passed True" in cli(*command)


def test_every_setting_of_one_value_is_an_option(cli):
    said = cli("init", "--help")
    keys = DatasetParams.by_key() | ModelParams.by_key() | MemoryParams.by_key()
    for key in keys.keys() - {"path", "dataset", "columns"}:
        assert f"--{key.replace('_', '-')} " in said
    assert f"--family auto|{'|'.join(families.NAMES)}" in said
