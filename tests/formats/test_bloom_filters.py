"""Bloom filters, as pyarrow and DuckDB write them, spare row groups and never cost a row.

A row's `n` is twice its id, less 6,000, and rows are dealt to three row groups in turn. So every row group's bounds
span nearly all the values, and only a bloom filter can rule one out. Odd values are in no row.
"""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.cli import ids, run
from support.damage import damage_bloom_filter, damage_chunk
from support.delta import Table
from support.schema import TIMESTAMP, TIMESTAMP_NTZ, widened
from support.stores.bucket import flags

GROUP_ROWS = 2048
IDS = range(3 * GROUP_ROWS)
EPOCH = datetime(1970, 1, 1)
# Values of `n` in each row group, and in none.
FIRST, MIDDLE, LAST, ABSENT = -600, 2, 604, 7

# Each column's type, and its value for an `n`.
COLUMNS = {
    "n": (pa.int64(), lambda n: n),
    "short": (pa.int16(), lambda n: n),
    "int": (pa.int32(), lambda n: n * 1000),
    "long": (pa.int64(), lambda n: n << 40),
    "day": (pa.date32(), lambda n: EPOCH.date() + timedelta(days=n)),
    "instant": (TIMESTAMP, lambda n: EPOCH.replace(tzinfo=UTC) + timedelta(hours=n, microseconds=n)),
    "wall": (TIMESTAMP_NTZ, lambda n: EPOCH + timedelta(hours=n, microseconds=n)),
    "cents": (pa.decimal128(9, 2), lambda n: Decimal(n) / 100),
    "large": (pa.decimal128(18, 4), lambda n: Decimal(n << 40) / 10_000),
    "text": (pa.string(), lambda n: f"é{n}"),
}


def n_of(row):
    return 2 * row - 6000


def id_of(n):
    return (n + 6000) // 2


def literal(value):
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value.replace(tzinfo=None)}'"
    if isinstance(value, date):
        return f"DATE '{value}'"
    return f"'{value}'" if isinstance(value, str) else str(value)


def dealt(**columns):
    """Besides these columns there is `pad`, since a filter that is larger than the data is not read."""
    order = [row for group in range(3) for row in IDS[group::3]]
    arrays = {name: pa.array([value(n_of(row)) for row in order], kind) for name, (kind, value) in columns.items()}
    return pa.table({"id": order, "pad": [f"{row:020}" for row in order]} | arrays)


def with_pyarrow(table, rows, **options):
    leaves = table.mapping.physical(rows).flatten().column_names
    filters = {leaf: {"ndv": GROUP_ROWS, "fpp": 0.001} for leaf in leaves}
    options = {"compression": "none", "store_decimal_as_integer": True, "bloom_filter_options": filters} | options
    return table.write(rows, row_group_size=GROUP_ROWS, statistics=None, **options)


def without_filters(table, rows):
    return with_pyarrow(table, rows, bloom_filter_options=None)


def with_duckdb(table, rows):
    """It gives filters only to columns with a dictionary."""
    add = without_filters(table, rows)
    options = f"ROW_GROUP_SIZE {GROUP_ROWS}, DICTIONARY_SIZE_LIMIT 10000, BLOOM_FILTER_FALSE_POSITIVE_RATIO 0.001"
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.register("dealt", rows)
        database.execute(f"COPY dealt TO '{table.file_path(add)}' (COMPRESSION uncompressed, {options})")
    return add | {"size": table.file_path(add).stat().st_size}


def make(path, rows, write=with_pyarrow, **options):
    table = Table(path, rows.schema, **options)
    table.file = write(table, rows)
    table.add(table.file)
    return table


def damage_the_middle(table):
    path = table.file_path(table.file)
    metadata = pq.read_metadata(path)
    assert [metadata.row_group(group).num_rows for group in range(3)] == [GROUP_ROWS] * 3
    for column in range(metadata.num_columns):
        damage_chunk(path, 1, column)
    return table


