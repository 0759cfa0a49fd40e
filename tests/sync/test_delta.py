"""What is particular to a Delta target: where its position is, and its own rules."""

import shutil
import time

from deltalake import DeltaTable

from support.cli import ids, run


def test_a_restored_target_needs_a_resync(source, in_delta):
    source.create()
    in_delta.sync()
    source.sql("DELETE FROM $t WHERE id = 1")
    in_delta.sync()
    DeltaTable(in_delta.path).restore(0)
    assert "--resync" in in_delta.refusal()
    assert in_delta.counts("--resync") == (0, 0, 1)
    assert in_delta.sync()["work"] is None


def test_the_position_outlives_the_log_and_the_expiry_of_transactions(source, in_delta):
    source.create()
    in_delta.sync()
    short = "'interval 1 millisecond'"
    properties = f"delta.logRetentionDuration = {short}, delta.setTransactionRetentionDuration = {short}"
    in_delta.sql(f"ALTER TABLE $t SET TBLPROPERTIES ({properties}, delta.checkpointInterval = 1)")
    time.sleep(0.01)
    in_delta.sql("COMMENT ON TABLE $t IS 'a'; COMMENT ON TABLE $t IS 'b'")
    assert not (in_delta.path / f"_delta_log/{0:020}.json").exists()
    source.sql("DELETE FROM $t WHERE id = 1")
    assert in_delta.sync()["work"] == "changes"


def test_an_existing_table_keeps_its_rules_and_its_own_columns(source, in_delta):
    source.create()
    in_delta.sql(
        """CREATE TABLE $t (v STRING, own INT, number BIGINT GENERATED ALWAYS AS IDENTITY, id DECIMAL(20, 0))
           PARTITIONED BY (v) TBLPROPERTIES (delta.enableDeletionVectors = true, delta.enableChangeDataFeed = true);
           ALTER TABLE $t ADD CONSTRAINT low CHECK (id < 100)"""
    )
    in_delta.sync()
    source.sql("UPDATE $t SET v = 'x' WHERE id < 2; INSERT INTO $t VALUES (10, 'y')")
    assert in_delta.counts() == (1, 2, 0)
    assert in_delta.sql("SELECT count(DISTINCT number) AS n FROM $t") == [{"n": 11}]
    in_delta.verify()
    source.sql("INSERT INTO $t VALUES (100, 'z')")
    assert "low" in in_delta.refusal()


def test_a_resync_mends_null_and_repeated_keys(source, in_delta):
    source.create()
    in_delta.sync()
    for planted in ["(1, 'v1')", "(1, 'a'), (1, 'b')", "(NULL, 'a')"]:
        in_delta.sql(f"INSERT INTO $t VALUES {planted}")
        assert in_delta.verify(code=3)["extra"] == planted.count("(")
        in_delta.sync("--resync")
        in_delta.assert_equals_source()


def test_a_target_by_name_and_one_that_is_the_source(source, tmp_path):
    source.create(3)
    catalog = ["--catalog", tmp_path / "catalog.json"]
    run("sql", f"CREATE DATABASE db LOCATION '{tmp_path}/db'", *catalog)
    run("sync", source.path, "--to", "db.copy", *catalog)
    assert ids("db.copy", *catalog) == [0, 1, 2]
    assert "one table" in run("sync", source.path, "--to", source.path, "--resync", code=2).stderr


def test_a_star_means_the_same_in_changes_as_in_a_snapshot(source, in_delta):
    source.create()
    definition = ["--select", "id, to_json(struct(*)) AS whole", "--where", "hash(*) % 2 = 0"]
    in_delta.sync(*definition)
    source.sql("INSERT INTO $t SELECT id, 'new' FROM range(10, 30); DELETE FROM $t WHERE id < 5")
    assert in_delta.sync(*definition)["work"] == "changes"
    in_delta.assert_equals_source(*definition)


def test_a_source_that_was_given_another_history_needs_a_resync(source, in_delta, tmp_path):
    source.create()
    shutil.copytree(source.path, tmp_path / "backup")
    source.sql("DELETE FROM $t WHERE id = 1")
    in_delta.sync()
    shutil.rmtree(source.path)
    (tmp_path / "backup").rename(source.path)
    for key in (2, 3):
        source.sql(f"DELETE FROM $t WHERE id = {key}")
        assert "--resync" in in_delta.refusal()


def test_an_empty_partition_value_does_not_fit(source, in_delta):
    source.create()
    in_delta.sql("CREATE TABLE $t (id BIGINT, v STRING) PARTITIONED BY (v)")
    for _ in ("load", "changes"):
        source.sql("UPDATE $t SET v = '' WHERE id = 7")
        assert '"v" of the row {"id":7}' in in_delta.refusal()
        source.sql("UPDATE $t SET v = 'full' WHERE id = 7")
        in_delta.sync()
