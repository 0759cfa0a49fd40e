"""`--changes`, on commits that are built by hand."""

import json
import math
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from client.incremental.rows import CHANGE_COLUMNS, bag, events, gained_and_lost, read_changes
from client.incremental.tables import FEED, change_file, id_table, rewrite
from support import variants
from support.cli import run, scan
from support.delta import FIRST_COMMIT_MS, Table, numbered_table
from support.folders import folder_rows, read_part
from support.schema import TIMESTAMP, VARIANT

STOCK = {"id": pa.int64(), "shop": pa.string(), "stock": pa.int64()}
with_and_without_feed = pytest.mark.parametrize("properties", [FEED, None], ids=["feed", "no feed"])


def stock(*pairs):
    return [{"id": number, "shop": "north", "stock": count} for number, count in pairs]


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    """Without the feed. Version 2 copies row 1, changes row 2 and drops row 3, and version 3 adds row 4."""
    table = Table(tmp_path_factory.mktemp("updated") / "t", STOCK)
    first = table.append(stock((1, 10), (2, 20), (3, 30)))
    rewrite(table, first, [table.write(stock((1, 10), (2, 21)))])
    table.append(stock((4, 40)))
    return table


UPDATES = [(2, "delete", 2), (2, "delete", 3), (2, "insert", 2), (3, "insert", 4)]


def test_the_change_columns(updated, engine):
    rows = scan(updated, "--changes", "--since-version", 1, *engine)
    assert rows.column_names == [*STOCK, *CHANGE_COLUMNS]
    assert rows.schema.types[3:] == [pa.string_view(), pa.int64(), TIMESTAMP]
    assert events(rows.to_pylist()) == UPDATES
    times = {(row["_commit_version"], row["_commit_timestamp"]) for row in rows.to_pylist()}
    assert times == {(version, datetime(2024, 1, 1, 0, version, tzinfo=UTC)) for version in (2, 3)}


def test_without_a_start_the_snapshot_is_inserts(updated):
    assert events(read_changes(updated)) == [(3, "insert", 1), (3, "insert", 2), (3, "insert", 4)]
    assert events(read_changes(updated, "--version", 1)) == [(1, "insert", 1), (1, "insert", 2), (1, "insert", 3)]


def test_nothing_new_is_a_header(updated):
    header = run("scan", updated, "--changes", "--since-version", 3, "--format", "csv").text
    assert header == ",".join([*STOCK, *CHANGE_COLUMNS]) + "\r\n"


def test_rows_are_compared_whole_whichever_columns_are_chosen(updated):
    rows = scan(updated, "--changes", "--since-version", 1, "--columns", "_commit_version,id")
    assert rows.column_names == ["_commit_version", "id", "_change_type", "_commit_timestamp"]
    assert events(rows.to_pylist()) == UPDATES


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("_change_type = 'delete'", UPDATES[:2]),
        ("_change_type <> 'delete'", UPDATES[2:]),
        ("_commit_version = 3", UPDATES[3:]),
        ("_commit_timestamp < '2024-01-01 00:02:30'", UPDATES[:3]),
        ("stock <= 20", UPDATES[:1]),
        ("_change_type = 'insert' AND stock < 30", UPDATES[2:3]),
        ("_change_type = 'insert' OR id = 3", UPDATES[1:]),
        ("NOT (_change_type = 'insert' AND id = 1)", UPDATES),
    ],
)
def test_filters_do_not_bring_copied_rows_back(updated, condition, expected):
    assert events(read_changes(updated, "--since-version", 1, "--where", condition)) == expected


def test_counts(updated, engine):
    count = ["scan", updated, "--changes", "--since-version", 1, "--count", *engine]
    assert run(*count).text == "4\n"
    assert run(*count, "--where", "_change_type = 'delete'").text == "2\n"


