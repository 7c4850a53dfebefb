"""Each supported format gives the clean table's model, and any other is named."""

import gzip
import json
import pickle
import sqlite3
import struct
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose
from table_helpers import fit, saved, stores

from gdlib.errors import GdlibError
from gdlib.params import FileParams
from gdlib.tables.readers import open_table, source

TABLE = stores()
POLARS_TABLE = pl.DataFrame(TABLE.to_dict("list"))
POLARS_TYPES = [pl.Categorical, pl.Enum(["west", "south", "north"]), pl.String]


def assert_clean_model(table):
    clean = fit(TABLE)
    assert fit(table).coefficients == pytest.approx(clean.coefficients, abs=1e-5)
    assert_allclose(np.sort(clean.predict(table)), np.sort(TABLE.y), atol=1e-5)


WRITERS = {
    "t.feather": TABLE.to_feather,
    "t.orc": TABLE.to_orc,
    "t.arrows": POLARS_TABLE.write_ipc_stream,
    "t.dta": lambda path: TABLE.to_stata(path, write_index=False),
    "labelled.dta": lambda path: TABLE.astype({"region": "category"}).to_stata(
        path, write_index=False, version=118
    ),
    "t.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "t.jsonl.gz": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "json-lines.csv": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "records.json": lambda path: TABLE.to_json(path, orient="records", indent=2),
    "array.jsonl": lambda path: TABLE.to_json(path, orient="records"),
    "utf-16.json": lambda path: saved(TABLE.to_json(orient="records").encode("utf-16"), path),
    "columns.json": TABLE.to_json,
    "split.json": lambda path: TABLE.to_json(path, orient="split"),
    "table.json": lambda path: TABLE.to_json(path, orient="table", index=False),
    "lists.json": lambda path: saved(json.dumps(TABLE.to_dict("list")), path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_supported_format_gives_the_clean_model(name, here):
    WRITERS[name](name)
    assert_clean_model(name)


def write_sas_transport(columns):
    """Write columns of integers from 0 to 255 as a version 5 XPORT file."""

    def format_header(name, digits="0" * 30):
        return f"HEADER RECORD*******{name:8}HEADER RECORD!!!!!!!{digits}  "

    def encode_ibm_float(value):
        exponent, fraction = (0x42, value) if value > 15 else (0x41, value << 4)
        return bytes([exponent if value else 0, fraction]) + bytes(6)

    def pad_record(content):
        return content + b" " * (-len(content) % 80)

    created = "01JAN24:00:00:00"
    lines = [
        format_header("LIBRARY"),
        f"{'SAS     SAS     SASLIB  9.4     Linux':64}{created}",
        created,
        format_header("MEMBER", "000000000000000001600000000140"),
        format_header("DSCRPTR"),
        f"{'SAS     STORES  SASDATA 9.4     Linux':64}{created}",
        created,
        format_header("NAMESTR", f"000000{len(columns):04d}{'0' * 20}"),
    ]
    names = b"".join(
        struct.pack(">4h8s124x", 1, 0, 8, number, f"{name:8}".encode())
        for number, name in enumerate(columns, 1)
    )
    rows = zip(*columns.values(), strict=True)
    values = b"".join(encode_ibm_float(value) for row in rows for value in row)
    records = [*map(str.encode, lines), names, format_header("OBS").encode(), values]
    return saved(b"".join(map(pad_record, records)), "t.xpt")


def test_a_sas_transport_file_is_read_with_exact_zeros(here):
    columns = {"x": [0, 1, 7, 200, 0], "y": [3, 0, 21, 16, 5]}
    reader = open_table(write_sas_transport(columns), FileParams(), [])
    assert pa.Table.from_batches(reader.batches(reader.names)).to_pydict() == columns


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        TABLE.to_sql("stores", database)


UNSUPPORTED = {
    "SPSS": lambda path: saved(b"$FL2@(#) IBM SPSS STATISTICS" + bytes(200), path),
    "ARFF": lambda path: saved("% About\n\n@RELATION stores\n@attribute y real\n@data\n1\n", path),
    "R data": lambda path: saved(gzip.compress(b"X\n\0\0\0\3" + bytes(50)), path),
    "Python pickle": lambda path: saved(pickle.dumps(TABLE), path),
    "XML or HTML": TABLE.to_html,
    "SQLite": write_sqlite,
}


@pytest.mark.parametrize("format_name", UNSUPPORTED)
def test_an_unsupported_format_is_named(format_name, here):
    UNSUPPORTED[format_name]("table")
    with pytest.raises(GdlibError, match=f"is in the {format_name} format.*CSV or Parquet"):
        fit("table")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ARROW1\0\0" + bytes(99), "damaged Feather"),
        (b"<stata_dta><header>", "not a readable Stata file"),
        (bytes(12) + b"\xc2\xea\x81\x60" + bytes(99), "not a readable SAS file"),
        (b"HEADER RECORD*******LIBRARY" + bytes(99), "not a readable SAS transport file"),
        (b'[{"x": 1, "y": 2}, {"x"', "not valid JSON"),
        (b"[[1, 2], [3, 4]]", "not a list of records"),
        (b'{"columns": ["x"], "data": [[1, 2]]}', "not a list of records"),
        (b'{"x": 1}\n{"x": 2}\n{"x"\n', "line 3 is not valid JSON"),
        (b'{"x": 1}\n{"x": 2}\n7\n', "line 3 is not a JSON object"),
        (gzip.compress(TABLE.to_parquet()), "compressed Parquet file. Decompress"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_an_error_that_names_its_format(content, message, here):
    with pytest.raises(GdlibError, match=message):
        fit(saved(content))


def test_json_lines_keep_late_keys_mixed_types_and_large_integers(here):
    records = [{"id": 2**60 + 1, "size": 1}, {"id": None, "size": "n/a", "late": 0.5}]
    path = saved("\n".join(map(json.dumps, records)), "t.jsonl")
    reader = open_table(path, FileParams(), [])
    actual = pa.Table.from_batches(reader.batches(reader.names)).to_pydict()
    assert actual == {"id": [2**60 + 1, None], "size": ["1", "n/a"], "late": [None, 0.5]}


@pytest.mark.parametrize("data_type", POLARS_TYPES, ids=["Categorical", "Enum", "String"])
def test_polars_text_columns_are_read_from_frames_and_files(data_type, here):
    frame = POLARS_TABLE.cast({"region": data_type})
    frame.write_parquet("t.parquet")
    frame.write_ipc("t.arrow")
    frame.write_parquet("by-region", partition_by="region")
    frame.write_parquet("by-tills", partition_by="tills")
    for table in (frame, "t.parquet", "t.arrow", "by-region", "by-tills"):
        assert_clean_model(table)


def test_a_polars_categorical_target_keeps_its_labels_and_nulls():
    labels = pl.Series(["small", "large", None] * 4, dtype=pl.Categorical)
    assert sorted(fit(POLARS_TABLE.with_columns(y=labels), lambda_=1).labels) == ["large", "small"]


def test_files_beside_parquet_parts_are_ignored_and_reported(here, caplog):
    TABLE.to_parquet("parts", partition_cols="region", index=False)
    saved("# Stores\n", "parts/README.md")
    assert_clean_model("parts")
    assert "as not Parquet: 'README.md'" in caplog.text
    saved(b"", "parts/region=west/truncated.parquet")
    with pytest.raises(GdlibError, match="damaged Parquet"):
        fit("parts")


def test_partition_values_keep_leading_zeros(here):
    codes = ["00501", "02134", "10001"]
    TABLE.assign(zip=codes * 4).to_parquet("parts", partition_cols=["zip", "tills"], index=False)
    model = fit("parts", drop="region")
    assert model.encoding.categories[0].levels == codes
    assert model.coefficients["tills"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("log_file", "format_name"),
    [
        ("_delta_log/00000000000000000001.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Apache Hudi"),
        ("metadata/v2.metadata.json", "Apache Iceberg"),
    ],
)
def test_a_versioned_table_is_refused(log_file, format_name, here):
    TABLE.to_parquet("lake/sales", partition_cols="region", index=False)
    log_path = Path("lake/sales", log_file)
    log_path.parent.mkdir()
    log_path.write_text("{}")
    for directory in ("lake", "lake/sales", "lake/sales/region=west"):
        with pytest.raises(GdlibError, match=f"{format_name} table.*current version"):
            fit(directory)


def open_parts(part_count):
    Path("parts").mkdir()
    for index in range(part_count):
        pyarrow.parquet.write_table(pa.table({"x": [index]}), f"parts/{index:03d}.parquet")
    return open_table("parts", FileParams(), [])


def test_each_part_is_checked_a_constant_number_of_times(here, monkeypatch):
    reader, checked, get_version = open_parts(60), [], source._get_version
    monkeypatch.setattr(
        source, "_get_version", lambda file: checked.append(file) or get_version(file)
    )
    assert [batch["x"][0].as_py() for batch in reader.batches(["x"])] == list(range(60))
    assert len(checked) == 2 * 60


@pytest.mark.parametrize("part", ["000", "005"])
def test_a_part_that_changes_during_a_read_is_an_error(part, here):
    batches = open_parts(6).batches(["x"])
    next(batches)
    pyarrow.parquet.write_table(pa.table({"x": [7, 8, 9]}), f"parts/{part}.parquet")
    with pytest.raises(GdlibError, match="changed while it was being read"):
        list(batches)


def write_formulas(results):
    """Save TABLE with a column `area` of formulas, whose stored results are `results`."""
    book = openpyxl.Workbook()
    book.active.append([*TABLE, "area"])
    for number, row in enumerate(TABLE.itertuples(index=False), 2):
        book.active.append([*row, f"=B{number}^2"])
    book.save("raw.xlsx")
    with zipfile.ZipFile("raw.xlsx") as raw, zipfile.ZipFile("t.xlsx", "w") as archive:
        for member in raw.namelist():
            content = raw.read(member).decode().replace("<v></v>", "<v />").replace("<v/>", "<v />")
            for result in results:
                content = content.replace("<v />", f"<v>{result}</v>", 1)
            archive.writestr(member, content)
    return "t.xlsx"


@pytest.mark.parametrize(("results", "row"), [([], 2), ([0] * 12, 2), ([4, 0, 9], 5)])
def test_a_formula_without_a_stored_result_is_an_error_unless_unused(results, row, here):
    path = write_formulas(results)
    with pytest.raises(GdlibError, match=f"row {row}, column 'area': the formula has no stored"):
        fit(path)
    assert_allclose(fit(path, drop="area").predict(path), TABLE.y, atol=1e-5)


def test_stored_formula_results_are_read(here):
    results = [0, *(TABLE.floor[1:] ** 2)]
    assert fit(write_formulas(results)).encoding.numbers[-1].mean == pytest.approx(np.mean(results))
