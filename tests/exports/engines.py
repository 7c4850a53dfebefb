"""Running an export on a typed data frame. Each gives a frame with `predict`'s columns."""

import os
import sqlite3
from contextlib import closing
from datetime import date, time
from decimal import Decimal

import duckdb
import pandas as pd
import psycopg
import pytest
from numpy.testing import assert_allclose

from gdlib.exports import python, sql
from gdlib.exports.formula import formula_of

ENGINES = ["python", "sqlite", "duckdb", "postgres"]
TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP", "m": "INTERVAL"}
ERRORS = (ValueError, sqlite3.Error, duckdb.Error, psycopg.Error)

each_engine = pytest.mark.parametrize("engine", ENGINES)


def check(model, typed, engine, original=None, **options):
    """`original` is what `predict` reads, if that is a file."""
    found, given = (
        exported(model, typed, engine, **options),
        typed if original is None else original,
    )
    assert list(found) == model.outputs
    if model.labels is None:
        expected = model.predict(given, allow_unusual=True)
        assert_allclose(found.prediction.astype(float), expected, rtol=1e-11, atol=1e-10)
        return
    expected = model.predict_proba(given, allow_unusual=True)[:, 1 - found.shape[1] :]
    assert_allclose(found.iloc[:, 1:].astype(float), expected, rtol=0, atol=1e-11)
    scores = model.decision_function(given, allow_unusual=True).reshape(len(found), -1)
    assert found.prediction.tolist() == [model.labels[n] for n in model.decisions(scores)]


def name(text):
    return '"' + text.replace('"', '""') + '"'


def exported(model, frame, engine, **options):
    return run_formula(formula_of(model), frame, engine, **options)


def run_formula(formula, frame, engine, table="new rows", types=None, setup=()):
    """`types` overrides the columns' SQL types. `setup` holds statements to run first."""
    if engine == "python":
        module = {}
        exec(python.module(formula), module)
        columns = [column.array for _, column in frame.items()]
        rows = (dict(zip(frame, cells, strict=True)) for cells in zip(*columns, strict=True))
        return pd.DataFrame(map(module["predict"], rows))
    frame = frame.assign(**{"row number": range(len(frame))})
    query = sql.query(formula, engine, table, ["row number"])
    types = {header: get_sql_type(column) for header, column in frame.items()} | (types or {})
    definitions = ", ".join(f"{name(header)} {sql_type}" for header, sql_type in types.items())
    with closing(_connected(engine)) as database:
        cursor = database.cursor()
        for statement in setup:
            cursor.execute(statement)
        cursor.execute(f"CREATE TEMPORARY TABLE {name(table)} ({definitions})")
        _fill(cursor, name(table), frame, engine)
        # Like SQLAlchemy, pass parameters, so that psycopg looks for placeholders in the query.
        cursor.execute(query, ())
        found = pd.DataFrame(cursor.fetchall(), columns=[own[0] for own in cursor.description])
    return found.set_index("row number").sort_index().reset_index(drop=True)


def get_sql_type(column):
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return "TIMESTAMPTZ"
    return "REAL" if column.dtype == "float32" else TYPES.get(column.dtype.kind, "TEXT")


def _connected(engine):
    if engine != "postgres":
        return {"sqlite": sqlite3, "duckdb": duckdb}[engine].connect(":memory:")
    if "GDLIB_TEST_POSTGRES" not in os.environ:
        pytest.skip("GDLIB_TEST_POSTGRES is not set; .ci/with-postgres starts a server")
    return psycopg.connect(os.environ["GDLIB_TEST_POSTGRES"])


def _fill(cursor, table, frame, engine):
    cells = frame.astype(object).where(frame.notna(), None)
    if engine == "duckdb":
        cursor.register("given", frame.set_axis(map("c{}".format, range(frame.shape[1])), axis=1))
        cursor.execute(f"INSERT INTO {table} SELECT * FROM given")
    elif engine == "postgres":
        with cursor.copy(f"COPY {table} FROM STDIN") as copy:
            for row in cells.itertuples(index=False):
                copy.write_row(row)
    else:
        rows = [list(map(_for_sqlite, row)) for row in cells.itertuples(index=False)]
        cursor.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * frame.shape[1])})", rows)


def _for_sqlite(cell):
    if isinstance(cell, pd.Timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(cell) if isinstance(cell, date | time | Decimal) else cell
