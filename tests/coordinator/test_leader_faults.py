"""Coordinators and etcd that die, freeze or stop in the middle of a job."""

import time

import pytest

from support.cli import ids, run
from support.fleet import EARLY_SPLITS, ROWS, early_reads
from support.folders import assert_same_rows, folder_rows, manifest, table_rows
from support.probes import metrics
from support.servers import dead_url
from support.services import free_port
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]

PROMISED_TAKEOVER_SECONDS = 10


def seconds_until_work_continues(fleet, job, fault):
    """Only a new attempt asks for a held file again."""
    held, began = len(fleet.gate.waiting()), time.monotonic()
    fault()
    job.wait_until(lambda: len(fleet.gate.waiting()) > held, "a new attempt")
    return time.monotonic() - began


def assert_resumed(fleet, status):
    assert status["splits_resumed"] == EARLY_SPLITS
    assert set(early_reads(fleet.gate)) == {1}


def test_a_killed_leader(fleet, job, record_property):
    fleet.lease_ttl = "5s"
    fleet.up(coordinators=2)
    leader, standby = fleet.coordinators
    job.run_half_way()
    seconds = seconds_until_work_continues(fleet, job, leader.kill)
    record_property("takeover_seconds", seconds)

    assert_resumed(fleet, job.finish())
    assert fleet.leaders() == [standby]
    assert seconds < PROMISED_TAKEOVER_SECONDS


@pytest.mark.parametrize("wakes", ["mid-job", "after the job"])
def test_a_frozen_leader(fleet, job, wakes, record_property):
    fleet.up(coordinators=2)
    leader, standby = fleet.coordinators
    job.run_half_way()
    record_property("takeover_seconds", seconds_until_work_continues(fleet, job, leader.freeze))

    if wakes == "mid-job":
        leader.thaw()
        assert_resumed(fleet, job.finish())
    else:
        assert_resumed(fleet, job.finish())
        leader.thaw()

    leader.wait_for_event("standing by")
    assert fleet.leaders() == [standby]
    job.assert_exact()
    # What etcd holds shows whether the old leader wrote over the record.
    standby.terminate()
    standby.wait()
    wait_until(lambda: fleet.leaders() == [leader], "the old leader to lead again")
    assert job.status()["state"] == "succeeded"


def test_a_leader_that_sleeps_through_an_overwrite_publishes_nothing(fleet, export):
    fleet.up(coordinators=2)
    leader, standby = fleet.coordinators
    export.run_half_way()
    leader.freeze()
    # The workers finish their splits for it, so it wakes with winners to record.
    fleet.gate.open()
    standby.wait_for_event("became leader")
    export.finish()
    fleet.run("submit", fleet.gate.url, "--where", "id < 10", "--output", f"{export.folder}/", "--mode", "overwrite")

    leader.thaw()
    leader.wait_for_event("standing by")
    assert_same_rows(folder_rows(export.folder), table_rows(fleet.gate.table).sort_by("id")[:10])


def test_a_leader_that_is_stopped_hands_over_without_waiting_for_its_lease(fleet, job, record_property):
    fleet.lease_ttl = "1h"
    fleet.up(coordinators=2)
    leader, _ = fleet.coordinators
    job.run_half_way()
    record_property("takeover_seconds", seconds_until_work_continues(fleet, job, leader.terminate))

    assert leader.wait() == 0
    assert_resumed(fleet, job.finish())


def test_the_only_coordinator_is_killed_and_started_again(fleet, job):
    first = fleet.add_coordinator(listen=f"127.0.0.1:{free_port()}")
    first.wait_for_event("became leader")
    fleet.add_worker()
    job.run_half_way()
    first.kill()
    fleet.add_coordinator(listen=first.address).wait_for_event("became leader")

    assert_resumed(fleet, job.finish())


def test_a_client_that_knows_only_the_standby_survives_the_leader(fleet, job):
    fleet.up(coordinators=2)
    leader = fleet.coordinators.pop(0)
    job.run_half_way()
    leader.kill()

    assert_resumed(fleet, job.finish())


