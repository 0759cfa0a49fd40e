"""Workers that die, freeze, fail, join or leave in the middle of a job."""

from support.cli import ids
from support.fleet import EARLY_SPLITS, FILES_PER_SPLIT, ROWS, SPLITS, early_reads, half_way
from support.folders import assert_same_rows, folder_rows, manifest, staged_files, table_rows
from support.probes import get, metrics
from support.services import free_port
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]


def wait_until_idle(worker):
    wait_until(lambda: metrics(worker)["deltasplit_worker_tasks_running"] == 0, "the worker's tasks to end")


def test_a_killed_worker(fleet, job):
    fleet.up()
    victim, survivor = fleet.workers
    job.run_half_way()
    victim.kill()

    status = job.finish()
    assert status["retries"] >= 1
    assert status["splits_by_worker"][survivor.url] >= SPLITS - EARLY_SPLITS
    assert set(early_reads(fleet.gate)) == {1}
    wait_until(lambda: list(fleet.load()) == [survivor.url], "the lease to expire")


def test_a_frozen_worker_that_wakes_mid_job(fleet, job):
    fleet.up()
    sleeper, other = fleet.workers
    job.run_half_way()
    sleeper.freeze()
    # Its file is sent, so it wakes with rows for an attempt that has been replaced.
    fleet.gate.hold(lambda reader, file: reader == other.name and half_way(reader, file))
    job.wait_until(lambda: sleeper.url not in fleet.load(), "the lease to expire")
    sleeper.thaw()
    job.wait_until(lambda: fleet.load().get(sleeper.url, {}).get("splits_done"), "it to work again")

    assert job.finish()["retries"] >= 1
    assert len(sleeper.events("registered")) >= 2


def test_a_frozen_worker_that_wakes_after_the_job(fleet, job):
    fleet.up()
    sleeper, _ = fleet.workers
    job.run_half_way()
    sleeper.freeze()

    assert job.finish()["retries"] >= 1
    sleeper.thaw()
    wait_until_idle(sleeper)
    job.assert_exact()


def test_a_worker_that_sleeps_through_an_overwrite_leaves_no_stray_row(fleet, export):
    fleet.up()
    sleeper, _ = fleet.workers
    # Small files make it start new ones after it wakes.
    export.run_half_way("--file-size", "64KiB", "--format", "ndjson")
    sleeper.freeze()
    assert export.finish()["retries"] >= 1

    flags = ["--output", f"{export.folder}/", "--format", "ndjson", "--mode", "overwrite"]
    fleet.run("submit", fleet.gate.url, "--where", "id < 10", *flags)
    overwritten = manifest(export.folder)
    sleeper.thaw()
    wait_until_idle(sleeper)

    assert manifest(export.folder) == overwritten
    assert_same_rows(folder_rows(export.folder), table_rows(fleet.gate.table).sort_by("id")[:10])
    assert staged_files(export.folder) == []


def test_all_workers_lost_and_then_new_ones(fleet, job):
    fleet.up()
    job.run_half_way()
    for worker in fleet.workers:
        worker.kill()
    job.wait_until(lambda: not fleet.load() and "waiting for workers" in (job.status()["note"] or ""), "the note")
    assert job.status()["splits_done"] == EARLY_SPLITS

    newcomers = [fleet.add_worker(), fleet.add_worker()]
    done = job.finish()["splits_by_worker"]
    assert sum(done.get(worker.url, 0) for worker in newcomers) == SPLITS - EARLY_SPLITS
    assert set(early_reads(fleet.gate)) == {1}


def test_workers_that_join_mid_job_get_splits(fleet, job):
    fleet.up(workers=1)
    job.run_half_way()
    fleet.add_worker()
    fleet.add_worker()
    job.wait_until(lambda: len(set(fleet.gate.waiting())) == 3, "all three to hold a split")

    assert set(job.finish()["splits_by_worker"]) == {worker.url for worker in fleet.workers}


def test_sigterm_finishes_the_running_split_and_takes_no_other(fleet, job):
    fleet.up()
    leaver, stayer = fleet.workers
    job.run_half_way()
    done_before = fleet.load()[leaver.url]["splits_done"]
    leaver.terminate()
    job.wait_until(lambda: fleet.load()[leaver.url]["state"] == "draining", "the drain")
    assert get(f"{leaver.http}/readyz")[0] == 503

    fleet.gate.hold(lambda reader, file: reader == stayer.name and half_way(reader, file))
    assert leaver.wait() == 0
    status = job.finish()
    assert status["splits_by_worker"][leaver.url] == done_before + 1
    assert set(fleet.gate.reads().values()) == {1}
    assert list(fleet.load()) == [stayer.url]


def test_a_drain_that_times_out_hands_its_split_on(fleet, job):
    fleet.up(workers=1)
    leaver = fleet.add_worker("--drain-timeout", "1s")
    job.run_half_way()
    leaver.terminate()
    leaver.wait()
    assert leaver.name in fleet.gate.waiting()

    assert job.finish()["retries"] >= 1


def test_a_slow_workers_split_is_taken_over(fleet, job):
    fleet.up()
    slow, quick = fleet.workers
    job.start(holds=lambda reader, file: reader == slow.name and file % FILES_PER_SPLIT == 2)
    job.end(0)
    assert slow.name in fleet.gate.waiting()
    assert slow.url in fleet.load()

    assert job.finish()["splits_by_worker"] == {quick.url: SPLITS}
    wait_until_idle(slow)
    job.assert_exact()


def test_a_worker_that_keeps_failing_is_set_aside(fleet, job):
    fleet.up()
    broken, sound = fleet.workers
    fleet.gate.failing_readers.add(broken.name)
    job.start(holds=lambda reader, file: True)
    job.wait_until(lambda: fleet.load()[broken.url]["state"] == "set-aside", "it to be set aside")

    status = job.finish()
    assert status["retries"] >= 3
    assert status["splits_by_worker"] == {sound.url: SPLITS}


def test_a_split_that_stalls_everywhere_fails_the_job(fleet, job):
    fleet.up("--stall-timeout", "2s", "--max-attempts", 2, workers=1)
    job.start("--where", f"id >= {ROWS - 1}", holds=lambda reader, file: True)
    assert "--stall-timeout" in job.end(1).stderr
    status = job.status()
    assert (status["state"], status["retries"]) == ("failed", 1)


def test_a_missing_file_fails_the_job_at_once_and_is_named(fleet, job):
    fleet.up()
    missing = fleet.gate.table.file_path(fleet.gate.table.adds[-1])
    missing.unlink()
    job.start(holds=lambda reader, file: False)
    assert missing.name in job.end(1).stderr
    status = job.status()
    assert (status["state"], status["retries"]) == ("failed", 0)
    assert missing.name in status["error"]
    assert ids(fleet.gate.url, "--where", "id < 5", *fleet.flags) == list(range(5))


def test_a_worker_is_reached_at_the_address_that_it_advertises(fleet, servers):
    fleet.up(workers=0)
    port = free_port()
    advertised = f"http://localhost:{port}"
    servers.worker("--etcd", fleet.etcd.url, "--advertise", advertised, listen=f"127.0.0.1:{port}")
    assert ids(fleet.gate.table, "--where", "id < 5", *fleet.flags) == list(range(5))
    assert list(fleet.load()) == [advertised]
