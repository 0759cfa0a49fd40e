"""Spark's user-defined types, CHAR and VARCHAR, and its old calendar.

The filters' results and the timestamps are those of Spark 4.3, reading the same values from Parquet files.
"""

import json
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sinks.delta.readers import delta_rs
from sinks.delta.tables import APPEND, OVERWRITE, Sources, actions, assert_fails, write
from support.checkpoints import write_checkpoint
from support.cli import ids, run, scan
from support.delta import Table
from support.folders import folder_rows
from support.odd_logs import with_schema
from support.schema import TIMESTAMP


@pytest.fixture
def source(tmp_path):
    return Sources(tmp_path)


def by_id(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["id"])


POINT = pa.struct({"x": pa.float64(), "tags": pa.list_(pa.int32())})
PLACES = pa.schema(
    {
        "id": pa.int64(),
        "point": POINT,
        "label": pa.string(),
        "s": pa.struct({"point": POINT}),
        "a": pa.list_(POINT),
        "m": pa.map_(pa.string(), POINT),
    }
)


def place(number):
    point = {"x": number + 0.5, "tags": [number]}
    return {"id": number, "point": point, "label": "a", "s": {"point": point}, "a": [point], "m": [("k", point)]}


def user_defined(holder, key):
    names = {"class": "example.Type", "pyClass": "example.Type", "serializedClass": "gAU="}
    holder[key] = {"type": "udt"} | names | {"sqlType": holder[key]}


def places(path, **options):
    """A table with a user-defined type in each place that can hold one, even inside another."""

    def edit(fields):
        _, point, label, struct, array, mapping = fields
        user_defined(point["type"]["fields"][1], "type")
        for field in (point, label, struct["type"]["fields"][0]):
            user_defined(field, "type")
        user_defined(array["type"], "elementType")
        user_defined(mapping["type"], "keyType")
        user_defined(mapping["type"], "valueType")

    table = Table(path, PLACES, **options)
    metadata = with_schema(table, edit)
    table.fields = json.loads(metadata["metaData"]["schemaString"])["fields"]
    table.commit(metadata)
    table.append([place(1)])
    table.append([place(2)])
    return table


@pytest.mark.parametrize("layout", [None, "classic", "v2 json"])
def test_a_user_defined_type_is_read_as_it_is_stored(tmp_path, layout, engine):
    table = places(tmp_path / "t", features=["v2Checkpoint"] if layout == "v2 json" else [])
    if layout:
        write_checkpoint(table, layout)
        table.commit_path(0).unlink()
    assert by_id(scan(table, *engine)) == [place(1), place(2)]
    assert ids(table, "--where", "point.x > 2 AND s.point.x > 2 AND label = 'a'", *engine) == [2]


def test_user_defined_types_in_ranges_reports_and_copies(tmp_path):
    table = places(tmp_path / "t")
    assert by_id(scan(table, "--since-version", 0)) == [place(1), place(2)]
    assert ids(table, "--changes", "--since-version", 2) == [2]
    assert [column["name"] for column in run("describe", table, "--json").json()["columns"]] == PLACES.names
    assert len(run("history", table, "--json").json()) == 4
    write(table, tmp_path / "copy")
    assert by_id(delta_rs(tmp_path / "copy")) == [place(1), place(2)]


@pytest.mark.parametrize("options", [[], ["--property", "owner=us"], ["--merge-schema"]], ids=str)
def test_an_append_keeps_user_defined_types(tmp_path, source, options):
    table = places(tmp_path / "t")
    rows = pa.Table.from_pylist([place(3)], PLACES)
    write(source(rows.append_column("new", [[1]]) if "--merge-schema" in options else rows), table, *APPEND, *options)
    assert by_id(scan(table).select(PLACES.names)) == [place(1), place(2), place(3)]
    written = actions(table.path, "metaData")
    assert len(written) == bool(options)
    for metadata in written:
        assert json.loads(metadata["schemaString"])["fields"][: len(PLACES)] == table.fields


def declared(name, declaration, kind=None):
    """A field that was declared with CHAR or VARCHAR. Only a top-level field has the mark, for all that it holds."""
    return pa.field(name, kind or pa.string(), metadata={"__CHAR_VARCHAR_TYPE_STRING": json.dumps(declaration)})


