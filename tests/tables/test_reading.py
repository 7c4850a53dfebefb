"""A table as people really save it gives the clean table's model, or a message with the cause."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import customers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gdlib
from gdlib.errors import GdlibError
from gdlib.tables.dates import to_days
from gdlib.tables.numbers import to_numbers
from gdlib.tables.readers import delimited, source

TABLE = customers()
CLEAN = TABLE.to_csv(index=False)


def fit(table, target="churn", **settings):
    return gdlib.fit(table, target, **{"lambda_": 1, "verify": False} | settings)


def saved(content, name="table.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def spelt(sep=",", **columns):
    return TABLE.assign(**columns).to_csv(index=False, sep=sep)


def dated(layout):
    return spelt(joined=TABLE.joined.dt.strftime(layout))


def each_line(change, start=0):
    lines = CLEAN.splitlines()
    return "\n".join(lines[:start] + [change(line) for line in lines[start:]]) + "\n"


def with_line(number, line):
    lines = CLEAN.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]]) + "\n"


THOUSANDS = TABLE.spend.map("{:,.2f}".format)
FORMS = {
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": spelt("\t"),
    "pipes": spelt("|"),
    "every field quoted": TABLE.to_csv(index=False, quoting=1),
    "gzip": gzip.compress(CLEAN.encode()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": spelt("\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no final line break": CLEAN.rstrip(),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Churn export, 2024\n\n" + CLEAN,
    "title padded by a spreadsheet": "churn,,,,,,\nExported by,the CRM,,,,,\n,,,,,,\n" + CLEAN,
    "Excel's sep line": "sep=;\n" + spelt(";"),
    "empty rows": with_line(9, "\n   \n,,") + ",,,,,,\n\n",
    "padded cells": each_line(lambda line: " " + line.replace(",", " , ")),
    "rows end with a separator": each_line(lambda line: line + ",", start=1),
    "all lines end with a separator": each_line(lambda line: line + ","),
    "upper case": CLEAN.upper(),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "an index column": TABLE.to_csv(),
    **{
        f"missing as {mark}": TABLE.to_csv(index=False, na_rep=mark)
        for mark in ("NA", "?", "#N/A", "null", "-", "None")
    },
    "thousands commas": spelt(spend=THOUSANDS),
    "thousands points": spelt(";", spend=THOUSANDS.str.translate(str.maketrans(",.", ".,"))),
    "thousands spaces": spelt(";", spend=THOUSANDS.str.translate(str.maketrans(",.", "\xa0,"))),
    "accounting": spelt(
        spend=THOUSANDS.str.replace(r"^-(.*)", r"(\1)", regex=True).str.replace(
            r"^(\(?)", r"\1$", regex=True
        )
    ),
    "percent": spelt(age=TABLE.age.map(lambda age: "" if np.isnan(age) else f"{100 * age:g}%")),
    **{
        f"dates as {layout}": dated(layout)
        for layout in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%Y%m%d",
            "%Y%m%d.0",
            "%d.%m.%Y %H:%M",
            "%Y/%m/%d",
            "%d-%b-%y",
            "%B %d, %Y",
            "%Y-%m-%dT%H:%M:%SZ",
        )
    },
}


@pytest.fixture(scope="module")
def clean():
    model = fit(TABLE)
    return model, model.predict_proba(TABLE)


@pytest.mark.parametrize("form", FORMS)
def test_a_resaved_table_gives_the_same_model_and_predictions(form, here, clean):
    path, (model, expected) = saved(FORMS[form]), clean
    assert_allclose(fit(path).predict_proba(TABLE), expected, atol=1e-10)
    assert_allclose(model.predict_proba(path), expected, atol=1e-10)


def test_csv_parquet_and_xlsx_give_one_model_file(here, clean):
    TABLE.to_parquet("table.parquet")
    with pd.ExcelWriter("table.xlsx") as book:
        pd.DataFrame({"note": ["about this export"]}).to_excel(
            book, sheet_name="about", index=False
        )
        TABLE.to_excel(book, sheet_name="rows", index=False, startrow=2)
    for path in (saved(CLEAN), "table.parquet", "table.xlsx"):
        assert fit(path).model_dump() == clean[0].model_dump()


def test_small_batches_change_nothing(here, clean, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_BYTES", 4000)
    table = customers(3000).sort_values("joined")
    table.loc[table.index[-1], "city"] = "Zürich"
    text = table.assign(city=table.city.replace("Köln", "Bonn")).to_csv(
        index=False, date_format="%d/%m/%Y"
    )
    expected = fit(table.assign(city=table.city.replace("Köln", "Bonn")))
    found = fit(saved(text.encode("cp1252")))
    assert found.encoding.terms == expected.encoding.terms
    assert_allclose(
        found.predict_proba("table.csv"), expected.predict_proba("table.csv"), atol=1e-10
    )


def test_dates_that_are_ambiguous_at_first_are_read_by_the_whole_file(here, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_BYTES", 4000)
    model, later = fit(saved(dated("%d/%m/%Y"))), customers(2000)
    later.loc[:1900, "joined"] = pd.Timestamp("2022-03-01")
    path = saved(later.to_csv(index=False, date_format="%m/%d/%Y"))
    assert_allclose(model.predict_proba(path), model.predict_proba(later))


FEW_DAYS = TABLE.joined.map(lambda day: f"{day.day % 12 + 1}/{day.month}/{day.year}")
REFUSED = {
    "too many fields": (with_line(50, "a,1,2,Paris,True,2021-01-01,no,extra"), "line 50: 8 fields"),
    "too few fields": (with_line(230, "a,1,2"), "line 230: 3 fields"),
    "a typo": (
        with_line(200, "a,12..5,2,Paris,True,2021-01-01,no"),
        "line 200, column 'spend': '12..5' is not a number",
    ),
    "mostly a placeholder": (
        spelt(spend=TABLE.spend.where(TABLE.index % 5 == 0, "unknown")),
        "line 3, column 'spend': 'unknown' is not a number",
    ),
    "infinity": (
        with_line(7, "a,inf,2,Paris,True,2021-01-01,no"),
        "line 7, column 'spend': 'inf' is infinite",
    ),
    "an impossible date": (
        with_line(7, "a,1,2,Paris,True,2021-02-30,no"),
        "'2021-02-30' is not a date",
    ),
    "an unclosed quote": (
        with_line(210, 'a,1,2,Paris,True,2021-01-01,"no'),
        "line 210: .* never closed",
    ),
    "totals": (CLEAN + "Total,99999,,,,,\n", "line 242: 'Total' marks a row of totals"),
    "units": (spelt(spend=TABLE.spend.astype(str) + " kg"), "is a number with a unit"),
    "the target's name twice": (
        CLEAN.replace("age", "churn", 1),
        "more than one column named 'churn'",
    ),
    "thousands or decimals": (
        spelt(age=1, spend=[f"{n % 9 + 1},{n:03d}" for n in range(240)]),
        "Set `decimal`",
    ),
    "day or month": (spelt(joined=FEW_DAYS), "Set `day_first`"),
    "no target": (CLEAN.replace("churn", "churned"), "no column 'churn'.*Did you mean 'churned'"),
    "one label": (spelt(churn="no"), "nothing to learn"),
    "empty": ("", "is empty"),
    "no rows": (CLEAN.splitlines()[0], "a header but no rows"),
    "binary": (bytes(range(256)) * 9, "not readable text"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:900], "damaged gzip"),
    "garbled gzip": (gzip.compress(CLEAN.encode())[:20] + b"x" * 99, "damaged gzip"),
    "garbled zstd": (b"\x28\xb5\x2f\xfd" + b"x" * 99, "damaged gzip or other"),
    "two encodings": (CLEAN.encode() + b"a,1,2,K\xf6ln,True,2021-01-01,no", "not readable text"),
    "cut Parquet": (TABLE.to_parquet()[:900], "damaged Parquet"),
    "cut workbook": (b"PK\x03\x04" + bytes(50), "not a readable workbook"),
    "a huge cell": (
        with_line(220, f"{'a' * 1_000_001},1,2,Paris,True,2021-01-01,no"),
        "limit of 1,000,000 bytes",
    ),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_fault_is_named(fault, here):
    content, message = REFUSED[fault]
    with pytest.raises(GdlibError, match=message):
        fit(saved(content))


def test_a_setting_resolves_what_is_ambiguous(here):
    path = saved(spelt(joined=FEW_DAYS, spend=[f"{n % 9 + 1},{n:03d}" for n in range(240)]))
    encoding = fit(path, day_first=True, decimal=".", test_size=0).encoding
    days = (pd.to_datetime(FEW_DAYS, dayfirst=True) - pd.Timestamp(0)).dt.days
    assert [number.mean for number in encoding.numbers][::2] == pytest.approx(
        [np.mean([(n % 9 + 1) * 1000 + n for n in range(240)]), days.mean()]
    )


def test_too_many_columns_are_refused(here, monkeypatch):
    monkeypatch.setattr(source, "MAX_COLUMNS", 6)
    with pytest.raises(GdlibError, match="7 columns; the limit is 6"):
        fit(saved(CLEAN))


@pytest.mark.parametrize("cell", ["?", "12..5"])
def test_one_odd_cell_after_a_million_numbers(here, cell):
    rows = [f"{n % 977}.5,{n % 2}\n" for n in range(1_000_000)]
    rows[-3] = f"{cell},1\n"
    path = saved("amount,y\n" + "".join(rows))
    if cell == "?":
        assert fit(path, "y", test_size=0).encoding.numbers[0].missing_share == 1e-6
    else:
        with pytest.raises(GdlibError, match=r"line 999,999, column 'amount': '12\.\.5'"):
            fit(path, "y")


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_numbers_survive_any_marks(cents, marks):
    texts = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    assert to_numbers(pa.array(texts), marks[1], ()).tolist() == [each / 100 for each in cents]


@given(
    st.lists(st.integers(0, 30_000), min_size=1),
    st.sampled_from(["%d/%m/%Y", "%m-%d-%Y", "%d %b %Y", "%Y%m%d"]),
)
def test_dates_survive_any_layout(days, layout):
    texts = pd.to_datetime(days, unit="D").strftime(layout).tolist()
    assert to_days(pa.array(texts), "day" if layout[1] == "d" else "month", ()).tolist() == days


def test_cells_that_start_out_as_numbers_keep_their_text_if_they_are_levels(here, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_BYTES", 4000)
    versions = ["1.1", "1.10"] * 600 + ["beta", "1.1", "1.10"] * 40
    path = saved(pd.DataFrame({"v": versions, "y": range(1320)}).to_csv(index=False))
    assert fit(path, "y").encoding.categories[0].levels == ["1.1", "1.10", "beta"]
    path = saved(pd.DataFrame({"v": versions[:1200], "y": range(1200)}).to_csv(index=False))
    assert fit(path, "y", categorical="v").encoding.categories[0].levels == ["1.1", "1.10"]