def test_a_command_that_starts_between_two_leaders_waits_for_the_next(fleet):
    fleet.up(coordinators=2)
    fleet.coordinators[0].kill()
    assert ids(fleet.gate.url, "--columns", "id", *fleet.flags) == list(range(ROWS))


def test_an_export_needs_neither_its_client_nor_its_first_leader(fleet, export):
    fleet.up(coordinators=2)
    export.run_half_way()
    export.client.process.kill()
    fleet.coordinators[0].kill()
    fleet.gate.open()

    wait_until((export.folder / "_SUCCESS").exists, "the export to end by itself")
    export.assert_exact()
    assert [record["job_ids"] for record in manifest(export.folder)["runs"]] == [[export.id]]
    fleet.run("jobs", "wait", export.id)
    assert_resumed(fleet, export.status())


def test_etcd_restarted(fleet, job):
    fleet.up(coordinators=2)
    leader, _ = fleet.coordinators
    job.run_half_way()
    fleet.etcd.kill()

    # Splits go on finishing without it.
    last_file = len(fleet.gate.table.adds) - 1
    fleet.gate.hold(lambda reader, file: file == last_file)
    job.wait_until(lambda: metrics(leader)["deltasplit_splits_total"] > EARLY_SPLITS + 2, "progress")
    fleet.etcd.start()
    fleet.add_worker()

    job.finish()
    assert set(early_reads(fleet.gate)) == {1}
    assert len(fleet.leaders()) == 1


def test_an_absence_of_etcd_that_outlasts_the_leases_fails_no_job(fleet, job):
    fleet.up()
    job.run_half_way()
    fleet.etcd.kill()
    back_at = time.monotonic() + 5
    job.wait_until(lambda: time.monotonic() > back_at, "the leases' time to pass")
    fleet.gate.hold(lambda reader, file: file == len(fleet.gate.table.adds) - 1)
    job.wait_until(lambda: metrics(fleet.coordinators[0])["deltasplit_splits_total"] > EARLY_SPLITS, "progress")
    fleet.etcd.start()

    job.finish()
    assert set(early_reads(fleet.gate)) == {1}


def test_servers_that_start_before_etcd_wait_for_it(fleet):
    fleet.etcd.kill()
    coordinator = fleet.add_coordinator()
    fleet.etcd.start()
    coordinator.wait_for_event("became leader")
    fleet.add_worker()
    assert ids(fleet.gate.url, *fleet.flags) == list(range(ROWS))


def test_a_client_gives_up_on_a_coordinator_that_stays_away(fleet, job):
    fleet.up()
    job.run_half_way("--reconnect-timeout", "1s")
    fleet.coordinators[0].kill()
    assert job.end(None).code in (1, 75)
    assert not job.folder or not (job.folder / "_SUCCESS").exists()


def test_an_etcd_endpoint_that_is_down_is_passed_over(etcd, gate, servers, tmp_path):
    with dead_url() as dead:
        flags = ["--etcd", f"{dead},{etcd.url}"]
        servers.worker(*flags).wait_for_event("registered")
        coordinator = servers.coordinator(*flags)
        coordinator.wait_for_event("became leader")
        run("submit", gate.table, "--output", f"{tmp_path}/out/", "--coordinator", coordinator.url)
    assert_same_rows(folder_rows(tmp_path / "out"), table_rows(gate.table))


def test_clusters_with_different_prefixes_share_an_etcd(etcd, servers):
    members = {}
    for prefix in ("/red", "/redder"):
        flags = ["--etcd", etcd.url, "--etcd-prefix", prefix]
        worker = servers.worker(*flags)
        worker.wait_for_event("registered")
        members[servers.coordinator(*flags)] = worker

    for coordinator, worker in members.items():
        coordinator.wait_for_event("became leader")
        listed = run("workers", "--json", "--coordinator", coordinator.url).json()
        assert [entry["address"] for entry in listed] == [worker.url]
    assert {key.split(b"/")[1] for key in etcd.contents()} == {b"red", b"redder"}