ID = pa.field("id", pa.int64())
CODES = ["ab", "ab   ", "abcde", "ab\t", " ", "é", None, "ab c"]
CONDITIONS = {
    "c = 'ab'": [0, 1],
    "'ab ' = c": [0, 1],
    "c = 'ab       '": [0, 1],
    "c = ''": [4],
    "c = 'é'": [5],
    "c <=> 'ab'": [0, 1],
    "c <> 'ab'": [2, 3, 4, 5, 7],
    "c > 'ab'": [2, 5, 7],
    "c >= 'ab'": [0, 1, 2, 5, 7],
    "c < 'ab'": [3, 4],
    "c <= 'ab       '": [0, 1, 3, 4],
    "c < 'ab       x'": [0, 1, 3, 4],
    "c IN ('ab', 'abcde   ')": [0, 1, 2],
    "c NOT IN ('ab', '')": [2, 3, 5, 7],
    "c LIKE 'ab'": [],
    "c LIKE '%b'": [],
    "c LIKE 'ab   '": [0, 1],
    "c LIKE 'ab%'": [0, 1, 2, 3, 7],
    "c LIKE '_____'": [0, 1, 2, 3, 4, 5, 7],
    "c ILIKE 'AB   '": [0, 1],
    "startswith(c, 'ab ')": [0, 1, 7],
    "endswith(c, ' ')": [0, 1, 3, 4, 5, 7],
    "contains(c, 'b ')": [0, 1, 7],
    "c = wider": [0, 1],
    "c < wider": [3, 4],
    "c = varying": [],
    "varying = 'ab '": [],
}
# Each puts every row alone behind one kind of pruning.
PRUNING = {
    "partitions": {},
    "files": {},
    "row groups": {"row_group_size": 1, "statistics": None},
    "pages": {"max_rows_per_page": 1, "write_page_index": True, "use_dictionary": False, "statistics": None},
    "dictionary": {"write_statistics": False, "statistics": None},
}


@pytest.fixture(scope="module", params=[*PRUNING, "checkpointed partitions"])
def codes(request, tmp_path_factory):
    schema = [ID, declared("c", "char(5)"), declared("wider", "char(8)"), declared("varying", "varchar(5)")]
    table = Table(tmp_path_factory.mktemp("codes") / "t", schema, partition_by=["c"] * ("partitions" in request.param))
    rows = [{"id": number, "c": code, "wider": "ab", "varying": "ab"} for number, code in enumerate(CODES)]
    for part in [[row] for row in rows] if request.param == "files" else [rows]:
        table.append(part, **PRUNING.get(request.param, {}))
    if "checkpointed" in request.param:
        write_checkpoint(table, "classic")
    return table


def test_char_is_read_padded(codes, tmp_path):
    expected = [
        {"id": number, "c": code and code.ljust(5), "wider": "ab      ", "varying": "ab"}
        for number, code in enumerate(CODES)
    ]
    assert by_id(scan(codes)) == expected
    assert by_id(scan(codes, "--since-version", 0)) == expected
    run("scan", codes, "--output", f"{tmp_path}/out/")
    assert by_id(folder_rows(tmp_path / "out")) == expected


def test_filters_on_char(codes):
    assert {condition: ids(codes, "--where", condition) for condition in CONDITIONS} == CONDITIONS
    assert ids(codes, "--filter", json.dumps({"type": "=", "column": "c", "value": "ab"})) == [0, 1]
    for condition in ("c = 'ab'", "c <> 'ab'", "c < 'ab'", "c LIKE 'ab'"):
        assert int(run("scan", codes, "--where", condition, "--count").text) == len(CONDITIONS[condition]), condition


@pytest.mark.parametrize("stored", ["ab", "ab ", "ab   "])
def test_a_bloom_filter_does_not_hide_a_char(tmp_path, stored, engine):
    table = Table(tmp_path / "t", [ID, declared("c", "char(5)")])
    texts = [f"{number:05}" for number in range(4095)]
    table.append({"id": range(4096), "c": [stored, *texts]}, bloom_filter_options={"c": {"ndv": 4096, "fpp": 0.001}})
    for condition in ("c = 'ab'", "c = 'ab   '", "c IN ('ab', 'aa')"):
        assert ids(table, "--where", condition, *engine) == [0]


def test_a_char_that_is_stored_too_long_is_not_cut(tmp_path):
    table = Table(tmp_path / "t", [ID, declared("c", "char(5)")])
    table.append({"id": [1], "c": ["abcdefg"]})
    assert scan(table, "--where", "c = 'abcdefg'").to_pylist() == [{"id": 1, "c": "abcdefg"}]


TEXT = pa.string()
# A column's declaration, its type, and a value of it that holds some text.
PLACES_FOR_TEXT = {
    "column": ("{}", TEXT, lambda text: text),
    "partition": ("{}", TEXT, lambda text: text),
    "struct": (
        "struct<n:decimal(3,1),t:{}>",
        pa.struct({"n": pa.decimal128(3, 1), "t": TEXT}),
        lambda text: {"n": None, "t": text},
    ),
    "array": ("array<{}>", pa.list_(TEXT), lambda text: [None, text]),
    "key": ("map<{},string>", pa.map_(TEXT, TEXT), lambda text: [(text, "any length ")]),
    "value": ("map<string,{}>", pa.map_(TEXT, TEXT), lambda text: [("any length ", text)]),
    "deep": ("array<struct<t:array<{}>>>", pa.list_(pa.struct({"t": pa.list_(TEXT)})), lambda text: [{"t": [text]}]),
}