def test_a_folder_can_be_partitioned_by_a_change_column(updated, engine, tmp_path):
    output = ["--output", f"{tmp_path}/out/", "--partition-by", "_commit_version", "--keep-partition-columns"]
    run("scan", updated, "--changes", "--since-version", 1, *output, *engine)
    parts = json.loads((tmp_path / "out/_SUCCESS").read_text())["parts"]
    rows = [row for part in parts for row in read_part(tmp_path / "out" / part["path"]).to_pylist()]
    assert events(rows) == UPDATES


def test_splits_are_printed_only_if_nothing_must_cancel(updated):
    assert run("plan", updated, "--changes", "--since-version", 1, code=2).stdout == b""
    splits = run("plan", updated, "--changes", "--since-version", 2).stdout
    assert events(run("read-split", stdin=splits).rows()) == UPDATES[3:]


def test_duplicates_cancel_one_for_one(tmp_path, engine):
    table = id_table(tmp_path / "t", [1, 1, 1, 2], [1, 3, 3])
    rewrite(table, table.adds, [table.write({"id": [1, 2, 2]}), table.write({"id": [2, 3, 3]})])
    changes = read_changes(table, "--since-version", 2, "--split-files", 1, *engine)
    assert events(changes) == [(3, "delete", 1)] * 3 + [(3, "insert", 2)] * 2


def test_rows_do_not_cancel_across_commits(tmp_path):
    table = id_table(tmp_path / "t", [1, 2])
    second = table.write({"id": [1, 3]})
    rewrite(table, table.adds, [second])
    rewrite(table, [second], [table.write({"id": [1, 2]})])
    expected = [(2, "delete", 2), (2, "insert", 3), (3, "delete", 3), (3, "insert", 2)]
    assert events(read_changes(table, "--since-version", 1)) == expected


def variant(item):
    return {"metadata": variants.metadata(), "value": variants.value(item)}


def test_only_equal_values_cancel(tmp_path):
    pairs = {
        "number": (pa.float64(), [(0.0, -0.0), (math.nan, None), (math.nan, math.inf)]),
        "text": (pa.string(), [("", None), ("a" * 40, "a" * 39 + "b")]),
        "list": (pa.list_(pa.string()), [([], None), ([], [None]), (["a", "b"], ["ab"]), (["a", "b"], ["b", "a"])]),
        "map": (pa.map_(pa.string(), pa.float64()), [([], None), ([("a", math.nan)], [("a", None)])]),
        "struct": (pa.struct({"x": pa.float32()}), [({"x": None}, None), ({"x": math.nan}, {"x": 1.0})]),
        "variant": (VARIANT, [(variant(1), variant(2)), (variant(None), None)]),
    }
    table = Table(tmp_path / "t", {"id": pa.int64()} | {name: kind for name, (kind, _) in pairs.items()})
    cases = [(name, pair) for name, (_, values) in pairs.items() for pair in values]
    before, after = (
        [dict.fromkeys(pairs) | {"id": number, name: pair[side]} for number, (name, pair) in enumerate(cases)]
        for side in (0, 1)
    )
    copied = [row | {"id": -1} for row in before + after]
    rewrite(table, table.append(before + copied), [table.write(copied[::-1] + after)])
    assert gained_and_lost(read_changes(table, "--since-version", 1)) == (bag(after), bag(before))


def test_a_row_that_moves_to_another_partition_has_changed(tmp_path):
    table = Table(tmp_path / "t", STOCK, partition_by=["shop"])
    first = table.append(stock((1, 10), (2, 20)))
    moved = [table.write(stock(row), partition={"shop": shop}) for row, shop in [((1, 10), "north"), ((2, 20), None)]]
    rewrite(table, first, moved)
    changes = read_changes(table, "--since-version", 1)
    assert {(row["_change_type"], row["id"], row["shop"]) for row in changes} == {
        ("delete", 2, "north"),
        ("insert", 2, None),
    }


