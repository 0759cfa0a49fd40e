"""Whatever we write, we and others can read back, and may trust what it says of itself."""

import io
import json
import math
import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from sinks.delta.readers import delta_rs
from sinks.delta.tables import APPEND, OVERWRITE, actions, contents, leaves, versions, write
from support import thrift
from support.cli import ids, run, scan
from support.delta import Table
from support.schema import TIMESTAMP, TIMESTAMP_NTZ

NAN, INFINITY = math.nan, math.inf
FLOATS = {
    "above": [0.0, 1.5, None],
    "below": [-1.5, -0.0, None],
    "zero": [0.0, 0.0, 0.0],
    "negative_zero": [-0.0, -0.0, -0.0],
    "nan_first": [NAN, 1.0, 2.0],
    "negative_nan": [1.0, -NAN, 2.0],
    "only_nan": [NAN, NAN, None],
    "endless": [-INFINITY, INFINITY, NAN],
}
TYPE_ORDER = 1
FORMATS = {4: "<f", 5: "<d"}


def floats(nested):
    columns = {}
    for kind in (pa.float32(), pa.float64()):
        for name, values in FLOATS.items():
            flat = pa.array(values, kind)
            if nested:
                offsets = range(len(flat) + 1)
                members = [
                    flat,
                    pa.ListArray.from_arrays(offsets, flat),
                    pa.MapArray.from_arrays(offsets, [1] * 3, flat),
                ]
                flat = pa.StructArray.from_arrays(members, ["one", "list", "map"])
            columns[f"{name}_{kind}"] = flat
    return pa.table(columns)


def float_bounds(content, column):
    """The (least, greatest) pairs of a chunk: its own, and those of its pages in the index."""
    statistics = column[3].get(12, {})
    pairs = [(statistics.get(6), statistics.get(5)), (statistics.get(2), statistics.get(1))]
    if 6 in column:
        index = thrift.decode(io.BytesIO(content[column[6] :]))
        pairs += zip(index[2], index[3], strict=True)
    return [[struct.unpack(FORMATS[column[3][1]], bound)[0] for bound in pair] for pair in pairs if all(pair)]


def assert_type_order(path):
    """Floats have the order that every reader knows, and bounds by its rules in parquet.thrift."""
    content = path.read_bytes()
    footer = thrift.read_footer(content)
    assert {kind for order in footer[thrift.COLUMN_ORDERS] for kind in order} == {TYPE_ORDER}
    for column in (column for group in footer[thrift.ROW_GROUPS] for column in group[1] if column[3][1] in FORMATS):
        name = column[3][3][0].decode()
        values = [value for value in FLOATS[name.rpartition("_")[0]] if value is not None and not math.isnan(value)]
        bounds = float_bounds(content, column)
        for least, greatest in bounds:
            assert least <= greatest, name
            assert repr(least) != "0.0" and repr(greatest) != "-0.0", name
        if bounds and values:
            assert bounds[0][0] <= min(values) and max(values) <= bounds[0][1], name


def spelled(rows):
    return sorted(map(repr, rows.to_pylist()))


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4"])
@pytest.mark.parametrize("nested", [False, True], ids=["flat", "nested"])
@pytest.mark.parametrize(("kind", "target"), [("parquet", "/rows.parquet"), ("parquet", "/"), ("delta", "")])
def test_floats_have_the_order_that_every_reader_knows(source, out, codec, nested, kind, target):
    """The flat row group is copied into a folder in its own codec, which is snappy."""
    rows = floats(nested)
    out.mkdir()
    run("scan", source(rows, statistics=None), "--format", kind, "--compression", codec, "--output", f"{out}{target}")
    [path] = out.glob("*.parquet")
    assert_type_order(path)
    assert spelled(pq.read_table(path)) == spelled(rows)


def test_copied_bounds_of_another_order_are_not_passed_on(source, out):
    rows = floats(nested=False)
    table = Table(out.with_name("t"), rows.schema)
    add = table.write(rows, statistics=None)
    with thrift.edited_footer(table.file_path(add)) as footer:
        for order, column, values in zip(
            footer[thrift.COLUMN_ORDERS], footer[thrift.ROW_GROUPS][0][1], [*FLOATS.values()] * 2, strict=True
        ):
            # IEEE 754's total order tells the zeros apart, and has NaN for the bounds of nothing else.
            order.put(2, thrift.STRUCT, order.pop(TYPE_ORDER))
            numbers = [value for value in values if value is not None and not math.isnan(value)] or [NAN]
            statistics = column[3][12]
            for field, bound in [(6, min(numbers)), (5, max(numbers))]:
                statistics.put(field, thrift.BINARY, struct.pack(FORMATS[column[3][1]], bound))
    table.add(add | {"size": table.file_path(add).stat().st_size})
    run("scan", table, "--output", f"{out}/")
    [path] = out.glob("*.parquet")
    assert_type_order(path)


