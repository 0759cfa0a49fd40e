"""How each format spells each type."""

import csv
import io
import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import variants
from support.cli import run, scan
from support.delta import Table
from support.schema import TIMESTAMP, TIMESTAMP_NTZ, VARIANT

HUGE = Decimal("1234567890123456789012345678.0123456789")
AWKWARD_TEXT = 'é🦀 "quoted", \\ and\r\nmore\t\x01'

# Each column's type, value, and spelling in NDJSON.
COLUMNS = {
    "flag": (pa.bool_(), True, True),
    "tiny": (pa.int8(), -128, -128),
    "big": (pa.int64(), 2**63 - 1, 2**63 - 1),
    "single": (pa.float32(), 0.1, Decimal("0.1")),
    "wide": (pa.float64(), 0.1 + 0.2, Decimal("0.30000000000000004")),
    "cents": (pa.decimal128(5, 2), Decimal("-0.05"), Decimal("-0.05")),
    "huge": (pa.decimal128(38, 10), HUGE, HUGE),
    "word": (pa.string(), AWKWARD_TEXT, AWKWARD_TEXT),
    "bytes": (pa.binary(), b"\x00\xfb\xff\x01", "APv/AQ=="),
    "born": (pa.date32(), date(987, 6, 5), "0987-06-05"),
    "seen": (TIMESTAMP, datetime(1969, 12, 31, 23, 59, 59, 999999, UTC), "1969-12-31T23:59:59.999999Z"),
    "wall": (TIMESTAMP_NTZ, datetime(2024, 2, 29, 8, 30, 0, 1), "2024-02-29T08:30:00.000001"),
    "box": (pa.struct({"a": pa.int32(), "b": pa.date32()}), {"a": 1, "b": None}, {"a": 1, "b": None}),
    "items": (pa.list_(pa.string()), ["x,y", None], ["x,y", None]),
    "tags": (pa.map_(pa.string(), pa.int32()), [("k", 1), ("n", None)], {"k": 1, "n": None}),
    "codes": (pa.map_(pa.int32(), pa.string()), [(7, "seven")], {"7": "seven"}),
    "doc": (
        VARIANT,
        {"metadata": variants.metadata("a"), "value": variants.value({"a": [1, "two", None]}, ["a"])},
        {"a": [1, "two", None]},
    ),
}
AS_JSON = {name: spelling for name, (_, _, spelling) in COLUMNS.items()}


@pytest.fixture(scope="module")
def every_type(tmp_path_factory):
    """One row of values and one of nulls."""
    table = Table(tmp_path_factory.mktemp("types") / "t", {name: kind for name, (kind, _, _) in COLUMNS.items()})
    table.append({name: [value, None] for name, (_, value, _) in COLUMNS.items()})
    return table


def one_column(path, kind, values, name="v"):
    table = Table(path, {"id": pa.int64(), name: kind})
    table.append({"id": list(range(len(values))), name: values})
    return table


def records(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def as_written(table):
    return pq.read_table(next(table.path.glob("*.parquet"))).to_pylist()


def test_ndjson(every_type, engine):
    rows = run("scan", every_type, "--format", "ndjson", *engine).rows()
    assert rows == [AS_JSON, dict.fromkeys(COLUMNS)]
    assert list(rows[0]) == list(COLUMNS)


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()], ids=str)
def test_ndjson_spells_what_json_has_no_number_for_as_strings(tmp_path, kind):
    table = one_column(tmp_path / "t", kind, [math.nan, math.inf, -math.inf])
    assert [row["v"] for row in run("scan", table).rows()] == ["NaN", "Infinity", "-Infinity"]


def test_csv(every_type, engine):
    values, nulls = records(run("scan", every_type, "--format", "csv", *engine).text)
    assert list(values) == list(COLUMNS)
    assert nulls == dict.fromkeys(COLUMNS, "")
    for name, spelling in AS_JSON.items():
        cell = values[name] if isinstance(spelling, str) else json.loads(values[name], parse_float=Decimal)
        assert cell == spelling, name


def test_csv_quotes_as_rfc_4180_says_and_tells_null_from_empty(tmp_path):
    table = one_column(tmp_path / "t", pa.string(), [None, "", 'a"b', "a,b", "a\nb", "=1+1"], name="x,y")
    expected = 'id,"x,y"\r\n0,\r\n1,""\r\n2,"a""b"\r\n3,"a,b"\r\n4,"a\nb"\r\n5,=1+1\r\n'
    assert run("scan", table, "--format", "csv").text == expected


def test_csv_excel_keeps_formulas_as_text(tmp_path):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1"]
    table = one_column(tmp_path / "t", pa.string(), [*formulas, "a=b", "Tromsø"], name="=name")
    output = run("scan", table, "--format", "csv-excel").stdout
    assert output.startswith(b"\xef\xbb\xbfid,")
    cells = [record["'=name"] for record in records(output.decode("utf-8-sig"))]
    assert cells == [*(f"'{formula}" for formula in formulas), "a=b", "Tromsø"]


def test_csv_excel_is_otherwise_csv(every_type):
    # Negative numbers begin like formulas, and must stay numbers.
    plain = run("scan", every_type, "--format", "csv").stdout
    assert run("scan", every_type, "--format", "csv-excel").stdout == b"\xef\xbb\xbf" + plain


def test_arrow(every_type, engine):
    rows = scan(every_type, *engine)
    rows.validate(full=True)
    assert rows.to_pylist() == as_written(every_type)
    assert (rows["seen"].type, rows["wall"].type) == (TIMESTAMP, TIMESTAMP_NTZ)


def test_parquet(every_type, engine):
    rows = pq.read_table(pa.BufferReader(run("scan", every_type, "--format", "parquet", *engine).stdout))
    assert rows.to_pylist() == as_written(every_type)
    assert (rows["seen"].type, rows["wall"].type) == (TIMESTAMP, TIMESTAMP_NTZ)


def test_no_rows_still_have_a_schema(every_type, engine):
    def nothing(form):
        return run("scan", every_type, "--where", "tiny = 5", "--format", form, *engine)

    assert nothing("ndjson").stdout == b""
    assert nothing("csv").text == ",".join(COLUMNS) + "\r\n"
    assert nothing("arrow").arrow().equals(scan(every_type).schema.empty_table())
    parquet = pq.read_table(pa.BufferReader(nothing("parquet").stdout))
    assert (parquet.num_rows, parquet.column_names) == (0, list(COLUMNS))
