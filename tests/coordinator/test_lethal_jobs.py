"""One job must not take a cluster down. Servers that ask for a certain file are killed, as if it had crashed them."""

import base64
from contextlib import suppress
from urllib.error import HTTPError

import pyarrow as pa
import pytest

from support.cli import run, start
from support.delta import numbered_table
from support.fleet import FILES_PER_SPLIT, ROWS_PER_FILE, Fleet
from support.folders import assert_same_rows, folder_rows, table_rows
from support.probes import metrics
from support.stores.trap import Trap, reads_a_commit
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]

LETHAL_FILE = 40
FATAL_DEATHS = 3


class Victims(Fleet):
    """Its servers reach both the gate and the trap. A killed one's lease is revoked, so no test waits for it."""

    def __init__(self, servers, etcd, gate, trap):
        super().__init__(servers, etcd, gate)
        self.trap = trap
        self.lease_ttl = "1h"

    def _start(self, role, *args, **options):
        name = f"{role}-{len(self._servers.started)}"
        flags = ["--etcd", self.etcd.url, "--lease-ttl", self.lease_ttl, *args]
        server = self._servers.start(role, *flags, http=True, env=self.gate.env(name) | self.trap.env(name), **options)
        server.name = name
        return server

    def add_worker(self, slots=1):
        self.workers.append(self._start("worker", "--slots", slots))
        self.workers[-1].wait_for_event("registered")
        return self.workers[-1]

    def kill(self, server):
        server.kill()
        everything = base64.b64encode(b"\0").decode()
        for pair in self.etcd.call("kv/range", key=everything, range_end=everything)["kvs"]:
            if pair.get("lease") and server.address.encode() in base64.b64decode(pair.get("value", "")):
                # One lease may have several keys.
                with suppress(HTTPError):
                    self.etcd.call("lease/revoke", ID=pair["lease"])

    def arm(self, is_lethal):
        def strike(name):
            # A new leader may ask before `add_coordinator` has returned it.
            self.kill(wait_until(lambda: next((s for s in self.coordinators if s.name == name), None), name))

        self.trap.arm(lambda request: request.bearer.startswith("coordinator") and is_lethal(request), strike)

    def has_read(self, worker, files):
        return any(self.gate.reads(worker.name)[file] for file in files)

    def has_ended(self, job):
        return self.status(job)["state"] not in ("queued", "running")

    def detach(self, job, table, output, *flags):
        self.run("submit", table, "--job-id", job, "--output", f"{output}/", "--detach", *flags)

    def start_bystander(self, folder, files):
        """A job with a split for each of the gate's first files."""
        self.detach("bystander", self.gate.url, folder, *reading(0, files), "--split-files", 1)

    def assert_bystander_succeeds(self, folder, files):
        self.gate.open()
        self.run("jobs", "wait", "bystander")
        assert_same_rows(folder_rows(folder), first_rows(self.gate, files))


@pytest.fixture
def fleet(etcd, gate, servers):
    with Trap() as trap:
        yield Victims(servers, etcd, gate, trap)


def reading(first_file, end):
    return ["--where", f"id >= {first_file * ROWS_PER_FILE} AND id < {end * ROWS_PER_FILE}"]


def first_rows(gate, files):
    return table_rows(gate.table).sort_by("id")[: files * ROWS_PER_FILE]


def dead(servers):
    return sum(not server.running for server in servers)


def assert_blamed(fleet, word):
    status = fleet.status("lethal")
    assert status["state"] == "failed"
    assert "lethal" in status["error"]
    assert word in status["error"]


def start_lethal(fleet, tmp_path, output):
    target = f"{tmp_path}/out/" if output == "folder" else tmp_path / "out.arrow"
    flags = ["--job-id", "lethal", "--output", target, *reading(LETHAL_FILE, LETHAL_FILE + 1)]
    return start("submit", fleet.gate.url, *flags, *fleet.flags)


