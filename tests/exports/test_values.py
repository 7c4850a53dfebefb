"""A value means the same to `predict` and to each export, in every column type that holds it."""

import functools
import json
from datetime import date, datetime, time
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pytest
from engines import ERRORS, check, each_engine, exported, run_formula
from numpy.testing import assert_allclose

import gdlib
from gdlib.exports import sql
from gdlib.exports.formula import Quantity, formula_of
from gdlib.terms.expressions import Grid, Knots, Line, Points


def fit_exactly(table, target="y", **settings):
    settings = {"task": "regression", "lambda_": 1e-9, "test_size": 0} | settings
    return gdlib.fit(table, target, verify=False, **settings)


def fit_levels(cells, targets, **settings):
    table = pd.DataFrame({"k": cells, "y": targets})
    return fit_exactly(pd.concat([table] * 8), categorical="k", **settings)


def check_targets(model, table, targets, engine, **options):
    assert_allclose(exported(model, table, engine, **options).prediction, targets, atol=1e-4)


# The spellings of each level.
SPELLINGS = [
    ["east\u3000side", "EAST\u2003SIDE", "east" + " " * 40 + "side"],
    ["5\u202f000+", "5\u2009000+", "\u20095\u205f000+"],
    ["ｶﾞｽ", "ガス"],
    ["\uff21\uff42\uff43", "abc", '"ABC"', "\ufeffAbc."],
    ["Élan Über", "élan Über", "ÉLAN üBER", "E\u0301lan u\u0308ber"],
    ["Straße", "STRASSE", "straẞe"],
    ["İzmir"],
    ["Izmir", "IZMIR"],
    ["50%s off\\"],
    [None, "N/A", "\uff2e\uff35\uff2c\uff2c", "\u2009"],
]
SPELT = pd.DataFrame(
    [(text, 10.0 * index) for index, texts in enumerate(SPELLINGS) for text in texts],
    columns=["k", "y"],
)


@each_engine
def test_every_spelling_that_training_saw_matches(engine, tmp_path):
    fit_levels(SPELT.k, SPELT.y).save(tmp_path / "model.json")
    model = gdlib.load(tmp_path / "model.json")
    check_targets(model, SPELT, SPELT.y, engine)
    check(model, SPELT, engine)


@pytest.mark.parametrize(
    ("engine", "collation"),
    [("sqlite", "NOCASE"), ("duckdb", "NOCASE.NOACCENT"), ("postgres", "pg_temp.turkish")],
)
@pytest.mark.parametrize("match_case", [False, True])
def test_collation_does_not_change_the_level(engine, collation, match_case):
    cells = ["résumé", "resume", "TITLE", "title" if match_case else "t\u0131tle"]
    targets = [0.0, 10, 20, 30]
    model = fit_levels(cells, targets, columns={"k": {"match_case": match_case}})
    create = (
        f"CREATE COLLATION {collation} (provider=icu, locale='tr-u-ks-level1', deterministic=false)"
    )
    options = {"types": {"k": f"TEXT COLLATE {collation}"}}
    options["setup"] = [create] if engine == "postgres" else []
    check_targets(model, pd.DataFrame({"k": cells}), targets, engine, **options)


def test_spellings_of_rare_levels_stay_out_of_the_model_file(tmp_path):
    cells = ["Köln", "KÖLN", "Bonn"] * 9 + ["Zoë Quill", "ZOË\u3000QUILL"]
    model = fit_exactly(pd.DataFrame({"k": cells, "y": np.arange(len(cells))}))
    model.save(tmp_path / "model.json")
    text = json.dumps(json.loads((tmp_path / "model.json").read_bytes()), ensure_ascii=False)
    assert "KÖLN" in text
    assert "quill" not in text.lower()


@each_engine
def test_answers_merged_in_training_stay_merged_beside_a_rare_level(engine):
    table = pd.DataFrame({"k": ["yes", "Y", "true"] * 9 + ["no"] * 3 + [None] * 9})
    model = fit_exactly(table.assign(y=np.where(table.k.notna(), 10.0, 0)))
    assert_allclose(model.predict(table[:3]), model.predict(table[:1])[0])
    check(model, table, engine)


@each_engine
@pytest.mark.parametrize("scale", [2, 9])
@pytest.mark.parametrize("trained_type", [float, str, Decimal])
def test_category_stored_as_decimal(engine, trained_type, scale):
    texts, targets = ["0.00", "2.50", "-3.00", "100.00", "7.25"], [0.0, 5, 10, 15, 20]
    model = fit_levels(list(map(trained_type, texts)), targets)
    table = pd.DataFrame({"k": [round(Decimal(text), scale) for text in texts]})
    check_targets(model, table, targets, engine, types={"k": f"DECIMAL(18,{scale})"})


