"""A worker is killed during each stage of a query, and the rows are the same."""

import pyarrow as pa
import pytest

from support.cli import start
from support.fleet import FILES_PER_SPLIT, ROWS, ROWS_PER_FILE, SPLITS, SPLITTING, half_way
from support.folders import folder_rows
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]

TABLE = "delta.`s3://gate/table`"
LAST_FILE = SPLITS * FILES_PER_SPLIT - 1
# Stage 1 joins and half aggregates each split. Stage 2 merges that, and reads the last file by itself.
QUERY = f"""
    WITH sums AS (
        SELECT a.id % 20000 AS k, count(*) AS n, sum(a.id) AS total, min(a.text) AS text
        FROM {TABLE} a JOIN range(10) b ON a.id % 10 = b.id WHERE a.id < {ROWS - ROWS_PER_FILE} GROUP BY 1
    )
    SELECT k, n, total, repeat(text, 4) AS text, id FROM sums
    FULL JOIN (SELECT id FROM {TABLE} WHERE id >= {ROWS - ROWS_PER_FILE}) ON k = id % 20000 ORDER BY k
"""


def expected():
    groups = [range(k, ROWS - ROWS_PER_FILE, 20000) for k in range(20000)]
    last = {id % 20000: id for id in range(ROWS - ROWS_PER_FILE, ROWS)}
    return [
        {"k": ids[0], "n": len(ids), "total": sum(ids), "text": f"{ids[0]:0600}" * 4, "id": last.get(ids[0])}
        for ids in groups
    ]


def kill(fleet, name):
    [worker] = [worker for worker in fleet.workers if worker.name == name]
    worker.kill()


@pytest.mark.parametrize("holds", [half_way, lambda _, file: file == LAST_FILE], ids=["the splits", "the last task"])
@pytest.mark.parametrize("is_streamed", [True, False], ids=["stream", "folder"])
def test_while_it_computes(fleet, tmp_path, holds, is_streamed):
    fleet.up("--scratch", tmp_path / "scratch")
    fleet.gate.hold(holds)
    output = ["--format", "arrow"] if is_streamed else ["--output", f"{tmp_path}/out/"]
    with start("sql", QUERY, "--job-id", "q", *SPLITTING, *output, *fleet.flags) as client:
        kill(fleet, wait_until(fleet.gate.waiting, "a worker to be held")[0])
        fleet.gate.open()
        result = client.finish()
    assert (result.arrow() if is_streamed else folder_rows(tmp_path / "out")).to_pylist() == expected()
    assert fleet.status("q")["retries"] >= 1


def test_while_the_result_is_sent(fleet, tmp_path):
    """The client stops reading, so that the worker is killed with most of the 170 MB still to send."""
    fleet.up("--scratch", tmp_path / "scratch")
    query = f"SELECT id * 6 + n AS id, text FROM {TABLE} LATERAL VIEW explode(sequence(0, 5)) e AS n ORDER BY 1"
    with start("sql", query, "--format", "arrow", *fleet.flags) as client:
        reader = pa.ipc.open_stream(client.stdout)
        first = reader.read_next_batch()
        for worker in fleet.workers:
            worker.kill()
        newcomer = fleet.add_worker()
        found = pa.Table.from_batches([first, *reader])
        client.finish()
    assert found["id"].to_pylist() == list(range(6 * ROWS))
    assert fleet.load()[newcomer.url]["splits_done"] == 1


@pytest.mark.parametrize(("select", "copies"), [("id", 1), ("id + 0 * explode", 2)])
def test_rows_that_are_computed_one_by_one_go_on_from_their_cursor(fleet, select, copies):
    fleet.up()
    fleet.gate.hold(half_way)
    query = f"SELECT {select} AS id, text FROM {TABLE}" + (
        " LATERAL VIEW explode(array(1, 2)) e AS explode" if copies > 1 else ""
    )
    with start("sql", query, *SPLITTING, "--format", "arrow", *fleet.flags) as client:
        reader, batches = pa.ipc.open_stream(client.stdout), []
        while not any(
            id // (FILES_PER_SPLIT * ROWS_PER_FILE) >= 4 for batch in batches[-1:] for id in batch["id"].to_pylist()
        ):
            batches.append(reader.read_next_batch())
        for name in wait_until(
            lambda: len(fleet.gate.waiting()) == 2 and fleet.gate.waiting(), "both workers to be held"
        ):
            kill(fleet, name)
        fleet.add_worker()
        fleet.gate.open()
        found = pa.Table.from_batches([*batches, *reader])
        client.finish()
    assert sorted(found["id"].to_pylist()) == sorted(list(range(ROWS)) * copies)
