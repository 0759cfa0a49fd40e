"""Creating, appending, overwriting and widening a table."""

import json

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from sinks.delta.readers import delta_rs
from sinks.delta.tables import (
    APPEND,
    DAYS,
    OVERWRITE,
    actions,
    assert_fails,
    assert_no_stray_files,
    assert_reads_back,
    assert_rows,
    days,
    versions,
    write,
)
from support.cli import run, scan
from support.delta import Table

BY_DAY = ("--partition-by", "day")


def test_create_append_overwrite(source, out, clickhouse, engine, tmp_path):
    steps = [
        (days(mon=[1], tue=[2]), BY_DAY, days(mon=[1], tue=[2])),
        (days(tue=[3], wed=[4]), APPEND, days(mon=[1], tue=[2, 3], wed=[4])),
        (days(tue=[5]), ("--replace-where", "day IN ('tue', 'wed')"), days(mon=[1], tue=[5])),
        (days(thu=[6]), OVERWRITE, days(thu=[6])),
    ]
    for version, (rows, flags, expected) in enumerate(steps):
        write(source(rows), f"{out}/", *flags, *engine, "--report", tmp_path / "report.json")
        report = json.loads((tmp_path / "report.json").read_text())
        assert (report["committed_version"], report["rows"]) == (version, rows.num_rows)
        assert_reads_back(out, expected, clickhouse)

    for version, (_, _, expected) in enumerate(steps):
        assert_rows(delta_rs(out, version=version), expected)
    assert actions(out, "protocol", 0) == [{"minReaderVersion": 1, "minWriterVersion": 2}]
    assert_no_stray_files(out)


def test_a_remove_repeats_its_add(source, out):
    write(source(days(**{"a b%": [1]})), out, *BY_DAY)
    write(source(days(tue=[2])), out, *OVERWRITE)
    [add], [remove] = actions(out, "add", 0), actions(out, "remove", 1)
    assert all(remove[key] == add[key] for key in ("path", "size", "partitionValues", "dataChange"))
    assert remove["deletionTimestamp"] > 0


@pytest.mark.parametrize("mode", [APPEND, OVERWRITE], ids=lambda mode: mode[1])
def test_any_mode_creates_a_missing_table(source, out, mode):
    write(source(days(mon=[1])), out, *mode)
    assert_reads_back(out, days(mon=[1]))


def test_other_writers_markers_in_the_log_do_not_hide_a_table(source, out):
    write(source(days(mon=[1])), out)
    for number in range(30):
        (out / f"_delta_log/.s3-optimization-{number}").touch()
    write(source(days(tue=[2])), out, *APPEND)
    assert versions(out) == [0, 1]
    assert_reads_back(out, days(mon=[1], tue=[2]))


def test_no_rows_make_an_empty_table_and_empty_a_full_one(source, out, clickhouse):
    table = source(days(mon=[1]))
    write(table, out, "--where", "id < 0")
    assert_reads_back(out, days(), clickhouse)
    write(table, out, *APPEND)
    write(table, out, "--where", "id < 0", *APPEND)
    assert_reads_back(out, days(mon=[1]), clickhouse)
    write(table, out, "--where", "id < 0", *OVERWRITE)
    assert_reads_back(out, days(), clickhouse)


def test_replace_where_compares_typed_values_and_spares_nulls(source, out, clickhouse):
    def rows(ids, parts):
        return pa.table({"id": ids, "n": pa.array(parts, pa.int32())})

    write(source(rows([1, 2, 3, 4], [9, 10, 100, None])), out, "--partition-by", "n")
    write(source(rows([5], [11])), out, "--replace-where", "NOT (n < 10)")
    assert_reads_back(out, rows([1, 4, 5], [9, None, 11]), clickhouse)
    write(source(rows([6], [None])), out, "--replace-where", "n IS NULL")
    assert_reads_back(out, rows([1, 6, 5], [9, None, 11]), clickhouse)


