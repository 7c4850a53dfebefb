"""Curves and pairs, as a user meets them."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import project_for, read_json, run_stages, set_params
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_val_score

import gdlib
from gdlib import GdlibError, pipeline
from gdlib.params import MemoryParams
from gdlib.steps import effects


def truth(table):
    return np.sin(2 * table.wave) + table.slope / 2 + (table.shop == "b") * table.lever


def shops(rows=1500, seed=0, classes=0):
    """A bend, a line, a pair, blanks, and a column that does nothing."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        random.uniform(-2, 2, (rows, 4)), columns=["wave", "slope", "lever", "idle"]
    ).assign(shop=random.choice(list("abc"), rows))
    z = truth(table)
    table.loc[::23, "idle"] = np.nan
    if classes:
        scores = np.outer(2 * z, np.linspace(-1, 1, classes)) + random.gumbel(size=(rows, classes))
        return table.assign(y=np.array(list("pqrs"))[scores.argmax(1)])
    return table.assign(y=z + 0.2 * random.standard_normal(rows))


def curve_of(model, name):
    return next(curve for curve in model.curves if curve.name == name)


@pytest.fixture(scope="module")
def model():
    return gdlib.fit(shops(), "y")


def test_auto_finds_the_bend_the_line_and_the_pair(model):
    new = shops(seed=1)
    assert (model.predict(new) - truth(new)).std() < 0.06
    assert model.pairs[0].name == "lever \u00d7 shop"
    wave, slope = curve_of(model, "wave"), curve_of(model, "slope")
    assert_allclose(wave.values, np.sin(2 * np.array(wave.knots)), atol=0.12)
    assert_allclose(slope.values, np.array(slope.knots) / 2, atol=0.06)
    assert (
        np.abs(wave.values - np.sin(2 * np.array(wave.knots))) < 3 * np.array(wave.errors)
    ).mean() > 0.8


def test_a_bent_curve_is_flat_beyond_the_data(model):
    rows = shops(3).assign(wave=[5, 50, 1e9], slope=0, lever=0, idle=0, shop="a")
    assert np.ptp(model.predict(rows)) == 0


def test_a_curve_means_the_same_with_and_without_pairs(model):
    alone = curve_of(gdlib.fit(shops(), "y", effects="curves"), "lever")
    beside = curve_of(model, "lever")
    assert_allclose(np.interp(alone.knots, beside.knots, beside.values), alone.values, atol=0.12)
    assert_allclose(beside.values, np.array(beside.knots) / 3, atol=0.1)


def test_the_file_holds_knots_and_values_and_is_checked(model, tmp_path):
    path, new = tmp_path / "model.json", shops(50, 1)
    model.save(path)
    assert_allclose(gdlib.load(path).predict(new), model.predict(new), rtol=0)
    content = read_json(path)
    assert -2 < content["curves"][0]["knots"][0] < -1.9
    content["curves"][0]["values"].pop()
    path.write_text(json.dumps(content))
    with pytest.raises(GdlibError, match="a value for each knot"):
        gdlib.load(path)


def test_the_summary_has_a_row_for_each_curve_and_pair(model):
    table = model.summary()
    assert len(table) == 1 + 3 + 4 + len(model.pairs)
    assert table.loc["wave", "shape"].startswith("curve: ")
    assert table.loc["wave", "importance"] == pytest.approx(np.sin(2 * shops().wave).std(), 0.05)


def test_lines_stay_lines():
    table = shops().drop(columns="shop").fillna(0)
    table["y"] = table.wave - table.slope + np.random.default_rng(1).standard_normal(len(table))
    assert gdlib.fit(table, "y").effects == "linear"
    curves = gdlib.fit(table, "y", effects="curves").curves
    assert sum(len(curve.knots) == 2 for curve in curves) >= 2
    for curve in curves:
        line = np.polyval(np.polyfit(curve.knots, curve.values, 1), curve.knots)
        assert_allclose(curve.values, line, atol=0.1)


@pytest.mark.parametrize("given", [{"lambda_": 1}, {"solver": "sgd"}, {"cv": "loo"}])
def test_a_lambda_or_sgd_asks_for_lines(given):
    assert gdlib.fit(shops(300), "y", **given).effects == "linear"


