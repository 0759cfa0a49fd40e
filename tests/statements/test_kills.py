"""A process is killed while a statement waits for storage, at each of its stages. The same command finishes it.

KILL_EVERY=1 runs all the cases, and not only every fifth.
"""

import os

import pytest

from statements.running import operations, sql, tuples
from support.cli import run, start
from support.services import Etcd
from support.stores.bucket import flags
from support.stores.proxy import Gate
from support.waiting import wait_until

MERGE = """MERGE INTO {} t USING (SELECT id * 7 AS k, -1L AS v FROM range(100)) s ON t.k = s.k
           WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
ROWS = {key: key for key in range(400)}
STATEMENTS = {
    "MERGE": (MERGE, ROWS | {7 * key: -1 for key in range(100)}),
    "OPTIMIZE": ("OPTIMIZE {} ZORDER BY (k, v)", ROWS),
}


def is_staged(request):
    return request.method == "PUT" and "/_staged/" in request.path


def is_moved(request):
    return request.method == "PUT" and request.path.endswith(".parquet")


# Which requests belong to a stage, and how many of them pass before one is held.
STAGES = {
    "reading": (lambda request: request.method == "GET" and request.path.endswith(".parquet"), 0),
    "staging": (is_staged, 0),
    "copying": (is_staged, 1),
    "inserting": (is_staged, 2),
    "publishing": (is_moved, 0),
    "committing": (lambda request: request.method == "PUT" and request.path.endswith(".json"), 0),
}
CASES = [
    (victim, operation, stage)
    for victim in ["client", "worker", "leader"]
    for operation in STATEMENTS
    for stage in STAGES
    if (operation == "MERGE" or stage not in ("copying", "inserting"))
    and (victim != "worker" or stage not in ("publishing", "committing"))
]


@pytest.mark.parametrize(("victim", "operation", "stage"), CASES[:: int(os.environ.get("KILL_EVERY", 5))])
def test_one_commit(s3, servers, tmp_path, victim, operation, stage):
    table, direct = f"delta.`{s3.root}/t`", flags("--storage-option", s3.options())
    fill = f"INSERT INTO {table} SELECT id, id FROM range"
    sql(f"CREATE TABLE {table} (k BIGINT, v BIGINT); {fill}(200); {fill}(200, 400)", *direct)
    (statement, expected), (belongs, passing), seen = STATEMENTS[operation], STAGES[stage], []

    def holds(request):
        seen.extend([request] * belongs(request))
        return belongs(request) and len(seen) == passing + 1

    with Gate(s3.endpoint, holds) as gate, Etcd(tmp_path / "etcd") as etcd:
        where = flags("--storage-option", s3.options(gate.url))
        if victim != "client":
            settings = [*where, "--etcd", etcd.url, "--lease-ttl", "2s"]
            leader, worker = servers.coordinator(*settings), servers.worker(*settings)
            leader.wait_for_event("became leader")
            standby = servers.coordinator(*settings)
            where = ["--coordinator", f"{leader.url},{standby.url}"]
        command = ["sql", statement.format(table), "--job-id", "once", *where]
        with start(*command) as client:
            wait_until(lambda: gate.reached, "the stage")
            if victim == "client":
                client.process.kill()
            elif victim == "worker":
                worker.kill()
                servers.worker(*settings)
            else:
                leader.kill()
            # The request that was held stays so, and may land after the statement has.
            client.finish(code=None if victim == "client" else 0)
        run(*command)
    assert tuples(f"SELECT * FROM {table}", *direct) == sorted(expected.items(), key=repr)
    assert operations(table, *direct) == ["CREATE TABLE", "WRITE", "WRITE", operation]


@pytest.mark.parametrize("statement", ["OPTIMIZE {}", "DELETE FROM {} WHERE k < 3"])
def test_a_killed_statement_keeps_the_files_that_it_has_rewritten(s3, statement):
    table, direct = f"delta.`{s3.root}/t`", flags("--storage-option", s3.options())
    fill = f"INSERT INTO {table} SELECT id, id % 3 FROM range"
    sql(f"CREATE TABLE {table} (k BIGINT, p BIGINT) PARTITIONED BY (p); {fill}(9); {fill}(9, 18)", *direct)
    command = ["sql", statement.format(table), "--job-id", "once"]
    with (
        Gate(s3.endpoint, is_moved) as gate,
        start(*command, *flags("--storage-option", s3.options(gate.url))) as client,
    ):
        wait_until(lambda: gate.reached, "the files to be published")
        client.process.kill()
        # This row is in no task that has been finished, and must not be lost by taking those over.
        sql(f"INSERT INTO {table} VALUES (18, {0 if 'OPTIMIZE' in statement else 3})", *direct)
        finished = 2 if "OPTIMIZE" in statement else 1
        assert f"had finished {finished} of the tasks" in run(*command, *direct).stderr
    first = 0 if "OPTIMIZE" in statement else 3
    assert sorted(tuples(f"SELECT k FROM {table}", *direct)) == [(k,) for k in range(first, 19)]
