"""A filter on partitions skips much of a checkpoint, yet rows and the counts of files stay exact."""

import json
from dataclasses import dataclass, replace
from itertools import product

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from support.checkpoints import LAYOUTS, write_checkpoint
from support.cli import ids, run, scan
from support.delta import Table, removal
from support.stores.bucket import flags

# A partition column has the name of an add's statistics, and one of its values has their look.
SCHEMA = {"id": pa.int64(), "day": pa.int32(), "stats": pa.string()}
LOOKALIKE = '{"numRecords":0}'
# Run together, (1, "1x") and (11, "x") would be one partition.
PARTITIONS = [(1, "1x"), (11, "x"), (1, LOOKALIKE), (1, None), (None, "x"), (None, None)]
FILE_ROWS = 4

# Each condition, the partitions that it keeps, and the lowest id.
CONDITIONS = [
    ("day = 1", lambda day, stats: day == 1, 0),
    ("day = 11 AND stats = 'x'", lambda day, stats: (day, stats) == (11, "x"), 0),
    (f"day IS NULL OR stats = '{LOOKALIKE}'", lambda day, stats: day is None or stats == LOOKALIKE, 0),
    ("stats <> 'x' AND id >= 98", lambda day, stats: stats not in ("x", None), 98),
    ("day = 5", lambda day, stats: False, 0),
]


@dataclass(frozen=True)
class File:
    add: dict
    partition: tuple
    ids: range
    deleted: tuple = ()


class History:
    """A table, and the files that are live in it by their paths."""

    def __init__(self, path, **options):
        self.table = Table(path, SCHEMA, partition_by=["day", "stats"], **options)
        self.live = {}
        self._next_id = 0

    def append(self):
        """Returns a new file for each partition."""
        files = []
        for day, stats in PARTITIONS:
            rows = range(self._next_id, self._next_id + FILE_ROWS)
            self._next_id += FILE_ROWS
            # Padding makes the sizes differ.
            options = {"partition": {"day": day, "stats": stats}, "footer": {"pad": "x" * rows.start}}
            files.append(File(self.table.write({"id": rows}, **options), (day, stats), rows))
        return self.commit(add=files)

    def commit(self, remove=(), add=()):
        self.table.commit(*(removal(file.add) for file in remove), *({"add": file.add} for file in add))
        for file in remove:
            del self.live[file.add["path"]]
        self.live |= {file.add["path"]: file for file in add}
        return add

    def delete(self, files, *rows):
        changed = [replace(file, add=self.table.delete(file.add, rows, "inline"), deleted=rows) for file in files]
        self.live |= {file.add["path"]: file for file in changed}
        return changed

    def checkpoint(self, layout):
        """Earlier commits go, so that the checkpoint must be read."""
        if layout == "delta-rs":
            DeltaTable(self.table.path).create_checkpoint()
        else:
            write_checkpoint(self.table, layout)
        for version in range(self.table.version):
            self.table.commit_path(version).unlink()
        self.checkpointed = self.table.version, list(self.live.values())


def drop_spaces(table):
    """Real writers' commits have none, and are read by a shorter way."""
    for path in table.log.glob("?" * 20 + ".json"):
        actions = map(json.loads, path.read_text().splitlines())
        path.write_text("".join(json.dumps(action, separators=(",", ":")) + "\n" for action in actions))


def eventful(path, layout, mapping=None):
    """Every partition has a file with each fate."""
    features = ["deletionVectors", *(["v2Checkpoint"] if layout.startswith("v2") else [])]
    history = History(path, mapping=mapping, features=features)
    _, removed, restored, restated, thinned, thinned_twice, thinned_early, buried = (history.append() for _ in range(8))
    thinned_twice = history.delete(thinned_twice, 0)
    history.delete(thinned_early, 3)
    history.commit(remove=buried)
    history.checkpoint(layout)

    history.commit(remove=removed + restored)
    history.commit(add=restored + restated + buried[::2])
    history.delete(thinned, 1)
    history.delete(thinned_twice, 0, 2)
    history.commit(remove=history.append()[::2])
    drop_spaces(history.table)
    return history


def amount(files):
    return {"files": len(files), "bytes": sum(file.add["size"] for file in files)}


def assert_exact(location, files, conditions, *more):
    for condition, keeps, lowest in conditions:
        matching = [file for file in files if keeps(*file.partition)]
        kept = [file for file in matching if file.ids[-1] >= lowest]
        expected = {
            "total": amount(files),
            "pruned_by_partition": amount([file for file in files if file not in matching]),
            "pruned_by_statistics": amount([file for file in matching if file not in kept]),
            "kept": amount(kept),
        }
        report = run("explain", location, "--where", condition, "--json", *more).json()
        assert {key: report[key] for key in expected} == expected, condition

        rows = [
            (row, *file.partition)
            for file in kept
            for position, row in enumerate(file.ids)
            if position not in file.deleted and row >= lowest
        ]
        found = scan(location, "--where", condition, *more).to_pylist()
        assert sorted(tuple(row.values()) for row in found) == sorted(rows), condition


