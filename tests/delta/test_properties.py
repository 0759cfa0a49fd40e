"""A table's properties are read in any letter case, and its intervals in every spelling that Spark takes."""

import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from client.incremental.rows import events, read_changes
from client.incremental.tables import id_table, rewrite
from sinks.delta.tables import APPEND, OVERWRITE, actions, assert_refused, write
from support.checkpoints import write_checkpoint
from support.cli import ids, run, scan
from support.delta import FIRST_COMMIT_MS, Table, removal
from support.stores.bucket import flags

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
TOMBSTONES, TRANSACTIONS = "delta.deletedFileRetentionDuration", "delta.setTransactionRetentionDuration"
# Each is how a key, and how a value, is spelt.
CASES = pytest.mark.parametrize(
    "case",
    [(str, str), (str, str.title), (str, str.upper), (str.lower, str), (str.upper, str.upper)],
    ids=["usual", "Value", "VALUE", "key", "KEY and VALUE"],
)

# Spark 4.3's parser gives 30 days for each, to within a second.
THIRTY_DAYS = [
    "interval 30 days",
    "30 days",
    "INTERVAL 30 DAYS",
    "  interval   30   day ",
    "030\tdays",
    "4 weeks 2 days",
    "interval 1 week\n552 hours",
    "15 days 15 days",
    "+30 days",
    "+ 30 days",
    "interval 31 days -24 hours",
    "31 days - 1 day",
    "-1 day 31 days",
    "0 months 30 days",
    "1 year -12 months 30 days",
    "43200 minutes",
    "interval 2592000.5 seconds",
    "30 days .5 seconds",
    "30 days 1. seconds",
    "30 days 0.123456789 seconds",
    "2592000000 milliseconds",
    "2592000000000 microseconds",
]
# Spark cannot parse these, or Delta refuses them for having months or for being negative.
NOT_UNDERSTOOD = [
    "",
    "interval",
    "30",
    "30 d",
    "30days",
    "1.5 days",
    "1e3 hours",
    "interval 30 days or so",
    "interval 1 month",
    "interval -30 days",
    "interval 99999999999999999999 weeks",
]


def by_id(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["id"] or 0)


def in_case(properties, case):
    key_case, value_case = case
    return {key_case(key): value_case(value) for key, value in properties.items()}


def with_writer_features(table, *features, **info):
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": list(features)}
    table.version = -1
    table.commit({"protocol": protocol}, table.metadata(), **info)
    return table


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return id_table(tmp_path_factory.mktemp("source") / "t", [7])


def mapped_table(path, mode, case, features=()):
    schema = {"id": pa.int64(), "s": pa.struct({"x": pa.int64()}), "day": pa.string()}
    table = Table(path, schema, partition_by=["day"], mapping=mode, features=features)
    metadata = table.metadata()["metaData"]
    table.version = -1
    changed = metadata | {"configuration": in_case(metadata["configuration"], case)}
    table.commit(table.protocol(features), {"metaData": changed})
    table.rows = [{"id": 1, "s": {"x": 10}, "day": "mon"}, {"id": 2, "s": {"x": 20}, "day": "tue"}]
    table.append(table.rows)
    return table


@CASES
@pytest.mark.parametrize("mode", ["name", "id"])
@pytest.mark.parametrize("layout", [None, "classic", "v2 json"])
def test_column_mapping(tmp_path, mode, case, layout):
    table = mapped_table(tmp_path / "t", mode, case, ["v2Checkpoint"] if layout == "v2 json" else [])
    if layout:
        write_checkpoint(table, layout)
        table.commit_path(0).unlink()
    else:
        assert by_id(scan(table, "--since-version", 0)) == table.rows
    assert by_id(scan(table)) == table.rows
    assert ids(table, "--where", "day = 'tue' AND s.x = 20") == [2]


def test_column_mapping_in_s3(tmp_path, s3):
    table = mapped_table(tmp_path / "t", "name", (str, str.title))
    assert ids(s3.upload(table), *flags("--storage-option", s3.options())) == [1, 2]


@CASES
def test_a_mapped_table_gets_no_manifest(tmp_path, case):
    assert "mapping" in run("manifest", mapped_table(tmp_path / "t", "name", case), code=None).stderr.lower()


def test_an_unknown_mapping_mode_is_refused_by_name(tmp_path):
    table = mapped_table(tmp_path / "t", "name", (str, lambda value: value.replace("name", "position")))
    assert "columnMapping.mode" in run("scan", table, code=1).stderr


@CASES
def test_in_commit_timestamps(tmp_path, source, case):
    table = id_table(tmp_path / "t", properties=in_case({"delta.enableInCommitTimestamps": "true"}, case))
    with_writer_features(table, "inCommitTimestamp", inCommitTimestamp=FIRST_COMMIT_MS + DAY_MS)
    for n in (1, 2):
        table.add(table.write({"id": [n]}), inCommitTimestamp=FIRST_COMMIT_MS + (n + 1) * DAY_MS)

    # The log files' own times are all on the first of January.
    assert ids(table, "--timestamp", "2024-01-03 12:00") == [1]
    assert ids(table, "--since-timestamp", "2024-01-03 12:00") == [2]
    assert run("history", table, "--json").json()[0]["timestamp"].startswith("2024-01-04")
    assert [row["_commit_timestamp"].day for row in read_changes(table, "--since-version", 1)] == [4]
    write(source, table, *APPEND)
    assert actions(table.path, "commitInfo")[0]["inCommitTimestamp"] > FIRST_COMMIT_MS + 3 * DAY_MS