@each_engine
@pytest.mark.parametrize(
    "cells",
    [
        [1e16, 1e15, 3e22, 1.5e-9],
        [0.3, 0.1 + 0.2, 1e-5, 1.00000001e-5],
        np.float32([-0.61790705, 7274.7485, -196382256, 3]),
        [2**53, 2**53 + 1, 2**62, 7],
        ["1.1", "1.10", "01", "1"],
        pd.to_datetime(["2020-01-01 06:00:00.5", "2020-01-01 06:00:00.25"], format="ISO8601"),
    ],
    ids=[
        "exponents",
        "near floats",
        "float32",
        "large integers",
        "equal numbers",
        "fractions of a second",
    ],
)
def test_levels_with_close_or_extreme_values_stay_apart(engine, cells):
    targets = 10.0 * np.arange(len(cells))
    check_targets(fit_levels(cells, targets), pd.DataFrame({"k": cells}), targets, engine)


def store_numbers(texts, storage):
    """A frame of column x, and the SQL type that holds it."""
    if storage in ("float32", "float64"):
        return pd.DataFrame({"x": np.array(texts, storage)}), {}
    cells = texts if storage == "TEXT" else list(map(Decimal, texts))
    return pd.DataFrame({"x": cells}), {"x": storage}


each_storage = pytest.mark.parametrize(
    "storage", ["float32", "float64", "TEXT", "DECIMAL(12,2)", "DECIMAL(38,20)"]
)


@functools.cache
def fit_line():
    x = np.r_[np.arange(40.0), [-99.9] * 10]
    table = pd.DataFrame({"x": x, "y": np.where(x < 0, 500, 2 * x)})
    return fit_exactly(table, missing=["-99.9", "-9.99", "99999999"])


@each_engine
@each_storage
def test_missing_code_is_compared_in_the_precision_of_its_column(engine, storage):
    table, types = store_numbers(["-99.9", "-9.99", "3.5", "-99.75"], storage)
    check_targets(fit_line(), table, [500, 500, 7, -199.5], engine, types=types)


@pytest.mark.parametrize("engine", ["python", "duckdb", "postgres"])  # SQLite has no float32
def test_whole_number_is_a_rounded_code_only_in_float32(engine):
    single, double = (store_numbers(["1e8"], storage)[0] for storage in ("float32", "float64"))
    check_targets(fit_line(), single, [500], engine)
    assert_allclose(exported(fit_line(), double, engine).prediction, 2e8, rtol=1e-6)


@each_engine
@pytest.mark.parametrize("convert", [str, date.fromisoformat, pd.Timestamp])
def test_date_that_marks_a_missing_value(engine, convert):
    texts = [f"2024-01-{day:02d}" for day in range(1, 21)] + ["1900-01-01"] * 6
    table = pd.DataFrame({" ended": map(convert, texts), "y": [*range(20), *[90] * 6]})
    model = fit_exactly(table, missing=["1900-01-01"])
    types = {" ended": "DATE"} if convert == date.fromisoformat else {}
    check_targets(model, table, table.y, engine, types=types)
    check(model, table, engine, types=types)


def replace_terms(special_codes=(), lines=(), points=(), grids=()):
    quantity = Quantity("number", [], list(special_codes), False, None)
    terms = {"lines": list(lines), "points": list(points), "grids": list(grids)}
    return formula_of(fit_line())._replace(quantities={"x": quantity}, intercept=[0.0], **terms)


@each_engine
@each_storage
def test_special_code_is_blank_to_lines_and_knots_but_not_to_points(engine, storage):
    formula = replace_terms(
        [-7.0, -8.8],
        [Line("x", 0.0, [1.0], [1000.0])],
        [Points("x", [-7.0, -8.8], [[70.0], [80.0]])],
        [Grid([Knots("x", None, [0.0, 4.0])], [[0.0], [8.0], [300.0]])],
    )
    table, types = store_numbers(["-7", "-8.8", "2", "-8.75"], storage)
    predictions = run_formula(formula, table, engine, types=types).prediction
    assert predictions.tolist() == [1370, 1380, 6, -8.75]


@functools.cache
def fit_special_codes(effects):
    x = np.r_[np.arange(80) / 2, [-7, -8.8] * 20]
    table = pd.DataFrame({"x": x, "y": np.where(x < 0, 100 * x, 2 * x) + np.arange(120) % 3 / 9})
    columns = {"x": {"special_codes": [-7, -8.8]}}
    return gdlib.fit(table, "y", effects=effects, columns=columns, verify=False)


