"""Ordinary files are read, row for row; and what cannot be is refused before it costs memory."""

import bz2
import datetime
import gzip
import lzma
import multiprocessing
import os
import sys
import uuid
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from table_helpers import column, fit, saved, stores

import gdlib
from gdlib.errors import GdlibError
from gdlib.params import FileParams
from gdlib.steps import split
from gdlib.tables import roles
from gdlib.tables.readers import delimited, open_table

TABLE = stores()
CLEAN = TABLE.to_csv(index=False)


def zipped(members, name="table.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, text in members.items():
            archive.writestr(member, text)
    return name


def workbook(change=lambda book: None, table=TABLE):
    book = openpyxl.Workbook()
    for row in [list(table), *table.itertuples(index=False)]:
        book.active.append(list(row))
    change(book)
    book.save("table.xlsx")
    return "table.xlsx"


def parts():
    TABLE.sort_values("region").to_parquet("parts", partition_cols="region", index=False)
    Path("parts/_SUCCESS").touch()
    return "parts"


def hide_a_copy(book):
    book.copy_worksheet(book.active).sheet_state = "hidden"


def strand_a_cell(book):
    book.create_sheet("scratch", 0)["A1"] = "x"
    book["scratch"]["CQ1048576"] = "x"


R_STYLE = {"index_label": False, "quoting": 2}
FILES = {
    "zip": lambda: zipped({"t.csv": CLEAN, "__MACOSX/._t.csv": "x", "README.txt": "About"}),
    "bzip2": lambda: saved(bz2.compress(CLEAN.encode()), "table.csv.bz2"),
    "xz": lambda: saved(lzma.compress(CLEAN.encode()), "table.csv.xz"),
    "zstd": lambda: saved(pa.compress(CLEAN.encode(), "zstd", asbytes=True), "table.csv.zst"),
    "Parquet parts": parts,
    "hidden sheet": lambda: workbook(hide_a_copy),
    "stray cell in another sheet": lambda: workbook(strand_a_cell),
    "note in a workbook": lambda: workbook(lambda book: book.active.append(["Source: census"])),
    "R's row names": lambda: saved(TABLE.set_axis(range(1, 13)).to_csv(sep="\t", **R_STYLE)),
    "R's default": lambda: saved(TABLE.set_axis(range(1, 13)).to_csv(sep=" ", **R_STYLE)),
    "spaces": lambda: saved(TABLE.to_csv(sep=" ", index=False)),
    "runs of spaces": lambda: saved(TABLE.to_string(index=False)),
    "footnote": lambda: saved(CLEAN + "\nSource: head office, 2024\n* provisional\n"),
    "padded footnote": lambda: saved(CLEAN + ",,,\nSource: head office,,,\n,,,\n"),
    "row count": lambda: saved(CLEAN + "(12 rows)\n"),
    "list of dicts": lambda: TABLE.to_dict("records"),
}


@pytest.mark.parametrize("kind", FILES)
def test_an_ordinary_file_gives_the_clean_model(kind, here):
    table, clean = FILES[kind](), fit(TABLE)
    assert fit(table).coefficients == pytest.approx(clean.coefficients, abs=1e-5)
    assert_allclose(np.sort(clean.predict(table)), np.sort(TABLE.y), atol=1e-5)


def test_a_zip_of_several_tables_needs_one_named(here):
    path = zipped({"train.csv": CLEAN, "test.csv": "floor\n1\n"})
    with pytest.raises(GdlibError, match=r"'train\.csv', 'test\.csv'\. Set `sheet`"):
        fit(path)
    assert fit(path, sheet="train.csv").coefficients["floor"] == pytest.approx(3)


def test_a_project_takes_a_folder_of_parts(cli):
    cli("init", "project", "--data", parts(), "--target", "y", "--lambda", 1)
    assert fit("project/data/parts").coefficients["floor"] == pytest.approx(3)
    assert Path("project/data/parts.dvc").exists()


def test_parquet_keeps_far_dates_and_leaves_out_ids_and_the_index(here):
    until = [datetime.datetime(2020 + n, 1, 1) for n in range(11)]
    until.append(datetime.datetime(9999, 12, 31))
    table = pa.table(TABLE.set_axis(np.arange(12) ** 2).rename_axis("at"))
    table = table.append_column("until", pa.array(until, pa.timestamp("us")))
    table = table.append_column("ref", pa.array([uuid.UUID(int=n << 120) for n in range(200, 212)]))
    pyarrow.parquet.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True)
    encoding = fit("t.parquet").encoding
    assert encoding.left_out == {"at": "the data frame's index", "ref": "unique id"}
    expected = np.mean([(day - datetime.datetime(1970, 1, 1)).days for day in until])
    assert encoding.numbers[-1].mean == pytest.approx(expected)
    assert "at" in fit("t.parquet", columns={"at": "number"}).coefficients


