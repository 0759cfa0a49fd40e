"""Which version, files and columns a spec reads."""

from datetime import timedelta

import pytest

from druid.specs import MAY, counters, daily_counts, ingest, sales_table, task, transforms
from support.damage import damage_chunk

NORTH = {"type": "selector", "dimension": "shop", "value": "north"}
SECOND_DAY = {"queryGranularity": "day", "intervals": ["2025-05-02T02:00/2025-05-02T03:00"]}


def test_the_snapshot_version(sales, engine):
    outcome = ingest(task(sales, source={"snapshotVersion": 1}), *engine)
    assert (outcome.rows, outcome.report["version"]) == (daily_counts(days=[0]), 1)


def test_the_delta_filter_is_exact_and_its_rejects_are_uncounted(sales, engine):
    tests = [(">", "till", 0), ("<", "till", "4"), ("=", "shop", "north")]
    both = {"type": "and", "filters": [{"type": op, "column": name, "value": value} for op, name, value in tests]}
    outcome = ingest(task(sales, source={"filter": both}), *engine)
    assert (outcome.rows, outcome.report["counters"]) == (daily_counts(shops=["north"], rows=3), counters(processed=9))


def test_filter_options_hold_as_well(sales):
    spec = task(sales, source={"filter": {"type": ">", "column": "till", "value": "0"}})
    flags = ["--where", "till < 4", "--filter", '{"type": "=", "column": "shop", "value": "south"}']
    assert ingest(spec, *flags).rows == daily_counts(shops=["south"], rows=3)


def test_a_bare_input_source_is_a_plain_scan(sales, engine):
    outcome = ingest({"type": "delta", "tablePath": str(sales), "snapshotVersion": 1}, *engine)
    assert (outcome.table.column_names, outcome.table.num_rows) == (sales.schema.names, 10)


def test_a_relative_table_path_starts_at_the_working_directory(sales, engine):
    assert ingest(task(sales.path.name), *engine, cwd=sales.path.parent).rows == daily_counts()


def test_a_column_that_the_spec_does_not_need_is_not_read(tmp_path):
    table = sales_table(tmp_path / "table")
    [add] = table.append([{"at": MAY, "shop": "west", "till": 1, "note": "x" * 100}])
    damage_chunk(table.file_path(add), row_group=0, column=2)
    assert len(ingest(task(table)).rows) == 7
    assert len(ingest(task(table, dimensionsSpec={"dimensionExclusions": ["note", "till"]})).rows) == 7
    ingest(task(table, dimensionsSpec={}), code=1)


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ({"transformSpec": {"filter": NORTH}}, daily_counts(shops=["north"])),
        ({"transformSpec": {"filter": {"type": "not", "field": NORTH}}}, daily_counts(shops=["south"])),
        ({"granularitySpec": SECOND_DAY}, daily_counts(days=[1])),
        (
            {"transformSpec": {"filter": {"type": "interval", "dimension": "__time", "intervals": ["2025-05-02/P2D"]}}},
            daily_counts(days=[1, 2]),
        ),
    ],
)
def test_pruned_files_are_in_no_counter(sales, engine, change, rows):
    outcome = ingest(task(sales, **change), *engine)
    assert outcome.rows == rows
    assert (outcome.report["files"], outcome.report["counters"]) == (len(rows), counters(processed=5 * len(rows)))


def test_a_file_that_is_read_has_all_its_rows_counted(sales):
    kept = {"type": "range", "column": "till", "matchValueType": "LONG", "lower": 3}
    outcome = ingest(task(sales, transformSpec={"filter": kept}))
    assert outcome.report["counters"] == counters(processed=12, thrown_away=18)


def test_a_transform_that_replaces_the_column_prevents_pruning(sales):
    outcome = ingest(task(sales, transformSpec=transforms(shop="if(till == 0, 'north', 'x')") | {"filter": NORTH}))
    assert outcome.rows == daily_counts(shops=["north"], rows=2)


def test_a_transform_of_the_time_prevents_pruning(sales):
    later = transforms(__time="__time + (3 - timestamp_extract(__time, 'DAY') - 1) * 86400000")
    outcome = ingest(task(sales, transformSpec=later, granularitySpec=SECOND_DAY))
    assert outcome.rows == daily_counts(days=[1], rows=15)


def test_a_file_of_null_times_is_read_if_the_missing_value_is_wanted(tmp_path):
    table = sales_table(tmp_path / "table")
    table.append([{"shop": "west"}])
    timestamp = {"column": "at", "missingValue": "2025-05-02"}
    outcome = ingest(task(table, timestampSpec=timestamp, granularitySpec=SECOND_DAY))
    assert outcome.rows == [*daily_counts(days=[1]), (MAY + timedelta(days=1), "west", 1)]