@pytest.fixture(scope="module")
def rows():
    """`gappy` is null in every fifth row, and `s.x` is too, for lack of an `s`."""
    gappy = (pa.int64(), lambda n: n if n % 5 != 3 else None)
    nested = (pa.struct({"y": pa.int64(), "x": pa.int64()}), lambda n: {"y": n + 1, "x": n} if n % 5 != 3 else None)
    return dealt(**COLUMNS, gappy=gappy, s=nested)


@pytest.fixture(scope="module")
def whole(tmp_path_factory, rows):
    return make(tmp_path_factory.mktemp("whole") / "t", rows)


@pytest.fixture(scope="module", params=[with_pyarrow, with_duckdb])
def holed(request, tmp_path_factory, rows):
    return damage_the_middle(make(tmp_path_factory.mktemp("holed") / "t", rows, request.param))


def assert_reads_the_middle(table, condition):
    assert table.file["path"] in run("scan", table, "--where", condition, code=1).stderr


@pytest.mark.parametrize("column", [*COLUMNS, "gappy", "s.x"])
def test_a_row_group_is_read_only_for_a_value_that_it_may_hold(holed, column):
    _, value = COLUMNS.get(column, COLUMNS["n"])
    first, middle, last, absent = (literal(value(n)) for n in (FIRST, MIDDLE, LAST, ABSENT))
    assert ids(holed, "--where", f"{column} = {first}") == [id_of(FIRST)]
    assert ids(holed, "--where", f"{column} IN ({absent}, {last}, {first})") == [id_of(FIRST), id_of(LAST)]
    assert_reads_the_middle(holed, f"{column} IN ({absent}, {middle})")


def test_bounds_alone_rule_nothing_out(tmp_path, rows):
    table = damage_the_middle(make(tmp_path / "t", rows, without_filters))
    for column, (_, value) in COLUMNS.items():
        assert_reads_the_middle(table, f"{column} = {literal(value(FIRST))}")