@pytest.mark.parametrize("output", ["folder", "stream"])
def test_of_four_workers_one_lives(fleet, gate, tmp_path, output):
    fleet.up(workers=0)
    workers = [fleet.add_worker(slots=4) for _ in range(4)]
    wait_until(lambda: len(fleet.load()) == 4, "the workers")
    gate.hold(lambda reader, file: True)
    fleet.start_bystander(tmp_path / "beside", files=4)
    wait_until(lambda: len(set(gate.waiting())) == 4, "the bystander to be on every worker")

    with start_lethal(fleet, tmp_path, output) as client:

        def next_victim():
            assert client.process.poll() is None, client.stderr
            return next(
                (worker for worker in workers if worker.running and fleet.has_read(worker, [LETHAL_FILE])), None
            )

        for _ in range(FATAL_DEATHS - 1):
            fleet.kill(wait_until(next_victim, "a worker to ask for the file"))
        # A worker can be had alone only once the splits that it is reading may end.
        gate.hold(lambda reader, file: file == LETHAL_FILE)
        fleet.kill(wait_until(next_victim, "a third worker to ask for the file"))

        [survivor] = [worker for worker in workers if worker.running]
        wait_until(lambda: client.process.poll() is not None or fleet.has_read(survivor, [LETHAL_FILE]), "the end")
        assert not fleet.has_read(survivor, [LETHAL_FILE])
        assert "workers" in client.finish(code=1).stderr
    assert_blamed(fleet, "workers")
    fleet.assert_bystander_succeeds(tmp_path / "beside", files=4)


def test_a_split_that_was_there_at_two_deaths_clears_itself_by_running_alone(fleet, gate, tmp_path):
    fleet.up(workers=0)
    gate.hold(lambda reader, file: True)
    fleet.start_bystander(tmp_path / "beside", files=1)
    fleet.detach("lethal", gate.url, tmp_path / "out", *reading(LETHAL_FILE, LETHAL_FILE + 1))
    for _ in range(FATAL_DEATHS - 1):
        worker = fleet.add_worker(slots=2)
        wait_until(lambda worker=worker: gate.waiting().count(worker.name) == 2, "both splits to be on the worker")
        fleet.kill(worker)

    worker = fleet.add_worker(slots=2)
    wait_until(lambda: worker.name in gate.waiting(), "one of the splits")
    assert not fleet.has_ended("bystander")
    assert metrics(worker)["deltasplit_worker_tasks_running"] == 1
    gate.hold(lambda reader, file: file == LETHAL_FILE)
    wait_until(lambda: fleet.has_read(worker, [LETHAL_FILE]), "the lethal split")
    fleet.kill(worker)

    survivor = fleet.add_worker(slots=2)
    wait_until(lambda: fleet.has_ended("lethal") or fleet.has_read(survivor, [LETHAL_FILE]), "the end")
    assert_blamed(fleet, "workers")
    fleet.assert_bystander_succeeds(tmp_path / "beside", files=1)

    fleet.run("jobs", "retry", "lethal")
    fleet.run("jobs", "wait", "lethal")
    assert folder_rows(tmp_path / "out").num_rows == ROWS_PER_FILE


def test_an_export_that_loses_a_worker_at_each_split_succeeds(fleet, gate, tmp_path):
    files = 2 * FATAL_DEATHS
    held = set(range(files))
    fleet.up(workers=0)
    gate.hold(lambda reader, file: file in held)
    fleet.start_bystander(tmp_path / "out", files)
    while held:
        worker = fleet.add_worker()
        wait_until(lambda worker=worker: fleet.has_read(worker, held), "the worker to reach a new split")
        fleet.kill(worker)
        held.difference_update(gate.reads(worker.name))
    fleet.add_worker()
    fleet.assert_bystander_succeeds(tmp_path / "out", files)


def test_a_streamed_split_that_gets_further_with_each_worker_succeeds(fleet, gate, tmp_path):
    stops, files, path = range(6, 36, 6), 36, tmp_path / "out.arrow"
    fleet.up(workers=0)
    flags = ["--job-id", "long", "--output", path, *reading(0, files), "--split-files", files, "--split-size", "1GiB"]
    with start("submit", gate.url, *flags, *fleet.flags) as client:
        assert wait_until(lambda: fleet.jobs().get("long", {}).get("splits_total"), "the plan") == 1
        for stop in stops:
            gate.hold(lambda reader, file, stop=stop: file >= stop)
            worker = fleet.add_worker()

            def has_progressed(rows=(stop - 4) * ROWS_PER_FILE):
                assert client.process.poll() is None, client.stderr
                return fleet.status("long")["rows"] > rows

            wait_until(has_progressed, "rows from this worker")
            fleet.kill(worker)
        gate.open()
        fleet.add_worker()
        client.finish()
    assert_same_rows(pa.ipc.open_stream(path.read_bytes()).read_all(), first_rows(gate, files))