@pytest.mark.parametrize("output", ["stream", "folder"])
def test_a_rewrite_that_outgrows_memory_spills(tmp_path, engine, output):
    table = numbered_table(tmp_path / "t", files=4, rows_per_file=2500)
    kept = [number for number in range(10_010) if number % 1000]
    rewrite(table, table.adds, [table.write({"id": kept, "text": [f"{number:020}" for number in kept]})])
    flags = ["--changes", "--since-version", 1, "--memory", "64KiB", "--split-files", 1, *engine]
    flags += ["--report", tmp_path / "report.json"]
    if output == "folder":
        run("scan", table, *flags, "--output", f"{tmp_path}/out/")
        rows = folder_rows(tmp_path / "out")
    else:
        (scratch := tmp_path / "scratch").mkdir()
        rows = scan(table, *flags, *([] if engine else ["--scratch", scratch]))
        assert list(scratch.iterdir()) == []
    deletes = [(2, "delete", number) for number in range(0, 10_000, 1000)]
    assert events(rows.to_pylist()) == deletes + [(2, "insert", number) for number in range(10_001, 10_010)]
    assert json.loads((tmp_path / "report.json").read_text())["spilled_bytes"] > 0


@with_and_without_feed
def test_deletion_vectors(tmp_path, engine, properties):
    table = id_table(tmp_path / "t", [0, 1, 2, 3, 4], features=["deletionVectors"], properties=properties)
    add = table.delete(table.adds[0], [0])
    add = table.delete(add, [0, 1, 2], "inline")
    # As a restore does, this brings rows back.
    add = table.delete(add, [1, 4], "absolute")
    table.remove(add)
    table.add(add)
    assert events(read_changes(table, "--since-version", 1, *engine)) == [
        (2, "delete", 0),
        *[(3, "delete", number) for number in (1, 2)],
        *[(4, "delete", 4), (4, "insert", 0), (4, "insert", 2)],
        *[(5, "delete", number) for number in (0, 2, 3)],
        *[(6, "insert", number) for number in (0, 2, 3)],
    ]
    count = ["scan", table, "--changes", "--since-version", 1, "--count", *engine]
    assert run(*count).text == "12\n"
    # The bounds of a file may leave out the rows that its vector hides.
    assert events(read_changes(table, "--since-version", 3, "--version", 4, "--where", "id = 4")) == [(4, "delete", 4)]


@with_and_without_feed
def test_rows_that_a_vector_hides_are_found_despite_tight_bounds(tmp_path, properties):
    table = id_table(tmp_path / "t", [0, 1, 2], features=["deletionVectors"], properties=properties)
    stats = {"numRecords": 3, "minValues": {"id": 0}, "maxValues": {"id": 1}, "tightBounds": True}
    table.delete(table.adds[0] | {"stats": json.dumps(stats)}, [2])
    assert events(read_changes(table, "--since-version", 1, "--where", "id > 1")) == [(2, "delete", 2)]


def test_rows_that_a_vector_hides_and_a_new_file_repeats_cancel(tmp_path):
    table = id_table(tmp_path / "t", [0, 1, 2], features=["deletionVectors"])
    table.delete(table.adds[0], [0, 1])
    with table.commit_path(2).open("a") as commit:
        commit.write(json.dumps({"add": table.write({"id": [1, 7]})}) + "\n")
    assert events(read_changes(table, "--since-version", 1)) == [(2, "delete", 0), (2, "insert", 7)]


@with_and_without_feed
def test_removes_that_hold_only_a_path(tmp_path, engine, properties):
    table = Table(tmp_path / "t", STOCK, partition_by=["shop"], properties=properties)
    # Names that say nothing of the partition.
    north = table.write(stock((1, 10)), partition={"shop": "north"}, name="a.parquet")
    south = table.write(stock((2, 20)), partition={"shop": "south"}, name="b.parquet")
    table.add(north)
    table.add(south)
    table.commit(*({"remove": {"path": add["path"], "dataChange": True}} for add in (north, south)))
    changes = read_changes(table, "--since-version", 2, *engine)
    assert sorted((row["_change_type"], row["id"], row["shop"]) for row in changes) == [
        ("delete", 1, "north"),
        ("delete", 2, "south"),
    ]
    assert events(read_changes(table, "--since-version", 1, "--where", "shop = 'south'", *engine)) == [
        (2, "insert", 2),
        (3, "delete", 2),
    ]