def assert_exact_then_and_now(history, location, *more):
    version, files = history.checkpointed
    assert_exact(location, files, CONDITIONS[:1], "--version", version, *more)
    assert_exact(location, list(history.live.values()), CONDITIONS, *more)


@pytest.mark.parametrize(
    ("layout", "mapping"), [*product([*LAYOUTS, "delta-rs"], [None]), ("classic", "name"), (LAYOUTS[-1], "id")]
)
def test_a_local_table(tmp_path, layout, mapping):
    history = eventful(tmp_path / "t", layout, mapping)
    assert_exact_then_and_now(history, history.table)


@pytest.mark.parametrize(("layout", "mapping"), [("delta-rs", None), ("multi-part", "name"), (LAYOUTS[-2], None)])
def test_in_s3(tmp_path, s3, layout, mapping):
    history = eventful(tmp_path / "t", layout, mapping)
    assert_exact_then_and_now(history, s3.upload(history.table), *flags("--storage-option", s3.options()))


def test_a_coordinator_carries_nothing_from_one_filter_to_the_next(tmp_path, cluster):
    history = eventful(tmp_path / "t", "multi-part")
    assert_exact_then_and_now(history, history.table, *cluster.flags)


def test_a_file_that_comes_back_in_another_partition(tmp_path):
    history = History(tmp_path / "t")
    first, second, *_ = history.append()
    history.checkpoint("classic")
    moved = [
        replace(file, add=file.add | {"partitionValues": other.add["partitionValues"]}, partition=other.partition)
        for file, other in ((first, second), (second, first))
    ]
    history.commit(add=moved)
    assert_exact(history.table, list(history.live.values()), CONDITIONS[:2])


def test_a_checkpoint_of_several_batches(tmp_path):
    table = Table(tmp_path / "t", SCHEMA, partition_by=["day", "stats"])
    real = table.write({"id": [7]}, partition={"day": 1, "stats": None})
    others = [
        real | {"path": f"absent-{n}", "size": n, "partitionValues": {"day": str(2 + n % 50), "stats": "x"}}
        for n in range(1, 20_001)
    ]
    table.add(*others[:17_000], real, *others[17_000:])
    DeltaTable(table.path).create_checkpoint()
    table.remove(*others[::1000])

    live = [add for position, add in enumerate(others) if position % 1000]
    report = run("explain", table, "--where", "day = 1", "--json").json()
    assert report["pruned_by_partition"] == {"files": len(live), "bytes": sum(add["size"] for add in live)}
    assert (report["total"]["files"], report["kept"]["files"]) == (len(live) + 1, 1)
    assert ids(table, "--where", "day = 1") == [7]


def test_a_partition_value_that_cannot_be_read_is_not_taken_for_another_partition(tmp_path):
    table = Table(tmp_path / "t", SCHEMA, partition_by=["day", "stats"])
    add = table.write({"id": [1]}, partition={"day": "soon", "stats": "x"}, name="odd.parquet")
    table.add(add)
    write_checkpoint(table, "classic")
    message = run("scan", table, "--where", "day = 1", code=1).stderr
    assert "odd.parquet" in message
    assert "soon" in message


def test_an_empty_or_absent_partition_value_is_null(tmp_path):
    history = History(tmp_path / "t")
    *_, last = history.append()
    for number, values in enumerate([{"day": "", "stats": ""}, {}]):
        rows = range(100 + number, 101 + number)
        add = history.table.write({"id": rows}, partition={"day": None, "stats": None})
        history.commit(add=[File(add | {"partitionValues": values}, last.partition, rows)])
    history.checkpoint("classic")
    conditions = [("stats IS NULL", lambda day, stats: stats is None, 0), ("stats = ''", lambda day, stats: False, 0)]
    assert_exact(history.table, list(history.live.values()), [*CONDITIONS[:3], *conditions])


@pytest.mark.parametrize("name", ["metaData", "protocol", "add"])
def test_a_partition_column_with_the_name_of_an_action(tmp_path, name):
    table = Table(tmp_path / "t", {"id": pa.int64(), name: pa.string()}, partition_by=[name])
    table.append({"id": [1, 2], name: [name, "other"]})
    write_checkpoint(table, "classic")
    table.append({"id": [3, 4], name: [name, "other"]})
    drop_spaces(table)
    assert ids(table, "--where", f"\"{name}\" = '{name}'") == [1, 3]