@each_engine
@each_storage
@pytest.mark.parametrize("effects", ["linear", "curves"])
def test_fitted_special_codes_and_extrapolation(engine, storage, effects):
    texts = ["-7", "-8.8", "2.5", "-3.25", "400"]
    table, types = store_numbers(texts, storage)
    original, _ = store_numbers(texts, "float64")
    check(fit_special_codes(effects), table, engine, original, types=types)


@each_engine
def test_far_knots_keep_precision_near_the_data(engine):
    knots = [-1e9 - 0.1, 0.1, 1.3, 1e9 + 0.3]
    grid = Grid([Knots("x", None, knots)], [*([knot / 3] for knot in knots), [0.0]])
    table = pd.DataFrame({"x": [-0.37, 0.7, 1.91]})
    predictions = run_formula(replace_terms(grids=[grid]), table, engine).prediction
    assert_allclose(predictions, table.x / 3, rtol=1e-13)


@each_engine
@pytest.mark.parametrize("cells", [[True, False], ["true", "FALSE"], np.float32([1, 0]), [1, 0]])
def test_boolean_for_a_column_of_zeros_and_ones(engine, cells):
    model = fit_exactly(pd.DataFrame({"x": [1, 0] * 9, "y": [7.0, 2] * 9}))
    check_targets(model, pd.DataFrame({"x": cells}), [7, 2], engine)


def generate_linear_table(headers):
    values = np.random.default_rng(0).normal(size=(30, len(headers)))
    return pd.DataFrame(values, columns=headers).assign(y=values @ np.arange(1, len(headers) + 1))


@each_engine
def test_headers_with_spaces_and_percent_signs(engine):
    table = generate_linear_table([" a", "b  (c) ", "d\u00a0e", 'rate %s "\\', "e\u0301"])
    table["size  code "] = [1.5, 2.5, 4] * 10
    check(fit_exactly(table, categorical="size code"), table, engine, table="100%")


@pytest.mark.parametrize("dropped", [[], ["X"], ["x"]])
def test_duckdb_tells_apart_columns_that_differ_in_case(dropped):
    table = generate_linear_table(["X", "x"])
    model = fit_exactly(table, drop=dropped)
    with duckdb.connect() as database:
        database.register("t", table)
        rows = database.sql(sql.query(formula_of(model), "duckdb", "t", [])).df()
    assert_allclose(rows.prediction, model.predict(table), atol=1e-10)
    check(model, table, "python")


@pytest.mark.parametrize(
    ("dialect", "headers"),
    [
        ("sqlite", ["X", "x"]),
        ("duckdb", ["X", "x", "x_1"]),
        ("postgres", ["é" * 31 + "ab", "é" * 31 + "ac"]),
    ],
)
def test_columns_that_a_database_cannot_tell_apart_are_an_error(dialect, headers):
    formula = formula_of(fit_exactly(generate_linear_table(headers)))
    with pytest.raises(gdlib.GdlibError, match="cannot tell the columns"):
        sql.query(formula, dialect, "t", [])


def test_long_labels_have_distinct_postgres_columns():
    labels = ["5% short", "ü" * 26 + " first", "ü" * 26 + " second"]
    table = pd.DataFrame({"x": np.arange(60.0) % 7, "y": labels * 20})
    model = gdlib.fit(table, "y", lambda_=1, verify=False)
    rows = exported(model, table, "postgres")
    prefix = "probability_" + "ü" * 24
    assert list(rows) == ["prediction", "probability_5% short", f"{prefix}_2", f"{prefix}_3"]
    assert_allclose(rows.iloc[:, 1:], model.predict_proba(table), atol=1e-11)
    assert rows.prediction.tolist() == model.predict(table).tolist()


INSTANTS = pd.Series(pd.date_range("2023-03-20 00:00:00.25", periods=140, freq="5h", tz="UTC"))


def store_instants(zone, storage):
    moments = INSTANTS.dt.tz_convert(zone)
    texts = moments.map(datetime.isoformat)
    columns = {
        "typed": moments,
        "naive": moments.dt.tz_localize(None),
        "text": texts.str.replace("+00:00", "Z"),
        "compact offset": texts.str.replace(r":(\d\d)$", r"\1", regex=True),
    }
    return pd.DataFrame({"at": columns[storage]})


@functools.cache
def fit_hours(zone, storage):
    hours = INSTANTS.dt.tz_convert(zone).dt.hour
    table = store_instants(zone, storage).assign(y=np.sin(hours) + INSTANTS.index / 50)
    return gdlib.fit(table, "y", effects="curves", test_size=0, verify=False)