@pytest.mark.parametrize("mapping", [None, "name", "id"])
def test_change_files_stand_for_their_commit(tmp_path, engine, mapping):
    table = Table(tmp_path / "t", STOCK, partition_by=["shop"], mapping=mapping, properties=FEED)
    first = table.append(stock((1, 10), (2, 20), (3, 30)))
    kinds = ["update_preimage", "update_postimage", "delete"]
    rows = [row | {"_change_type": kind} for row, kind in zip(stock((2, 20), (2, 21), (3, 30)), kinds, strict=True)]
    north = {"shop": "north"}
    rewrite(table, first, [table.write(stock((1, 10), (2, 21)), partition=north)], change_file(table, rows, north))
    table.append(stock((4, 40)))

    since = ["--since-version", 1, *engine]
    found = scan(table, "--changes", *since).drop_columns(CHANGE_COLUMNS[1:]).to_pylist()
    expected = [*rows, *(row | {"_change_type": "insert"} for row in stock((4, 40)))]
    assert sorted(found, key=repr) == sorted(expected, key=repr)
    condition = "_change_type IN ('update_postimage', 'insert') AND shop = 'north'"
    assert events(read_changes(table, *since, "--where", condition)) == [(2, "update_postimage", 2), (3, "insert", 4)]


def test_the_feed_can_be_turned_on_and_off_inside_a_range(tmp_path):
    table = id_table(tmp_path / "t", [1, 2, 3, 4])
    files = [*table.adds, *(table.write({"id": range(1, end)}) for end in (4, 3, 2))]
    rewrite(table, files[:1], files[1:2])
    table.properties = FEED
    table.commit(table.metadata())
    rewrite(table, files[1:2], files[2:3], change_file(table, [{"id": 3, "_change_type": "delete"}]))
    table.properties = {}
    table.commit(table.metadata())
    rewrite(table, files[2:3], files[3:])
    assert events(read_changes(table, "--since-version", 1)) == [(2, "delete", 4), (4, "delete", 3), (6, "delete", 2)]
    assert events(read_changes(table, "--since-version", 1, "--version", 4)) == [(2, "delete", 4), (4, "delete", 3)]


def test_compaction_is_invisible(tmp_path):
    table = id_table(tmp_path / "t", [1], [2], properties=FEED)
    rewrite(table, table.adds, [table.write({"id": [1, 2]})], data_change=False)
    assert events(read_changes(table, "--since-version", 1)) == [(2, "insert", 2)]


def test_in_commit_timestamps_win_over_file_times(tmp_path):
    table = id_table(tmp_path / "t", [1])
    hour = FIRST_COMMIT_MS + 3_600_000
    table.properties = {
        "delta.enableInCommitTimestamps": "true",
        "delta.inCommitTimestampEnablementVersion": "2",
        "delta.inCommitTimestampEnablementTimestamp": str(hour),
    }
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["inCommitTimestamp"]}
    table.commit({"protocol": protocol}, table.metadata(), inCommitTimestamp=hour)
    table.add(table.write({"id": [3]}), inCommitTimestamp=hour + 1000)
    times = {row["id"]: row["_commit_timestamp"].isoformat() for row in read_changes(table, "--since-version", 0)}
    assert times == {1: "2024-01-01T00:01:00+00:00", 3: "2024-01-01T01:00:01+00:00"}
    assert events(read_changes(table, "--since-timestamp", "2024-01-01T00:30:00Z")) == [(3, "insert", 3)]


def test_a_table_with_a_change_column_of_its_own_is_refused(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64(), "_change_type": pa.string()})
    table.append({"id": [1], "_change_type": ["mine"]})
    refused = run("scan", table, "--changes", "--since-version", 0, code=None)
    assert (refused.code in (1, 2), "_change_type" in refused.stderr) == (True, True), refused.stderr
    assert run("scan", table, "--since-version", 0).rows() == [{"id": 1, "_change_type": "mine"}]
