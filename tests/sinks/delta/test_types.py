"""Every type, as a column and as a partition, is read back the same by other readers."""

import json
import random
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from druid import specs
from sinks.delta.readers import delta_rs
from sinks.delta.tables import actions, assert_reads_back, assert_rows, days, write
from support.random_tables import VALUES, random_table
from support.schema import TIMESTAMP, TIMESTAMP_NTZ

AWKWARD_TEXT = [
    *["a/b", "a=b", "a%20b", "100%", "a+b", "a b", " lead", "trail ", "a:b", "a?b#c", "a*b", 'q"q', "[x]{y}", "a\\b"],
    *[".", "..", "_hidden", ".hidden", "tab\t", "x\ny", "null", "NULL", "__HIVE_DEFAULT_PARTITION__", "é", "🦀"],
]


def numbered(values, kind):
    return pa.table({"id": range(len(values)), "v": pa.array(values, kind)})


def test_every_primitive_type(source, out, clickhouse, engine):
    count = max(map(len, VALUES.values())) + 1
    columns = {
        f"c{n}": pa.array((values + [None] * count)[:count], kind) for n, (kind, values) in enumerate(VALUES.items())
    }
    rows = pa.table(columns)
    table = source(rows[:7], rows[7:])
    write(table, out, "--split-files", 1, *engine)

    assert_reads_back(out, rows, clickhouse)
    assert DeltaTable(out).schema().to_json() == DeltaTable(table.path).schema().to_json()
    assert actions(out, "protocol")[0]["readerFeatures"] == ["timestampNtz"]


def test_nested_types_with_nulls_at_every_depth(source, out, clickhouse):
    point = pa.struct({"x": pa.decimal128(20, 2), "at": TIMESTAMP})
    box = pa.struct({"point": point, "tags": pa.list_(pa.string())})
    schema = pa.schema({"box": box, "grid": pa.list_(pa.list_(pa.int8())), "points": pa.map_(pa.string(), point)})
    full = {"x": Decimal("1.50"), "at": datetime(2024, 1, 1, 0, 0, 0, 1, UTC)}
    hollow = {"x": None, "at": None}
    rows = [
        {"box": {"point": full, "tags": ["a", None]}, "grid": [[1, None], []], "points": [("k", full), ("", hollow)]},
        {"box": {"point": hollow, "tags": []}, "grid": [], "points": []},
        {"box": {"point": None, "tags": None}, "grid": [None], "points": [("k", None)]},
        {"box": None, "grid": None, "points": None},
    ]
    table = source(pa.Table.from_pylist(rows, schema))
    write(table, out)

    assert_reads_back(out, pa.Table.from_pylist(rows, schema))
    # ClickHouse has no null list or map, so it is compared with its own reading of pyarrow's file.
    assert clickhouse.read(out).to_pylist() == clickhouse.read(table).to_pylist()
    assert clickhouse.read(out).num_rows == len(rows)


@pytest.mark.parametrize("kind", [kind for kind in VALUES if kind != pa.binary()], ids=str)
def test_partitioned_by_each_type(source, out, clickhouse, kind):
    values = [value for value in VALUES[kind] if value != ""]
    rows = numbered([*values, None, values[0]], kind)
    write(source(rows), out, "--partition-by", "v")

    # ClickHouse's own reader refuses decimal partitions.
    assert_reads_back(out, rows, None if pa.types.is_decimal(kind) else clickhouse)
    adds = actions(out, "add")
    assert len(adds) == len(values) + 1
    assert pq.read_schema(out / unquote(adds[0]["path"])).names == ["id"]
    if pa.types.is_decimal(kind):
        assert {add["partitionValues"]["v"] for add in adds} == {None, *(f"{value:f}" for value in values)}


@pytest.mark.parametrize(
    ("kind", "text"),
    [(TIMESTAMP, "2024-02-29T08:30:00.250001Z"), (TIMESTAMP_NTZ, "2024-02-29 08:30:00.250001")],
    ids=str,
)
def test_timestamp_partitions_do_not_depend_on_the_writers_zone(source, out, kind, text):
    write(source(numbered([datetime.fromisoformat(text)], kind)), out, "--partition-by", "v", env={"TZ": "XYZ-9"})
    assert actions(out, "add")[0]["partitionValues"] == {"v": text}