@CASES
def test_append_only_forbids_an_overwrite(tmp_path, source, case):
    key, feature = "delta.appendOnly", "appendOnly"
    on, off = (
        with_writer_features(id_table(tmp_path / value, properties=in_case({key: value}, case)), feature)
        for value in ("true", "false")
    )
    for table in (on, off):
        write(source, table, *APPEND)
    assert_refused(source, on.path, *OVERWRITE, naming=feature[1:])
    write(source, off, *OVERWRITE)


@CASES
def test_copied_rows_do_not_cancel_while_the_feed_is_on(tmp_path, case):
    table = id_table(tmp_path / "t", [1], properties=in_case({"delta.enableChangeDataFeed": "true"}, case))
    rewrite(table, table.adds, [table.write({"id": [1]})])
    assert events(read_changes(table, "--since-version", 1)) == [(2, "delete", 1), (2, "insert", 1)]


@CASES
def test_what_follows_a_commit(tmp_path, source, case):
    properties = {
        "delta.checkpointInterval": "1",
        "delta.checkpoint.writeStatsAsJson": "false",
        "delta.checkpoint.writeStatsAsStruct": "true",
        "delta.compatibility.symlinkFormatManifest.enabled": "true",
        "delta.enableExpiredLogCleanup": "false",
    }
    table = id_table(tmp_path / "t", properties=in_case(properties, case))
    write(source, table, *APPEND)
    [add] = checkpointed(table, 1, "add")
    assert (add.get("stats"), add["stats_parsed"]["numRecords"]) == (None, 1)
    assert (table.path / "_symlink_format_manifest/manifest").is_file()
    described = run("describe", table, "--json").json()
    assert (described["retention"]["checkpoint_interval"], described["retention"]["log_cleanup"]) == (1, False)
    assert described["properties"] == dict(checkpointed(table, 1, "metaData")[0]["configuration"]) == table.properties


def checkpointed(table, version, kind):
    parts = [*table.log.glob(f"{version:020}.checkpoint*.parquet"), *table.log.glob("_sidecars/*.parquet")]
    assert parts, "there is no checkpoint"
    rows = (row for part in parts for row in pq.read_table(part).to_pylist())
    return [row[kind] for row in rows if row.get(kind)]


def surviving(tmp_path, source, properties, hours, features=()):
    """Of tombstones and transactions that are so many hours old, the ages that our next checkpoint holds."""
    table = id_table(tmp_path / "t", properties=properties | {"delta.checkpointInterval": "3"}, features=features)
    adds = {age: table.write({"id": [age]}, name=f"aged-{age}") for age in hours}
    table.add(*adds.values())
    times = {age: int(time.time() * 1000) - age * HOUR_MS for age in hours}
    table.commit(
        *({"remove": removal(adds[age])["remove"] | {"deletionTimestamp": times[age]}} for age in hours),
        *({"txn": {"appId": f"aged-{age}", "version": 1, "lastUpdated": times[age]}} for age in hours),
    )
    write(source, table, *APPEND)
    assert ids(table) == [7]

    def ages(kind, key):
        names = (action[key] for action in checkpointed(table, 3, kind))
        return sorted(int(name.removeprefix("aged-")) for name in names if name.startswith("aged-"))

    return {"tombstones": ages("remove", "path"), "transactions": ages("txn", "appId")}


@pytest.mark.parametrize("interval", THIRTY_DAYS)
def test_every_spelling_of_an_interval(tmp_path, source, interval):
    kept = surviving(tmp_path, source, {TOMBSTONES: interval, TRANSACTIONS: interval}, [1, 719, 721])
    assert kept == {"tombstones": [1, 719], "transactions": [1, 719]}


@CASES
@pytest.mark.parametrize("features", [[], ["v2Checkpoint"]], ids=["classic", "v2"])
def test_each_retention_goes_by_its_own_key(tmp_path, source, case, features):
    properties = in_case({TOMBSTONES: "interval 30 days", TRANSACTIONS: "interval 2 hours"}, case)
    kept = surviving(tmp_path, source, properties, [1, 3, 719, 721], features)
    assert kept == {"tombstones": [1, 3, 719], "transactions": [1]}


@pytest.mark.parametrize("interval", [*NOT_UNDERSTOOD, "2147483647 days"])
def test_an_interval_that_is_not_understood_or_never_ends_expires_nothing(tmp_path, source, interval):
    hours = [1, 721, 100_000]
    kept = surviving(tmp_path, source, {TOMBSTONES: interval, TRANSACTIONS: interval}, hours)
    assert kept == {"tombstones": hours, "transactions": hours}


def test_by_default_tombstones_last_a_week_and_transactions_for_ever(tmp_path, source):
    hours = [167, 169, 100_000]
    assert surviving(tmp_path, source, {}, hours) == {"tombstones": [167], "transactions": hours}


@pytest.mark.parametrize("interval", ["4 weeks 2 days", "31 days - 1 day", "+30 DAYS", "2592000.0 seconds"])
def test_any_spelling_can_be_set(tmp_path, source, interval):
    write(source, tmp_path / "out", "--property", f"{TOMBSTONES}={interval}")
    [metadata] = actions(tmp_path / "out", "metaData")
    word, number, unit = metadata["configuration"][TOMBSTONES].split()
    assert (word, int(number) * {"days": 86_400, "hours": 3600, "seconds": 1}[unit]) == ("interval", 30 * 86_400)


def test_setting_a_property_replaces_it_in_another_case(tmp_path, source):
    table = id_table(tmp_path / "t", properties={"delta.checkpointinterval": "50"})
    write(source, table, *APPEND, "--property", "delta.checkpointInterval=20")
    assert run("describe", table, "--json").json()["retention"]["checkpoint_interval"] == 20
