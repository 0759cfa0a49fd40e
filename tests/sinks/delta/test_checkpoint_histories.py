"""Our commits keep writing checkpoints whatever a table's history, and a checkpoint stands in for that history."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, PostCommitHookProperties, write_deltalake

from sinks.delta.readers import delta_rs
from sinks.delta.tables import APPEND, DAYS, OVERWRITE, actions, assert_rows, days, versions, write
from support.checkpoints import LAYOUTS, write_checkpoint
from support.cli import ids, run, scan
from support.delta import Table
from support.odd_logs import HISTORIES, day_file, day_table, fresh_removal, odd_table, with_schema, without
from support.schema import TIMESTAMP, widened
from support.stores.bucket import flags

ALWAYS = {"delta.checkpointInterval": "1"}
AS_STRUCT = ALWAYS | {"delta.checkpoint.writeStatsAsStruct": "true"}
ONLY_STRUCT = AS_STRUCT | {"delta.checkpoint.writeStatsAsJson": "false"}
STATISTICS = pytest.mark.parametrize("properties", [ALWAYS, AS_STRUCT, ONLY_STRUCT], ids=["json", "both", "struct"])


def checkpoints(table):
    return sorted({int(path.name[:20]) for path in (table / "_delta_log").glob("*.checkpoint.*")})


def checkpointed(table, kind):
    """The actions of one kind in the latest checkpoint, with those of its sidecars."""
    log = table / "_delta_log"
    rows = []
    for path in log.glob(f"{checkpoints(table)[-1]:020}.checkpoint.*"):
        is_json = path.suffix == ".json"
        rows += map(json.loads, path.read_text().splitlines()) if is_json else pq.read_table(path).to_pylist()
    for sidecar in [row["sidecar"] for row in rows if row.get("sidecar")]:
        rows += pq.read_table(log / "_sidecars" / sidecar["path"]).to_pylist()
    return [row[kind] for row in rows if row.get(kind)]


def delta_rs_reads(table):
    try:
        delta_rs(table)
    except Exception:
        return False
    return True


def append_and_forget(source, rows, table, *options):
    """Appends, which must write a checkpoint, and then deletes all that the checkpoint stands in for."""
    assert write(source(rows), table, *(options or APPEND)).stderr == ""
    latest = versions(table)[-1]
    assert checkpoints(table)[-1:] == [latest]
    assert json.loads((table / "_delta_log/_last_checkpoint").read_text())["version"] == latest
    replayed = scan(table)
    for path in (table / "_delta_log").glob("0*"):
        if int(path.name[:20]) < latest:
            path.unlink()
    assert_rows(scan(table), replayed)


def assert_checkpoints_go_on(source, table, expected, row=None):
    """Appends ids 100 and 101: the first checkpoint is made from the history, and the second from the first."""
    table = getattr(table, "path", table)
    others_read_it = delta_rs_reads(table)
    for number in (100, 101):
        rows = pa.table({"id": [number]} | ({"day": ["wed"]} if row is None else row))
        append_and_forget(source, rows, table)
        expected = [*expected, number]
        assert ids(table) == expected
        assert ids(table, "--where", "id < 100") == [n for n in expected if n < 100]
        if others_read_it:
            assert sorted(delta_rs(table)["id"].to_pylist()) == expected
    files = [*checkpointed(table, "add"), *checkpointed(table, "remove")]
    assert len({(unquote(file["path"]), repr(file.get("deletionVector"))) for file in files}) == len(files)


def test_delta_rs_takes_part(tmp_path):
    assert delta_rs_reads(odd_table(tmp_path / "t", "ordinary"))


@pytest.mark.parametrize("history", HISTORIES)
@pytest.mark.parametrize(
    "options", [{"properties": ALWAYS}, {"properties": AS_STRUCT, "features": ["v2Checkpoint"]}], ids=["classic", "v2"]
)
def test_odd_logs(source, out, history, options):
    table = odd_table(out, history, **options)
    assert_checkpoints_go_on(source, table, table.ids)
    [metadata] = checkpointed(out, "metaData")
    assert dict(metadata["configuration"]) == {key: text for key, text in table.properties.items() if text is not None}


@pytest.mark.parametrize("history", HISTORIES)
def test_an_overwrite_leaves_nothing_of_an_odd_log(source, out, history):
    odd_table(out, history, properties=ALWAYS)
    others_read_it = delta_rs_reads(out)
    append_and_forget(source, days(wed=[100]), out, *OVERWRITE)
    assert ids(out) == [100]
    if others_read_it:
        assert_rows(delta_rs(out), days(wed=[100]))


@pytest.mark.parametrize("history", ["removed then added", "byte order marks", "removed in another spelling"])
def test_in_s3(source, tmp_path, s3, history):
    table = odd_table(tmp_path / "t", history, properties=ALWAYS)
    options = flags("--storage-option", s3.options())
    assert write(source(days(wed=[100])), s3.upload(table), *APPEND, *options).stderr == ""
    for name, content in s3.files("table").items():
        if not name.startswith("_delta_log/0") or name.startswith(f"_delta_log/{table.version + 1:020}"):
            s3.put(f"cleaned/{name}", content)
    assert ids(f"{s3.root}/cleaned", *options) == [*table.ids, 100]


def single(value, kind=None):
    return pa.array([value], kind)


# A column before and after the table was overwritten with another schema.
REPLACED = {
    "number by text": (single(1), single("a")),
    "text by number": (single("a"), single(1)),
    "long by integer": (single(1 << 40), single(1, pa.int32())),
    "number by struct": (single(1), single({"x": 1})),
    "struct by number": (single({"x": 1}), single(1)),
    "struct by array": (single({"x": 1}), single([1])),
    "field by another type": (single({"x": "a"}), single({"x": date(2024, 1, 1)})),
    "field by another field": (single({"x": 1}), single({"y": 1})),
    "decimal by a narrower one": (single(Decimal("12345.678")), single(Decimal("1.5"))),
    "timestamp by boolean": (single(datetime(2024, 1, 1, tzinfo=UTC), TIMESTAMP), single(True)),
}


@pytest.mark.parametrize("properties", [AS_STRUCT, ONLY_STRUCT], ids=["both", "struct"])
@pytest.mark.parametrize("change", REPLACED)
def test_a_schema_that_was_replaced(source, out, change, properties):
    before, after = REPLACED[change]
    table = Table(out, {"id": pa.int64(), "v": before.type}, properties=properties)
    append_and_forget(source, pa.table({"id": [1], "v": before}), out)
    table.version, table.schema = 1, pa.schema({"id": pa.int64(), "v": after.type})
    added = table.write(pa.table({"id": [2], "v": after}))
    table.commit(table.metadata(), *map(fresh_removal, actions(out, "add")), {"add": added})
    assert_checkpoints_go_on(source, table, [2], {"v": after})


@STATISTICS
@pytest.mark.parametrize(
    ("before", "after"), [([], ["day"]), (["day"], []), (["day"], ["n"]), (["day"], ["n", "day"])], ids=str
)
def test_a_partitioning_that_was_replaced(source, out, before, after, properties):
    table = Table(out, DAYS.append(pa.field("n", pa.int64())), partition_by=before, properties=properties)
    append_and_forget(source, pa.table({"id": [1], "day": ["mon"], "n": [5]}), out)
    table.version, table.partition_by = 1, after
    row = {"id": 2, "day": "tue", "n": 6}
    table.commit(table.metadata(), *map(fresh_removal, actions(out, "add")), {"add": table.write([row], partition=row)})
    assert_checkpoints_go_on(source, table, [2], {"day": ["wed"], "n": [7]})
    assert ids(out, "--where", "day = 'tue' AND n = 6") == [2]


@STATISTICS
def test_a_partition_column_that_was_given_another_type(source, out, properties):
    table = day_table(out, properties=properties)
    append_and_forget(source, days(mon=[1]), out)
    table.version, table.schema = 1, pa.schema({"id": pa.int64(), "day": pa.date32()})
    added = day_file(table, 2, day="2024-01-01")
    table.commit(table.metadata(), *map(fresh_removal, actions(out, "add")), {"add": added})
    assert_checkpoints_go_on(source, table, [2], {"day": [date(2024, 1, 2)]})
    assert ids(out, "--where", "day = '2024-01-01'") == [2]


@pytest.mark.parametrize("properties", [AS_STRUCT, ONLY_STRUCT], ids=["both", "struct"])
@pytest.mark.parametrize("partition_by", [[], ["v"]], ids=["data", "partition"])
@pytest.mark.parametrize(
    ("before", "kind"),
    [
        (single(5, pa.int32()), pa.int64()),
        (single(5, pa.int32()), pa.float64()),
        (single(5, pa.int32()), pa.decimal128(12, 2)),
        (single(1.5, pa.float32()), pa.float64()),
        (single(Decimal("1.5"), pa.decimal128(4, 1)), pa.decimal128(20, 4)),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_a_column_that_was_widened(source, out, before, kind, partition_by, properties):
    schema = {"id": pa.int64(), "v": before.type}
    table = Table(out, schema, partition_by=partition_by, features=["typeWidening"], properties=properties)
    append_and_forget(source, pa.table({"id": [1], "v": before}), out)
    table.version = 1
    table.alter([pa.field("id", pa.int64()), widened("v", before.type, kind)])
    assert_checkpoints_go_on(source, table, [1], {"v": before.cast(kind)})
    assert ids(out, "--where", f"v = {before[0]}") == [1, 100, 101]


@pytest.mark.parametrize("properties", [ALWAYS, ONLY_STRUCT], ids=["json", "struct"])
@pytest.mark.parametrize(
    "statistics",
    [
        None,
        "",
        "null",
        "{}",
        "[]",
        "not JSON",
        '{"numRecords":1,"minValues":{"id":',
        '{"numRecords":"one"}',
        '{"numRecords":1,"minValues":{"id":"a"},"maxValues":{"id":{"x":1}}}',
        '{"numRecords":1,"minValues":{"id":-1e40},"maxValues":{"id":99999999999999999999}}',
        '{"numRecords":1,"minValues":{"f":NaN},"maxValues":{"f":Infinity}}',
        '{"numRecords":1,"minValues":{"f":"-Infinity"},"maxValues":{"f":"NaN"}}',
        '{"numRecords":1,"minValues":{"t":"-0001-01-01T00:00:00Z"},"maxValues":{"t":"+10000-01-01T00:00:00.000Z"}}',
        '{"numRecords":1,"nullCount":{"id":{"x":0},"gone":3}}',
        '{"numRecords":1}{"numRecords":1}',
    ],
)
def test_statistics_that_do_not_parse(source, out, statistics, properties):
    table = Table(out, {"id": pa.int64(), "f": pa.float64(), "t": TIMESTAMP}, properties=properties)
    table.add(table.write({"id": [1]}) | {"stats": statistics}, table.write({"id": [2]}))
    assert_checkpoints_go_on(source, table, [1, 2], {})
    kept = run("explain", out, "--json", "--where", "id = 50").json()["kept"]["files"]
    # The kernel parses a commit's statistics together, and without the text there is nothing to go back to.
    assert kept <= (2 if properties == ONLY_STRUCT else 1), "the sound files have lost their statistics"


@pytest.mark.parametrize(
    ("kind", "stored", "value"),
    [
        (pa.int64(), "", 1),
        (pa.int64(), None, 1),
        (pa.float64(), "NaN", 1.5),
        (pa.float64(), "-Infinity", 1.5),
        (pa.bool_(), "TRUE", True),
        (pa.decimal128(5, 2), "1.5", Decimal(1)),
        (pa.decimal128(20, 10), "1E-10", Decimal(1)),
        (pa.date32(), "+10000-01-01", date(2024, 1, 1)),
        (TIMESTAMP, "2024-01-01 08:00:00", datetime(2024, 1, 1, tzinfo=UTC)),
        (TIMESTAMP, "2024-01-01T08:00:00.123456+01:00", datetime(2024, 1, 1, tzinfo=UTC)),
    ],
    ids=str,
)
def test_partition_values_as_others_spell_them(source, out, kind, stored, value):
    table = Table(out, {"id": pa.int64(), "p": kind}, partition_by=["p"], properties=AS_STRUCT)
    table.add(table.write({"id": [1]}, partition={"p": stored}, name="theirs.parquet"))
    before = run("scan", out).rows()
    for number in (100, 101):
        assert write(source(pa.table({"id": [number], "p": single(value, kind)})), out, *APPEND).stderr == ""
    assert checkpoints(out) == [2, 3]
    assert run("scan", out, "--where", "id = 1").rows() == before


@STATISTICS
@pytest.mark.parametrize(
    "columns", [{"b": single(b"x")}, {"a": single([1])}, {"s": single({"a": [1]})}, {"a b.c": single(1)}], ids=", ".join
)
def test_columns_with_few_statistics_or_odd_names(source, out, columns, properties):
    rows = pa.table(columns | {"id": [1]})
    table = Table(out, rows.schema, properties=properties | {"delta.dataSkippingNumIndexedCols": "1"})
    table.append(rows)
    assert_checkpoints_go_on(source, table, [1], columns)


@STATISTICS
def test_an_add_without_partition_values(source, out, properties):
    table = Table(out, DAYS, properties=properties)
    table.add(without(table.write(days(mon=[1])), "partitionValues"))
    assert_checkpoints_go_on(source, table, [1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_after_a_checkpoint_in_each_layout(source, out, layout):
    features = ["deletionVectors", *(["v2Checkpoint"] if layout.startswith("v2") else [])]
    table = day_table(out, features=features, properties=AS_STRUCT)
    thinned, gone = day_file(table, 1, 2), day_file(table, 3)
    table.add(thinned, gone)
    table.delete(thinned, [0])
    table.commit(fresh_removal(gone))
    write_checkpoint(table, layout)
    assert_checkpoints_go_on(source, table, [2])
    assert [remove["path"] for remove in checkpointed(out, "remove")] == [gone["path"]]


@STATISTICS
def test_after_checkpoints_by_delta_rs(source, out, properties):
    rows = days(mon=[1, 2], tue=[3]).append_column("at", pa.array([datetime(2024, 1, 1, tzinfo=UTC)] * 3, TIMESTAMP))
    write_deltalake(out, rows, partition_by="day", configuration=properties, name="theirs", description="é")
    DeltaTable(out).delete("id = 1")
    DeltaTable(out).create_checkpoint()
    assert_checkpoints_go_on(source, out, [2, 3])
    assert run("explain", out, "--json", "--where", "id = 3").json()["kept"]["files"] == 1
    assert (DeltaTable(out).metadata().name, DeltaTable(out).metadata().description) == ("theirs", "é")

    write_deltalake(
        out,
        pa.table({"id": [4], "at": ["noon"]}),
        mode="overwrite",
        schema_mode="overwrite",
        partition_by=[],
        post_commithook_properties=PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False),
    )
    assert_checkpoints_go_on(source, out, [4], {"at": ["night"]})


@pytest.mark.parametrize("pointer", ["", "not JSON", '{"version":0,"size":2}'])
def test_a_useless_pointer_is_replaced(source, out, pointer):
    table = odd_table(out, "ordinary", properties=ALWAYS)
    (table.log / "_last_checkpoint").write_text(pointer)
    assert_checkpoints_go_on(source, table, table.ids)


def test_a_checkpoint_that_another_writer_left_out_is_made_up_for(source, out):
    table = day_table(out, properties={"delta.checkpointInterval": "4"})
    for number in range(1, 5):
        table.add(day_file(table, number))
    for number in range(5, 8):
        assert write(source(days(tue=[number])), out, *APPEND).stderr == ""
    assert checkpoints(out) == [5]
    for version in range(5):
        table.commit_path(version).unlink()
    assert ids(out) == sorted(delta_rs(out)["id"].to_pylist()) == list(range(1, 8))


def test_a_checkpoint_that_another_writer_made_is_not_repeated(source, out):
    table = day_table(out, properties={"delta.checkpointInterval": "4"})
    for number in range(1, 5):
        table.add(day_file(table, number))
    write_checkpoint(table, "classic")
    write(source(days(tue=[5])), out, *APPEND)
    assert checkpoints(out) == [4]


@pytest.mark.parametrize("features", [[], ["v2Checkpoint"]], ids=["classic", "v2"])
def test_metadata_stays_as_it_was_written(source, out, features):
    properties = AS_STRUCT | {"delta.appendOnly": "False", "delta.logRetentionDuration": "4 Weeks 2 days", "Owner": ""}
    table = Table(out, DAYS.append(pa.field("at", pa.struct({"x": pa.float64()}))), features=features)
    table.properties = properties

    def edit(fields):
        fields[1]["metadata"] = {"__CHAR_VARCHAR_TYPE_STRING": "char(3)", "theirs": {"sizes": [1, 2.5, None]}}
        fields[2]["type"] = {"type": "udt", "class": "example.Point", "pyClass": None, "sqlType": fields[2]["type"]}

    written = with_schema(table, edit)["metaData"] | {"name": "places", "description": "é"}
    table.commit({"metaData": written}, {"add": table.write([{"id": 1, "day": "mon", "at": {"x": 0.5}}])})
    assert_checkpoints_go_on(source, table, [1])
    [kept] = checkpointed(out, "metaData")
    assert json.loads(kept["schemaString"]) == json.loads(written["schemaString"])
    assert dict(kept["configuration"]) == properties
    assert all(kept[key] == written[key] for key in ("id", "name", "description", "createdTime", "partitionColumns"))


def test_the_last_transaction_and_domain_of_a_commit_are_kept(source, out):
    table = Table(out, DAYS, properties=ALWAYS)
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["domainMetadata"]}
    domains = [("kept", "1", False), ("gone", "1", False), ("kept", "2", False), ("gone", "1", True)]
    table.commit(
        {"protocol": protocol},
        *({"txn": {"appId": "stream", "version": version}} for version in (5, 9, 7)),
        *({"domainMetadata": dict(zip(("domain", "configuration", "removed"), d, strict=True))} for d in domains),
    )
    assert_checkpoints_go_on(source, table, [])
    assert [txn["version"] for txn in checkpointed(out, "txn") if txn["appId"] == "stream"] == [7]
    live = [domain for domain in checkpointed(out, "domainMetadata") if not domain["removed"]]
    assert live == [{"domain": "kept", "configuration": "2", "removed": False}]


def test_the_members_of_an_add_are_kept(source, out):
    table = day_table(out, properties=ALWAYS)
    extras = {"tags": {"theirs": "a"}, "baseRowId": 40, "defaultRowCommitVersion": 1, "clusteringProvider": "liquid"}
    theirs = day_file(table, 1) | extras
    table.add(theirs)
    assert_checkpoints_go_on(source, table, [1])
    [kept] = (add for add in checkpointed(out, "add") if add["path"] == theirs["path"])
    kept |= {key: dict(kept[key]) for key in ("tags", "partitionValues")}
    assert {key: kept[key] for key in without(theirs, "dataChange")} == without(theirs, "dataChange")