@pytest.mark.parametrize(
    ("classes", "given"),
    [
        (0, {"lambda_": 3.0}),
        (0, {"lambda_": [0.5, 1, 4]}),
        (0, {"solver": "sgd"}),
        (0, {"split": "time"}),
        (0, {"group": "group"}),
        (2, {"weight": "group", "threshold": "f1"}),
        (2, {"class_weight": "balanced"}),
        (4, {}),
    ],
)
def test_other_settings_work_and_verify(classes, given, device):
    table = shops(900, classes=classes).assign(group=np.arange(900) % 30 + 1)
    found = gdlib.fit(table, "y", effects="pairs", device=device.type, **given)
    assert "lever \u00d7 shop" in [pair.name for pair in found.pairs]
    assert found.penalty in np.atleast_1d(given.get("lambda_", found.penalty))


def test_the_pretend_gpu_and_the_cpu_agree(pretend):
    table = shops(600, classes=2).assign(many=[f"m{n % 70}" for n in range(600)])
    cpu, gpu = (gdlib.fit(table, "y", effects="pairs", device=name) for name in ("cpu", "cuda"))
    assert_allclose(gpu.predict_proba(table), cpu.predict_proba(table), atol=1e-7)


def test_a_table_larger_than_the_sample_and_than_memory(monkeypatch):
    monkeypatch.setattr(effects, "_MOST_ROWS", 1000)
    monkeypatch.setattr(effects, "_FEWEST_ROWS", 1000)
    mapped_shapes, memmap = [], np.memmap

    def record_memmap(file, dtype, mode, shape):
        mapped_shapes.append(shape)
        return memmap(file, dtype, mode, shape=shape)

    monkeypatch.setattr(np, "memmap", record_memmap)
    monkeypatch.setattr(MemoryParams, "bytes", 100_000)
    table, new = shops(12_000), shops(seed=1)
    found = gdlib.fit(table, "y")
    assert any(np.ndim(shape) and len(shape) == 2 and shape[0] == 9600 for shape in mapped_shapes)
    assert (found.predict(new) - truth(new)).std() < 0.05


@pytest.mark.slow
def test_ranks_fit_the_same_model(here, run):
    project_for(shops(600), model={"effects": "auto"}, last="train")
    alone = gdlib.load("models/m.json")
    set_params({"models.m.workers": 2})
    run("python", "-c", "from gdlib import pipeline; pipeline.train('m')")
    assert_allclose(gdlib.load("models/m.json").predict(shops()), alone.predict(shops()), atol=1e-7)


def test_verify_notices_a_changed_curve(here):
    project_for(shops(600), model={"effects": "pairs"})
    assert read_json("metrics/verify/m.json")["digits"] >= 6
    content = read_json("models/m.json")
    content["curves"][0]["values"][3] += 1e-3
    here.joinpath("models/m.json").write_text(json.dumps(content))
    with pytest.raises(GdlibError, match="does not match"):
        pipeline.verify("m")


def test_no_test_row_shapes_the_model(here):
    table = shops(600)
    project_for(table, {"split": "time"}, {"effects": "auto"}, last="train")
    before = read_json("models/m.json")
    table.loc[500:, ["wave", "y"]] *= 7
    project_for(table, {"split": "time"}, {"effects": "auto"}, last="train")
    assert read_json("models/m.json") == before


@pytest.mark.parametrize("kind", ["linear", "pairs"])
def test_cv_loss_is_not_flattered_by_noise(here, kind):
    noise = pd.DataFrame(np.random.default_rng(0).standard_normal((600, 41))).add_prefix("x")
    project_for(noise, {"test_size": 0}, {"effects": kind, "lambda": 1}, last="train")
    assert read_json("metrics/train/m.json")["cv_loss"] > 0.99 * noise.x40.var(ddof=0)


def test_noise_gives_a_model_no_worse_than_guessing():
    train, test = np.random.default_rng(1).standard_normal((2, 600, 41))
    found = gdlib.AdditiveRegressor().fit(train[:, 1:], train[:, 0])
    assert found.score(test[:, 1:], test[:, 0]) > -0.02


def test_a_trend_that_goes_on_is_left_to_a_line():
    days = np.arange(600.0)
    table = pd.DataFrame({"day": days, "y": days / 50 + np.random.default_rng(0).normal(size=600)})
    assert gdlib.fit(table, "y", time="day", columns={"day": "number"}).effects == "linear"


