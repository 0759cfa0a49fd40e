"""Table properties, and the writer features that we honour."""

import json
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from sinks.delta.readers import delta_rs
from sinks.delta.tables import (
    APPEND,
    DAYS,
    OVERWRITE,
    actions,
    assert_reads_back,
    assert_refused,
    assert_rows,
    days,
    properties,
    write,
)
from support.cli import scan
from support.delta import Table
from support.schema import TIMESTAMP_NTZ, widened

FEATURES = {
    "appendOnly": {"delta.appendOnly": "true"},
    "changeDataFeed": {"delta.enableChangeDataFeed": "true"},
    "deletionVectors": {"delta.enableDeletionVectors": "true"},
    "inCommitTimestamp": {"delta.enableInCommitTimestamps": "true"},
    "rowTracking": {"delta.enableRowTracking": "true"},
    "typeWidening": {"delta.enableTypeWidening": "true"},
    "v2Checkpoint": {"delta.checkpointPolicy": "v2"},
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_property_turns_its_feature_on(source, out, clickhouse, feature):
    write(source(days(mon=[1])), out, *properties(FEATURES[feature]))
    write(source(days(tue=[2])), out, *APPEND)

    # delta-rs refuses any table with type widening.
    for read in [scan, clickhouse.read, *([] if feature == "typeWidening" else [delta_rs])]:
        assert_rows(read(out), days(mon=[1], tue=[2]))
    assert FEATURES[feature].items() <= actions(out, "metaData", 0)[0]["configuration"].items()
    [protocol] = actions(out, "protocol", 0)
    assert feature in protocol.get("writerFeatures", ["appendOnly"])


def test_a_v2_checkpoint_stands_in_for_earlier_commits(source, out, clickhouse):
    write(source(days(mon=[1])), out, *properties(FEATURES["v2Checkpoint"] | {"delta.checkpointInterval": 1}))
    write(source(days(tue=[2])), out, *APPEND)
    for path in (out / "_delta_log").glob(f"{0:020}.*"):
        path.unlink()
    assert_reads_back(out, days(mon=[1], tue=[2]), clickhouse)


def test_an_append_only_table_is_not_overwritten(source, out):
    write(source(days(mon=[1])), out, *properties(FEATURES["appendOnly"]))
    assert_refused(source(days(tue=[2])), out, *OVERWRITE, naming="appendOnly")


def test_delta_rs_reads_our_overwrites_from_the_change_feed(source, out):
    write(source(days(mon=[1])), out, *properties(FEATURES["changeDataFeed"]))
    write(source(days(tue=[2])), out, *OVERWRITE)
    changes = pa.table(DeltaTable(out).load_cdf(1).read_all()).select(["id", "_change_type"])
    assert sorted(tuple(row.values()) for row in changes.to_pylist()) == [(1, "delete"), (2, "insert")]
    assert_refused(source(days(tue=[2])), out, "--replace-where", "id = 2", naming="REPLACE WHERE")


def test_delta_rs_reads_our_appends_from_the_change_feed(source, out):
    write(source(days(mon=[1])), out, *properties(FEATURES["changeDataFeed"]))
    write(source(days(tue=[2])), out, *APPEND)
    changes = pa.table(DeltaTable(out).load_cdf(0).read_all()).select(["id", "_change_type", "_commit_version"])
    assert sorted(tuple(row.values()) for row in changes.to_pylist()) == [(1, "insert", 0), (2, "insert", 1)]


def test_in_commit_timestamps_come_first_and_rise_even_if_the_clock_is_behind(source, out):
    write(source(days(mon=[1])), out, *properties(FEATURES["inCommitTimestamp"]))
    first = out / f"_delta_log/{0:020}.json"
    written, ahead = actions(out, "commitInfo")[0]["inCommitTimestamp"], int(time.time() + 3600) * 1000
    first.write_text(first.read_text().replace(str(written), str(ahead)))
    first.with_suffix(".crc").unlink(missing_ok=True)

    write(source(days(tue=[2])), out, *APPEND)
    line = (out / f"_delta_log/{1:020}.json").read_text().splitlines()[0]
    assert json.loads(line)["commitInfo"]["inCommitTimestamp"] == ahead + 1


def test_row_ids_are_never_reused(source, out, clickhouse):
    table = source(days(mon=[1, 2], tue=[3, 4, 5]))
    write(table, out, "--partition-by", "day", *properties(FEATURES["rowTracking"]))
    write(table, out, *APPEND)
    write(table, out, *OVERWRITE)
    taken = []
    for version in range(3):
        for add in actions(out, "add", version):
            assert add["defaultRowCommitVersion"] == version
            taken += range(add["baseRowId"], add["baseRowId"] + json.loads(add["stats"])["numRecords"])
        [domain] = actions(out, "domainMetadata", version)
        assert json.loads(domain["configuration"])["rowIdHighWaterMark"] == max(taken)
    assert sorted(taken) == list(range(15))
    assert_reads_back(out, days(mon=[1, 2], tue=[3, 4, 5]), clickhouse)


def test_an_overwrite_removes_files_with_their_deletion_vectors(source, out):
    table = Table(out, DAYS, partition_by=["day"], features=["deletionVectors"])
    monday, tuesday = table.append(days(mon=[1, 2], tue=[3, 4]))
    vector = table.delete(monday, [0])["deletionVector"]
    table.delete(tuesday, [0])
    write(source(days(mon=[5])), out, "--replace-where", "day = 'mon'")

    assert [remove["deletionVector"] for remove in actions(out, "remove")] == [vector]
    assert_reads_back(out, days(mon=[5], tue=[4]))


def test_a_widened_column_keeps_its_history(source, out):
    table = Table(out, {"id": pa.int32()}, features=["typeWidening"])
    table.append({"id": [1]})
    table.alter([widened("id", pa.int32(), pa.int64())])
    write(source(days(mon=[2**40])), out, *APPEND, "--merge-schema")
    assert_rows(scan(out), pa.table({"id": [1, 2**40], "day": [None, "mon"]}))
    assert "delta.typeChanges" in actions(out, "metaData")[0]["schemaString"]


def test_another_writers_domain_and_transaction_survive_our_checkpoint(source, out):
    table = Table(out, DAYS, properties={"delta.checkpointInterval": "2"})
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["domainMetadata", "invariants"]}
    domain = {"domain": "theirs", "configuration": "{}", "removed": False}
    table.commit({"protocol": protocol}, {"domainMetadata": domain}, {"txn": {"appId": "stream", "version": 7}})
    write(source(days(mon=[1])), out, *APPEND)

    checkpoint = pq.read_table(table.log / f"{2:020}.checkpoint.parquet")
    assert checkpoint["domainMetadata"].drop_null().to_pylist() == [domain]
    assert DeltaTable(out).transaction_version("stream") == 7