def test_merged_cells_have_their_value_in_every_row(here):
    def merge(book):
        for first in (2, 6, 10):
            book.active.merge_cells(f"A{first}:A{first + 3}")

    table = TABLE.sort_values("region")
    assert fit(workbook(merge, table)).coefficients == fit(table).coefficients


def test_a_stray_cell_in_the_tables_own_sheet_is_named(here):
    with pytest.raises(GdlibError, match="reaches to CQ1048576"):
        fit(workbook(lambda book: book.active.cell(1048576, 95, "x")))


@pytest.mark.parametrize("level", ["Größe", "São João", "£5 off", "Åre", "1\xa0200\xa0€ plan"])
def test_windows_1252_is_read(level, here):
    path = saved(TABLE.assign(region=[level, "b"] * 6).to_csv(index=False).encode("cp1252"))
    assert level.replace("\xa0", " ") in fit(path).encoding.categories[0].levels


def test_a_file_with_no_header_stops_until_its_columns_are_named(here, cli):
    path = saved(TABLE.to_csv(index=False, header=False))
    for target in ("y", str(TABLE.y[0])):
        with pytest.raises(GdlibError, match=r"no header.*Set `names`"):
            fit(path, target)
    cli("fit", path, "--target", "y", "--names", "region,floor,tills,y", "-o", "m", "--lambda", 1)
    assert gdlib.load("m").encoding.numbers[0].mean < 200
    assert fit(path, names=list(TABLE)).coefficients == fit(TABLE).coefficients
    assert fit(path, str(TABLE.y[0]), header=True).target == str(TABLE.y[0])


@pytest.mark.parametrize("names", [[0, 1, 2], [2021, 2022, 2023], [7157, 672, 90210]])
def test_numbers_can_be_names(names, here):
    path = saved(pd.DataFrame(np.random.default_rng(0).integers(4, size=(30, 3)), columns=names))
    assert fit(path, str(names[2])).encoding.columns == [str(name) for name in names[:2]]


@pytest.mark.parametrize("closing", ['"small', 'nail 5"'])
def test_stray_quotes_swallow_no_rows(closing, here):
    notes = ["plain", '"big', "plain", "plain", closing, "plain", "plain", "plain"]
    path = saved("n\tnote\ty\n" + "".join(f"{n}\t{t}\t{2 * n}\n" for n, t in enumerate(notes, 3)))
    with pytest.raises(GdlibError, match=r"line 3: a quote here.*`quotes`"):
        fit(path)
    assert len(fit(path, quotes=False).predict(path, quotes=False)) == 8


CELLS = st.text('ab ,"\n', max_size=6)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=40), st.integers(1, 60))
def test_blocks_end_only_where_rows_do(tmp_path_factory, rows, block_bytes):
    path = tmp_path_factory.mktemp("blocks") / "table.csv"
    table = pd.DataFrame(rows, columns=["a", "b"]).assign(n="1")[["a", "n", "b"]]
    table.to_csv(path, index=False)
    source = open_table(path, FileParams(separator=",", quotes=True, summary_rows="keep"), ["n"])
    source._block_bytes = block_bytes
    found = pa.Table.from_batches(source.batches(source.names))
    assert found.to_pydict() == table.to_dict("list")


