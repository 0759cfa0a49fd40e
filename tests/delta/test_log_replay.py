"""A log is replayed as Spark replays it, whatever writer made it, and a path is one file however it is spelt."""

import json
from collections import Counter

import pyarrow as pa
import pytest

from client.incremental.rows import applied, bag, events, read_changes
from client.incremental.tables import FEED, change_file, id_table
from support.checkpoints import LAYOUTS, write_checkpoint
from support.cli import ids, run, scan
from support.delta import Table, removal
from support.odd_logs import (
    HISTORIES,
    NAME,
    SPELLINGS,
    bare_removal,
    day_file,
    day_table,
    edit_commit,
    odd_table,
    spelt,
    with_schema,
    without,
)
from support.stores.bucket import flags
from support.stores.gcs import Gcs

OTHER_SPELLINGS = [spelling for spelling in SPELLINGS if spelling != "usual"]
MONDAY = ("--where", "day = 'mon'")


def features_for(layout):
    return ["v2Checkpoint"] if layout.startswith("v2") else []


def report(command, table, *options):
    return run(command, table, "--json", *options).json()


def assert_snapshot(table, expected, *options):
    """Every id but 9 is on "mon"."""
    assert ids(table, *options) == expected
    assert ids(table, *MONDAY, *options) == [n for n in expected if n != 9]
    assert int(run("scan", table, "--count", *options).text) == len(expected)


def assert_changes_add_up(table, *options):
    changes = read_changes(table, "--since-version", -1, *options)
    assert applied(Counter(), changes) == bag(scan(table, *options).to_pylist())