def test_partition_values_that_are_awkward_in_a_path(source, out, clickhouse):
    rows = numbered([*AWKWARD_TEXT, None], pa.string())
    write(source(rows), out, "--partition-by", "v")
    assert_reads_back(out, rows, clickhouse)


def test_awkward_partition_values_in_s3(source, s3):
    rows = numbered([*AWKWARD_TEXT, None], pa.string())
    access = s3.options() | {"aws_allow_http": "true"}
    write(source(rows), f"{s3.root}/out", "--partition-by", "v", env={k.upper(): v for k, v in access.items()})
    assert_rows(delta_rs(f"{s3.root}/out", options=access), rows)


def test_an_empty_partition_value_becomes_null_with_a_warning(source, out, clickhouse):
    result = write(source(numbered(["", None, "a"], pa.string())), out, "--partition-by", "v")
    assert "empty" in result.stderr
    assert_reads_back(out, numbered([None, None, "a"], pa.string()), clickhouse)


def test_partition_columns_keep_their_place_and_the_order_given(source, out, clickhouse):
    rows = pa.table({"a:b": ["x", "x", None], "id": [1, 2, 3], "n%": [1, 2, 1], "é": [0.5, None, 1.5]})
    write(source(rows), out, "--partition-by", "n%,A:B")
    assert_reads_back(out, rows, clickhouse)
    assert DeltaTable(out).metadata().partition_columns == ["n%", "a:b"]


@pytest.mark.parametrize("codec", ["gzip", "zstd", "lz4", "none"])
def test_compression(source, out, clickhouse, codec):
    write(source(days(mon=range(50))), out, "--compression", codec)
    assert_reads_back(out, days(mon=range(50)), clickhouse)
    used = pq.read_metadata(out / actions(out, "add")[0]["path"]).row_group(0).column(0).compression
    assert used.startswith("UNCOMPRESSED" if codec == "none" else codec.upper())


def test_each_file_of_a_split_has_its_own_statistics(source, out, clickhouse):
    noise = random.Random(1)
    rows = numbered([noise.randbytes(300).hex() for _ in range(4000)], pa.string())
    write(source(*(rows[n : n + 500] for n in range(0, 4000, 500))), out, "--file-size", "256KiB")
    assert len(actions(out, "add")) > 1
    assert_reads_back(out, rows, clickhouse)


def test_int96_timestamps_become_int64(source, out, clickhouse):
    rows = numbered(VALUES[TIMESTAMP], TIMESTAMP)
    write(source(rows, use_deprecated_int96_timestamps=True), out)
    assert_reads_back(out, rows, clickhouse)


@pytest.mark.parametrize("seed", range(4))
def test_copies_of_random_tables(tmp_path, out, clickhouse, seed):
    """The sources have column mapping, deletion vectors, missing columns and loose statistics."""
    made = random_table(tmp_path / "t", random.Random(seed))
    write(made.table, out, "--split-files", 2)
    rows = pa.Table.from_pylist(made.rows, made.table.schema)
    assert_reads_back(out, rows)
    # ClickHouse has no null struct, list or map.
    flat = [field.name for field in rows.schema if not pa.types.is_nested(field.type)]
    assert_rows(clickhouse.read(out).select(flat), rows.select(flat))
    [metadata] = actions(out, "metaData")
    assert "columnMapping" not in json.dumps(metadata)


def test_a_druid_spec(tmp_path, out, clickhouse, engine):
    spec = specs.task(specs.sales_table(tmp_path / "sales"))
    specs.ingest(spec, "--format", "delta", "--output", out, "--partition-by", "shop", *engine)
    streamed = specs.ingest(spec).table
    assert specs.tuples(streamed) == specs.daily_counts()
    assert_reads_back(out, streamed, clickhouse)
