"""Planning and reading as separate steps, and the ways of dividing a table."""

import json
import random

import pytest

from support.cli import ids, run, scan
from support.delta import numbered_table
from support.random_tables import random_table


def plan(table, *flags):
    return run("plan", table, *flags).stdout.splitlines(keepends=True)


def split_ids(*splits):
    return run("read-split", "--format", "arrow", stdin=b"".join(splits)).arrow()["id"].to_pylist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "flags", [[], ["--where", "tiny > 0 OR word IS NULL", "--columns", "box.lid,id,late", "--split-size", "8KiB"]]
)
def test_splits_give_the_rows_of_a_scan_without_the_log(tmp_path, seed, flags):
    table = random_table(tmp_path / "t", random.Random(seed)).table
    scanned = run("scan", table, *flags).stdout.splitlines()
    splits = plan(table, *flags)
    table.log.rename(tmp_path / "elsewhere")
    assert scanned
    assert sorted(run("read-split", stdin=b"".join(splits)).stdout.splitlines()) == sorted(scanned)


def test_splits_are_read_from_a_file_in_another_folder(tmp_path, engine):
    numbered_table(tmp_path / "t", files=3, rows_per_file=10)
    (tmp_path / "splits.json").write_bytes(run("plan", "t", *engine, cwd=tmp_path).stdout)
    rows = run("read-split", tmp_path / "splits.json", *engine, cwd="/").rows()
    assert sorted(row["id"] for row in rows) == list(range(30))


def test_one_split_for_each_file(tmp_path):
    table = numbered_table(tmp_path / "t", files=7, rows_per_file=10)
    splits = plan(table, "--split-files", 1, "--split-size", "1GiB")
    assert all(json.loads(split)["state"] and len(json.loads(split)["files"]) == 1 for split in splits)
    assert sorted(map(split_ids, splits)) == [list(range(start, start + 10)) for start in range(0, 70, 10)]


def test_small_files_are_packed(tmp_path):
    table = numbered_table(tmp_path / "t", files=7, rows_per_file=10)
    sizes = [len(json.loads(split)["files"]) for split in plan(table, "--split-files", 3, "--split-size", "1GiB")]
    assert (len(sizes), sum(sizes), max(sizes)) == (3, 7, 3)


def test_a_large_file_is_cut_and_its_deletion_vector_still_lines_up(tmp_path):
    table = numbered_table(
        tmp_path / "t", files=1, rows_per_file=10_000, row_group_size=500, features=["deletionVectors"]
    )
    table.delete(table.adds[0], range(0, 10_000, 7))
    parts = [split_ids(split) for split in plan(table, "--split-size", table.adds[0]["size"] // 4)]
    assert sum(1 for part in parts if part) >= 4
    assert sorted(n for part in parts for n in part) == [n for n in range(10_000) if n % 7]


def test_a_plan_does_not_depend_on_the_machine(tmp_path, cluster):
    table = numbered_table(tmp_path / "t", files=12, rows_per_file=100)
    assert plan(table, "--threads", 1) == plan(table, "--threads", 8) == plan(table, *cluster.flags)


def test_a_split_keeps_its_version(tmp_path):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=5)
    splits = plan(table)
    table.remove(table.adds[0])
    assert sorted(split_ids(*splits)) == list(range(10))


def test_a_plan_that_prunes_everything_reads_as_no_rows(tmp_path):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=5)
    assert run("read-split", stdin=b"".join(plan(table, "--where", "id < 0"))).rows() == []


def test_shards_are_disjoint_repeatable_and_of_similar_size(tmp_path, cluster):
    table = numbered_table(tmp_path / "t", files=30, rows_per_file=10)
    flags = [["--version", 1, "--shard", f"{shard}/3"] for shard in range(3)]
    shards = [ids(table, *shard) for shard in flags]
    assert sorted(n for shard in shards for n in shard) == list(range(300))
    assert all(70 <= len(shard) <= 130 for shard in shards)
    assert [ids(table, *shard, *cluster.flags) for shard in flags] == shards


@pytest.mark.parametrize(("limit", "rows"), [(0, 0), (1, 1), (25, 25), (1000, 40)])
def test_limit_counts_rows_that_survive_deletion_and_the_filter(tmp_path, engine, limit, rows):
    table = numbered_table(tmp_path / "t", files=6, rows_per_file=10, features=["deletionVectors"])
    table.delete(table.adds[0], range(10))
    flags = ["--where", "id NOT BETWEEN 15 AND 24", "--limit", limit, "--split-files", 1, *engine]
    found = scan(table, *flags)["id"].to_pylist()
    assert len(found) == len(set(found)) == rows
    assert set(found) <= {*range(10, 15), *range(25, 60)}