@pytest.mark.parametrize("history", HISTORIES)
class TestOddLogs:
    def test_snapshot(self, tmp_path, history, engine):
        table = odd_table(tmp_path / "t", history)
        assert_snapshot(table, table.ids, *engine)

    def test_reports(self, tmp_path, history):
        table = odd_table(tmp_path / "t", history)
        described = report("describe", table)
        assert [column["name"] for column in described["columns"]] == ["id", "day"]
        assert described["statistics"]["rows"] == len(table.ids)
        assert sum(file["rows"] for file in report("files", table)) == len(table.ids)
        commits = report("history", table)
        assert [commit["version"] for commit in commits] == list(range(table.version, -1, -1))
        assert all(commit["operation"] for commit in commits)

    def test_changes_add_up_to_the_snapshot(self, tmp_path, history):
        table = odd_table(tmp_path / "t", history)
        assert_changes_add_up(table)
        assert ids(table, "--since-version", table.version - 1) == [9]

    def test_in_s3(self, tmp_path, history, s3):
        table = odd_table(tmp_path / "t", history)
        url, options = s3.upload(table), flags("--storage-option", s3.options())
        assert ids(url, *options) == table.ids
        assert_changes_add_up(url, *options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_last_action_on_a_checkpointed_file_wins(tmp_path, layout):
    table = day_table(tmp_path / "t", features=features_for(layout))
    kept, gone, moved = day_file(table, 1), day_file(table, 2), day_file(table, 9)
    table.add(kept, gone, moved)
    write_checkpoint(table, layout)
    table.commit(removal(kept), {"add": gone}, {"add": kept}, removal(gone))
    table.add(moved, moved | {"partitionValues": {"day": "tue"}})
    table.commit_path(0).unlink()
    assert_snapshot(table, [1, 9])
    assert ids(table, "--where", "day = 'tue'") == [9]


@pytest.mark.parametrize("remove_first", [True, False])
def test_a_file_with_another_vector_is_another_entry(tmp_path, remove_first):
    table = id_table(tmp_path / "t", [1, 2, 3], features=["deletionVectors"])
    changed = table.delete(table.adds[0], [0])
    table.version -= 1
    swap = [removal(table.adds[0]), {"add": changed}]
    table.commit(*(swap if remove_first else reversed(swap)))
    table.commit(removal(changed), {"add": changed})
    assert ids(table) == [2, 3]
    assert_changes_add_up(table)


def test_a_file_that_came_and_went_in_one_commit_is_no_added_row(tmp_path):
    table = odd_table(tmp_path / "t", "added then removed")
    assert ids(table, "--since-version", 1, "--skip-change-commits") == [9]
    assert events(read_changes(table, "--since-version", 1)) == [(3, "insert", 9)]


def test_the_last_protocol_of_a_commit_can_refuse_the_table(tmp_path):
    table = id_table(tmp_path / "t", [1])
    table.commit(table.protocol([]), table.protocol(["notYetInvented"]))
    for options in ([], ["--since-version", 0], ["--changes", "--since-version", 0]):
        assert "notYetInvented" in run("scan", table, *options, code=1).stderr


def test_the_last_transaction_of_a_commit_wins(tmp_path):
    source, table = id_table(tmp_path / "source", [1]), id_table(tmp_path / "t")
    append = ["scan", source, "--format", "delta", "--mode", "append", "--output", table, "--job-id", "once"]
    run(*append)
    table.version += 1
    [own] = (json.loads(line) for line in table.commit_path(1).read_text().splitlines() if '"txn"' in line)
    table.commit({"txn": own["txn"] | {"version": 7}}, own)
    run(*append)
    assert ids(table) == [1]


def test_a_first_commit_without_a_schema_has_no_rows(tmp_path):
    table = odd_table(tmp_path / "t", "first commit without a schema")
    assert run("scan", table, "--version", 0).rows() == []
    assert report("describe", table, "--version", 0)["columns"] == []
    for since in (-1, 0):
        assert ids(table, "--since-version", since) == table.ids
    assert ids(table, "--state", tmp_path / "state", "--since-version", -1) == table.ids


def drop_members(table, *keys):
    def edit(kind, members):
        for key in keys if kind == "add" else ():
            del members[key]

    for version in range(table.version + 1):
        edit_commit(table, version, edit)


def without_partition_values(table):
    drop_members(table, "partitionValues")


def without_modification_times(table):
    drop_members(table, "modificationTime")


def with_null_partition_values(table):
    edit_commit(table, 1, lambda kind, members: kind == "add" and members.update(partitionValues=None))


def with_a_null_property(table):
    table.properties["owner"] = None
    table.commit(table.metadata())


def without_field_metadata(table):
    def edit(fields):
        for field in [*fields, *fields[1]["type"]["fields"], *fields[2]["type"]["elementType"]["fields"]]:
            del field["metadata"]

    table.commit(with_schema(table, edit))


def write_checksum(table):
    """The `.crc` file of the latest version, from which a reader may take the protocol and the metadata."""
    lines = (line for n in range(table.version + 1) for line in table.commit_path(n).read_text().splitlines())
    actions = list(map(json.loads, lines))
    last = {kind: members for action in actions for kind, members in action.items()}
    sizes = [action["add"]["size"] for action in actions if "add" in action]
    counts = {"tableSizeBytes": sum(sizes), "numFiles": len(sizes), "numMetadata": 1, "numProtocol": 1}
    checksum = counts | {"metadata": last["metaData"], "protocol": last["protocol"]}
    (table.log / f"{table.version:020}.crc").write_text(json.dumps(checksum))


@pytest.mark.parametrize("held_in", ["commits", "checksum", "classic", "multi-part", *LAYOUTS[-3:]])
@pytest.mark.parametrize(
    "oddity",
    [
        without_partition_values,
        with_null_partition_values,
        without_modification_times,
        with_a_null_property,
        without_field_metadata,
    ],
)
def test_members_that_spark_does_without(tmp_path, oddity, held_in):
    point = pa.struct({"x": pa.int64()})
    table = Table(tmp_path / "t", {"id": pa.int64(), "s": point, "a": pa.list_(point)}, features=features_for(held_in))
    rows = [{"id": 1, "s": {"x": 2}, "a": [{"x": 3}]}]
    table.append(rows)
    oddity(table)
    if held_in == "checksum":
        write_checksum(table)
    elif held_in != "commits":
        write_checkpoint(table, held_in)
        table.commit_path(0).unlink()
    assert run("scan", table, "--where", "s.x = 2").rows() == rows
    assert report("describe", table)["statistics"]["rows"] == 1
    assert len(report("files", table)) == 1
    if held_in in ("commits", "checksum"):
        assert run("scan", table, "--since-version", 0).rows() == rows
        assert_changes_add_up(table)


def test_a_null_value_of_a_known_property_leaves_the_default(tmp_path):
    keys = ["delta.columnMapping.mode", "delta.checkpointInterval", "delta.enableChangeDataFeed"]
    table = id_table(tmp_path / "t", [1], properties=dict.fromkeys(keys))
    assert ids(table) == [1]
    assert report("describe", table)["retention"]["checkpoint_interval"] == 10


@pytest.mark.parametrize("spelling", OTHER_SPELLINGS)
@pytest.mark.parametrize("odd_one", ["add", "remove"])
class TestSpellings:
    def table(self, tmp_path, spelling, odd_one, layout=None):
        table = day_table(tmp_path / "t", features=features_for(layout or ""))
        file = day_file(table, 2, name=NAME)
        odd, usual = spelt(table, file, spelling), spelt(table, file, "usual")
        table.added, table.removed = (odd, usual) if odd_one == "add" else (usual, odd)
        table.add(day_file(table, 1), table.added, day_file(table, 9, day="tue"))
        if layout:
            write_checkpoint(table, layout)
            table.commit_path(0).unlink()
        return table

    @pytest.mark.parametrize("layout", [None, "classic", "v2 json with sidecars"])
    def test_a_remove_finds_its_add(self, tmp_path, spelling, odd_one, layout):
        table = self.table(tmp_path, spelling, odd_one, layout)
        # It has no partition values, so a partition filter cannot tell whether it matters.
        table.commit(bare_removal(table.removed))
        assert ids(table, "--version", 1) == [1, 2, 9]
        assert_snapshot(table, [1, 9])
        assert events(read_changes(table, "--since-version", 1, *MONDAY)) == [(2, "delete", 2)]

    def test_a_file_that_is_added_again_is_read_once(self, tmp_path, spelling, odd_one):
        table = self.table(tmp_path, spelling, odd_one, "classic")
        table.add(table.removed | {"dataChange": False})
        assert_snapshot(table, [1, 2, 9])
        assert len(report("files", table)) == report("describe", table)["statistics"]["files"] == 3

    def test_a_file_that_a_checkpoint_adds_twice_is_read_once(self, tmp_path, spelling, odd_one):
        table = self.table(tmp_path, spelling, odd_one)
        table.add(table.removed | {"dataChange": False})
        write_checkpoint(table, "classic")
        assert_snapshot(table, [1, 2, 9])


@pytest.mark.parametrize("spelling", OTHER_SPELLINGS)
def test_a_new_vector_under_another_spelling_changes_only_its_rows(tmp_path, spelling):
    table = day_table(tmp_path / "t", features=["deletionVectors"], properties=FEED)
    file = spelt(table, day_file(table, 1, 2, 3, name=NAME), "usual")
    table.add(file)
    changed = table.delete(file, [1])
    table.version -= 1
    table.commit(removal(file), {"add": spelt(table, changed, spelling)})
    assert ids(table) == [1, 3]
    assert events(read_changes(table, "--since-version", 1)) == [(2, "delete", 2)]


@pytest.mark.parametrize("spelling", ["lower-case hex", "least escaped", "after a dot", "URL"])
def test_spellings_in_s3(tmp_path, s3, spelling):
    table = day_table(tmp_path / "t")
    file = spelt(table, day_file(table, 2, name=NAME), "usual")
    table.add(day_file(table, 1), file)
    table.commit(removal(spelt(table, file, spelling, f"{s3.root}/table")))
    url, options = s3.upload(table), flags("--storage-option", s3.options())
    assert_snapshot(url, [1], *options)
    assert_changes_add_up(url, *options)


@pytest.mark.parametrize("names", [("a b", "a+b"), ("a b", "a%20b"), ("a", "A"), ("\u00e9", "e\u0301"), ("a", "b/a")])
def test_names_that_only_look_alike_are_two_files(tmp_path, names):
    table = id_table(tmp_path / "t")
    kept, gone = (table.write({"id": [n]}, name=f"{name}.parquet") for n, name in enumerate(names))
    table.add(kept, gone)
    table.remove(gone)
    assert ids(table, "--version", 1) == [0, 1]
    assert ids(table) == [0]


IDLE = {f"numTargetRows{kind}": "0" for kind in ("Inserted", "Updated", "Deleted")} | {"numTargetRowsCopied": "2"}
REWRITTEN = [(2, "delete", 1), (2, "delete", 2), (2, "insert", 1), (2, "insert", 2)]


@pytest.mark.parametrize(
    ("operation", "metrics", "expected"),
    [
        ("MERGE", IDLE, []),
        ("MERGE", IDLE | {"numTargetRowsInserted": "1"}, REWRITTEN),
        ("MERGE", IDLE | {"numTargetRowsUpdated": "2"}, REWRITTEN),
        ("MERGE", IDLE | {"numTargetRowsDeleted": "10"}, REWRITTEN),
        ("MERGE", without(IDLE, "numTargetRowsDeleted"), REWRITTEN),
        ("MERGE", None, REWRITTEN),
        ("WRITE", IDLE, REWRITTEN),
    ],
)
@pytest.mark.parametrize("info_last", [False, True])
def test_only_a_merge_that_says_it_changed_nothing_is_skipped(tmp_path, operation, metrics, expected, info_last):
    table = id_table(tmp_path / "t", [1, 2], properties=FEED)
    copy = table.write({"id": [1, 2]})
    path = table.commit_path(
        table.commit(removal(table.adds[0]), {"add": copy}, operation=operation, operationMetrics=metrics)
    )
    if info_last:
        path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))
    assert events(read_changes(table, "--since-version", 1)) == expected
    assert int(run("scan", table, "--changes", "--since-version", 1, "--count").text) == len(expected)


