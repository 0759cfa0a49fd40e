"""A cluster whose members find each other through a real etcd, and jobs that a gate holds half-way.

A test module gets the fixtures with `pytest_plugins = ["support.fleet"]`.
"""

import threading
from contextlib import ExitStack, suppress

import pyarrow as pa
import pytest

from support.cli import run, start
from support.delta import numbered_table
from support.folders import assert_same_rows, folder_rows, journalled_splits, table_rows, visible_files
from support.gate import Gate
from support.probes import metrics
from support.services import Etcd
from support.waiting import wait_until

SPLITS, FILES_PER_SPLIT, ROWS_PER_FILE = 12, 4, 1000
ROWS_PER_SPLIT = FILES_PER_SPLIT * ROWS_PER_FILE
ROWS = SPLITS * ROWS_PER_SPLIT
# These finish before the gate holds anything.
EARLY_SPLITS = 4
SPLITTING = ["--split-files", FILES_PER_SPLIT]


def half_way(reader, file):
    """Holds every split but the early ones, after two of its files."""
    return file >= EARLY_SPLITS * FILES_PER_SPLIT and file % FILES_PER_SPLIT == 2


def early_reads(gate):
    """How often each file of the early splits has been asked for."""
    reads = gate.reads()
    return [reads[file] for file in range(EARLY_SPLITS * FILES_PER_SPLIT)]


class Fleet:
    """Each worker has one slot, and a `name` by which the gate knows it."""

    def __init__(self, servers, etcd, gate):
        self.etcd, self.gate = etcd, gate
        self.lease_ttl = "3s"
        self.coordinators, self.workers = [], []
        self._servers = servers

    def _start(self, role, *args, **options):
        name = f"{role}-{len(self._servers.started)}"
        flags = ["--etcd", self.etcd.url, "--lease-ttl", self.lease_ttl]
        server = self._servers.start(role, *flags, *args, http=True, env=self.gate.env(name), **options)
        server.name = name
        return server

    def add_coordinator(self, *args, **options):
        self.coordinators.append(self._start("coordinator", *args, **options))
        return self.coordinators[-1]

    def add_worker(self, *args):
        """Returns once the leader knows it."""
        worker = self._start("worker", "--slots", 1, *args)
        self.workers.append(worker)
        wait_until(lambda: worker.url in self.load(), "the leader to see the worker")
        return worker

    def up(self, *coordinator_args, coordinators=1, workers=2):
        """The first coordinator leads."""
        self.add_coordinator(*coordinator_args).wait_for_event("became leader")
        for _ in range(coordinators - 1):
            self.add_coordinator(*coordinator_args).wait_for_event("standing by")
        for _ in range(workers):
            self.add_worker()

    @property
    def flags(self):
        return ["--coordinator", ",".join(coordinator.url for coordinator in self.coordinators)]

    def leaders(self):
        return [server for server in self.coordinators if server.running and metrics(server)["deltasplit_leader"]]

    def run(self, *args, **options):
        return run(*args, *self.flags, **options)

    def load(self):
        """The `workers` report, by address."""
        return {worker["address"]: worker for worker in self.run("workers", "--json").json()}

    def jobs(self):
        return {job["id"]: job for job in self.run("jobs", "list", "--json").json()}

    def status(self, job):
        return self.run("jobs", "status", job, "--json").json()


class HeldJob:
    """A job over the gate's table. It streams to its client, or writes `folder`."""

    id = "held"

    def __init__(self, fleet, folder, stack):
        self.fleet, self.folder = fleet, folder
        self._stack = stack
        self._batches = []
        self.client = self._reader = None

    def start(self, *args, holds=half_way):
        gate = self.fleet.gate
        gate.hold(holds)
        output = ["--output", f"{self.folder}/"] if self.folder else ["--format", "arrow"]
        command = ["submit", gate.url, "--job-id", self.id, *SPLITTING, *output, *args, *self.fleet.flags]
        self.client = self._stack.enter_context(start(*command))
        if not self.folder:
            self._reader = threading.Thread(target=self._read)
            self._reader.start()
            self._stack.callback(self._reader.join)
            self._stack.callback(self.client.process.kill)

    def _read(self):
        # A stream that breaks shows in the exit status and in the rows.
        with suppress(pa.ArrowException, OSError):
            for batch in pa.ipc.open_stream(self.client.stdout):
                self._batches.append(batch)

    def run_half_way(self, *args):
        """Returns when the early splits are safely done, and every worker is in the middle of another."""
        self.start(*args)
        names = sorted(worker.name for worker in self.fleet.workers)
        self.wait_until(lambda: sorted(self.fleet.gate.waiting()) == names, "every worker to be held")
        if self.folder:
            self.wait_until(lambda: len(journalled_splits(self.folder)) == EARLY_SPLITS, "the journal")
            assert visible_files(self.folder) == []
        else:
            received = lambda: sum(batch.num_rows for batch in self._batches)  # noqa: E731
            self.wait_until(lambda: received() > EARLY_SPLITS * ROWS_PER_SPLIT, "rows of an unfinished split")
        self.wait_until(lambda: self.status()["splits_done"] == EARLY_SPLITS, "the status to catch up")
        assert self.status()["state"] == "running"

    def wait_until(self, condition, what):
        """Fails at once, with the client's words, if the job ends first."""

        def check():
            assert self.client.process.poll() is None, self.client.stderr
            return condition()

        return wait_until(check, what)

    def status(self):
        return self.fleet.status(self.id)

    def end(self, code):
        """Waits for the client, and asserts its exit status."""
        if self._reader:
            self._reader.join()
        return self.client.finish(code)

    def finish(self):
        """Opens the gate, asserts that every row arrives exactly once, and returns the last status."""
        self.fleet.gate.open()
        self.end(0)
        self.assert_exact()
        status = self.status()
        assert (status["state"], status["rows"], status["splits_done"]) == ("succeeded", ROWS, SPLITS)
        return status

    def assert_exact(self):
        rows = folder_rows(self.folder) if self.folder else pa.Table.from_batches(self._batches)
        assert_same_rows(rows, table_rows(self.fleet.gate.table))


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path / "etcd") as etcd:
        yield etcd


@pytest.fixture
def gate(tmp_path):
    # Two files decode to more than a chunk of 1 MiB, so rows leave the worker before the held file is needed.
    table = numbered_table(tmp_path / "table", files=SPLITS * FILES_PER_SPLIT, rows_per_file=ROWS_PER_FILE, width=600)
    with Gate(table) as gate:
        yield gate


@pytest.fixture
def fleet(etcd, gate, servers):
    return Fleet(servers, etcd, gate)


@pytest.fixture(params=["stream", "folder"])
def job(request, fleet, tmp_path):
    """The test runs once for each way that rows leave."""
    with ExitStack() as stack:
        yield HeldJob(fleet, tmp_path / "out" if request.param == "folder" else None, stack)


@pytest.fixture
def export(fleet, tmp_path):
    with ExitStack() as stack:
        yield HeldJob(fleet, tmp_path / "out", stack)
