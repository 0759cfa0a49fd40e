"""What is legal in a spec, but has no effect or not the one that was meant."""

from datetime import UTC, date, datetime

import pyarrow as pa

from druid.specs import daily_counts, ingest, task
from support.delta import Table

UNFLOORED = {"granularitySpec": None, "dimensionsSpec": {}, "metricsSpec": []}


def only_warning(outcome):
    [warning] = outcome.report["warnings"]
    assert outcome.stderr.count(warning) == 1
    return warning


def test_a_sound_spec_gets_none(sales, engine):
    assert ingest(task(sales), *engine).report["warnings"] == []


def test_an_unknown_key_gets_the_nearest_known_one(sales, engine):
    outcome = ingest(task(sales, granularitySpec={"queryGranularity": "day", "rolup": False}), *engine)
    warning = only_warning(outcome)
    assert all(part in warning for part in ["$.spec.dataSchema.granularitySpec", '"rolup"', '"rollup"'])
    assert outcome.rows == daily_counts()


def test_segment_only_fields_are_named_once(sales, engine):
    dimensions = [{"name": name, "createBitmapIndex": False} for name in ("shop", "till")]
    tuning = {"partitionsSpec": {"type": "hashed"}, "maxRowsInMemory": 1, "indexSpec": {}}
    spec = task(sales, dimensionsSpec={"dimensions": dimensions}, tuning=tuning, io={"dropExisting": True})
    warning = only_warning(ingest(spec, *engine))
    assert "ignored" in warning
    assert [warning.count(name) for name in [*tuning, "createBitmapIndex", "dropExisting"]] == [1] * 5


def test_a_column_that_the_table_lacks_reads_as_null(sales):
    outcome = ingest(task(sales, dimensionsSpec={"dimensions": ["shpo"]}))
    assert '"shpo"' in only_warning(outcome)
    assert '"shop"' in only_warning(outcome)
    assert outcome.rows == daily_counts(shops=[None], rows=10)


def test_a_date_under_auto_lands_in_1970(tmp_path, engine):
    table = Table(tmp_path / "table", {"at": pa.date32()})
    table.append({"at": [date(2025, 5, 1)]})
    outcome = ingest(task(table, **UNFLOORED), *engine)
    assert "posix" in only_warning(outcome)
    assert outcome.rows == [(datetime(1970, 1, 21, 5, 0, 57, 600_000, UTC),)]

    outcome = ingest(task(table, timestampSpec={"column": "at", "format": "posix"}, **UNFLOORED), *engine)
    assert (outcome.rows, outcome.report["warnings"]) == ([(datetime(2025, 5, 1, tzinfo=UTC),)], [])


def test_a_zone_name_after_an_auto_timestamp_is_ignored(tmp_path, engine):
    table = Table(tmp_path / "table", {"at": pa.string()})
    for _ in range(3):
        table.append({"at": ["2025-05-01 08:15:30 PST"]})
    outcome = ingest(task(table, **UNFLOORED), "--split-files", 1, *engine)
    assert "zone" in only_warning(outcome)
    assert outcome.rows == [(datetime(2025, 5, 1, 8, 15, 30, tzinfo=UTC),)]
