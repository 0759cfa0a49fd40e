"""Spellings of filters that the random ones do not cover."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from support.cli import ids, run
from support.delta import Table
from support.schema import TIMESTAMP


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Each row has a file of its own, so that pruning decides as much as it can."""
    schema = {
        "id": pa.int64(),
        "ratio": pa.float32(),
        "price": pa.decimal128(6, 2),
        "odd name": pa.string(),
        "due": pa.date32(),
        "seen": TIMESTAMP,
    }
    rows = [
        (0, 0.1, Decimal("1.50"), "C:\\new", date(2024, 1, 31), datetime(2024, 1, 31, 23, 30, tzinfo=UTC)),
        (1, 0.5, Decimal("20.00"), "100%", date(2024, 2, 29), datetime(2024, 2, 1, 0, 30, tzinfo=UTC)),
        (2, 2.0, Decimal("-3.25"), "100 km", date(2025, 1, 1), datetime.now(UTC) - timedelta(days=1)),
        (3, None, None, None, None, None),
    ]
    table = Table(tmp_path_factory.mktemp("filters") / "t", schema)
    for row in rows:
        table.append([dict(zip(schema, row, strict=True))])
    return table


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("TRUE", [0, 1, 2, 3]),
        ("1 = 2", []),
        ("NULL", []),
        ("id = 0 OR id = 1 AND id = 2", [0]),
        ("NOT id = 0 AND id < 2", [1]),
        ("id = (7 - 1) / 3", [2]),
        ("price = 3 * 0.5", [0]),
        ("price < -(1 + 2)", [2]),
        ("price = 2e1", [1]),
        ("id = CAST('2' AS BIGINT)", [2]),
        ("ratio = 0.1", []),
        ("ratio > 0.1", [0, 1, 2]),
        ("ratio = '0.1'", [0]),
        ("ratio = CAST(0.1 AS FLOAT)", [0]),
        ("ratio < id", [1]),
        ("`odd name` = 'C:\\new'", [0]),
        ("\"odd name\" LIKE '100\\%'", [1]),
        ("`ODD NAME` LIKE '100%'", [1, 2]),
        ("due = CAST('2024-02-29' AS DATE)", [1]),
        ("due = DATE '2024-01-31' + INTERVAL '1' MONTH", [1]),
        ("date(seen) = '2024-01-31'", [0]),
        ("seen < '2024-02-01'", [0]),
        ("seen = '2024-02-01T00:30:00+01:00'", [0]),
        ("seen = TIMESTAMP '2024-02-01 00:00:00' + INTERVAL '30' MINUTE", [1]),
        ("seen > now() - INTERVAL '48' HOUR", [2]),
        ("seen > current_timestamp - INTERVAL '1 hour'", []),
        ("seen < current_date + INTERVAL 1 DAY", [0, 1, 2]),
    ],
)
def test_sql(table, condition, expected):
    # The machine's zone must make no difference.
    assert ids(table, "--where", condition, env={"TZ": "Pacific/Auckland"}) == expected


@pytest.mark.parametrize("name", ["some", "any", "all"])
def test_a_column_with_the_name_of_a_quantifier(tmp_path, name):
    table = Table(tmp_path / "t", {"id": pa.int64(), name: pa.int64()})
    table.append({"id": [0, 1, 2, 3], name: [0, 5, 1, None]})
    cases = {
        f"{name} = 5": [1],
        f"5 = {name}": [1],
        f"id = {name.upper()}": [0],
        f"id < {name} OR id > {name}": [1, 2],
        f"id <> {name} AND ({name} > 1)": [1],
        f"NOT {name} IN (0, 1)": [1],
        f"{name} BETWEEN 1 AND 4": [2],
        f"{name} IS NULL": [3],
    }
    assert {condition: ids(table, "--where", condition) for condition in cases} == cases


@pytest.mark.parametrize("quantified", ["ANY(1, 2)", "all(1)", "SOME(ARRAY[1, 2])"])
def test_a_quantifier_is_refused_by_name(table, quantified):
    message = run("scan", table, "--where", f"id = {quantified}", code=2).stderr
    assert f"{quantified.upper()} is not supported" in message.replace('"', "")


def test_a_subquery_is_refused(table):
    assert "is not supported" in run("scan", table, "--where", "id = ANY(SELECT 1)", code=2).stderr


def test_a_druid_value_may_be_a_json_number(table):
    assert ids(table, "--filter", '{"type": ">=", "column": "price", "value": 1.5}') == [0, 1]


def test_both_kinds_of_filter_come_from_files_and_both_hold(table, tmp_path):
    (tmp_path / "where.sql").write_text("id > 0 -- not the first\n")
    (tmp_path / "filter.json").write_text('{"type": "<", "column": "id", "value": "3"}\n')
    assert ids(table, "--where", "@where.sql", "--filter", "@filter.json", cwd=tmp_path) == [1, 2]


MANY = range(2, 5000)
LONG_FILTERS = {
    "in": ("--where", f"id IN ({', '.join(map(str, MANY))})"),
    "or": ("--where", " OR ".join(f"id = {n}" for n in MANY)),
    "druid": (
        "--filter",
        json.dumps({"type": "or", "filters": [{"type": "=", "column": "id", "value": str(n)} for n in MANY]}),
    ),
}


@pytest.mark.parametrize("name", LONG_FILTERS)
def test_a_long_flat_filter_is_not_deep(table, tmp_path, engine, name):
    flag, text = LONG_FILTERS[name]
    (tmp_path / "filter").write_text(text)
    assert ids(table, flag, f"@{tmp_path}/filter", *engine) == [2, 3]
