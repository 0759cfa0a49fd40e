"""Schemas that change inside a range, or between two runs on a state."""

import pyarrow as pa
import pytest

from client.incremental.copies import Copy
from client.incremental.rows import events, read_changes
from client.incremental.tables import rewrite
from support.cli import ids, run, scan
from support.delta import Table
from support.schema import widened

COLUMNS = {"id": pa.int64(), "stock": pa.int32()}


def drop(table):
    table.alter({"id": pa.int64()})


def rename(table):
    table.mapping.ids[("count",)] = table.mapping.ids.pop(("stock",))
    table.alter({"id": pa.int64(), "count": pa.int32()})


def replace(table):
    """Another column takes the name."""
    del table.mapping.ids[("stock",)]
    table.alter(COLUMNS)


def retype(table):
    table.alter(COLUMNS | {"stock": pa.string()})


def repartition(table):
    table.partition_by = ["stock"]
    table.alter(COLUMNS)


@pytest.fixture
def table(tmp_path):
    table = Table(tmp_path / "t", COLUMNS, mapping="name", features=["typeWidening"])
    table.first = table.append({"id": [1], "stock": [10]})
    table.append({"id": [2], "stock": [20]})
    return table


def test_added_columns_and_wider_types(table, engine):
    table.alter([("id", pa.int64()), widened("stock", pa.int32(), pa.int64()), ("note", pa.string())])
    table.append({"id": [3], "stock": [2**40], "note": ["new"]})
    assert sorted(scan(table, "--since-version", 1, *engine).to_pylist(), key=repr) == [
        {"id": 2, "stock": 20, "note": None},
        {"id": 3, "stock": 2**40, "note": "new"},
    ]
    assert scan(table, "--since-version", 1, "--version", 2, *engine).to_pylist() == [{"id": 2, "stock": 20}]
    # A copy under the new schema is still a copy.
    version = rewrite(table, table.first, [table.write([{"id": 1, "stock": 10}, {"id": 4}])])
    assert events(read_changes(table, "--since-version", version - 1, *engine)) == [(version, "insert", 4)]


@pytest.mark.parametrize("change", [drop, rename, replace, retype, repartition])
def test_incompatible_changes_stop_a_range(table, change):
    change(table)
    for flags in ([], ["--changes"]):
        refused = run("scan", table, "--since-version", 1, *flags, code=1)
        assert (refused.stdout, "version 3" in refused.stderr) == (b"", True), refused.stderr
    assert ids(table, "--since-version", 1, "--version", 2) == [2]
    assert ids(table, "--since-version", 3) == []


@pytest.mark.parametrize("change", [drop, rename, retype])
def test_columns_that_are_not_read_may_change(table, change):
    change(table)
    assert ids(table, "--since-version", 1, "--columns", "id") == [2]


def test_a_filter_reads_its_columns(table):
    replace(table)
    run("scan", table, "--since-version", 1, "--columns", "id", "--where", "stock IS NULL", code=1)


def test_a_state_stops_at_an_incompatible_change_until_it_is_moved(table, tmp_path):
    copy = Copy(table, tmp_path)
    copy.run()
    rename(table)
    table.append({"id": [3], "count": [30]})
    message = copy.run(code=1).stderr
    assert "version 3" in message
    assert "state set" in message
    assert copy.status()["version"] == 2

    run("state", "set", copy.state, "--version", 3)
    copy.run()
    assert copy.batches() == [[1, 2], [3]]


def test_a_delta_copy_takes_new_columns_only_when_told_to(table, tmp_path):
    copy = Copy(table, tmp_path, "delta")
    copy.run()
    table.alter(COLUMNS | {"note": pa.string()})
    table.append({"id": [3], "note": ["new"]})
    refused = copy.run(code=None)
    assert (refused.code in (1, 2), "--merge-schema" in refused.stderr) == (True, True), refused.stderr
    copy.run("--merge-schema")
    assert sorted((row["id"], row["note"]) for row in copy.rows()) == [(1, None), (2, None), (3, "new")]


@pytest.mark.parametrize("flags", [["--columns", "id,note"], ["--where", "note IS NULL OR note = 'new'"]], ids=str)
def test_a_divided_range_can_name_a_column_that_is_added_inside_it(table, tmp_path, flags):
    table.alter(COLUMNS | {"note": pa.string()})
    table.append({"id": [3], "note": ["new"]})
    table.append({"id": [4], "note": ["new"]})
    copy = Copy(table, tmp_path)
    copy.run("--since-version", 0, "--max-files-per-trigger", 1, *flags)
    assert sorted((row["id"], row["note"]) for row in copy.rows()) == [(1, None), (2, None), (3, "new"), (4, "new")]
    assert copy.batches()[-1] == [4]
