"""Files whose physical types are not the table's."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from support import variants
from support.cli import ids, run, scan
from support.delta import Table
from support.schema import TIMESTAMP, TIMESTAMP_NTZ, VARIANT, widened


def column(table, name, *flags):
    rows = scan(table, *flags).to_pylist()
    return [row[name] for row in sorted(rows, key=lambda row: row["id"])]


WIDENINGS = [
    (pa.int8(), -128, pa.int16(), -128, 30_000),
    (pa.int16(), 7, pa.int64(), 7, 2**40),
    (pa.int32(), 2**31 - 1, pa.float64(), 2.0**31 - 1, 1e10),
    (pa.float32(), 0.1, pa.float64(), 0.10000000149011612, 0.5),
    (pa.date32(), date(1500, 1, 2), TIMESTAMP_NTZ, datetime(1500, 1, 2), datetime(1500, 1, 2, 0, 0, 1)),
    (pa.decimal128(4, 2), Decimal("12.34"), pa.decimal128(20, 4), Decimal("12.3400"), Decimal("12.3401")),
    (pa.int32(), 5, pa.decimal128(12, 2), Decimal("5.00"), Decimal("5.01")),
    (pa.int64(), 2**63 - 1, pa.decimal128(21, 1), Decimal(2**63 - 1), Decimal(2**63)),
]


@pytest.mark.parametrize(("narrow", "stored", "wide", "old", "larger"), WIDENINGS, ids=str)
def test_widened_columns_are_cast_and_filtered_in_the_new_type(tmp_path, narrow, stored, wide, old, larger):
    table = Table(tmp_path / "t", {"id": pa.int64(), "v": narrow})
    table.append({"id": [1, 2], "v": [stored, None]}, write_page_index=True)
    table.alter([("id", pa.int64()), widened("v", narrow, wide)], table.protocol(["typeWidening", "timestampNtz"]))
    table.append({"id": [3], "v": [larger]})

    assert scan(table)["v"].type == wide
    assert column(table, "v") == [old, None, larger]
    assert ids(table, "--where", f"v = '{old}'") == [1]
    assert ids(table, "--where", f"v < '{larger}'") == [1]
    assert ids(table, "--where", f"v > '{old}'") == [3]


def test_widening_reaches_into_structs_lists_and_maps(tmp_path):
    def nested(kind):
        return pa.struct({"list": pa.list_(pa.struct({"x": kind})), "map": pa.map_(kind, kind)})

    table = Table(tmp_path / "t", {"id": pa.int64(), "s": nested(pa.int8())}, features=["typeWidening"])
    values = [{"list": [{"x": n}, None], "map": [(n, -n)]} for n in (100, 2**40)]
    table.append([{"id": 1, "s": values[0]}])
    table.alter({"id": pa.int64(), "s": nested(pa.int64())})
    table.append([{"id": 2, "s": values[1]}])
    assert column(table, "s") == values


def test_int96_timestamps_beyond_the_range_of_nanoseconds(tmp_path):
    moments = [datetime(year, 6, 1, 1, 2, 3, 456789, UTC) for year in (1600, 1969, 2024, 9999)]
    table = Table(tmp_path / "t", {"id": pa.int64(), "seen": TIMESTAMP, "all": pa.list_(TIMESTAMP)})
    rows = [{"id": n, "seen": moment, "all": [moment]} for n, moment in enumerate(moments)]
    table.append(rows, use_deprecated_int96_timestamps=True, row_group_size=2)
    assert scan(table).sort_by("id").to_pylist() == rows
    assert ids(table, "--where", "seen < '1700-01-01' OR seen > '2300-01-01'") == [0, 3]


@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_timestamps_of_other_units_become_microseconds(tmp_path, unit):
    moments = [datetime(year, 6, 1, 1, 2, 3, 456000, UTC) for year in (1969, 2024)]
    table = Table(tmp_path / "t", {"id": pa.int64(), "seen": TIMESTAMP})
    table.append(pa.table({"id": [0, 1], "seen": pa.array(moments, pa.timestamp(unit, "UTC"))}), row_group_size=1)
    assert column(table, "seen") == moments
    assert ids(table, "--where", "seen = '2024-06-01 01:02:03.456'") == [1]


def test_an_embedded_arrow_schema_does_not_change_the_output(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64(), "word": pa.string()})
    for n, kind in enumerate([pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]):
        table.append(pa.table({"id": [n], "word": pa.array(["w"], kind)}), store_schema=True, statistics=None)
    assert column(table, "word", "--where", "word = 'w'") == ["w"] * 3


LEGACY_SPARK = {
    "org.apache.spark.version": "3.5.0",
    "org.apache.spark.legacyDateTime": "",
    "org.apache.spark.timeZone": "UTC",
}


@pytest.mark.parametrize(
    ("footer", "first_day"), [(LEGACY_SPARK, 1), ({"org.apache.spark.version": "3.5.0"}, 6)], ids=["julian", "modern"]
)
def test_dates_in_the_julian_calendar_are_read_as_they_were_written(tmp_path, footer, first_day):
    # The day that the Julian calendar calls 1 January 1000 is the Gregorian 6 January.
    stored = [
        datetime(1000, 1, 6, 12, tzinfo=UTC),
        datetime(1582, 10, 15, tzinfo=UTC),
        datetime(2024, 1, 1, tzinfo=UTC),
    ]
    table = Table(tmp_path / "t", {"id": pa.int64(), "born": pa.date32(), "seen": TIMESTAMP})
    rows = [{"id": n, "born": moment.date(), "seen": moment} for n, moment in enumerate(stored)]
    table.append(rows, footer=footer, statistics=None, row_group_size=1, write_page_index=True)

    expected = [stored[0].replace(day=first_day), *stored[1:]]
    assert column(table, "seen") == expected
    assert column(table, "born") == [moment.date() for moment in expected]
    assert ids(table, "--where", f"born = '1000-01-0{first_day}'") == [0]
    assert ids(table, "--where", f"seen = '1000-01-0{first_day} 12:00:00'") == [0]


def test_a_shredded_variant_is_put_together_again(tmp_path):
    names = ["a", "b"]
    field = pa.struct({"value": pa.binary(), "typed_value": pa.int64()})
    shredded = pa.struct(
        [VARIANT.field("metadata"), ("value", pa.binary()), ("typed_value", pa.struct([pa.field("a", field, False)]))]
    )
    stored = [
        {"typed_value": {"a": {"typed_value": 1}}},
        {"typed_value": {"a": {"typed_value": 2}}, "value": variants.value({"b": "rest"}, names)},
        {"typed_value": {"a": {"value": variants.value("no number")}}},
        {"typed_value": {"a": {}}},
        {"value": variants.value([True])},
    ]
    documents = [document | {"metadata": variants.metadata(*names)} for document in stored] + [None]
    table = Table(tmp_path / "t", {"id": pa.int64(), "doc": VARIANT}, features=["variantShredding"])
    table.append(pa.table({"id": range(6), "doc": pa.array(documents, shredded)}), statistics=None)

    found = {row["id"]: row["doc"] for row in run("scan", table).rows()}
    assert found == dict(enumerate([{"a": 1}, {"a": 2, "b": "rest"}, {"a": "no number"}, {}, [True], None]))