def test_the_page_index_of_many_pages_of_floats(source, out):
    rows = pa.table({"nan_first_double": [[NAN]] * 45_000 + [[1.0], [2.0]], "above_double": [[0.0]] * 45_001 + [[1.5]]})
    write(source(rows), out)
    [path] = out.glob("*.parquet")
    assert_type_order(path)


NOON = datetime(2024, 5, 6, 12, tzinfo=UTC)
ODD_TIMES = [NOON + timedelta(microseconds=1), NOON + timedelta(microseconds=999_999)]
BOUNDED = {
    "timestamp": pa.array(ODD_TIMES, TIMESTAMP),
    "timestamp before 1970": pa.array([-1_999_999, -1], TIMESTAMP),
    "timestamp_ntz": pa.array([1, 1999], TIMESTAMP_NTZ),
    "short decimal": pa.array([Decimal("-1.5"), Decimal("99.99")], pa.decimal128(4, 2)),
    "wide decimal": pa.array([Decimal("0.25"), Decimal("7")], pa.decimal128(38, 18)),
    "long decimal": pa.array([Decimal(-(10**20) - 1), Decimal(10**20 + 1)], pa.decimal128(30, 0)),
    "long text": pa.array(["a" * 200, "é" * 200]),
    "float": pa.array([0.1, 0.7], pa.float32()),
}


