"""Both exports against `predict`."""

import functools
import sqlite3
import sys
from datetime import time

import numpy as np
import pandas as pd
import pytest
from engines import ENGINES, check, each_engine, exported
from helpers import ROOT, customers
from numpy.testing import assert_allclose

import gdlib

AWKWARD = [
    "O'Brien",
    'say "hi"',
    '"quoted"',
    "a\\",
    "x'); DROP TABLE t; --",
    "%s {0} :x",
    "Éclair  2",
]
ODD_NAME = 'it\'s "odd" */ %s\\'


def everything(rows, seed):
    random = np.random.default_rng(seed)
    table = customers(rows, seed).drop(columns=["customer", "churn"])
    table["joined"] += pd.to_timedelta(random.integers(0, 86_400_000, rows), "ms")
    table[ODD_NAME] = random.choice([*AWKWARD, None], rows)
    table["zipcode"] = random.zipf(1.3, rows) % 500
    table["wait"] = pd.to_timedelta(random.integers(0, 200_000, rows), "s")
    table["stock"] = np.where(random.random(rows) < 0.1, -999, random.integers(0, 9, rows))
    table["years"] = random.uniform(0.2, 2, rows)
    table.loc[::23, ["joined", "wait"]] = None
    z = np.sin(table.spend / 700) * (table.city == "Paris") + (table.age.fillna(9) / 60) ** 2 / 2
    z += (
        table.joined.dt.day_of_week.eq(5) + table.joined.dt.month.eq(3) + table.joined.dt.hour.eq(7)
    )
    return table, z + table[ODD_NAME].isin(AWKWARD[::2]) + 0.3 * random.standard_normal(rows)


@functools.cache
def trained(kind, effects):
    table, z = everything(900, 0)
    targets = {
        "two": np.where(z > 1.2, "it's", 'no "way"'),
        "three": pd.cut(z, 3, labels=["lo'w", "mid", 'hi"gh']).astype(str),
        "ridge": z,
        "poisson": np.exp(z).round(),
    }
    settings = {
        "two": {"threshold": 0.3},
        "poisson": {"family": "poisson", "exposure": "years"},
        "gamma": {"family": "gamma"},
    }.get(kind, {})
    pairs = [["spend", "city"], ["age", "joined"], [ODD_NAME, "zipcode"], ["age", "spend"]]
    settings |= {
        "linear": {"lambda_": 0.1},
        "lasso": {"l1_ratio": 1},
        "pairs": {"effects": "curves", "pairs": pairs, "lambda_": 1},
    }[effects]
    return gdlib.fit(table.assign(y=targets.get(kind, np.exp(z))), "y", verify=False, **settings)


@each_engine
@pytest.mark.parametrize("effects", ["linear", "lasso", "pairs"])
@pytest.mark.parametrize("kind", ["two", "three", "ridge", "poisson", "gamma"])
def test_every_family_and_term(kind, effects, engine):
    new, _ = everything(200, 1)
    new.loc[:5, "city"] = ["Oslo", None, " KÖLN ", "new\tyork.", "N/A", ""]
    new.loc[6:9, "spend"] = [np.nan, -1e4, 1e5, 0]
    new.loc[10, ["joined", "years"]] = pd.Timestamp("1961-03-04 07:00"), 0
    check(trained(kind, effects), new, engine, table='a "table"; --')


@each_engine
def test_scores_that_would_overflow(engine):
    new = everything(6, 1)[0].assign(spend=[-1e12, 1e12] * 3)
    for kind in ("two", "three", "gamma"):
        check(trained(kind, "linear"), new, engine)


@each_engine
def test_levels_in_other_types(engine):
    table = pd.DataFrame(
        {"flag": ["yes", "no"] * 30, "zip": ["02134", "10001", "00501"] * 20, "y": range(60)}
    )
    model = gdlib.fit(table, "y", lambda_=0.1, categorical=["zip"])
    check(model, pd.DataFrame({"flag": [True, False, True], "zip": [2134, 501, np.nan]}), engine)


@each_engine
@pytest.mark.parametrize(
    ("trained_on", "typed"),
    [
        (["İzmir", "ΟΔΟΣ", "Straße"], None),
        (["8:00", "12:30", "17:00"], ["08:00:00", "12:30:00", "17:00:00"]),
        ([time(8), time(12), time(17, 0, 5)], ["08:00:00", "12:00:00", "17:00:05"]),
        (pd.to_datetime(["2020-01-01 00:00", "2020-02-01 00:00", "2020-02-01 06:00"]), None),
        ([1e-5, 1e-7, 1e16], None),
        (np.float32([0.1, 0.2, 0.3]), None),
    ],
)
def test_levels_that_databases_print_in_their_own_way(engine, trained_on, typed):
    table = pd.DataFrame({"k": trained_on, "y": [0, 5, 40]})
    model = gdlib.fit(pd.concat([table] * 9), "y", lambda_=1e-6, categorical="k", verify=False)
    new = table.assign(k=table.k if typed is None else typed)
    assert_allclose(exported(model, new, engine).prediction, table.y, atol=0.01)
    check(model, new, engine)


