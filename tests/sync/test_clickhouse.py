"""What is particular to ClickHouse: its limits, and the tables that fit."""

import pytest

from support.cli import run
from sync.targets import ENV
from sync.test_rules import MAPPED


@pytest.mark.parametrize("value", ["DATE'1899-12-31'", "DATE'2300-01-01'", "TIMESTAMP'2300-01-01 00:00:00'"])
def test_a_time_outside_its_range_is_named_before_anything_is_written(source, in_clickhouse, value):
    source.sql(f"CREATE TABLE $t AS SELECT 7 AS id, {value} AS odd")
    assert '"odd" of the row {"id":7}' in in_clickhouse.refusal()
    assert in_clickhouse.sql(f"SHOW TABLES FROM {in_clickhouse.database}") == ""


def test_it_needs_a_key_and_the_password(source, in_clickhouse):
    source.create()
    assert "--key" in in_clickhouse.refusal(key=None, code=2)
    message = run(*in_clickhouse.command(), env={"CLICKHOUSE_PASSWORD": "s3cret"}, code=1).stderr
    assert "CLICKHOUSE_PASSWORD" in message
    assert "s3cret" not in message


def test_an_existing_table_is_used_if_it_fits(source, in_clickhouse):
    source.sql(f"CREATE TABLE $t TBLPROPERTIES ({MAPPED}) AS SELECT int(id) AS id, 'a' AS v FROM range(5)")
    columns = (
        "(id Int64, v LowCardinality(String), own UInt8 DEFAULT 3, ver UInt64, gone UInt8, INDEX by_v v TYPE set(9))"
    )
    for engine in [
        "MergeTree ORDER BY id",
        "ReplacingMergeTree(ver) ORDER BY id",
        "ReplacingMergeTree(ver, gone) ORDER BY (id, v)",
        "ReplacingMergeTree(ver, gone) ORDER BY abs(id)",
        "ReplacingMergeTree(ver, gone) ORDER BY (id, ver)",
    ]:
        in_clickhouse.sql(f"CREATE OR REPLACE TABLE $t {columns} ENGINE = {engine}")
        assert "--into" in in_clickhouse.refusal(code=2)
    in_clickhouse.sql(f"CREATE OR REPLACE TABLE $t {columns} ENGINE = ReplacingMergeTree(ver, gone) ORDER BY id")
    in_clickhouse.sync()
    source.sql("DELETE FROM $t WHERE id > 0")
    in_clickhouse.sync()
    assert in_clickhouse.query("SELECT id, v, own FROM $t") == [[0, "a", 3]]
    source.sql("UPDATE $t SET v = NULL")
    assert '"v" of the row {"id":0}' in in_clickhouse.refusal()
    source.sql("ALTER TABLE $t RENAME COLUMN id TO ident")
    assert "cannot change" in in_clickhouse.refusal(code=2)


def test_a_batch_whose_insert_is_refused_stays_pending(source, in_clickhouse):
    source.create()
    in_clickhouse.sync()
    in_clickhouse.sql("ALTER TABLE $t ADD CONSTRAINT low CHECK id < 100")
    source.sql("INSERT INTO $t VALUES (100, 'high')")
    assert "low" in in_clickhouse.refusal()
    assert "being written" in run("verify", source.path, *in_clickhouse.where, env=ENV, code=75).stderr
    in_clickhouse.sql("ALTER TABLE $t DROP CONSTRAINT low")
    source.sql("UPDATE $t SET v = 'higher' WHERE id = 100")
    assert in_clickhouse.counts() == (1, 1, 0)
    in_clickhouse.assert_equals_source()


def test_a_table_without_a_uuid_does_not_inherit_a_position(source, in_clickhouse):
    source.create()
    in_clickhouse.sql(f"DROP DATABASE {in_clickhouse.database}")
    in_clickhouse.sql(f"CREATE DATABASE {in_clickhouse.database} ENGINE = Memory")
    for _ in range(2):
        assert in_clickhouse.counts() == (10, 0, 0)
        in_clickhouse.drop()