@pytest.mark.parametrize("stray", ["tue", None, ""], ids=repr)
def test_a_row_outside_replace_where_fails_the_job(source, out, stray):
    write(source(days(mon=[1], tue=[2])), out, *BY_DAY)
    rows = pa.table({"id": [3, 4], "day": ["mon", stray]}, DAYS)
    assert_fails(source(rows), out, "--replace-where", "day <= 'mon'", naming="--replace-where")


def test_columns_are_matched_by_name_in_any_order_and_may_be_missing(source, out, clickhouse):
    write(source(pa.table({"id": [1], "a": [10], "b": [20], "c": [30]})), out)
    write(source(pa.table({"b": [21], "id": [2], "a": [11]})), out, *APPEND)
    assert_reads_back(out, pa.table({"id": [1, 2], "a": [10, 11], "b": [20, 21], "c": [30, None]}), clickhouse)


def test_struct_fields_are_matched_by_name(source, out, clickhouse):
    write(source(pa.table({"s": [{"a": 1, "b": 2}], "l": [[{"a": 1, "b": 2}]]})), out)
    write(source(pa.table({"s": [{"b": 4, "a": 3}], "l": [[{"b": 4, "a": 3}]]})), out, *APPEND)
    both = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert_reads_back(out, pa.table({"s": both, "l": [[item] for item in both]}), clickhouse)


def test_merge_schema_adds_columns(source, out):
    write(source(days(mon=[1])), out, "--property", "owner=me")
    before = DeltaTable(out).metadata()
    write(source(pa.table({"note": ["new"], "id": [2]})), out, *APPEND, "--merge-schema")

    assert_reads_back(out, pa.table({"id": [1, 2], "day": ["mon", None], "note": [None, "new"]}))
    after = DeltaTable(out).metadata()
    assert (after.id, after.configuration, after.created_time) == (before.id, {"owner": "me"}, before.created_time)
    write(source(days(tue=[3])), out, *APPEND, "--merge-schema")
    assert actions(out, "metaData") == []


def test_merge_schema_adds_struct_fields(source, out):
    write(source(pa.table({"s": [{"a": 1}], "l": [[{"a": 1}]]})), out)
    write(source(pa.table({"s": [{"b": "x", "a": 2}], "l": [[{"b": "x"}]]})), out, *APPEND, "--merge-schema")
    structs, lists = [{"a": 1, "b": None}, {"a": 2, "b": "x"}], [[{"a": 1, "b": None}], [{"a": None, "b": "x"}]]
    assert_reads_back(out, pa.table({"s": structs, "l": lists}))


def test_clickhouse_reads_a_merged_schema_from_its_checkpoint(source, out, clickhouse):
    write(source(days(mon=[1])), out, "--property", "delta.checkpointInterval=1")
    write(source(pa.table({"note": ["new"], "id": [2]})), out, *APPEND, "--merge-schema")
    # It refuses any log in which it meets two schemas.
    (out / f"_delta_log/{0:020}.json").unlink()
    assert_rows(clickhouse.read(out), pa.table({"id": [1, 2], "day": ["mon", None], "note": [None, "new"]}))


def test_user_metadata_is_in_the_history(source, out):
    note = 'load "7"\nof é'
    write(source(days(mon=[1])), out, "--user-metadata", note)
    write(source(days(mon=[2])), out, *OVERWRITE, "--user-metadata", "again")
    for history in (DeltaTable(out).history(), run("history", out, "--json").json()):
        assert [commit["userMetadata"] for commit in history] == ["again", note]


