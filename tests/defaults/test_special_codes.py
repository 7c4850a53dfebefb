"""Special codes have their own coefficients, and never remove a target unasked."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gdlib
from gdlib.errors import GdlibError


def make_coded(values, code_effects, slope=-2.0):
    random = np.random.default_rng(0)
    x = random.choice(values, 1500).astype(float)
    y = slope * x + random.normal(0, 0.2, len(x))
    for index, (code, effect) in enumerate(code_effects.items()):
        x[index::12], y[index::12] = code, effect + random.normal(0, 0.2, len(x[index::12]))
    return pd.DataFrame({"x": x, "y": y})


@pytest.mark.parametrize("settings", [{}, {"lambda_": 0}, {"monotone": {"x": "decreasing"}}])
@pytest.mark.parametrize(
    ("values", "code_effects"),
    [
        (np.linspace(-5, 5, 99), {-9999: 30, -8888: -30}),
        (range(40), {-7: -60, -8: 10, -9: -20}),
        ([0, 1], {9: 4}),
        (range(1, 6), {98: 3, 99: -15}),
        (range(58, 73), {99: -100}),
    ],
)
def test_each_code_has_its_own_value(values, code_effects, settings):
    model = gdlib.fit(make_coded(values, code_effects), "y", **settings)
    x = [min(values), max(values), *code_effects]
    expected = [-2 * min(values), -2 * max(values), *code_effects.values()]
    assert_allclose(model.predict({"x": x}), expected, atol=0.15)


def test_a_code_differs_from_a_blank_and_matches_in_float32():
    table = make_coded(range(20), {-99.9: 25, np.nan: -70})
    model = gdlib.fit(table.astype({"x": "float32"}), "y", effects="curves")
    assert model.encoding.numbers[0].special_codes == [-99.9]
    for dtype in ("float32", "float64"):
        assert_allclose(model.predict({"x": np.array([-99.9, np.nan], dtype)}), [25, -70], atol=0.1)


def test_codes_follow_the_settings():
    table = make_coded(range(20), {7: 50})
    model = gdlib.fit(
        table[(table.x != 7) | (table.y > 0)], "y", columns={"x": {"special_codes": [7]}}
    )
    assert_allclose(model.predict({"x": [6, 7, 8]}), [-12, 50, -16], atol=0.1)
    for settings in ({"missing_codes": "none"}, {"columns": {"x": {"special_codes": []}}}):
        model = gdlib.fit(make_coded(range(20), {-999: 0}), "y", lambda_=1, **settings)
        assert model.encoding.numbers[0].special_codes == []


@pytest.mark.parametrize("values", [range(990, 1010), range(1000), [1, 2, 3, 998, 999, 1000]])
def test_999_among_its_neighbours_is_a_value(values):
    model = gdlib.fit(make_coded(values, {}), "y", monotone={"x": "decreasing"})
    assert model.encoding.numbers[0].special_codes == []
    assert (np.diff(model.predict({"x": [998, 999, 1000]})) <= 0).all()


def test_codes_in_test_rows_do_not_change_the_model():
    table = make_coded(range(-20, 20), {-999: 0}).query("x > -999").reset_index(drop=True)
    changed = table.assign(x=table.x.mask(table.index >= len(table) - 2, -999))
    changed.loc[5, "x"] = table.loc[5, "x"] = -999
    before, after = (gdlib.fit(rows, "y", split="time", lambda_=0.01) for rows in (table, changed))
    assert before.coefficients == after.coefficients


@pytest.mark.parametrize("code", [-100, 99.99, 99999])
def test_a_target_code_needs_a_decision(code):
    random = np.random.default_rng(0)
    y = np.where(random.random(500) < 0.4, code, random.integers(5, 20, 500))
    table = pd.DataFrame({"x": random.normal(size=500), "y": y})
    with pytest.raises(GdlibError, match=rf"--missing {code}\).*`missing_codes` to none"):
        gdlib.fit(table, "y")
    for settings, expected in [({"missing_codes": "none"}, y), ({"missing": [code]}, y[y != code])]:
        model = gdlib.fit(table, "y", lambda_=1, test_size=0, **settings)
        assert model.predict(table[table.y.isin(expected)]).mean() == pytest.approx(expected.mean())
        assert model.evaluate(table)["rows"] == len(expected)


def test_evaluate_stops_at_a_new_target_code(cli):
    table = make_coded(range(20), {})
    gdlib.fit(table, "y", lambda_=0).save("model.json")
    table.assign(y=table.y.mask(table.index < 50, -999)).to_csv("new.csv", index=False)
    command = ["evaluate", "model.json", "--data", "new.csv"]
    assert "--missing -999" in cli(*command, ok=False)
    assert "1,450 rows" in cli(*command, "--missing", "-999")
    assert "1,500 rows" in cli(*command, "--missing-codes", "none")


@pytest.mark.parametrize("settings", [{"monotone": {"x": "decreasing"}}, {"unpenalised": ["x"]}])
def test_a_constrained_classifier_with_codes_passes_verify(settings):
    table = make_coded(range(20), {-999: -5})
    table["y"] = 1 * (table.y + 20 + np.random.default_rng(1).logistic(0, 8, len(table)) > 0)
    model = gdlib.fit(table, "y", effects="curves", **settings)
    expected = table.y[table.x == -999].mean()
    assert model.predict_proba({"x": [-999]})[0, 1] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("effects", ["linear", "curves"])
def test_a_column_of_codes_alone_is_used(effects):
    table = make_coded([-7], {-8: 3})
    model = gdlib.fit(table, "y", effects=effects, columns={"x": {"special_codes": [-7, -8]}})
    assert_allclose(model.predict({"x": [-7, -8]}), [14, 3], atol=0.1)
