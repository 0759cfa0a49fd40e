"""A job that is repeated, killed or handed to another leader commits once."""

import json
import os
import threading
import time
from contextlib import contextmanager

import pytest
from deltalake import DeltaTable, write_deltalake

from sinks.delta.readers import delta_rs
from sinks.delta.tables import (
    APPEND,
    OVERWRITE,
    assert_no_stray_files,
    assert_reads_back,
    assert_rows,
    days,
    versions,
    write,
    write_command,
)
from support.cli import start
from support.fleet import Fleet
from support.gate import Gate
from support.services import Etcd
from support.stores.bucket import flags
from support.stores.proxy import FaultProxy, Proxy
from support.waiting import wait_until

FILES, EARLY = 6, 3
ROWS = days(mon=range(FILES))
JOB = ("--job-id", "nightly", "--split-files", 1)


@pytest.fixture
def gate(source):
    with Gate(source(*(ROWS[n : n + 1] for n in range(FILES)))) as gate:
        yield gate


def journalled_splits(table):
    splits = set()
    for path in table.glob("_deltasplit/**/_journal/_*"):
        # The owner writes and removes entries while we look.
        try:
            change = json.loads(path.read_text())["change"]
        except (FileNotFoundError, json.JSONDecodeError):
            continue
        splits |= {split for split, _ in change.get("winners", [])}
        splits |= set(map(int, (change.get("state") or {}).get("winners", [])))
    return splits


@contextmanager
def half_way(gate, out, *args):
    """A job with its early splits journalled and others held. Leaving the block kills the client."""
    gate.hold(lambda reader, file: reader != "later" and file >= EARLY)
    with start(*write_command(gate.url, out, *args), env=gate.env("first")) as client:

        def held():
            assert client.process.poll() is None, client.stderr
            return gate.waiting() and len(journalled_splits(out)) == EARLY

        wait_until(held, "the job to be half-way")
        yield client


@pytest.mark.parametrize("mode", [(), APPEND, OVERWRITE], ids=["create", "append", "overwrite"])
def test_repeating_a_job_id_commits_nothing_more(source, out, tmp_path, mode):
    table = source(ROWS)
    write(table, out, *mode, *JOB)
    assert DeltaTable(out).transaction_version("deltasplit-job:nightly") is not None
    write_deltalake(out, days(tue=[9]), mode="append")

    write(table, out, *mode, *JOB, "--report", tmp_path / "report.json")
    assert versions(out) == [0, 1]
    assert_rows(delta_rs(out), days(mon=range(FILES), tue=[9]))
    assert json.loads((tmp_path / "report.json").read_text())["state"] == "succeeded"
    assert_no_stray_files(out)


def test_a_cluster_knows_a_job_that_one_process_committed(source, out, cluster):
    table = source(ROWS)
    for place in ([], cluster.flags):
        write(table, out, *APPEND, "--job-id", "committed-elsewhere", *place)
    assert versions(out) == [0]


def test_a_killed_job_resumes_at_its_pinned_version(gate, out, clickhouse):
    write_deltalake(out, days(tue=[9]))
    with half_way(gate, out, *APPEND, *JOB):
        write(gate.url, out, *APPEND, *JOB, env=gate.env("later"), code=75)
    assert_rows(delta_rs(out), days(tue=[9]))
    gate.table.remove(gate.table.adds[-1])
    write_deltalake(out, days(tue=[10]), mode="append")

    write(gate.url, out, *APPEND, *JOB, env=gate.env("later"))
    assert_reads_back(out, days(mon=range(FILES), tue=[9, 10]), clickhouse)
    assert set(gate.reads("later")) == set(range(EARLY, FILES))
    assert_no_stray_files(out)


def test_a_killed_create_leaves_no_table_and_blocks_no_other_job(gate, out):
    with half_way(gate, out, "--split-files", 1):
        pass
    assert not DeltaTable.is_deltatable(str(out))
    write(gate.url, out, env=gate.env("later"))
    assert_reads_back(out, ROWS)


def test_a_resumed_overwrite_also_replaces_what_was_committed_while_it_was_dead(gate, out):
    write_deltalake(out, days(tue=[9]))
    with half_way(gate, out, *OVERWRITE, *JOB):
        pass
    write_deltalake(out, days(tue=[10]), mode="append")
    write(gate.url, out, *OVERWRITE, *JOB, env=gate.env("later"))
    assert_reads_back(out, ROWS)


