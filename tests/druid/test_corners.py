"""Specs that once gave wrong rows, or failed where Druid does not."""

from decimal import Decimal

import pyarrow as pa
import pytest

from druid.specs import MAY, ingest, task, transforms
from support.delta import Table
from support.folders import folder_rows

UNROLLED = {"metricsSpec": [], "granularitySpec": {"rollup": False}}


def table_of(path, **columns):
    rows = pa.table(columns)
    rows = rows.append_column("at", pa.array([MAY] * len(rows), pa.timestamp("us", "UTC")))
    table = Table(path / "table", rows.schema)
    table.append(rows)
    return table


def evaluate(table, expression, kind="auto"):
    dimensions = {"dimensions": [{"type": kind, "name": "result"}]}
    spec = task(table, transformSpec=transforms(result=expression), dimensionsSpec=dimensions, **UNROLLED)
    return sorted(result for _, result in ingest(spec).rows)


def test_wide_whole_decimals_are_longs_in_expressions(tmp_path):
    ids = [12_345_678, 2**53, 2**53 + 1]
    table = table_of(tmp_path, id=pa.array(map(Decimal, ids), pa.decimal128(38, 0)))
    assert evaluate(table, "nvl(id, 0)", "long") == ids
    assert evaluate(table, "concat('c-', id)") == [f"c-{number}" for number in ids]
    assert evaluate(table, "id / 10") == [number // 10 for number in ids]


def test_a_spec_with_an_id_does_not_leave_old_rows_in_silence(tmp_path):
    table, out = table_of(tmp_path, shop=["north"]), tmp_path / "out"
    spec, flags = task(table) | {"id": "nightly"}, ["--output", f"{out}/", "--mode", "overwrite"]
    ingest(spec, *flags)
    table.append([{"at": MAY, "shop": "south"}])
    again = ingest(spec, *flags)
    assert len(folder_rows(out)) == 2 or "nightly" in again.stderr


NONZERO = {"type": "not", "field": {"type": "selector", "dimension": "n", "value": "0"}}
POSITIVE = {"type": "bound", "dimension": "ratio", "lower": "1", "ordering": "numeric"}


@pytest.mark.parametrize(
    ("row_filter", "metric_filter"),
    [
        ({"type": "and", "fields": [NONZERO, POSITIVE]}, {"type": "true"}),
        ({"type": "expression", "expression": "n != 0 && ratio > 0"}, {"type": "true"}),
        (None, NONZERO),
    ],
    ids=["and", "expression", "filtered"],
)
def test_a_transform_is_not_evaluated_for_rows_that_a_guard_excludes(tmp_path, row_filter, metric_filter):
    total = {"type": "longSum", "name": "total", "fieldName": "ratio"}
    spec = task(
        table_of(tmp_path, shop=["north"] * 2, n=[0, 2]),
        transformSpec=transforms(ratio="6 / n") | {"filter": row_filter},
        metricsSpec=[{"type": "filtered", "filter": metric_filter, "aggregator": total}],
    )
    assert ingest(spec).rows == [(MAY, "north", 3)]


@pytest.mark.parametrize(
    ("text", "expression", "expected"),
    [
        ("a.jpg\n", "regexp_like(text, 'jpg$')", 1),
        ("a b", r"regexp_replace(text, '\\h', '_')", "a_b"),
        ("café", r"regexp_replace(text, '\\P{Alpha}', '')", "caf"),
        ("a", "regexp_replace(text, '(.*)', '<$1>')", "<a><>"),
    ],
    ids=["end-before-line-break", "horizontal-space", "negated-class", "empty-match-after-match"],
)
def test_regexes_match_as_in_java(tmp_path, text, expression, expected):
    assert evaluate(table_of(tmp_path, text=[text]), expression) == [expected]


def test_an_empty_interval_takes_nothing_from_its_neighbour(tmp_path):
    intervals = ["2025-05-01T06/2025-05-01T06", "2025-05-01T07/2025-05-01T08"]
    spec = task(table_of(tmp_path, shop=["north"]), granularitySpec={"intervals": intervals})
    assert ingest(spec).rows == [(MAY, "north", 1)]
