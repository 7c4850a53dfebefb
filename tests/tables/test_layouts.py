"""A layout that people make gives the clean model, by default or by the setting in the message."""

import csv
import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose
from table_helpers import fit, saved, stores

from gdlib.errors import GdlibError
from gdlib.tables.readers import delimited

TABLE = stores(30)
NUMBER_FIRST = TABLE[["floor", "region", "tills", "y"]]


def list_rows(table=TABLE):
    return [list(table), *table.to_numpy().tolist()]


def save_ragged_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return saved(text.getvalue())


def save_padded_csv(rows):
    width = max(map(len, rows))
    return save_ragged_csv([row + [""] * (width - len(row)) for row in rows])


def save_workbook(rows, merged_range=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if merged_range:
        book.active.merge_cells(merged_range)
    book.save("table.xlsx")
    return "table.xlsx"


@pytest.fixture(params=[save_ragged_csv, save_padded_csv, save_workbook])
def save_rows(request, here):
    return request.param


def assert_clean_model(path, **settings):
    clean = fit(TABLE)
    assert fit(path, **settings).coefficients == pytest.approx(clean.coefficients, abs=1e-5)
    assert_allclose(clean.predict(path, **settings), TABLE.y, atol=1e-5)


def get_suggested_setting(path):
    with pytest.raises(GdlibError) as caught:
        fit(path)
    match = re.search(r"`(skip_\w+)` to (\d+)", str(caught.value))
    assert match, caught.value
    return {match[1]: int(match[2])}


DESCRIPTIONS = ["Sales region", "Floor area,\nin m2", "Number of tills", "Weekly sales"]
EXTRA_HEADERS = {
    "descriptions": [DESCRIPTIONS],
    "descriptions and units": [DESCRIPTIONS, ["", "m2", "count", "EUR"]],
    "below an empty row": [[], DESCRIPTIONS],
    "with a number": [["Sales region", "Floor area", 2024, "Weekly sales"]],
}


@pytest.mark.parametrize("kind", EXTRA_HEADERS)
def test_extra_header_rows_are_skipped_by_the_suggested_setting(kind, save_rows):
    header, *body = list_rows()
    path = save_rows([header, *EXTRA_HEADERS[kind], *body])
    settings = get_suggested_setting(path)
    assert settings == {"skip_rows": len(EXTRA_HEADERS[kind])}
    assert_clean_model(path, **settings)


FOOTERS = {
    "totals": [["Total", *TABLE.sum(numeric_only=True).tolist()]],
    "averages and a note": [["", *TABLE.mean(numeric_only=True).round(2)], ["Source: our tills"]],
    "title and legend": [["Special value"], [":", "not available"]],
    "key and value": [[], ["Contact", "head office"], ["Status", "final"], [], []],
}


@pytest.mark.parametrize("kind", FOOTERS)
def test_a_footer_is_skipped_by_the_suggested_setting(kind, save_rows):
    path = save_rows(list_rows() + FOOTERS[kind])
    assert_clean_model(path, **get_suggested_setting(path))


def test_skip_settings_span_blocks_and_the_first_lines(here, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_BYTES", 300)
    header, *body = list_rows()
    path = save_ragged_csv([header, *[["x", "x"]] * 500, *body, *[[1, 2, 3, 4, 5]] * 150])
    assert_clean_model(path, skip_rows=500, skip_footer=150)


@pytest.mark.parametrize("settings", [{"skip_rows": 99}, {"skip_footer": 99}])
def test_skipping_every_row_is_an_error(settings, save_rows):
    with pytest.raises(GdlibError, match="no row"):
        fit(save_rows(list_rows()), **settings)


def test_eurostat_marks_flags_and_footer_are_read(save_rows, caplog):
    rows = list_rows()
    for index, flag in zip(range(1, 31, 2), ["e", "p", "bep", "d", "u"] * 3, strict=True):
        rows[index][1] = f"{rows[index][1]:.1f} {flag}"
    footer = [[], ["Special value"], [":", "not available"], [], ["Available flags:"]]
    footer += [["e", "estimated"], ["bep", "break in time series, estimated, provisional"]]
    assert_clean_model(save_rows(rows + footer))
    assert "status flags after numbers are ignored" in caplog.text
    rows[2][1], rows[3][1] = ":", ": c"
    assert fit(save_rows(rows)).encoding.numbers[0].missing_share == pytest.approx(2 / 30)


def test_a_unit_or_a_class_letter_is_not_a_status_flag(here):
    with pytest.raises(GdlibError, match="is a number with a unit"):
        fit(TABLE.assign(floor=TABLE.floor.astype(str) + " s"))
    with pytest.raises(GdlibError, match="'5 k' is not a number"):
        fit(TABLE.assign(floor=[*map(str, TABLE.floor[1:]), "5 k"]))
    provisional = TABLE.assign(tills=TABLE.tills.clip(upper=3).astype(str) + " p")
    assert "tills" in fit(provisional).coefficients
    classes = ["5 b", "5 c", "6 b"]
    assert fit(TABLE.assign(region=classes * 10)).encoding.categories[0].levels == classes


LEGEND = [["floor", "area in m2"], ["tills", "how many"], ["y", "weekly sales"], ["year", 2024]]


@pytest.mark.parametrize("legend", [LEGEND, [["Column", "Meaning"], *LEGEND], [[], [], *LEGEND]])
def test_a_legend_beside_the_table_is_left_out(legend, save_rows):
    rows = list_rows()
    for row, entry in zip(rows, legend, strict=False):
        row += ["", *entry] if entry else []
    assert_clean_model(save_rows(rows))


def test_a_full_column_beyond_an_empty_one_is_data(save_rows):
    assert_clean_model(save_rows([[*row[:2], "", *row[2:]] for row in list_rows()]))


def test_section_headings_and_repeated_headers_are_skipped(save_rows, caplog):
    header, *body = list_rows(NUMBER_FIRST)
    rows = [header, ["City stores"], *body[:9], ["Rural"], *body[9:20], header, *body[20:]]
    path = save_rows(rows)
    assert_clean_model(path)
    assert "repeated headers in table" in caplog.text
    rows[-2][2] = "1..5"
    with pytest.raises(GdlibError, match=f"(line|row) {len(rows) - 1}, column 'tills'"):
        fit(save_rows(rows))


def test_a_lone_or_merged_heading_is_skipped_above_a_text_column(here):
    rows = list_rows()
    rows.insert(8, ["Opened in 2020"])
    assert_clean_model(save_ragged_csv(rows))
    assert_clean_model(save_workbook(rows, "A9:D9"))
    rows[8] = ["Section 2: rural", " small"]
    assert_clean_model(save_ragged_csv(rows))


@pytest.mark.parametrize(("index", "cell"), [(8, "north"), (8, "west;50;2;170"), (31, "nor")])
def test_a_truncated_row_is_not_a_section_heading(index, cell, here):
    rows = list_rows()
    rows.insert(index, [cell])
    with pytest.raises(GdlibError, match=f"line {index + 1}: 1 fields"):
        fit(save_ragged_csv(rows))


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("columns", [list(TABLE), ["y", "floor", "tills", "region"]])
def test_spaces_and_then_a_tab_are_all_separators(has_header, columns, here):
    rows = list_rows(TABLE[columns])[not has_header :]
    path = saved("".join("{}   {}  {}\t{}\n".format(*row) for row in rows))
    assert_clean_model(path, **({} if has_header else {"names": columns}))


def test_spaces_inside_tab_separated_cells_are_kept(here):
    table = pd.DataFrame({"net sales": [f"{n} 500" for n in range(1, 13)], "y": np.arange(12.0)})
    model = fit(saved(table.to_csv(sep="\t", index=False)))
    assert model.coefficients["net sales"] == pytest.approx(1e-3)


def test_a_repeated_column_name_is_numbered(save_rows, caplog):
    path = save_rows([["region", "size", "size", "y"], *list_rows()[1:]])
    model = fit(path)
    assert [model.coefficients[name] for name in ("size", "size (2)")] == pytest.approx([3, 10])
    assert_allclose(model.predict(path), TABLE.y, atol=1e-5)
    assert "'size (2)'" in caplog.text


def test_a_repeated_name_is_numbered_in_parquet_and_frames(here):
    names = ["size (2)", "size", "size", "y"]
    pyarrow.parquet.write_table(pa.table(TABLE).rename_columns(names), "t.parquet")
    for table in ("t.parquet", TABLE.set_axis(names, axis=1)):
        assert fit(table).coefficients["size (3)"] == pytest.approx(10)


def test_a_repeated_target_is_refused_until_the_repeat_is_dropped(here):
    path = saved(TABLE[[*TABLE, "y"]])
    with pytest.raises(GdlibError, match=r"more than one column named 'y'.*`drop` to 'y \(2\)'"):
        fit(path)
    assert fit(path, drop="y (2)").coefficients == pytest.approx(fit(TABLE).coefficients)


def test_a_name_repeated_only_in_new_rows_is_refused_until_renamed(here):
    model, path = fit(TABLE), saved(TABLE.set_axis(["region", "floor", "tills", "floor"], axis=1))
    with pytest.raises(GdlibError, match=r"more than one column named 'floor'.*`names`"):
        model.predict(path)
    assert_allclose(model.predict(path, names=list(TABLE), header=True), TABLE.y, atol=1e-5)


def test_a_late_row_of_several_megabytes_is_read(here):
    table = stores(400).assign(a="", b="", c="", d="")
    table.loc[300, ["a", "b", "c", "d"]] = "word " * 180_000
    path = saved(table)
    assert_allclose(fit(path, drop=["a", "b", "c", "d"]).predict(path), table.y, atol=1e-5)
