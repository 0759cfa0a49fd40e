"""`--state` with rows that go through the client: standard output, or one file."""

import io

import pyarrow.parquet as pq

from client.incremental.copies import show
from client.incremental.tables import append, id_table
from support.cli import ids, run, start

ONE_FILE = ["--max-files-per-trigger", 1]
MORE_THAN_A_PIPE_HOLDS = range(100_000)


def test_batches_make_one_stream(table, state, engine):
    command = ["scan", table, "--state", state, *ONE_FILE, *engine]
    assert run(*command, "--format", "csv").text.split() == ["id", "1", "2", "3"]
    assert run(*command, "--format", "csv").text.split() == ["id"]
    append(table, [4], [5])
    assert ids(*command[1:]) == [4, 5]
    assert ids(*command[1:]) == []


def test_parquet_on_standard_output(table, state):
    command = ["scan", table, "--state", state, "--format", "parquet"]
    for expected in ([1, 2, 3], []):
        assert sorted(pq.read_table(io.BytesIO(run(*command).stdout))["id"].to_pylist()) == expected


def test_a_closed_pipe_fails_and_the_batch_comes_again(tmp_path, state):
    table = id_table(tmp_path / "t", MORE_THAN_A_PIPE_HOLDS)
    with start("scan", table, "--state", state) as client:
        assert client.stdout.readline()
        client.stdout.close()
        client.finish(code=1)
    assert ids(table, "--state", state) == list(MORE_THAN_A_PIPE_HOLDS)


def test_after_a_kill_only_the_unfinished_batch_comes_again(tmp_path, state):
    table = id_table(tmp_path / "t", [-1], MORE_THAN_A_PIPE_HOLDS)
    with start("scan", table, "--state", state, *ONE_FILE) as client:
        assert [client.stdout.readline() for _ in range(2)] == [b'{"id":-1}\n', b'{"id":0}\n']
        client.process.kill()
        client.finish(code=-9)
    assert ids(table, "--state", state) == list(MORE_THAN_A_PIPE_HOLDS)


def test_a_file_is_written_by_every_run(table, state, tmp_path):
    out = tmp_path / "new.csv"
    command = ["scan", table, "--state", state, "--output", out]
    run(*command)
    assert sorted(out.read_text().split()) == ["1", "2", "3", "id"]

    append(table, [4])
    assert "--mode" in run(*command, code=2).stderr
    assert show(state)["version"] == 2
    for expected in (["id", "4"], ["id"]):
        run(*command, "--mode", "overwrite")
        assert out.read_text().split() == expected


def test_a_file_that_cannot_be_written_does_not_move_the_state(table, state):
    run("scan", table, "--state", state, "--format", "csv", "--output", "/dev/full", code=1)
    assert ids(table, "--state", state) == [1, 2, 3]