def test_leftovers_are_swept_after_a_week_and_not_before(gate, out, source):
    with half_way(gate, out, *APPEND, *JOB):
        pass
    left = list(out.glob("_deltasplit/**/*"))
    write(source(days(tue=[9])), out, *APPEND)
    assert all(path.exists() for path in left)

    for path in left:
        os.utime(path, (time.time() - 8 * 86_400,) * 2)
    write(source(days(tue=[10])), out, *APPEND)
    assert [path for path in left if path.is_file()] == []
    write(gate.url, out, *APPEND, *JOB, env=gate.env("later"))
    assert_reads_back(out, days(mon=range(FILES), tue=[9, 10]))


def test_a_commit_that_stops_among_its_files_is_finished_by_the_next_run(source, out):
    write_deltalake(out, days(mon=[0]), partition_by="day")
    table = source(days(mon=[1]), days(tue=[2]), days(wed=[3]))
    # A file in the place of a partition's folder stops the move.
    (out / "day=tue").touch()
    write(table, out, *APPEND, *JOB, code=1)
    assert versions(out) == [0]

    (out / "day=tue").unlink()
    write(table, out, *APPEND, *JOB)
    assert_reads_back(out, days(mon=[0, 1], tue=[2], wed=[3]))


def test_another_leader_finishes_the_job_and_the_frozen_one_adds_nothing(gate, out, servers, tmp_path):
    with Etcd(tmp_path / "etcd") as etcd:
        fleet = Fleet(servers, etcd, gate)
        fleet.up(coordinators=2, workers=1)
        leader = fleet.coordinators[0]
        with half_way(gate, out, *APPEND, *JOB, *fleet.flags) as client:
            leader.freeze()
            gate.open()
            client.finish()
        leader.thaw()
        leader.wait_for_event("standing by")
        status = fleet.status("nightly")

    assert (status["committed_version"], status["rows"], status["splits_resumed"]) == (0, FILES, EARLY)
    assert versions(out) == [0]
    assert_reads_back(out, ROWS)


def is_commit(request):
    return request.method == "PUT" and "/_delta_log/" in request.path and request.path.endswith(".json")


def s3_table(s3):
    """The table's latest version, and its rows."""
    url, access = f"{s3.root}/out", s3.options() | {"aws_allow_http": "true"}
    return DeltaTable(url, storage_options=access).version(), delta_rs(url, options=access)


@pytest.mark.parametrize("fault", ["lost", 503])
def test_commits_whose_requests_fail_land_once(source, s3, fault):
    with FaultProxy(s3.endpoint, fault, is_commit) as proxy:
        for n, mode in enumerate([(), OVERWRITE, APPEND]):
            write(source(days(mon=[n])), f"{s3.root}/out", *mode, *flags("--output-option", s3.options(proxy.url)))
    assert len(proxy.spoiled) == 3
    version, rows = s3_table(s3)
    assert version == 2
    assert_rows(rows, days(mon=[1, 2]))


class LateCommit(Proxy):
    """Keeps the first commit in flight until a second is sent, and then lets the first land before it."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self.in_flight, self.overtaken, self._landed = threading.Event(), threading.Event(), threading.Event()

    def handle(self, request):
        if not is_commit(request):
            return super().handle(request)
        if self.in_flight.is_set():
            self.overtaken.set()
            assert self._landed.wait(60)
            return super().handle(request)
        self.in_flight.set()
        self.overtaken.wait(60)
        reply = super().handle(request)
        self._landed.set()
        return reply


def test_a_killed_jobs_commit_lands_during_its_retry(source, s3):
    with LateCommit(s3.endpoint) as proxy:
        args = [source(ROWS), f"{s3.root}/out", *APPEND, *JOB, *flags("--output-option", s3.options(proxy.url))]
        with start(*write_command(*args)):
            assert proxy.in_flight.wait(60)
        write(*args)
    assert proxy.overtaken.is_set()
    version, rows = s3_table(s3)
    assert version == 0
    assert_rows(rows, ROWS)
