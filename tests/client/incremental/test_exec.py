"""`--exec`: each batch is piped to a command."""

import json
import os
import time

import pyarrow.parquet as pq
import pytest

from client.incremental.copies import show
from client.incremental.tables import append, id_table
from support.cli import ids, run

ONE_FILE = ["--max-files-per-trigger", 1]
KEEP = 'cat > "$DELTASPLIT_BATCH_ID"'


@pytest.fixture
def loaded(tmp_path):
    """The folder that commands run in."""
    (tmp_path / "loaded").mkdir()
    return tmp_path / "loaded"


@pytest.fixture
def load(table, state, loaded):
    return lambda command, *flags, **options: run(
        "scan", table, "--state", state, "--exec", command, *flags, cwd=loaded, **options
    )


def batches(folder):
    return {path.name: sorted(json.loads(line)["id"] for line in path.read_text().split()) for path in folder.iterdir()}


def test_each_batch_gets_a_command_and_a_name(load, table, state, loaded, engine):
    command = f"{KEEP}; echo $DELTASPLIT_BATCH_NUMBER $DELTASPLIT_BATCH_ROWS $DELTASPLIT_BATCH_VERSION"
    assert load(command, "--since-version", 0, *ONE_FILE, *engine).text == "1 2 1\n2 1 2\n"
    assert load(command, *engine).text == ""
    name = show(state)["id"]
    assert batches(loaded) == {f"{name}-1": [1, 2], f"{name}-2": [3]}


def test_every_batch_is_a_whole_document(load, table, loaded):
    assert load("cat", "--format", "csv", *ONE_FILE).text.split() == ["id", "1", "2", "id", "3"]
    append(table, [4], [5])
    load(KEEP, "--format", "parquet", *ONE_FILE)
    assert [pq.read_table(path)["id"].to_pylist() for path in sorted(loaded.iterdir())] == [[4], [5]]


@pytest.mark.parametrize(("ending", "code"), [("exit 3", 1), ("kill -9 $$", 1), ("kill -9 $PPID", -9)])
def test_a_batch_that_failed_comes_again_with_its_name_and_rows(load, table, state, loaded, ending, code):
    load(f"{KEEP}; {ending}", code=code)
    [(name, rows)] = batches(loaded).items()
    assert (rows, bool(show(state)["pending"])) == ([1, 2, 3], True)
    (loaded / name).unlink()

    append(table, [4])
    load(KEEP, *ONE_FILE)
    assert batches(loaded) == {name: rows, f"{show(state)['id']}-2": [4]}


def test_a_batch_that_comes_again_keeps_the_value_of_now(load, table, state, loaded):
    flags = ["--changes", "--since-version", 0, "--where", "_commit_timestamp <= now()"]
    load("false", *flags, code=1)
    # The commit of row 3 now lies between the two attempts.
    os.utime(table.commit_path(2), (time.time(),) * 2)
    load(KEEP, *flags)
    assert list(batches(loaded).values()) == [[1, 2]]
    assert ids(table, *flags) == [1, 2, 3]


def test_a_batch_that_cannot_be_read_never_reaches_the_command(load, table, loaded):
    table.file_path(table.adds[1]).unlink()
    load(KEEP, "--split-files", 1, code=1)
    assert batches(loaded) == {}


@pytest.mark.parametrize("rows", [3, 100_000])
def test_a_command_that_reads_part_of_its_input_has_failed(tmp_path, state, rows):
    table = id_table(tmp_path / "t", range(rows))
    run("scan", table, "--state", state, "--exec", "dd bs=1 count=5", code=1)
    assert show(state)["pending"]


@pytest.mark.parametrize("rows", [3, 100_000])
def test_a_command_that_reads_nothing_is_believed_with_a_warning(tmp_path, state, rows):
    table = id_table(tmp_path / "t", range(rows))
    assert "read nothing" in run("scan", table, "--state", state, "--exec", "true").stderr
    assert (show(state)["version"], bool(show(state)["pending"])) == (1, False)


def test_a_batch_without_rows_gets_no_command(load, state):
    load("false", "--where", "id > 1 AND id < 2")
    assert show(state)["version"] == 2


def test_the_spool_is_gone_even_after_a_kill(load, tmp_path):
    (spool := tmp_path / "spool").mkdir()
    load("kill -9 $PPID", env={"TMPDIR": spool}, code=-9)
    assert list(spool.iterdir()) == []
