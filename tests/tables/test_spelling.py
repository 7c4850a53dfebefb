"""Numbers, dates and times are read as their authors meant, in training and again to predict."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from table_helpers import column, days, fit, saved

import gdlib
from gdlib.errors import GdlibError


def dated(dates, layout, name="table.csv"):
    return column(dates.strftime(layout), days(dates), name)


@pytest.mark.parametrize("layout", ["%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%y-%m-%d"])
@pytest.mark.parametrize(("first", "last"), [(1948, 1997), (1961, 2008), (2016, 2018)])
def test_two_digit_years_keep_the_dates_together(layout, first, last, here):
    dates = pd.date_range(f"{first}-01-19", f"{last}-11-23", 40).normalize()
    fit(dated(dates, layout)).save("model.json")
    model = gdlib.load("model.json")
    assert model.encoding.numbers[0].mean == pytest.approx(np.mean(days(dates)), abs=1e-6)
    for row in (slice(1), slice(-1, None)):
        found = model.predict(dated(dates[row], layout, "new.csv"))
        assert_allclose(found, days(dates[row]), atol=1e-3)


def test_two_digit_years_take_their_century_from_full_ones_in_training(here):
    dates = pd.date_range("1938-01-19", "1972-11-23", 40).normalize()
    model = fit(dated(dates, "%Y-%m-%d"))
    assert_allclose(model.predict(dated(dates, "%m/%d/%y")), days(dates), atol=1e-3)


@pytest.mark.parametrize(
    ("first", "last", "layout", "setting"),
    [
        ("2002-01-14", "2027-12-20", "%y-%m-%d", {"year_first": True}),
        ("1921-01-14", "2017-12-20", "%m/%d/%y", {"first_year": 1920}),
    ],
)
def test_readings_that_are_about_as_close_stop(first, last, layout, setting, here):
    dates = pd.date_range(first, last, 80).normalize()
    with pytest.raises(GdlibError, match=f"column 'x'.*`{next(iter(setting))}`"):
        fit(dated(dates, layout))
    number = fit(dated(dates, layout), **setting).encoding.numbers[0]
    assert number.mean == pytest.approx(np.mean(days(dates)), abs=1e-6)


def test_format_1_reads_two_digit_years_as_it_did(here):
    content = json.loads((ROOT / "tests/formats/model-1.json").read_text("utf-8"))
    content["encoding"]["spelling"]["day_first"] = True
    model = gdlib.load(saved(json.dumps(content), "model.json"))
    rows = pd.read_csv(ROOT / "tests/formats/new-rows.csv")[:3]
    short = rows.assign(joined=["25/03/55", "24-01-10", "25/03/75"])
    full = rows.assign(joined=["2055-03-25", "2010-01-24", "1975-03-25"])
    assert (model.decision_function(short) == model.decision_function(full)).all()


@pytest.mark.parametrize(
    "layout",
    ["%b-%Y", "%b-%y", "%B %Y", "%m/%Y", "%Y/%m", "%Y%m%dT000000", "%Y%m%d%H%M%S", "quarter"],
)
def test_months_and_compact_timestamps_are_dates(layout, here):
    dates = pd.date_range("2019-01-01", periods=14, freq="QS")
    cells = dates.to_period("Q").astype(str) if layout == "quarter" else dates.strftime(layout)
    number = fit(column(cells)).encoding.numbers[0]
    assert (number.type, number.mean) == ("date", pytest.approx(np.mean(days(dates))))


def test_a_spreadsheets_serial_numbers_are_its_dates(here):
    dates = pd.date_range("2023-03-01", periods=9)
    model = fit(dated(dates, "%Y-%m-%d"))
    assert_allclose(
        model.predict(saved("x\n44986\n44990.5\n")), days(dates[0]) + np.array([0, 4.5])
    )
    with pytest.raises(GdlibError, match="spreadsheet's serial number"):
        model.predict(saved("x\n19000\n"))


def test_durations_have_one_unit_whatever_holds_them(here):
    hours = np.array([2, 5, 30, 49, 7, 11] * 3)
    table = pd.DataFrame({"x": pd.to_timedelta(hours, "h"), "y": hours})
    with pd.ExcelWriter("table.xlsx") as book:
        table.to_excel(book, index=False)
        for cell, value in zip(book.sheets["Sheet1"]["A"][1:], hours.tolist(), strict=True):
            cell.value, cell.number_format = datetime.timedelta(hours=value), "[h]:mm:ss"
    forms = [table.astype({"x": f"timedelta64[{unit}]"}) for unit in ("s", "us", "ns")]
    forms += ["table.xlsx", saved(table)]
    for model in map(fit, forms):
        for form in forms:
            assert_allclose(model.predict(form), hours, atol=1e-6)


@pytest.mark.parametrize("layout", ["%H:%M", "%H:%M:%S", "%I:%M %p"])
def test_clock_times_are_seconds(layout, here):
    minutes = np.arange(5, 1440, 97)
    path = column(pd.to_datetime(minutes, unit="m").strftime(layout), minutes)
    assert fit(path).coefficients == pytest.approx({"x": 1 / 60})


def test_a_bare_number_among_percentages_stops(here):
    path = column(["4%", "6.5%", "0", "12", "9%", "15%"], [4, 6.5, 0, 12, 9, 15])
    with pytest.raises(GdlibError, match=r"line 5, column 'x': '12' lacks the percent.*`units`"):
        fit(path)
    assert_allclose(fit(path, units="percent").predict(saved("x\n7\n8%\n")), [7, 8])


def test_a_percent_sign_that_comes_or_goes_is_not_off_by_100(here):
    rates = np.arange(4, 20, 2)
    signed = fit(column([f"{rate}%" for rate in rates], rates))
    bare = fit(column(rates, rates))
    with pytest.raises(GdlibError, match="'11' lacks the percent sign"):
        signed.predict(saved("x\n11\n"))
    with pytest.raises(GdlibError, match="'11' lacks the percent sign"):
        signed.predict({"x": [11]})
    with pytest.raises(GdlibError, match="'11%' is in %"):
        bare.predict(saved("x\n11%\n"))
    assert signed.predict(saved("x\n11\n"), units="percent") == pytest.approx([11])
    assert signed.predict({"x": [0.11]}) == pytest.approx([11])


def test_two_currencies_stop(here):
    path = column(["£4", "£6", "7", "€9", "£2"], [4, 6, 7, 9, 2])
    with pytest.raises(GdlibError, match=r"line 5, column 'x': '€9' is in €.*`units`"):
        fit(path)
    assert fit(path, units="as_written").coefficients["x"] == pytest.approx(1)
    with pytest.raises(GdlibError, match="'€9' is in €"):
        fit(column(["£4", "£6", "£7"])).predict(saved("x\n€9\n"))


@pytest.mark.parametrize("suffix", ["", " €"])
@pytest.mark.parametrize("amounts", [[820, 1300, 45, 2750], [820, 1234, 915, 2751]])
def test_thousands_points_beside_whole_numbers_are_not_decimals(amounts, suffix, here):
    path = column([f"{each:,}{suffix}".replace(",", ".") for each in amounts], amounts)
    with pytest.raises(GdlibError, match=r"line 3.*Set `decimal`"):
        fit(path)
    assert fit(path, decimal=",").coefficients["x"] == pytest.approx(1)


def test_three_decimals_alone_stay_decimals_and_padded_commas_part_thousands(here):
    assert fit(column(["1.234", "2.500", "3.100"])).encoding.numbers[0].mean == pytest.approx(2.278)
    model = fit(column(["820", "1,300", "2,751"], [820, 1300, 2751]))
    assert model.predict(saved('x\n"1,234"\n')) == pytest.approx([1234])


@pytest.mark.parametrize("codes", [[-999], [-200], [9999], [-99.9], [998, 999], [-9, 999]])
def test_a_code_that_repeats_far_from_the_rest_is_missing(codes, here, cli):
    x = np.linspace(3, 40, 30).round(1)
    path = column(np.r_[x, codes * 3], np.r_[2 * x, [43] * 3 * len(codes)])
    model = fit(path)
    assert model.coefficients["x"] == pytest.approx(2)
    assert model.predict({"x": codes[:1]}) == model.predict({"x": [np.nan]})
    assert fit(path, missing_codes="none").coefficients["x"] < 1
    assert fit(path, columns={"x": {"missing_codes": []}}).coefficients["x"] < 1


def test_init_prints_its_guesses(here, cli):
    table = pd.DataFrame(
        {"x": [-999, *range(20, 38), -999, -999, -999], "on": "x", "y": np.arange(22) % 7}
    )
    table["on"] = pd.date_range("1955-01-20", periods=22, freq="500D").strftime("%d/%m/%y")
    said = cli("init", "project", "--data", saved(table), "--target", "y")
    for text in (said, Path("project/params.yaml").read_text("utf-8")):
        assert "special codes -999" in text
        assert "day first; two-digit years are 1919 to 2018" in text


@pytest.mark.parametrize(
    "values",
    [
        [0] * 9 + [500, 501, 503],
        [1, 2, 3, 4, 500, 500],
        [-1, -1, 1, 2, 9],
        [5, 300, 999, 999],
        [*range(-40, 41)] * 2,
        [*range(-190, 740, 20)] * 2,
        [-100, 0, 100] * 3,
        [-10, 0, 5, 10] * 3,
        [-80, -75, -72, -70, -1] * 2,
        [49, 99, 199, 999] * 2,
        [4.99, 9.99, 14.99, 99.99] * 2,
    ],
)
def test_real_values_are_not_codes(values, here):
    assert fit(column(values)).encoding.numbers[0].special_codes == []


@pytest.mark.parametrize(
    ("real", "code"),
    [(range(-20, 40), -99.9), (range(600, 2000, 9), -200), (range(1950, 2020), -1)],
)
def test_a_code_below_the_rest_is_not_a_value(real, code, here):
    number = fit(column([*real, code, code, code])).encoding.numbers[0]
    assert number.mean == pytest.approx(np.mean(real))


def test_a_signed_target_keeps_its_losses(here):
    margins = np.arange(-30, 31).repeat(2)
    assert fit(column(margins / 2, margins)).encoding.numbers[0].mean == pytest.approx(0)


def test_a_code_in_the_target_drops_its_rows_once_declared_missing(here):
    x = np.arange(3.0, 20)
    path = column(np.r_[x, 5, 6], np.r_[2 * x, -999, -999])
    with pytest.raises(GdlibError, match="--missing -999"):
        fit(path)
    assert fit(path, missing="-999").coefficients == pytest.approx({"x": 2})


@given(
    seed=st.integers(0, 1000),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\xa0", ",")]),
    sign=st.sampled_from(["{}", "${}", "{} €", " {} "]),
    layout=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%y-%m-%d", "%d %b %Y", "%Y%m%d"]),
    blank=st.sampled_from(["", "NA", "#N/A", "null", "?"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([0, 1]),
    title=st.sampled_from(["", "Sales export\n\n"]),
    footer=st.sampled_from(["", "\n", "\nSource: the ledger\n"]),
)
def test_a_random_table_in_a_random_spelling_is_read_back(
    tmp_path_factory,
    seed,
    separator,
    marks,
    sign,
    layout,
    blank,
    encoding,
    newline,
    quoting,
    title,
    footer,
):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "amount": random.normal(0, 10 ** random.integers(1, 7), 60).round(2),
            "count": random.integers(0, 5000, 60),
            "day": pd.Timestamp("2019-05-01") + pd.to_timedelta(random.integers(0, 900, 60), "D"),
            "place": random.choice(["Köln", "St. Paul, MN", 'the "Bay"'], 60),
            "y": random.integers(0, 100, 60),
        }
    )
    table.loc[random.choice(60, 5), "amount"] = np.nan
    swap = str.maketrans(dict(zip(",.", marks, strict=True)))
    spelt = table.assign(
        amount=table.amount.map(lambda x: sign.format(f"{x:,.2f}".translate(swap)), "ignore"),
        day=table.day.dt.strftime(layout),
    )
    text = spelt.to_csv(sep=separator, na_rep=blank, quoting=quoting, index=False)
    path = tmp_path_factory.mktemp("spelt") / "table.csv"
    path.write_bytes((title + text + footer).replace("\n", newline).encode(encoding))
    clean = fit(table, lambda_=1)
    assert fit(path, lambda_=1).coefficients == pytest.approx(clean.coefficients)
    assert_allclose(clean.predict(path), clean.predict(table))


@pytest.mark.parametrize(
    "layout",
    [
        *("%d%b%y", "%d%b%Y:%H:%M:%S", "%d/%b/%Y", "%d/%b/%Y:%H:%M:%S +0000", "%Y%m%d %H:%M:%S"),
        *("%a %b %d %H:%M:%S %Y", "%Y年%m月%d日", "%YM%m", "%G-W%V", "%G W%V"),
    ],
)
def test_dates_in_a_programs_own_spelling(layout, here):
    firsts = pd.date_range("2001-01-01", "2024-12-01", freq="MS")
    dates = firsts[firsts.day_of_week == 0]  # each starts both its month and its week
    model = fit(column(dates.strftime(layout), days(dates)))
    assert_allclose(model.predict({"x": dates}), days(dates), atol=1e-3)