def commits(request):
    return request.method == "PUT" and request.path.endswith(f"/out/_delta_log/{0:020}.json")


def delta_rows(store, folder):
    for path, content in store.files("out").items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return table_rows(folder)


@pytest.fixture
def table(tmp_path):
    return numbered_table(tmp_path / "small", files=2, rows_per_file=10)


@pytest.mark.parametrize(
    ("kind", "is_lethal"), [("parquet", reads_a_commit), ("delta", reads_a_commit), ("delta", commits)]
)
def test_a_job_that_ends_three_leaders_is_not_given_a_fourth(fleet, gate, table, tmp_path, kind, is_lethal):
    trap = fleet.trap
    fleet.up(workers=0)
    gate.hold(lambda reader, file: True)
    fleet.start_bystander(tmp_path / "beside", files=1)
    fleet.detach("lethal", trap.upload(table), f"{trap.root}/out", "--format", kind)
    fleet.kill(fleet.coordinators.pop())
    fleet.arm(is_lethal)
    fleet.add_worker(slots=8)

    for _ in range(FATAL_DEATHS):
        leader = fleet.add_coordinator()
        wait_until(lambda leader=leader: not leader.running, "the job to end its leader")
    survivor = fleet.add_coordinator()
    waited = run("jobs", "wait", "lethal", "--coordinator", survivor.url, "--reconnect-timeout", "1s", code=None)
    assert (survivor.running, waited.code) == (True, 1)
    assert_blamed(fleet, "leaders")
    fleet.assert_bystander_succeeds(tmp_path / "beside", files=1)

    # The failure is in etcd, so a later leader leaves the job alone too.
    fleet.kill(survivor)
    fleet.add_coordinator().wait_for_event("became leader")
    assert_blamed(fleet, "leaders")

    trap.disarm()
    fleet.run("jobs", "retry", "lethal")
    fleet.run("jobs", "wait", "lethal")
    assert_same_rows(delta_rows(trap, tmp_path / "copy") if kind == "delta" else trap.output("out"), table_rows(table))


def test_a_job_whose_splits_were_running_when_many_leaders_died_succeeds(fleet, gate, job):
    fleet.up(coordinators=FATAL_DEATHS + 2, workers=1)
    job.run_half_way()
    for _ in range(FATAL_DEATHS + 1):
        [leader] = wait_until(fleet.leaders, "a leader")
        done = job.status()["splits_done"]
        # One split more than is done may end, and the leader dies with the next one under way.
        gate.hold(lambda reader, file, first=(done + 1) * FILES_PER_SPLIT: file >= first)
        job.wait_until(lambda done=done: job.status()["splits_done"] > done, "another split")
        fleet.kill(leader)
    job.finish()


@pytest.mark.parametrize("command", ["scan", "submit", "describe"])
def test_a_client_does_not_carry_its_call_to_every_leader(fleet, table, tmp_path, command):
    # A leader can take the job up by itself, and die before the client has found it.
    most = FATAL_DEATHS + (command != "describe")
    fleet.up(coordinators=most + 1, workers=1)
    fleet.arm(reads_a_commit)
    output = ["--output", f"{tmp_path}/out/"] if command == "submit" else []
    with start(command, fleet.trap.upload(table), *output, *fleet.flags) as client:
        wait_until(lambda: client.process.poll() is not None or dead(fleet.coordinators) > most, "the end")
        assert FATAL_DEATHS <= dead(fleet.coordinators) <= most, client.stderr
        assert "leaders" in client.finish(code=1).stderr
    assert fleet.run("scan", table, "--count").text.strip() == "20"


@pytest.mark.parametrize("command", ["submit", "describe"])
def test_nor_does_a_standby_carry_it_for_the_client(fleet, table, tmp_path, command):
    fleet.up(coordinators=FATAL_DEATHS + 2, workers=1)
    fleet.arm(reads_a_commit)
    output = ["--output", f"{tmp_path}/out/"] if command == "submit" else []
    # It may be elected at any of the deaths, and its own is then the last.
    standby = fleet.coordinators[-1]
    with start(command, fleet.trap.upload(table), *output, "--coordinator", standby.url) as client:
        wait_until(lambda: client.process.poll() is not None or not standby.running, "the end")
        assert dead(fleet.coordinators) <= FATAL_DEATHS, client.stderr