@pytest.mark.parametrize(
    ("condition", "found"),
    [
        (f"n = {ABSENT}", []),
        (f"n = {FIRST} AND id > 5", [FIRST]),
        (f"n = {MIDDLE} AND text = 'é{ABSENT}'", []),
        (f"n = {FIRST} OR text = 'é{LAST}'", [FIRST, LAST]),
        (f"(n = {FIRST} AND id > 5) OR (s.x = {ABSENT} AND id > 6)", [FIRST]),
        (f"NOT (n <> {FIRST} AND gappy NOT IN ({LAST}, {ABSENT}))", [FIRST, LAST]),
        (f"gappy IN ({LAST}, NULL)", [LAST]),
    ],
)
def test_junctions_that_rule_a_row_group_out(holed, condition, found):
    assert ids(holed, "--where", condition) == [id_of(n) for n in found]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        (f"NOT (gappy = {ABSENT})", lambda n: n % 5 != 3),
        (f"s.x NOT IN ({ABSENT}, {MIDDLE})", lambda n: n % 5 != 3 and n != MIDDLE),
        (f"NOT (gappy = {ABSENT} OR n > 100)", lambda n: n % 5 != 3 and n <= 100),
        (f"NOT (gappy = {ABSENT} AND n > 100)", lambda n: n % 5 != 3 or n <= 100),
        (f"gappy = {ABSENT} OR gappy IS NULL", lambda n: n % 5 == 3),
        (f"n = {ABSENT} OR text LIKE '%22'", lambda n: abs(n) % 100 == 22),
        (f"s.y = {MIDDLE + 1} OR s.x = {LAST + 1}", lambda n: n == MIDDLE),
        (f"n IN ({FIRST}, {MIDDLE}, {LAST}) AND gappy <> {LAST}", lambda n: n in (FIRST, MIDDLE)),
        pytest.param(f"n IN ({', '.join(map(str, range(1, 1999, 2)))}, 2)", lambda n: n == 2, id="1,000 values"),
        pytest.param(f"n IN ({', '.join(map(str, range(1, 2001, 2)))}, 2)", lambda n: n == 2, id="1,001 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_absent_value_takes_no_other_row_with_it(whole, condition, holds):
    assert ids(whole, "--where", condition) == [row for row in IDS if holds(n_of(row))]


def cents(n):
    return Decimal(n) / 100


def hours(n):
    return EPOCH + timedelta(hours=n)


@pytest.mark.parametrize(
    ("before", "after", "value"),
    [
        (pa.int16(), pa.int32(), int),
        (pa.int32(), pa.int64(), int),
        (pa.int32(), pa.float64(), int),
        (pa.int32(), pa.decimal128(12, 2), int),
        (pa.int64(), pa.decimal128(22, 2), int),
        (pa.decimal128(6, 2), pa.decimal128(9, 2), cents),
        (pa.decimal128(6, 2), pa.decimal128(9, 4), cents),
        (pa.date32(), TIMESTAMP_NTZ, COLUMNS["day"][1]),
    ],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)
def test_a_widened_column_is_found_in_files_of_both_types(tmp_path, before, after, value):
    old = dealt(v=(before, value))
    table = make(tmp_path / "t", old, features=["typeWidening", "timestampNtz"])
    table.alter([*old.schema.remove(2), widened("v", before, after)])
    table.add(with_pyarrow(table, old.cast(old.schema.set(2, pa.field("v", after)))))
    first, middle, absent = (literal(value(n)) for n in (FIRST, MIDDLE, ABSENT))
    assert ids(table, "--where", f"v IN ({first}, {middle}, {absent})") == sorted([id_of(FIRST), id_of(MIDDLE)] * 2)


@pytest.mark.parametrize(
    ("kind", "stored", "value", "options"),
    [
        pytest.param(TIMESTAMP, pa.timestamp("ms", "UTC"), hours, {}, id="milliseconds"),
        pytest.param(TIMESTAMP, pa.timestamp("ns", "UTC"), hours, {}, id="nanoseconds"),
        pytest.param(TIMESTAMP, TIMESTAMP, hours, {"use_deprecated_int96_timestamps": True}, id="INT96"),
        pytest.param(*[pa.decimal128(9, 2)] * 2, cents, {"store_decimal_as_integer": False}, id="decimal as bytes"),
        pytest.param(pa.float64(), pa.float64(), lambda n: -0.0 if n == MIDDLE else 1.0 * n, {}, id="minus zero"),
    ],
)
def test_a_value_that_is_stored_as_other_bytes_is_found(tmp_path, kind, stored, value, options):
    table = Table(tmp_path / "t", {"id": pa.int64(), "pad": pa.string(), "v": kind})
    table.add(with_pyarrow(table, dealt(v=(stored, value)), **options))
    wanted = 0 if kind == pa.float64() else value(MIDDLE)
    assert ids(table, "--where", f"v = {literal(wanted)}") == [row for row in IDS if value(n_of(row)) == wanted]


def test_a_date_in_the_julian_calendar_is_found(tmp_path):
    # In the year 1000 the two calendars are five days apart.
    rows = dealt(day=(pa.date32(), lambda n: date(1000, 1, 6) + timedelta(days=n - MIDDLE)))
    table = Table(tmp_path / "t", rows.schema)
    table.add(with_pyarrow(table, rows, footer={"org.apache.spark.version": "2.4.8"}))
    assert ids(table, "--where", "day = DATE '1000-01-01'") == [id_of(MIDDLE)]


def test_column_mapping_and_a_deletion_vector(tmp_path, rows, engine):
    table = damage_the_middle(make(tmp_path / "t", rows, mapping="id", features=["deletionVectors"]))
    table.delete(table.file, [rows["n"].index(LAST).as_py()])
    assert ids(table, "--where", f"s.x IN ({FIRST}, {LAST}, {LAST + 6})", *engine) == [id_of(FIRST), id_of(LAST + 6)]


def test_in_s3(holed, s3):
    condition = f"text IN ('é{FIRST}', 'é{ABSENT}')"
    assert ids(s3.upload(holed), "--where", condition, *flags("--storage-option", s3.options())) == [id_of(FIRST)]


def test_a_damaged_filter_rules_nothing_out(tmp_path, rows):
    table = make(tmp_path / "t", rows)
    damage_bloom_filter(table.file_path(table.file), 1, rows.column_names.index("n"))
    assert ids(table, "--where", f"n = {MIDDLE}") == [id_of(MIDDLE)]
    assert_reads_the_middle(damage_the_middle(table), f"n = {ABSENT}")