def test_a_fault_in_a_later_block_has_its_line(here, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_BYTES", 500)
    lines = ['"two\nlines",1.5,2', "", *(f"a,{n}.5,{n}" for n in range(600)), "a,1..5,3", "a,2,3"]
    with pytest.raises(GdlibError, match=r"line 606, column 'x': '1\.\.5'"):
        fit(saved("Title\nk,x,y\n" + "\n".join(lines)))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_blank_row_gets_a_prediction_unless_it_ends_the_table(suffix, here):
    model, new = fit(TABLE), TABLE.reindex([0, 99, 1, 2, 98, 97])
    getattr(new, "to_csv" if suffix == "csv" else "to_excel")(f"new.{suffix}", index=False)
    assert_allclose(model.predict(f"new.{suffix}"), model.predict(new[:4]))


def test_an_empty_line_in_a_lone_column_is_a_row(here):
    model = fit(column([1.0, 5.0, 9.0, 2.0], [2, 10, 18, 4]))
    assert_allclose(model.predict(saved("x\n3\n\n4\n\n")), [6, 8.5, 8], atol=1e-6)


@pytest.mark.parametrize("start", ["", "x,y\n1,2\n" + "3,4\n" * 300, 'x,y\n1,2\n"'])
def test_a_huge_line_is_refused_before_it_is_unpacked(start, here, run):
    piece = gzip.compress(b"a" * 50_000_000, 1)
    saved(gzip.compress(start.encode()) + piece * 40, "table.csv.gz")
    script = (
        "import gdlib, psutil\n"
        "try: gdlib.fit('table.csv.gz', 'y')\n"
        "except gdlib.GdlibError as error: print(error, psutil.Process().memory_info().rss)"
    )
    *message, used = run(sys.executable, "-c", script).split()
    assert "limit" in message
    assert int(used) < 600e6


def test_a_table_replaced_between_two_reads_stops(here, monkeypatch):
    def replace_then_assign(*arguments):
        os.replace(saved(TABLE[::-1], "other.csv"), "table.csv")
        return assign(*arguments)

    assign = roles.assign
    monkeypatch.setattr(split, "_TABLE_SHARE", 0)
    monkeypatch.setattr(roles, "assign", replace_then_assign)
    with pytest.raises(GdlibError, match="changed while it was being read"):
        fit(saved(TABLE))


def fit_and_predict(path):
    return fit(path).predict(path)


@pytest.mark.skipif(sys.platform != "linux", reason="only there is fork safe to use")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_reads_after_its_parent_has(here):
    table = stores(150_000)
    table.to_parquet("table.parquet")
    paths = [saved(table), "table.parquet"]
    expected = list(map(fit_and_predict, paths))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_allclose(pool.map_async(fit_and_predict, paths).get(120), expected)


def test_blanks_that_first_come_in_a_late_block_are_missing(here, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_BYTES", 4000)
    table = stores(3000).assign(floor=lambda own: own.floor + 0.25)
    table.loc[1000::70, "floor"] = np.nan
    path = saved(table.to_csv(index=False, na_rep="NA"))
    assert fit(path).coefficients == pytest.approx(fit(table).coefficients)


@pytest.mark.parametrize(
    "note",
    [
        "Source: tills, surveys, audits, and estimates\n",
        "Copyright 2024, Acme, Beta, Gamma, and others\n",
        "Notes\n1. Rounded\n2. Provisional\n",
    ],
)
def test_notes_with_commas_or_numbers_are_skipped(note, here):
    path = saved(stores().to_csv(index=False) + note)
    assert fit(path).coefficients == pytest.approx(fit(stores()).coefficients)


def test_a_padded_last_row_of_words_is_a_row(here):
    new = saved("region, floor, tills\nnorth, 50, 2\nsouth, NA, NA\n")
    assert len(fit(stores()).predict(new)) == 2


def test_a_zipped_workbook_is_named_as_the_cause(here):
    stores().to_excel("book.xlsx")
    with zipfile.ZipFile("table.zip", "w") as archive:
        archive.write("book.xlsx")
    with pytest.raises(GdlibError, match=r"holds 'book\.xlsx'\. Unpack it"):
        fit("table.zip")
