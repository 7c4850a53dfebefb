"""Cell values mean the same whatever their type, currency or encoding."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from table_helpers import column, fit, saved, stores

from gdlib.errors import GdlibError
from gdlib.tables.numbers import to_numbers

TABLE = stores(60)


@pytest.mark.parametrize("code", ["-99.99", "-9.7", "0.35"])
@pytest.mark.parametrize(
    "data_type", [pa.float16(), pa.float32(), pa.decimal128(6, 2), pa.decimal128(38, 18)], ids=str
)
def test_a_missing_code_is_compared_in_the_columns_precision(code, data_type):
    values = [Decimal(code)] * 10 + [Decimal(n) / 4 for n in range(50)]
    if pa.types.is_floating(data_type):
        values = list(map(float, values))
    table = pa.table(
        {"x": pa.array(values).cast(data_type), "y": [5 * 6.125] * 10 + [*np.arange(50) * 1.25]}
    )
    model = fit(table, missing=[code])
    assert model.coefficients["x"] == pytest.approx(5)
    assert model.encoding.numbers[0].missing_share == pytest.approx(1 / 6)
    assert_allclose(model.predict(table), table["y"], atol=1e-5)


def test_a_code_that_the_column_cannot_hold_matches_nothing():
    decimals = pa.array([Decimal("-100.0"), Decimal("-99.9")])
    assert to_numbers(decimals, ".", ["-99.99", "1e40"]) == pytest.approx([-100, -99.9])
    assert to_numbers(pa.array([0.0], pa.float32()), ".", ["1e40", "1e-60"]).tolist() == [0]


@pytest.mark.parametrize("cell", ["0x1F", "0X1f"])
def test_a_late_hexadecimal_cell_is_an_error(cell, here):
    table = stores(500)
    path = saved(table.assign(floor=[*table.floor[:-2], cell, 50]))
    for read in (fit, fit(table).predict):
        with pytest.raises(GdlibError, match=f"line 500, column 'floor': '{cell}' is not a number"):
            read(path)


@pytest.mark.parametrize(
    "pattern", ["USD {}", "{} EUR", "USD{}", "sek {}", "R$ {}", "US${}", "₩{}", "{} zł", "kr. {}"]
)
def test_an_amount_with_a_currency_code_is_a_number(pattern, here):
    path = saved(TABLE.assign(floor=TABLE.floor.map(pattern.format)))
    model = fit(path)
    assert model.coefficients["floor"] == pytest.approx(3)
    assert_allclose(model.predict(path), model.predict(TABLE))


def test_currency_codes_take_signs_and_must_agree():
    texts = pa.array(["USD -5", "-USD 1,200.50", "(USD 7)", "7 usd"])
    assert to_numbers(texts, ".", [], "USD", "check").tolist() == [-5, -1200.5, -7, 7]
    with pytest.raises(GdlibError, match=r"'EUR 9' is in EUR.*unit is USD"):
        fit(TABLE.assign(floor=[*(f"USD {n}" for n in TABLE.floor[1:]), "EUR 9"]))


@pytest.mark.parametrize("levels", [["COP21", "COP26", "COP28"], ["Lot 1", "Lot 2", "Lot 3"]])
def test_a_name_with_a_number_is_a_level(levels):
    assert fit(TABLE.assign(region=levels * 20)).encoding.categories[0].levels == levels


@pytest.mark.parametrize("cells", [[False, True], ["false", "TRUE"], ["No", "Yes"], ["f", "t"]])
def test_booleans_are_read_where_training_had_0_and_1(cells, here):
    training = column([0, 1] * 6, [2, 7] * 6, "train.csv")
    model = fit(training, task="regression")
    for table in ({"x": cells}, column(cells, [2, 7])):
        assert_allclose(model.predict(table), [2, 7], atol=1e-6)
    tested = fit(training, task="regression", test_path="table.csv")
    assert tested.metrics["rmse"] == pytest.approx(0, abs=1e-6)


def test_booleans_are_an_error_where_training_had_other_numbers():
    with pytest.raises(GdlibError, match="numbers other than 0 and 1"):
        fit(TABLE).predict(TABLE.assign(floor=True))


@pytest.mark.parametrize(
    ("encoding", "name", "levels"),
    [
        ("cp1250", "Windows-1250", ["Łódź", "Poznań", "Wrocław"]),
        ("cp1250", "Windows-1250", ["Plzeň", "Třebíč", "Brno"]),
        ("cp1251", "Windows-1251", ["да", "нет", "не знаю"]),
        ("cp1252", "Windows-1252", ["Città", "España", "à louer"]),
        ("shift_jis", "CP932", ["東京", "大阪", "テスト"]),
    ],
)
def test_a_code_page_is_detected_and_reported(encoding, name, levels, here, caplog):
    path = saved(TABLE.assign(region=levels * 20).to_csv(index=False).encode(encoding))
    assert set(fit(path).encoding.categories[0].levels) == set(levels)
    assert f"Read table.csv as {name}" in caplog.text


@pytest.mark.parametrize("pattern", ["£{}", "{}\xa0€", "€{}"])
def test_currency_symbols_alone_are_read_as_windows_1252(pattern, here):
    text = TABLE.assign(floor=TABLE.floor.map(pattern.format)).to_csv(index=False)
    assert fit(saved(text.encode("cp1252"))).coefficients["floor"] == pytest.approx(3)


@pytest.mark.parametrize(("encoding", "level"), [("cp1252", "£ódŸ"), ("cp1250", "Łódź")])
def test_a_models_levels_decide_the_code_page_of_new_rows(encoding, level, here):
    model = fit(pd.DataFrame({"city": [level, "b"] * 6, "y": [9, 1] * 6}), task="regression")
    path = saved(f"city\n{level}\n".encode(encoding))
    assert model.predict(path) == pytest.approx([9])


def test_a_stated_encoding_overrules_detection(here, caplog):
    path = saved(TABLE.assign(region=["Rīga", "b"] * 30).to_csv(index=False).encode("cp1257"))
    assert "Rīga" in fit(path, encoding="cp1257").encoding.categories[0].levels
    assert "Read table.csv as" not in caplog.text
