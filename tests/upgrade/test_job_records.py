"""A leader of this release takes over the jobs that one of the previous release left in etcd."""

import pytest

from sinks.delta.spelling import assert_safe
from sinks.delta.tables import APPEND, assert_rows, contents, live_adds, versions
from support.fleet import Fleet
from support.folders import read_part
from support.services import Etcd
from upgrade.releases import NEW, OLD
from upgrade.work import (
    BY_TEAM,
    COUNT,
    DELTA,
    EARLY,
    ROWS,
    SPLITTING,
    assert_rolled_up,
    assert_table,
    exported,
    half_way,
    rollup_spec,
    wait_while_running,
)


class UpgradedFleet(Fleet):
    """Its servers and its client are of the previous release until `upgrade`."""

    release = OLD

    def _start(self, role, *args, **options):
        return super()._start(role, *args, binary=self.release.binary, **options)

    def run(self, *args, **options):
        return super().run(*args, binary=self.release.binary, **options)

    def add_standby(self):
        self.release = NEW
        self.add_coordinator().wait_for_event("standing by")

    def upgrade(self, gently=False):
        """Kills every server, and returns when new ones have taken over.

        A job's end can reach its client before it reaches etcd, so a test of ended jobs stops the leader `gently`.
        """
        old = [*self.coordinators, *self.workers]
        self.add_standby()
        if gently:
            old[0].terminate()
            assert old[0].wait() == 0
        for server in old:
            server.kill()
        self.coordinators[-1].wait_for_event("became leader")
        self.add_worker()


@pytest.fixture
def fleet(servers, gate, tmp_path):
    with Etcd(tmp_path / "etcd") as etcd:
        fleet = UpgradedFleet(servers, etcd, gate)
        fleet.up(workers=1)
        yield fleet


def assert_early_files_read_once(gate):
    assert [gate.reads()[file] for file in range(EARLY)] == [1] * EARLY


def test_finished_jobs_are_remembered_and_not_run_again(fleet, gate, out, tmp_path):
    commands = {
        "folder": [gate.url, "--output", f"{out}/folder/", *APPEND],
        "delta": [gate.url, "--output", out / "delta", *DELTA, *APPEND],
        "spec": [rollup_spec(tmp_path, gate.url), "--output", f"{out}/spec/"],
        "stream": [gate.url],
        "count": [gate.url, "--count", "--where", "id > 0"],
    }
    for job, command in commands.items():
        fleet.run("submit", *command, "--job-id", job)
    before, files, reads = fleet.jobs(), contents(out), gate.reads()
    fleet.upgrade(gently=True)

    after = fleet.jobs()
    assert {job: {key: after[job][key] for key in before[job]} for job in after} == before
    repeats = {job: fleet.run("submit", *command, "--job-id", job).text for job, command in commands.items()}
    assert (repeats["stream"], int(repeats["count"])) == ("", COUNT - 1)
    fleet.run("submit", *commands["folder"], "--where", "id = 1", "--job-id", "folder", code=2)
    assert (contents(out), gate.reads()) == (files, reads)
    assert_rows(exported(out / "folder"), ROWS)
    assert_table(out / "delta", ROWS)
    assert_rolled_up(exported(out / "spec"))


def test_failed_and_cancelled_jobs_are_retried(fleet, gate, out, tmp_path):
    file = gate.table.file_path(gate.table.adds[-1])
    moved = file.rename(tmp_path / "moved")
    fleet.run("submit", gate.table, "--output", f"{out}/failed/", "--job-id", "failed", code=1)
    moved.rename(file)
    command = ["submit", gate.url, *SPLITTING, "--output", f"{out}/cancelled/", "--job-id", "cancelled", *fleet.flags]
    with half_way(OLD, gate, out / "cancelled", *command) as client:
        fleet.run("jobs", "cancel", "cancelled")
        client.finish(1)
    fleet.upgrade(gently=True)
    gate.open()

    assert {job: status["state"] for job, status in fleet.jobs().items()} == {s: s for s in ("failed", "cancelled")}
    assert file.name in fleet.status("failed")["error"]
    for job in ("failed", "cancelled"):
        fleet.run("jobs", "retry", job)
        fleet.run("jobs", "wait", job)
        assert_rows(exported(out / job), ROWS)
    assert fleet.status("cancelled")["splits_resumed"] == EARLY
    assert_early_files_read_once(gate)


@pytest.mark.parametrize("kind", ["folder", "delta"])
def test_an_unfinished_job_outlives_its_client_and_every_old_server(fleet, gate, out, kind):
    output = ["--output", f"{out}/", *BY_TEAM, *(DELTA if kind == "delta" else [])]
    with half_way(OLD, gate, out, "submit", gate.url, *SPLITTING, *output, "--job-id", "held", *fleet.flags):
        pass
    fleet.upgrade()
    gate.open()
    fleet.run("jobs", "wait", "held")

    status = fleet.status("held")
    assert (status["splits_resumed"], status["rows"]) == (EARLY, COUNT)
    assert_early_files_read_once(gate)
    if kind == "folder":
        assert_rows(exported(out), ROWS)
    else:
        assert versions(out) == [0]
        assert_table(out, ROWS)
        assert_safe(out, live_adds(out))


def test_an_unfinished_rollup(fleet, gate, out, tmp_path):
    command = ["submit", rollup_spec(tmp_path, gate.url), *SPLITTING, "--output", f"{out}/", "--job-id", "held"]
    with half_way(OLD, gate, out, *command, *fleet.flags, journalled=0):
        pass
    fleet.upgrade()
    gate.open()
    fleet.run("jobs", "wait", "held")
    assert_rolled_up(exported(out))


def test_an_old_clients_stream_goes_on_under_the_new_leader(fleet, gate, tmp_path):
    fleet.add_standby()
    gate.hold(lambda reader, file: file >= EARLY)
    file = tmp_path / "rows.arrow"
    with OLD.start("submit", gate.url, *SPLITTING, "--format", "arrow", "--output", file, *fleet.flags) as client:
        done = lambda: [job["splits_done"] for job in fleet.jobs().values()] == [EARLY]  # noqa: E731
        wait_while_running(client, done, "the early splits")
        fleet.coordinators[0].kill()
        fleet.coordinators[1].wait_for_event("became leader")
        gate.open()
        client.finish()
    assert_rows(read_part(file), ROWS)