def test_turns_with_delta_rs_on_its_table(source, out, clickhouse):
    write_deltalake(out, days(mon=[1], **{"a b/c": [2]}), partition_by="day", name="theirs")
    write(source(days(mon=[3], tue=[4])), out, *APPEND)
    assert_reads_back(out, days(mon=[1, 3], tue=[4], **{"a b/c": [2]}), clickhouse)

    DeltaTable(out).delete("id = 3")
    DeltaTable(out).optimize.compact()
    DeltaTable(out).create_checkpoint()
    write(source(days(**{"a b/c": [5]})), out, "--replace-where", "day LIKE 'a%'")
    DeltaTable(out).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    for rows in (delta_rs(out), scan(out)):
        assert_rows(rows, days(mon=[1], tue=[4], **{"a b/c": [5]}))
    assert DeltaTable(out).metadata().name == "theirs"


def test_checkpoints_stand_in_for_the_commits_before_them(source, out, clickhouse):
    table = source(days(mon=range(3), tue=range(3, 6)))
    write(table, out, *BY_DAY, "--where", "id = 0", "--property", "delta.checkpointInterval=2", "--job-id", "first")
    write(table, out, "--where", "id = 3", *APPEND)
    write(table, out, "--where", "id = 1", "--replace-where", "day = 'mon'")
    for n in (2, 4, 5):
        write(table, out, "--where", f"id = {n}", *APPEND)
    log = out / "_delta_log"
    assert sorted(int(path.name[:20]) for path in log.glob("*.checkpoint.parquet")) == [2, 4]
    assert json.loads((log / "_last_checkpoint").read_text())["version"] == 4

    for path in log.glob("0*"):
        if int(path.name[:20]) < 4:
            path.unlink()
    assert_reads_back(out, days(mon=[1, 2], tue=[3, 4, 5]), clickhouse)
    assert run("explain", out, "--json", "--where", "id = 3").json()["kept"]["files"] == 1
    write(table, out, *BY_DAY, "--where", "id = 0", "--property", "delta.checkpointInterval=2", "--job-id", "first")
    assert versions(out) == [4, 5]


def test_a_table_can_be_appended_to_from_one_with_required_columns(source, out):
    strict = pa.schema([pa.field("id", pa.int64(), False), pa.field("day", pa.string(), False)])
    write(source(days(mon=[1])), out)
    write(source(days(tue=[2]).cast(strict)), out, *APPEND)
    assert_reads_back(out, days(mon=[1], tue=[2]))


REQUIRED = pa.schema(
    [
        pa.field("id", pa.int64(), False),
        pa.field("day", pa.string(), False),
        pa.field("box", pa.struct([pa.field("size", pa.int64(), False)])),
    ]
)
LOOSE = pa.schema([*DAYS, pa.field("box", pa.struct({"size": pa.int64()}))])
GOOD_ROW = {"id": 1, "day": "mon", "box": {"size": 1}}


def test_not_null_columns_take_rows_without_nulls(source, out, clickhouse):
    Table(out, REQUIRED, partition_by=["day"])
    rows = pa.Table.from_pylist([GOOD_ROW, GOOD_ROW | {"id": 2}], LOOSE)
    write(source(rows), out, *APPEND)
    assert_reads_back(out, rows)
    assert_rows(clickhouse.read(out), rows)


@pytest.mark.parametrize(
    ("change", "partition_by", "name"),
    [
        ({"id": None}, [], "id"),
        ({"day": None}, ["day"], "day"),
        ({"day": ""}, ["day"], "day"),
        ({"box": {}}, [], "size"),
        ({"box": None}, [], "box"),
    ],
    ids=["column", "partition", "empty partition", "field", "struct"],
)
def test_a_null_in_a_not_null_column_fails_the_job(source, out, change, partition_by, name):
    Table(out, REQUIRED, partition_by=partition_by)
    assert_fails(source(pa.Table.from_pylist([GOOD_ROW, GOOD_ROW | change], LOOSE)), out, *APPEND, naming=name)


def test_not_null_is_enforced_where_row_groups_could_be_copied(source, out):
    Table(out, [pa.field("id", pa.int64(), False)])
    assert_fails(source(pa.table({"id": [*range(20_000), None]})), out, *APPEND, naming="id")