def test_a_new_column_never_needs_a_feature_that_the_table_lacks(source, out):
    write(source(days(mon=[1])), out)
    rows = pa.table({"id": [2], "wall": pa.array([0], TIMESTAMP_NTZ)})
    assert_refused(source(rows), out, *APPEND, "--merge-schema", naming="timestampNtz")


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("30 days", "interval 30 days"),
        ("INTERVAL 2 Weeks", "interval 2 weeks"),
        ("interval 1 day 12 hours", "interval 36 hours"),
    ],
)
def test_retention_is_stored_as_every_reader_understands_it(source, out, given, stored):
    write(source(days(mon=[1])), out, *properties({"delta.logRetentionDuration": given}))
    assert DeltaTable(out).metadata().configuration == {"delta.logRetentionDuration": stored}


def test_properties_of_an_existing_table_change_in_the_same_commit(source, out):
    write(source(days(mon=[1])), out, *properties({"owner": "a=b", "team": "x"}))
    changes = {"team": "y", "delta.deletedFileRetentionDuration": "interval 3 days"}
    write(source(days(tue=[2])), out, *APPEND, *properties(changes))
    table = DeltaTable(out)
    assert (table.version(), table.metadata().configuration) == (1, {"owner": "a=b"} | changes)
    assert_rows(delta_rs(out), days(mon=[1], tue=[2]))