def test_an_idle_merge_inside_a_range_and_a_state(tmp_path, engine):
    table = id_table(tmp_path / "t", [1, 2], properties=FEED)
    copy = table.write({"id": [1, 2]})
    table.commit(removal(table.adds[0]), {"add": copy}, operation="MERGE", operationMetrics=IDLE)
    # Files in the feed count, whatever the metrics say.
    feed = change_file(table, [{"id": 3, "_change_type": "insert"}])
    table.commit({"add": table.write({"id": [3]})}, feed, operation="MERGE", operationMetrics=IDLE)
    for options in ([], ["--state", tmp_path / "state"]):
        changes = read_changes(table, "--since-version", 0, *options, *engine)
        assert events(changes) == [(1, "insert", 1), (1, "insert", 2), (3, "insert", 3)]


@pytest.mark.parametrize("added", ["before the range", "in the range", "in a checkpoint"])
def test_bare_removes_cost_one_replay(tmp_path, added):
    commits = 30
    table = day_table(tmp_path / "t")
    files = [day_file(table, n, day=f"day-{n}") for n in range(commits + 1)]
    table.add(*(files[:1] if added == "in the range" else files))
    if added == "in a checkpoint":
        write_checkpoint(table, "classic")
    for n in range(commits):
        table.commit(bare_removal(files[n]), *([{"add": files[n + 1]}] if added == "in the range" else []))
    with Gcs() as store:
        changes = read_changes(store.upload(table), "--since-version", 1, *flags("--storage-option", store.options()))
    deleted = [(row["_commit_version"], row["id"], row["day"]) for row in changes if row["_change_type"] == "delete"]
    assert sorted(deleted) == [(n + 2, n, f"day-{n}") for n in range(commits)]
    reads = Counter(request.path for request in store.requests if "/_delta_log/0" in request.path)
    assert max(reads.values()) < commits / 2
