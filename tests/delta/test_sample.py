"""`--sample`: the same rows for the same version and seed, however they are read."""

import json

import pyarrow as pa
import pytest

from support.cli import ROOT, ids, run
from support.delta import Table, numbered_table, removal
from support.folders import folder_rows, table_rows

FILES, ROWS_PER_FILE = 4, 10_000
ROWS = FILES * ROWS_PER_FILE
TENTH = ["--sample", 0.1, "--seed", 7]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Its row groups are large enough for an export to copy them."""
    path = tmp_path_factory.mktemp("sample") / "t"
    return numbered_table(
        path, files=FILES, rows_per_file=ROWS_PER_FILE, width=100, row_group_size=2500, compression="none"
    )


@pytest.fixture(scope="module")
def tenth(table):
    return ids(table, *TENTH)


def test_the_share_is_even(table, tenth):
    assert len(set(tenth)) == len(tenth)
    for file in range(FILES):
        assert 880 < sum(id // ROWS_PER_FILE == file for id in tenth) < 1120
    # Were the files sampled alike, there would be about 1,000 positions.
    assert len({id % ROWS_PER_FILE for id in tenth}) > 3000
    assert 300 < len(set(tenth) & set(ids(table, "--sample", 0.1))) < 500
    assert set(tenth) < set(ids(table, "--sample", 0.2, "--seed", 7))
    assert [len(ids(table, "--sample", fraction)) for fraction in (0, 1)] == [0, ROWS]


def test_what_is_chosen_never_changes():
    """A job that resumes under another release must go on with the same sample."""
    rows = run("scan", ROOT / "examples/orders", "--version", 1, "--sample", "20%", "--columns", "order_id").rows()
    assert sorted(row["order_id"] for row in rows) == [1005, 1014, 1023, 1031, 1036, 1038]


@pytest.mark.parametrize(
    "flags", [["--split-files", 1], ["--split-size", "100KB"], ["--memory", "1MiB"], ["--columns", "id"]], ids=str
)
def test_the_splits_make_no_difference(table, tenth, engine, flags):
    assert ids(table, "--sample", "10%", "--seed", 7, *flags, *engine) == tenth


def test_filters_shards_counts_and_limits_apply_to_the_sample(table, tenth):
    assert ids(table, *TENTH, "--where", "id BETWEEN 12345 AND 31000") == [id for id in tenth if 12345 <= id <= 31000]
    shards = [ids(table, *TENTH, "--version", 1, "--shard", f"{shard}/3") for shard in range(3)]
    assert sorted(id for shard in shards for id in shard) == tenth
    assert int(run("scan", table, *TENTH, "--count").text) == len(tenth)
    # More than any one file has in the sample, and fewer than it has in all.
    limited = ids(table, *TENTH, "--limit", 2000)
    assert len(limited) == 2000
    assert set(limited) < set(tenth)


def test_every_output(table, tenth, tmp_path, engine):
    run("scan", table, *TENTH, "--output", f"{tmp_path}/folder/", "--compression", "none", *engine)
    run("scan", table, *TENTH, "--output", tmp_path / "delta", "--format", "delta", *engine)
    for rows in (folder_rows(tmp_path / "folder"), table_rows(tmp_path / "delta")):
        assert sorted(rows["id"].to_pylist()) == tenth


def test_straight_from_the_workers(table, tenth, cluster):
    assert ids(table, *TENTH, "--direct", *cluster.flags) == tenth


def test_a_split_carries_it_in_a_format_that_older_readers_refuse(table, tenth, engine):
    splits = run("plan", table, *TENTH, "--split-files", 1)
    first = json.loads(splits.stdout.splitlines()[0])
    state = first["state"]
    assert (state["format_version"], state["sample"]) == (2, {"fraction": 0.1, "seed": 7})
    assert run("plan", table).rows()[0]["state"]["format_version"] == 1
    assert sorted(row["id"] for row in run("read-split", *engine, stdin=splits.stdout).rows()) == tenth

    edited = json.dumps(first | {"state": state | {"sample": {"fraction": 2, "seed": 0}}})
    assert "from 0 to 1" in run("read-split", *engine, stdin=edited.encode(), code=2).stderr


def test_a_row_stays_in_the_sample_while_it_stays_in_its_file(tmp_path):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=500, features=["deletionVectors"])
    before = ids(table, *TENTH)
    table.delete(table.adds[0], range(0, 500, 2))
    deleted = [id for id in before if id < 500 and id % 2 == 0]
    assert ids(table, *TENTH) == [id for id in before if id not in deleted]
    assert ids(table, *TENTH, "--since-version", 1, "--changes") == deleted != []


def test_the_batches_of_a_state_add_up_to_the_snapshot_s_sample(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64()})
    state, seen = ["--state", tmp_path / "state"], []
    for start in (0, 500, 1000):
        table.append({"id": range(start, start + 500)})
        seen += ids(table, *TENTH, *state)
    assert seen == ids(table, *TENTH)
    assert "--sample was `0.1 with the seed 7`" in run("scan", table, "--sample", 0.5, *state).stderr


def test_copied_rows_cancel_before_changes_are_sampled(tmp_path, engine):
    table = Table(tmp_path / "t", {"id": pa.int64()})
    old = table.write({"id": range(2000)})
    table.add(old)
    table.commit(removal(old), {"add": table.write({"id": range(1000, 3000)})}, operation="MERGE")
    flags = ["--since-version", 1, "--changes", "--sample", 0.5, *engine]
    changes = {(row["id"] // 1000, row["_change_type"]) for row in run("scan", table, *flags).rows()}
    assert changes == {(0, "delete"), (2, "insert")}
    assert 900 < len(ids(table, *flags)) < 1100
    assert ids(table, *flags, "--split-files", 1, "--columns", "id") == ids(table, *flags)


def test_equal_changes_are_chosen_one_by_one(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64()})
    old = table.write({"id": [1] * 1200})
    table.add(old)
    table.commit(removal(old), {"add": table.write({"id": [1] * 200})}, operation="DELETE")
    assert 440 < len(ids(table, "--since-version", 1, "--changes", "--sample", 0.5)) < 560


@pytest.mark.parametrize(
    ("flags", "remedy"), [(["--sample", 100], "--limit"), (["--sample", "nan"], "0 to 1"), (["--seed", 1], "--sample")]
)
def test_refusals(table, flags, remedy):
    assert remedy in run("scan", table, *flags, code=2).stderr