def test_dates_bring_their_cycles():
    when = pd.Series(pd.date_range("2020-01-01", periods=3000, freq="7h"))
    z = 2.0 * (when.dt.day_of_week > 4) + (when.dt.month == 12) + when.dt.hour.between(9, 17)
    table = pd.DataFrame({"when": when, "y": z + np.random.default_rng(0).normal(0, 0.1, 3000)})
    found = gdlib.fit(table, "y")
    assert (found.predict(table) - z).std() < 0.03
    assert np.argmax(curve_of(found, "when (month)").values) == 11


def test_thousands_of_levels_are_each_shrunk_by_their_own_rows():
    random = np.random.default_rng(0)
    host, worth = random.zipf(1.2, 8000) % 3000, random.standard_normal(3000)
    x = random.uniform(-2, 2, 8000)
    z = worth[host] + x**2
    table = pd.DataFrame(
        {"host": [f"h{n}" for n in host], "x": x, "y": z + random.normal(size=8000)}
    )
    found = gdlib.fit(table, "y")
    assert found.effects == "curves"
    assert found.coefficients["host=h1"] - found.coefficients["host=h2"] == pytest.approx(
        worth[1] - worth[2], abs=0.2
    )


@pytest.mark.parametrize("rows", [8, 30])
@pytest.mark.parametrize("y", ["y", "exact", "constant"])
def test_few_rows_or_no_noise(rows, y):
    table = shops(rows).assign(exact=lambda own: 2 * own.slope, constant=3.0)
    table = table.drop(columns={"y", "exact", "constant"} - {y})
    found = gdlib.fit(table, y, effects="pairs", test_size=0, task="regression")
    assert np.mean((found.predict(table) - table[y]) ** 2) <= table[y].var(ddof=0) + 1e-20


def test_a_named_pair_is_always_there():
    found = gdlib.fit(shops(400), "y", effects="curves", pairs=[["Idle", "slope"]])
    assert [pair.name for pair in found.pairs] == ["slope \u00d7 idle"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pairs": [["wave", "slop"]]}, "Did you mean 'slope'"),
        ({"pairs": [["wave", "wave"]]}, "twice"),
        ({"pairs": [["wave", "slope"]], "effects": "linear"}, "not linear"),
        ({"effects": "curves", "lambda_": 0}, "need a penalty"),
        ({"effects": "curves", "intercept": False}, "need an intercept"),
    ],
)
def test_what_cannot_work_is_named(given, message):
    with pytest.raises(GdlibError, match=message):
        gdlib.fit(shops(100), "y", **given)


def test_a_model_drops_columns_of_its_own(here):
    table = shops(300)
    project_for(table, model={"drop": ["wave", "Shop"], "effects": "curves"})
    found = gdlib.load("models/m.json")
    assert found.encoding.columns == ["slope", "lever", "idle"]
    assert len(found.predict(table.drop(columns=["wave", "shop"]))) == 300
    set_params({"models.m.drop": ["wav"]})
    with pytest.raises(GdlibError, match="Did you mean 'wave'"):
        run_stages("d", "m")


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_report_opens_with_the_steps_and_has_a_picture_of_each_effect(classes, tmp_path):
    table = shops(900, classes=classes).rename(columns={"wave": "<i>$wave^$"})
    gdlib.fit(table, "y", effects="pairs", report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    titles = ["What each step gained", "Columns by importance", "lever \u00d7 shop", "<h3>Data"]
    assert sorted(titles, key=page.index) == titles
    assert "<i>" not in page


def test_the_estimators_take_a_raw_frame():
    table = shops(600)
    X, labels = table.drop(columns="y"), np.where(expit(4 * table.y) > 0.5, "NA", "na")
    assert cross_val_score(gdlib.AdditiveRegressor(), X, table.y, cv=2).min() > 0.9
    fitted = gdlib.AdditiveClassifier().fit(X, labels)
    assert (fitted.classes_[fitted.predict_proba(X).argmax(1)] == fitted.predict(X)).all()
    found = permutation_importance(fitted, X, labels, n_repeats=1, random_state=0)
    assert found.importances_mean[0] > 0.1 > 5 * found.importances_mean[3]