def limited_table(path, where, declaration, **options):
    """Gives a table whose column `limited` has that declaration somewhere, and a function from texts to rows."""
    pattern, kind, holding = PLACES_FOR_TEXT[where]
    schema = [ID, declared("limited", pattern.format(declaration), kind)]

    def rows(*texts):
        values = pa.array([*map(holding, texts), None], kind)
        return pa.table({"id": range(len(values)), "limited": values})

    return Table(path, schema, partition_by=["limited"] * (where == "partition"), **options), rows


@pytest.mark.parametrize("where", PLACES_FOR_TEXT)
@pytest.mark.parametrize("mapping", [None, "name"])
def test_char_is_padded_wherever_it_is(tmp_path, where, mapping):
    table, rows = limited_table(tmp_path / "t", where, "char(3)", mapping=mapping)
    table.append(rows("a", "é😀", "abc"))
    assert by_id(scan(table)) == by_id(rows("a  ", "é😀 ", "abc"))


def test_a_char_field_is_padded_when_it_is_selected_or_tested(tmp_path):
    table, rows = limited_table(tmp_path / "t", "struct", "char(3)")
    table.append(rows("a"))
    for condition in ("limited.t = 'a  '", "limited.t LIKE 'a  '"):
        assert scan(table, "--columns", "limited.t", "--where", condition).to_pylist() == [{"limited.t": "a  "}]


@pytest.mark.parametrize("where", PLACES_FOR_TEXT)
@pytest.mark.parametrize("declaration", ["char(3)", "varchar(3)"])
class TestWriting:
    def test_text_that_is_too_long_is_refused(self, tmp_path, source, where, declaration):
        table, rows = limited_table(tmp_path / "t", where, declaration)
        for text, mode in [("abcd", APPEND), ("abc\t", APPEND), (" abc", OVERWRITE), ("abc  d", OVERWRITE)]:
            assert_fails(source(rows("a", text)), table.path, *mode, naming="limited")

    def test_text_is_stored_as_spark_stores_it(self, tmp_path, source, where, declaration, engine):
        table, rows = limited_table(tmp_path / "t", where, declaration)
        write(source(rows("a", "b ", "åä😀", "abc   ", "de    ")), table, *APPEND, *engine)
        short = ["a  ", "b  "] if declaration == "char(3)" else ["a", "b "]
        expected = by_id(rows(*short, "åä😀", "abc", "de "))
        # delta-rs pads nothing, so it shows what is stored.
        assert by_id(delta_rs(table)) == by_id(scan(table)) == expected


def test_the_bounds_of_a_char_are_those_of_the_padded_text(tmp_path, source):
    table, rows = limited_table(tmp_path / "t", "column", "char(3)")
    write(source(rows("a", "b")), table, *APPEND)
    assert delta_rs(table, "limited = 'b  '")["id"].to_pylist() == [1]


def test_limits_go_by_name_and_outlast_a_merged_schema(tmp_path, source):
    table, _ = limited_table(tmp_path / "t", "struct", "varchar(3)")

    def rows(text):
        return source(pa.table({"limited": [{"t": text, "new": "any length"}], "id": [1]}))

    write(rows("abc"), table, *APPEND, "--merge-schema")
    assert_fails(rows("abcd"), table.path, *APPEND, naming="limited")


def micros(time):
    return (datetime.fromisoformat(time) - datetime(1970, 1, 1)) // timedelta(microseconds=1)