@pytest.mark.parametrize(
    "change",
    [
        {"spend": "$1,200"},
        {"joined": "1/2/2020"},
        {"joined": "2020-01-02 10:00 PM"},
        {"wait": "long"},
    ],
)
def test_sqlite_does_not_guess_at_text(change):
    with pytest.raises(sqlite3.OperationalError):
        exported(trained("ridge", "linear"), everything(3, 1)[0].assign(**change), "sqlite")


@pytest.mark.parametrize("engine", ENGINES[:3])  # PostgreSQL's rows cannot be so wide
@pytest.mark.slow
def test_more_terms_than_an_expression_may_be_deep(engine):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 1100))).add_prefix("x")
    check(gdlib.fit(X, "x0", lambda_=1, verify=False), X, engine)


@each_engine
@pytest.mark.parametrize("name", ["", "-classes", "-pooled", "-unpenalised"])
def test_models_of_format_1(name, engine):
    new = pd.read_csv(ROOT / "tests/formats/new-rows.csv")
    new["joined"] = pd.to_datetime(new.joined, format="mixed", dayfirst=True)
    check(gdlib.load(ROOT / f"tests/formats/model-1{name}.json"), new, engine)


@each_engine
@pytest.mark.parametrize("name", ["linear", "curves", "pairs", "classes", "poisson", "tweedie"])
def test_models_of_format_2(name, engine):
    directory = ROOT / "tests/formats/format-2"
    new_rows = directory / "new-rows.csv"
    check(gdlib.load(directory / f"{name}.json"), pd.read_csv(new_rows), engine, new_rows)


TABLES = {
    "Telco-Customer-Churn.csv": ("Churn", {"na_values": " "}),
    "adult.data": ("target", {}),
    "bank-additional.csv": ("y", {"sep": ";"}),
    "AirQualityUCI.csv": ("C6H6(GT)", {"sep": ";", "decimal": ","}),
    "SAheart.csv": ("chd", {}),
    "linreg-data.csv": ("y", {}),
    "penguins.csv": ("species", {}),
    "prostate.csv": ("lpsa", {}),
    "titanic_train.csv": ("Survived", {}),
    "ucla_binary.csv": ("admit", {}),
    "winequality-red.csv": ("quality", {"sep": None, "engine": "python"}),
}


@functools.cache
def public_model(path):
    missing = ["-200"] if path.name == "AirQualityUCI.csv" else []  # also in its target
    return gdlib.fit(path, TABLES[path.name][0], verify=False, missing=missing)


@each_engine
@pytest.mark.slow
@pytest.mark.parametrize("file", TABLES)
def test_public_tables(reference, file, engine, here):
    options = TABLES[file][1]
    lines = (reference / file).read_bytes().splitlines(keepends=True)
    (here / file).write_bytes(b"".join(lines[:600]))
    typed = pd.read_csv(file, float_precision=None, **options)
    if "Date" in typed:
        typed["Date"] = pd.to_datetime(typed.Date, dayfirst=True)
    check(public_model(reference / file), typed, engine, file)


def test_the_commands(cli, run, here):
    table = customers()
    gdlib.fit(table, "churn").save("model.json")
    (here / "scoring.py").write_text(cli("export", "model.json", "--to", "python"), "utf-8")
    row = {"SPEND": 10, "age": None, "city": "Köln", "member": True, "joined": "2022-01-01"}
    printed = run(sys.executable, "-S", "-c", f"import scoring; print(scoring.predict({row}))")
    expected = gdlib.load("model.json").predict_proba([row])[0, 1]
    assert eval(printed)["probability"] == pytest.approx(expected, abs=1e-12)

    as_sql = "export", "model.json", "--to", "sql", "--table", "main.t", "--dialect"
    query, database = cli(*as_sql, "sqlite"), sqlite3.connect(":memory:")
    assert query.startswith("SELECT")
    table.drop(columns="city").to_sql("t", database)
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        database.execute(query)
    database.close()
    assert "not one of" in cli(*as_sql, "oracle", ok=False)
    assert "--dialect" in cli("export", "model.json", "--to", "sql", ok=False)