@each_engine
@pytest.mark.parametrize("storage", ["naive", "text", "compact offset"])
@pytest.mark.parametrize(
    ("zone", "trained_storage"),
    [
        ("Europe/Paris", "typed"),
        ("Europe/Paris", "text"),
        ("Europe/London", "text"),
        ("America/St_Johns", "text"),
        ("Europe/Paris", "naive"),
        ("UTC", "text"),
    ],
)
def test_timestamps_are_read_in_local_time(engine, zone, trained_storage, storage):
    original = store_instants(zone, trained_storage)
    check(fit_hours(zone, trained_storage), store_instants(zone, storage), engine, original)


@each_engine
@pytest.mark.parametrize("storage", ["typed", "text"])
@pytest.mark.parametrize(
    ("zone", "trained_storage"), [("Europe/Paris", "typed"), ("America/St_Johns", "text")]
)
def test_utc_is_converted_to_the_training_zone(engine, zone, trained_storage, storage):
    setup = ["SET TimeZone = 'Asia/Tokyo'"] if engine in ("duckdb", "postgres") else []
    model, original = fit_hours(zone, trained_storage), store_instants(zone, trained_storage)
    check(model, store_instants("UTC", storage), engine, original, setup=setup)


@each_engine
@pytest.mark.parametrize("storage", ["typed", "text"])
@pytest.mark.parametrize("trained_storage", ["text", "naive"])
def test_utc_is_an_error_where_the_training_zone_is_unknown(engine, trained_storage, storage):
    model = fit_hours("Europe/Paris", trained_storage)
    with pytest.raises(ERRORS, match="trained on local time"):
        exported(model, store_instants("UTC", storage), engine)


FRAGMENTS = [
    *"abIiİ\u0131ßẞ\u03c3ςΣéÉǅﬁ㎏ｶﾞ\uff21'\"%\\_:?.,-0 \t\xa0\u2009\u202f\u3000\u0301",
    "  ",
    "1",
]


def generate_text_levels(rng):
    texts = ["".join(rng.choice(FRAGMENTS, rng.integers(1, 5))) for _ in range(12)]
    cases = (str.upper, str.lower, str.title, str.swapcase, " {}\u3000".format, "{}.".format)
    return texts + [rng.choice(cases)(text) for text in texts * 2]


def generate_columns(rng):
    """By name: the values that a column may hold, and their SQL type."""
    scale = int(rng.integers(1, 7))
    integers = rng.integers(-2000, 2000, 8) * 10 ** rng.integers(0, 4, 8)
    floats = np.round(rng.normal(size=8), rng.integers(0, 12)) * 10.0 ** rng.integers(-9, 20, 8)
    days = rng.integers(700_000, 760_000, 8).tolist()
    seconds = rng.integers(0, 86_400, 8).tolist()
    return {
        "text": (generate_text_levels(rng), "TEXT"),
        "digits": ([f"{n:0{rng.integers(1, 4)}d}" for n in rng.integers(0, 12, 8)], "VARCHAR(9)"),
        "integer": (integers.tolist(), "BIGINT"),
        "double": (floats, "DOUBLE PRECISION"),
        "single": (np.float32(rng.normal(size=8) * 10.0 ** rng.integers(-6, 9, 8)), "REAL"),
        "decimal": ([Decimal(int(n)).scaleb(-scale) for n in integers], f"DECIMAL(18,{scale})"),
        "boolean": ([True, False], "BOOLEAN"),
        "date": (list(map(date.fromordinal, days)), "DATE"),
        "time": ([time(s // 3600, s // 60 % 60, s % 60) for s in seconds], "TIME"),
        "timestamp": (pd.to_datetime(rng.integers(0, 2e9, 8), unit="s"), "TIMESTAMP"),
    }


@functools.cache
def generate_case(seed):
    """A model, its table and the table's SQL types. Some levels are rare, and so pooled."""
    rng, row_count, cells, types, categorical = np.random.default_rng(seed), 200, {}, {}, []
    for name, (values, sql_type) in generate_columns(rng).items():
        probabilities = rng.dirichlet(np.ones(len(values)))
        indices = rng.choice(len(values), row_count, p=probabilities)
        cells[name], types[name] = pd.Series(values).take(indices).array, sql_type
        if name in ("text", "digits") or rng.random() < 0.7:
            categorical.append(name)
    table = pd.DataFrame(cells).assign(y=rng.normal(size=row_count))
    return fit_exactly(table, categorical=categorical, lambda_=0.1), table, types


@each_engine
@pytest.mark.parametrize("seed", range(12))
def test_exports_equal_predict_on_generated_levels_and_types(engine, seed):
    model, table, types = generate_case(seed)
    check(model, table, engine, types=types)