# What is stored, as it would read if it were not rebased.
STORED = [
    micros(time)
    for time in [
        "0001-01-05 12:00",
        "1000-03-06 01:00",
        "1582-10-14 12:00",
        "1582-10-15 02:00",
        "1800-01-01 00:00:00.000001",
        "1883-11-18 18:00",
        "1899-12-31 12:00",
        "1899-12-31 23:59:59.999999",
        "1900-01-01 00:00",
        "1920-06-01 00:00",
    ]
]
# The seconds that Spark adds to each, by the zone in the footer.
SHIFTS = {
    "UTC": [172800, -432000, -864000, 0, 0, 0, 0, 0, 0, 0],
    "America/Los_Angeles": [172378, -432422, -864422, -864422, -422, -422, 0, 0, 0, 0],
    "America/Sao_Paulo": [173188, -431612, -863612, -863612, 388, 388, 388, 388, 0, 0],
    "America/St_Johns": [172852, -431948, -863948, -863948, 52, 52, 52, 52, 0, 0],
    "Europe/Amsterdam": [175350, -429450, -861450, 2550, 2550, 2550, 3600, 3600, 0, 0],
    "Europe/Moscow": [174583, -430217, -862217, 1783, 1783, 1783, 1783, 1783, 0, 0],
    "Europe/London": [172875, -431925, -863925, 75, 75, 0, 0, 0, 0, 0],
    "Africa/Cairo": [172491, -432309, -864309, -309, -309, -309, -309, -309, 0, 0],
    "Asia/Kolkata": [171392, -433408, -865408, -1408, -1408, 530, 530, 530, 0, 0],
    "Asia/Tehran": [173056, -431744, -863744, 256, 256, 256, 256, 256, 0, 0],
    "Asia/Hong_Kong": [174198, -430602, -862602, 1398, 1398, 1398, 1398, 1398, 0, 0],
    "Australia/Sydney": [172508, -432292, -864292, -292, -292, -292, 0, 0, 0, 0],
    "Pacific/Apia": [174416, -430384, 1616, 1616, 1616, 1616, 88016, 88016, 0, 0],
    "US/Pacific": [172378, -432422, -864422, -864422, -422, -422, 0, 0, 0, 0],
    "PST": [172378, -432422, -864422, -864422, -422, -422, 0, 0, 0, 0],
    "Etc/GMT+5": [172800, -432000, -864000, -864000, 0, 0, 0, 0, 0, 0],
    "GMT-08:00": [172800, -432000, -864000, -864000, 0, 0, 0, 0, 0, 0],
    "+05:30": [172800, -432000, -864000, 0, 0, 0, 0, 0, 0, 0],
    "Z": [172800, -432000, -864000, 0, 0, 0, 0, 0, 0, 0],
}
LEGACY = {"org.apache.spark.legacyDateTime": "", "org.apache.spark.legacyINT96": ""}
ENCODINGS = pytest.mark.parametrize("int96", [False, True], ids=["micros", "INT96"])


def rebased(zone):
    return [stored + shift * 1_000_000 for stored, shift in zip(STORED, SHIFTS[zone], strict=True)]


def old_times(path, zone, int96=False, nested=False, marks=LEGACY, **options):
    times = pa.array(STORED, TIMESTAMP)
    columns = {"id": range(len(times)), "t": times}
    if nested:
        lists = pa.ListArray.from_arrays(range(len(times) + 1), times)
        columns["t"] = pa.StructArray.from_arrays([times, lists], ["one", "many"])
    rows = pa.table(columns)
    table = Table(path, rows.schema)
    footer = {"org.apache.spark.version": "3.5.1", "org.apache.spark.timeZone": zone} | marks
    table.append(rows, statistics=None, footer=footer, use_deprecated_int96_timestamps=int96, **options)
    return table


def numbers(times):
    return times.cast(pa.int64()).to_pylist()


@ENCODINGS
@pytest.mark.parametrize("zone", SHIFTS)
def test_old_timestamps_are_rebased_in_the_zone_of_the_footer(tmp_path, zone, int96):
    assert numbers(scan(old_times(tmp_path / "t", zone, int96)).sort_by("id")["t"]) == rebased(zone)


@ENCODINGS
def test_old_timestamps_in_nested_values(tmp_path, int96, engine):
    table = old_times(tmp_path / "t", "Asia/Kolkata", int96, nested=True)
    one, many = scan(table, *engine).sort_by("id")["t"].combine_chunks().flatten()
    assert numbers(one) == numbers(many.flatten()) == rebased("Asia/Kolkata")


@ENCODINGS
@pytest.mark.parametrize("zone", ["America/Sao_Paulo", "Africa/Cairo", "Pacific/Apia"])
@pytest.mark.parametrize(
    "layout", [{"row_group_size": 1}, {"max_rows_per_page": 1, "write_page_index": True}], ids=["row groups", "pages"]
)
def test_filters_see_the_rebased_timestamps(tmp_path, zone, int96, layout):
    table, expected = old_times(tmp_path / "t", zone, int96, **layout), rebased(zone)
    for value in (expected[1], expected[4], expected[7]):
        time = datetime(1970, 1, 1) + timedelta(microseconds=value)
        assert ids(table, "--where", f"t = '{time}'") == [expected.index(value)]
        assert ids(table, "--where", f"t >= '{time}'") == [n for n, other in enumerate(expected) if other >= value]


def test_old_timestamps_are_not_copied_as_they_are_stored(tmp_path):
    run("scan", old_times(tmp_path / "t", "Europe/Moscow"), "--output", f"{tmp_path}/out/")
    [part] = (tmp_path / "out").glob("*.parquet")
    assert numbers(pq.read_table(part).sort_by("id")["t"]) == rebased("Europe/Moscow")


@ENCODINGS
def test_a_zone_alone_rebases_nothing(tmp_path, int96):
    assert numbers(scan(old_times(tmp_path / "t", "Europe/Moscow", int96, marks={})).sort_by("id")["t"]) == STORED