def is_tight(bound, value, kind):
    if pa.types.is_timestamp(kind):
        return datetime.fromisoformat(bound) in (value, value.replace(microsecond=value.microsecond // 1000 * 1000))
    if pa.types.is_floating(kind):
        return pa.scalar(float(bound), kind).as_py() == value
    # The protocol lets text be cut to a prefix.
    return bound == value or (isinstance(value, str) and value.startswith(bound))


@pytest.mark.parametrize("case", BOUNDED)
@pytest.mark.parametrize("nested", [False, True], ids=["flat", "nested"])
@pytest.mark.parametrize("vectors", ["false", "true"], ids=["plain table", "with vectors"])
def test_bounds_are_values_of_the_file_or_marked_loose(source, out, case, nested, vectors):
    values = BOUNDED[case]
    rows = pa.table({"v": pa.StructArray.from_arrays([values], ["x"]) if nested else values})
    write(source(rows), out, "--property", f"delta.enableDeletionVectors={vectors}")
    [add] = actions(out, "add")
    statistics = json.loads(add["stats"], parse_float=Decimal)
    for side, value in zip(["minValues", "maxValues"], values.to_pylist(), strict=True):
        for _, bound in leaves(statistics.get(side, {})):
            assert statistics.get("tightBounds") is False or is_tight(bound, value, values.type), statistics
    assert run("scan", out, "--count").text.strip() == "2"


def test_a_checkpoint_keeps_the_mark_of_loose_bounds(source, out):
    properties = ["--property=delta.checkpointInterval=1", "--property=delta.checkpoint.writeStatsAsStruct=true"]
    table = source(pa.table({"v": BOUNDED["long decimal"]}))
    write(table, out, *properties)
    write(table, out, *APPEND)
    loose = json.loads(actions(out, "add")[0]["stats"]).get("tightBounds") is False
    for add in pq.read_table(out / f"_delta_log/{1:020}.checkpoint.parquet")["add"].drop_null().to_pylist():
        assert (json.loads(add["stats"]).get("tightBounds") is False) == loose
        assert (add["stats_parsed"].get("tightBounds") is False) == loose


def owner(nullable):
    return pa.struct([pa.field("key", pa.string(), nullable), pa.field("n", pa.int64())])


SOUND = {"key": "a", "n": 1}
# The column's type around a struct whose `key` is NOT NULL, a value that Spark takes, and some that it refuses.
REQUIRED = {
    "struct": (lambda kind: kind, SOUND, [None, {"key": None, "n": 1}]),
    "struct in a struct": (lambda kind: pa.struct({"inner": kind}), {"inner": SOUND}, [None, {"inner": None}]),
}


def assert_commits_nothing(source, target, *options, naming):
    before = contents(target / "_delta_log")
    result = write(source, target, *options, code=None)
    assert result.code in (1, 2)
    assert naming in result.stderr
    assert contents(target / "_delta_log") == before


@pytest.mark.parametrize("case", REQUIRED)
@pytest.mark.parametrize("mode", [APPEND, OVERWRITE, (*APPEND, "--merge-schema")], ids=" ".join)
def test_a_struct_with_a_required_field_cannot_be_null(source, out, case, mode, engine):
    around, sound, unsound = REQUIRED[case]
    Table(out, {"id": pa.int64(), "owner": around(owner(False))})

    def rows(*values):
        return source(pa.table({"id": range(len(values)), "owner": pa.array(values, around(owner(True)))}))

    for value in unsound:
        assert_commits_nothing(rows(sound, value), out, *mode, *engine, naming="owner")
    assert_commits_nothing(rows(sound), out, *mode, *engine, "--columns", "id", naming="owner")
    write(rows(sound, None), out, *mode, *engine, "--where", "id = 0")
    assert delta_rs(out).to_pylist() == scan(out).to_pylist() == [{"id": 0, "owner": sound}]


def test_an_inner_struct_with_a_required_field_cannot_be_left_out(source, out):
    Table(out, {"outer": pa.struct({"n": pa.int64(), "owner": owner(False)})})
    assert_commits_nothing(source(pa.table({"outer": [{"n": 1}]})), out, *APPEND, naming="owner")


def test_lists_and_maps_of_structs_with_required_fields_can_be_null_or_empty(source, out):
    def schema(nullable):
        return pa.schema({"id": pa.int64(), "a": pa.list_(owner(nullable)), "m": pa.map_(pa.string(), owner(nullable))})

    Table(out, schema(False))
    rows = [{"id": 0}, {"id": 1, "a": [], "m": []}, {"id": 2, "a": [SOUND], "m": [("k", SOUND)]}]
    write(source(pa.Table.from_pylist(rows, schema(True))), out, *APPEND)
    write(source(pa.table({"id": [3]})), out, *APPEND)
    assert ids(out) == [0, 1, 2, 3]


DAY_MICROS = 86_400_000_000
# The first day of the year 1 and the last of 9999, as days from 1970.
FIRST_DAY, LAST_DAY = -719_162, 2_932_896
USUAL_TIMES = [FIRST_DAY * DAY_MICROS, -1, (LAST_DAY + 1) * DAY_MICROS - 1]
EXTREME_TIMES = [-(2**63), FIRST_DAY * DAY_MICROS - 1, (LAST_DAY + 1) * DAY_MICROS, 2**63 - 1]
# For each type, partition values that must be written, and some that may be refused.
PARTITION_VALUES = [
    (pa.date32(), [FIRST_DAY, LAST_DAY], [-(2**31), FIRST_DAY - 400, FIRST_DAY - 1, LAST_DAY + 1, 2**31 - 1]),
    (TIMESTAMP, USUAL_TIMES, EXTREME_TIMES),
    (TIMESTAMP_NTZ, USUAL_TIMES, EXTREME_TIMES),
    (pa.float64(), [1e20, 0.1], [NAN, INFINITY, -INFINITY, -0.0, 5e-324, 1.7976931348623157e308]),
    (pa.float32(), [0.1], [NAN, -INFINITY, 3.4028234e38]),
    (pa.int64(), [-(2**63), 2**63 - 1], []),
    (pa.decimal128(38, 0), [Decimal(1 - 10**38)], []),
    (pa.decimal128(38, 38), [], [Decimal("1e-38"), Decimal("-0.5")]),
    (
        pa.string(),
        [" a ", "null", "a/../b", "%00"],
        ["\0", "a\0b", "\x01\x1f", "a\nb\r", "\t", "\x7f", "\x85\u2028", "\ufeffa", " ", "..", "é" * 300],
    ),
    (pa.string(), [], ["__HIVE_DEFAULT_PARTITION__"]),
]


def stored_values(rows, kind):
    """Times as numbers, since Python's do not reach as far."""
    values = rows["p"].cast(kind).take(pc.sort_indices(rows["id"]))
    if pa.types.is_temporal(kind):
        values = values.cast(pa.int32() if kind == pa.date32() else pa.int64())
    return repr(values.to_pylist())


@pytest.mark.parametrize(
    ("kind", "value", "may_be_refused"),
    [
        pytest.param(kind, value, may_be_refused, id=f"{kind} {value!a:.30}")
        for kind, usual, extreme in PARTITION_VALUES
        for may_be_refused, values in [(False, usual), (True, extreme)]
        for value in values
    ],
)
def test_a_partition_value_reads_back_or_is_refused(source, out, kind, value, may_be_refused):
    rows = pa.table({"id": [1, 2], "p": pa.array([None, value], kind)})
    table = source(rows, statistics=None)
    properties = ["--property=delta.checkpointInterval=1", "--property=delta.checkpoint.writeStatsAsStruct=true"]
    write(table, out, "--partition-by", "p", "--where", "id = 1", *properties)
    result = write(table, out, "--where", "id = 2", *APPEND, code=None if may_be_refused else 0)
    if result.code:
        assert result.code in (1, 2)
        assert (versions(out), ids(out)) == ([0], [1])
        return
    assert "checkpoint" not in result.stderr
    for _ in ("from the checkpoint", "from the commits"):
        assert stored_values(scan(out), kind) == stored_values(rows, kind)
        assert stored_values(delta_rs(out), kind) == stored_values(rows, kind)
        for path in (out / "_delta_log").glob("*checkpoint*"):
            path.unlink()
