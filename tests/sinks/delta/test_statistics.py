"""Readers that skip files by our statistics lose no row."""

import json
import math
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable, write_deltalake

from sinks.delta.readers import delta_rs
from sinks.delta.tables import APPEND, actions, assert_true_adds, leaves, write
from support.cli import ids, run
from support.random_tables import VALUES, float32
from support.schema import TIMESTAMP, TIMESTAMP_NTZ

LONG = "p" * 31
MOMENTS = [
    datetime(1969, 12, 31, 23, 59, 59, 998500),
    datetime(2024, 2, 29, 8, 30, 0, 250001),
    datetime(2024, 2, 29, 8, 30, 0, 250999),
    datetime(9999, 12, 31, 23, 59, 59, 999999),
]
# Values that a cut or rounded bound would hide, each with its type in ClickHouse.
HARD = {
    "long strings": (pa.string(), "String", [LONG * 4, LONG + "é" * 40, LONG + "p🦀x", "\U0010ffff" * 80, "\x7f" * 80]),
    "timestamps": (TIMESTAMP, "DateTime64(6, 'UTC')", [moment.replace(tzinfo=UTC) for moment in MOMENTS]),
    "zoneless timestamps": (TIMESTAMP_NTZ, "DateTime64(6, 'UTC')", MOMENTS),
    "big decimals": (pa.decimal128(38, 10), "Decimal(38, 10)", VALUES[pa.decimal128(38, 10)]),
    "booleans": (pa.bool_(), "Bool", [False, True]),
    "big integers": (pa.int64(), "Int64", [-(2**63), 2**53 + 1, 2**63 - 1]),
    "floats": (pa.float32(), "Float32", [float32(0.1), float32(0.7), -math.inf, math.inf]),
    "doubles": (pa.float64(), "Float64", [0.1 + 0.2, 1e-300, -math.inf, math.inf]),
}


def found(rows):
    return sorted(rows["id"].to_pylist())


def text(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat(" ")
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def sql_type(kind):
    """As DataFusion's arrow_cast spells it."""
    names = {pa.string(): "Utf8", pa.int64(): "Int64", pa.float32(): "Float32", pa.float64(): "Float64"}
    names |= {pa.bool_(): "Boolean"}
    names |= {TIMESTAMP: 'Timestamp(Microsecond, Some("UTC"))', TIMESTAMP_NTZ: "Timestamp(Microsecond, None)"}
    return names.get(kind, "Decimal128(38, 10)")


@pytest.mark.parametrize("case", HARD)
def test_each_value_is_found_in_a_file_that_it_bounds(source, out, clickhouse, case):
    kind, clickhouse_type, values = HARD[case]
    files = [pa.table({"id": [n], "v": pa.array([value], kind)}) for n, value in enumerate(values)]
    write(source(*files), out, "--split-files", 1)
    assert len(actions(out, "add")) == len(values)
    assert_true_adds(out)

    dataset = DeltaTable(out).to_pyarrow_dataset()
    for n, value in enumerate(values):
        assert found(dataset.to_table(filter=pc.field("v") == pa.scalar(value, kind))) == [n], value
        assert found(delta_rs(out, f"v = arrow_cast('{text(value)}', '{sql_type(kind)}')")) == [n], value
        assert found(clickhouse.read(out, f"v = CAST('{text(value)}' AS {clickhouse_type})")) == [n], value
        assert ids(out, "--where", f"v = '{text(value)}'") == [n], value


def test_nan_is_not_hidden_by_the_bounds_of_its_neighbours(source, out, clickhouse):
    files = [{"id": [0, 1], "v": [1.0, math.nan]}, {"id": [2], "v": [math.nan]}, {"id": [3, 4], "v": [1.0, None]}]
    write(source(*map(pa.table, files)), out, "--split-files", 1)
    assert_true_adds(out)
    assert found(delta_rs(out, "isnan(v)")) == found(clickhouse.read(out, "isNaN(v)")) == [1, 2]
    assert ids(out, "--where", "v > 5") == [1, 2]
    assert found(delta_rs(out, "v = 1")) == found(clickhouse.read(out, "v = 1")) == [0, 3]
    assert found(DeltaTable(out).to_pyarrow_dataset().to_table(filter=pc.field("v") != 1.0)) == [1, 2]


def test_bounds_are_tight_enough_to_skip_files(source, out):
    def file(n):
        at = pa.array([datetime(2024, 1, n + 1, tzinfo=UTC)], TIMESTAMP)
        return pa.table(
            {"id": [n], "word": ["abc"[n] * 99], "at": at, "box": [{"x": n / 2}], "gap": [n or None]}, schema
        )

    box = pa.struct({"x": pa.float64()})
    schema = pa.schema({"id": pa.int64(), "word": pa.string(), "at": TIMESTAMP, "box": box, "gap": pa.int8()})
    write(source(*map(file, range(3))), out, "--split-files", 1)
    for where in ["id = 1", "word > 'c'", "at < '2024-01-02'", "box.x = 0.5", "gap IS NULL"]:
        assert run("explain", out, "--json", "--where", where).json()["kept"]["files"] == 1, where
    fragments = DeltaTable(out).to_pyarrow_dataset().get_fragments(pc.field("id") == 1)
    assert len(list(fragments)) == 1


def indexed(table):
    [add] = actions(table, "add")
    return {".".join(path) for path, _ in leaves(json.loads(add["stats"]).get("minValues", {}))}


def test_the_first_32_leaf_columns_have_statistics(source, out):
    rows = pa.table({"day": ["mon"], "box": [{"a": 1, "b": 2}]} | {f"c{n}": [n] for n in range(40)})
    write(source(rows), out, "--partition-by", "day")
    assert indexed(out) == {"box.a", "box.b", *(f"c{n}" for n in range(30))}


def test_a_string_s_bounds_are_cut_to_32_characters_and_rounded_outward(source, out):
    write(source(pa.table({"whole": ["é" * 32], "cut": ["é" * 33]})), out)
    [statistics] = [json.loads(add["stats"]) for add in actions(out, "add", 0)]
    assert statistics["minValues"] == {"whole": "é" * 32, "cut": "é" * 32}
    assert statistics["maxValues"] == {"whole": "é" * 32, "cut": "é" * 31 + "ê"}


@pytest.mark.parametrize("setting", [("NumIndexedCols", "-1"), ("StatsColumns", "c0,c39")], ids=lambda pair: pair[0])
def test_a_table_that_wants_statistics_of_later_columns(source, out, setting):
    def rows(number):
        return pa.table({"id": [number]} | {f"c{n}": [number] for n in range(40)})

    write_deltalake(out, rows(1), configuration={f"delta.dataSkipping{setting[0]}": setting[1]})
    write(source(rows(2)), out, *APPEND)
    assert found(DeltaTable(out).to_pyarrow_dataset().to_table(filter=pc.field("c39") == 2)) == [2]
    assert found(delta_rs(out, "c39 = 2")) == [2]
