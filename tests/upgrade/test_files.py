"""Splits and catalog files that one release wrote, in the hands of the other."""

import pyarrow as pa
import pytest

from sinks.delta.tables import assert_rows
from support.delta import Table
from upgrade.work import ROWS, SCHEMA, SPLITTING, rows_of


def read_each(release, plan):
    """Each split in a process of its own, as another scheduler would."""
    return pa.concat_tables(release.run("read-split", "--format", "arrow", stdin=line).arrow() for line in plan)


@pytest.mark.parametrize("mapping", [None, "name"])
def test_splits_with_partitions_vectors_and_a_filter(releases, tmp_path, mapping):
    planner, reader = releases
    table = Table(tmp_path / "t", SCHEMA, partition_by=["team"], mapping=mapping, features=["deletionVectors"])
    adds = table.append(ROWS[:50])
    table.delete(adds[0], [1, 2])
    table.delete(adds[1], [3], "inline")
    plan = planner.run("plan", table, "--columns", "team,id", "--where", "id >= 3 AND team <> 'C++'", *SPLITTING)
    expected = rows_of(n for n in range(3, 50) if n % 5 != 2 and n not in (5, 10, 16))
    assert_rows(read_each(reader, plan.stdout.splitlines()), expected.select(["team", "id"]))


def test_splits_of_changes(releases, table):
    planner, reader = releases
    table.remove(table.adds[0])
    table.append(rows_of([999]))
    plan = planner.run("plan", table, "--since-version", 1, "--changes").stdout
    found = [(row["id"], row["_change_type"]) for row in reader.run("read-split", stdin=plan).rows()]
    assert sorted(found) == [*((n, "delete") for n in range(20)), (999, "insert")]


def test_shards_from_different_releases_make_the_whole(releases, table):
    shards = [release.scan(table, "--version", 1, "--shard", f"{n}/2") for n, release in enumerate(releases)]
    assert_rows(pa.concat_tables(shard.cast(SCHEMA) for shard in shards), ROWS)


def test_the_catalog_file(releases, table, tmp_path):
    first, second = releases
    catalog = ["--catalog", tmp_path / "catalog.json"]
    first.run("catalog", "add", "sales.Teams", table, *catalog)
    assert_rows(second.scan("sales.teams", *catalog), ROWS)
    second.run("catalog", "add", "again", table, *catalog)
    assert_rows(first.scan("again", *catalog), ROWS)
    for release in releases:
        listed = release.run("catalog", "list", "--json", *catalog).json()
        assert sorted(entry["name"] for entry in listed) == ["again", "sales.Teams"]

    second.run("catalog", "remove", "sales.Teams", *catalog)
    assert [entry["name"] for entry in first.run("catalog", "list", "--json", *catalog).json()] == ["again"]
