"""What cannot be written is refused by name, before any file changes."""

import json

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from sinks.delta.tables import APPEND, DAYS, assert_refused, days, write
from support.cli import run, scan
from support.delta import Table


@pytest.fixture
def rows(source):
    return source(days(mon=[1]))


@pytest.mark.parametrize("feature", ["icebergCompatV2", "madeUp"])
def test_writer_features(rows, out, feature):
    features = ["domainMetadata", feature]
    Table(out, DAYS).commit({"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features}})
    assert_refused(rows, out, *APPEND, naming=feature, code=1)


def test_a_row_that_breaks_an_invariant(rows, out):
    rule = json.dumps(json.dumps({"expression": {"expression": "id > 5"}}))
    Table(out, [pa.field("id", pa.int64(), metadata={"delta.invariants": rule}), DAYS.field("day")])
    assert "id > 5" in write(rows, out, *APPEND, code=1).stderr
    assert scan(out).num_rows == 0


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ([], "--mode"),
        ([*APPEND, "--partition-by", "id"], "day"),
        ([*APPEND, "--columns", "id"], "day"),
        (["--replace-where", "id = 1", "--columns", "day"], "id"),
        (["--replace-where", "dya = 'mon'"], "dya"),
        ([*APPEND, "--replace-where", "day = 'mon'"], "--replace-where"),
        ([*APPEND, "--property", "delta.enableDeletionVectors=true"], "delta.enableDeletionVectors"),
        ([*APPEND, "--property", "delta.enableChangeDataFeed=true"], "delta.enableChangeDataFeed"),
    ],
    ids=str,
)
def test_requests_that_do_not_fit_the_table(rows, out, flags, naming):
    write_deltalake(out, days(tue=[2]), partition_by="day")
    assert_refused(rows, out, *flags, naming=naming)


@pytest.mark.parametrize(
    ("columns", "flags", "naming"),
    [
        ({"id": [1], "extra": [1]}, [], "--merge-schema"),
        ({"id": [1], "box": [{"size": 1, "extra": 1}]}, [], "--merge-schema"),
        ({"id": pa.array([1], pa.int32())}, [], "id"),
        ({"id": [1], "box": [{"size": "large"}]}, ["--merge-schema"], "size"),
        ({"box": [{"size": 1}]}, [], "id"),
        ({"id": [1], "box": [{"Size": 1}]}, ["--merge-schema"], "box.Size"),
    ],
    ids=["new column", "new field", "narrower type", "other type", "missing required column", "other letter case"],
)
def test_rows_that_do_not_fit_the_schema(source, out, columns, flags, naming):
    Table(out, [pa.field("id", pa.int64(), False), ("box", pa.struct({"size": pa.int64()}))])
    assert_refused(source(pa.table(columns)), out, *APPEND, *flags, naming=naming)


@pytest.mark.parametrize(
    "setting",
    [
        "delta.logRetentionDuration=1 month",
        "delta.deletedFileRetentionDuration=-1 days",
        "delta.setTransactionRetentionDuration=soon",
        "delta.checkpointInterval=0",
        "delta.appendOnly=yes",
        "delta.apendOnly=true",
        "delta.columnMapping.mode=name",
        "delta.constraints.positive=id > 5",
        "no-value",
    ],
)
def test_properties(rows, out, setting):
    assert_refused(rows, out, "--property", setting, naming=setting.partition("=")[0], code=2)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        (pa.null(), []),
        (pa.binary(), ["--partition-by", "odd"]),
        (pa.list_(pa.int8()), ["--partition-by", "odd"]),
    ],
    ids=["void", "binary partition", "list partition"],
)
def test_column_types(tmp_path, out, kind, flags):
    table = Table(tmp_path / "t", {"id": pa.int64(), "odd": kind})
    table.append({"id": [1]})
    assert_refused(table, out, *flags, naming="odd")


@pytest.mark.parametrize(("name", "value"), [("a b", 1), ("box", {"a=b": 1})], ids=["column", "field"])
def test_a_column_name_that_needs_column_mapping(source, out, name, value):
    table = source(pa.table({"id": [1], name: [value]}))
    assert "--columns" in assert_refused(table, out, naming=f'"{name}"', code=2).stderr
    Table(out, DAYS)
    assert_refused(table, out, *APPEND, "--merge-schema", naming=f'"{name}"', code=2)


def test_partitioning_by_every_column(rows, out):
    assert_refused(rows, out, "--partition-by", "id,day", naming="partition")


def test_an_export_folder(rows, out):
    run("scan", rows, "--output", f"{out}/")
    assert_refused(rows, out, naming=str(out))


@pytest.mark.parametrize(
    "flags",
    [["--merge-schema"], ["--replace-where", "id = 1"], ["--user-metadata", "x"], ["--property", "a=b"]],
    ids=str,
)
def test_delta_options_with_another_format(rows, out, flags):
    assert "delta" in run("scan", rows, "--output", f"{out}/", *flags, code=2).stderr
    assert not out.exists()


def test_standard_output(rows):
    assert "--output" in run("scan", rows, "--format", "delta", code=2).stderr


def test_a_table_outside_the_allowed_locations(rows, out, servers):
    allow = ["--allow", rows]
    coordinator = servers.coordinator(*allow, workers=[servers.worker(*allow)])
    assert "allow" in write(rows, out, "--coordinator", coordinator.url, code=None).stderr
    assert not out.exists()
