"""Submitting jobs, following them, and their records."""

import json
import signal

import pytest

from support.cli import ids, run, start
from support.delta import numbered_table
from support.fleet import EARLY_SPLITS, FILES_PER_SPLIT, ROWS, SPLITS, SPLITTING, early_reads
from support.folders import assert_same_rows, folder_rows, manifest, table_rows, visible_files
from support.servers import dead_url
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]


@pytest.fixture
def small(tmp_path):
    return numbered_table(tmp_path / "small", files=3, rows_per_file=10)


def test_a_detached_job_is_listed_and_waited_for(fleet, tmp_path):
    fleet.up()
    fleet.gate.hold(lambda reader, file: True)
    out = tmp_path / "out"
    [job] = fleet.run("submit", fleet.gate.url, *SPLITTING, "--output", f"{out}/", "--detach").text.split()
    assert fleet.jobs()[job]["state"] in ("queued", "running")
    assert job in fleet.run("jobs", "list").text
    assert fleet.workers[0].url in fleet.run("workers").text

    with start("jobs", "wait", job, *fleet.flags) as waiter:
        wait_until(lambda: [worker["running"] for worker in fleet.load().values()] == [1, 1], "both workers")
        assert waiter.process.poll() is None
        fleet.gate.open()
        waiter.finish()

    assert_same_rows(folder_rows(out), table_rows(fleet.gate.table))
    status, parts = fleet.status(job), manifest(out)["parts"]
    size = sum(add["size"] for add in fleet.gate.table.adds)
    expected = {
        "id": job,
        "state": "succeeded",
        "error": None,
        "error_kind": None,
        "version": 1,
        "splits_total": SPLITS,
        "splits_done": SPLITS,
        "splits_resumed": 0,
        "rows": ROWS,
        "files": SPLITS * FILES_PER_SPLIT,
        "bytes_total": size,
        "bytes_done": size,
        "parts": len(parts),
        "bytes_written": sum(part["size_bytes"] for part in parts),
    }
    assert {key: status[key] for key in expected} == expected
    assert (status["table"].rstrip("/"), status["output"].rstrip("/")) == (fleet.gate.url, str(out))
    assert status["submitted"] <= status["finished"]
    assert sum(status["splits_by_worker"].values()) == SPLITS
    assert "succeeded" in fleet.run("jobs", "status", job).text


def test_a_submitted_stream_keeps_its_id_off_stdout(cluster, small):
    result = run("submit", small, "--job-id", "id-on-stderr", *cluster.flags)
    assert sorted(row["id"] for row in result.rows()) == list(range(30))
    assert "id-on-stderr" in result.stderr


def test_ctrl_c_only_detaches_from_an_export(fleet, export):
    fleet.up()
    export.run_half_way()
    assert export.client.stdout.readline().decode() == f"{export.id}\n"
    export.client.process.send_signal(signal.SIGINT)
    export.end(130)

    fleet.gate.open()
    fleet.run("jobs", "wait", export.id)
    export.assert_exact()


def test_cancelling_ends_the_job_and_frees_its_slots(fleet, job):
    fleet.up()
    job.run_half_way()
    fleet.run("jobs", "cancel", job.id)

    assert "cancelled" in job.end(1).stderr
    status = job.status()
    assert (status["state"], status["error_kind"]) == ("cancelled", "cancelled")
    assert [worker["running"] for worker in fleet.load().values()] == [0, 0]
    fleet.run("jobs", "wait", job.id, code=1)
    if job.folder:
        assert visible_files(job.folder) == []
        assert not (job.folder / "_SUCCESS").exists()
    else:
        assert "again" in fleet.run("jobs", "retry", job.id, code=2).stderr


def test_retrying_a_cancelled_export_resumes_it(fleet, export):
    fleet.up()
    export.run_half_way()
    fleet.run("jobs", "cancel", export.id)
    fleet.gate.open()
    fleet.run("jobs", "retry", export.id)
    fleet.run("jobs", "wait", export.id)

    export.assert_exact()
    assert export.status()["splits_resumed"] == EARLY_SPLITS
    assert set(early_reads(fleet.gate)) == {1}


def test_retrying_a_failed_export_after_the_repair(cluster, small, tmp_path):
    file = small.file_path(small.adds[-1])
    moved = file.rename(tmp_path / "moved")
    run("submit", small, "--output", f"{tmp_path}/out/", "--job-id", "repaired", *cluster.flags, code=1)
    assert file.name in run("jobs", "wait", "repaired", *cluster.flags, code=1).stderr
    assert run("jobs", "status", "repaired", "--json", *cluster.flags).json()["error_kind"] == "table"

    moved.rename(file)
    run("jobs", "retry", "repaired", *cluster.flags)
    run("jobs", "wait", "repaired", *cluster.flags)
    assert_same_rows(folder_rows(tmp_path / "out"), table_rows(small))
    status = run("jobs", "status", "repaired", "--json", *cluster.flags).json()
    assert (status["error"], status["error_kind"]) == (None, None)


def test_repeating_an_id_attaches_and_runs_nothing_twice(fleet, export):
    fleet.up()
    export.run_half_way("--mode", "append")
    again = ["submit", fleet.gate.url, *SPLITTING, "--output", f"{export.folder}/", "--mode", "append"]
    again += ["--job-id", export.id]
    with start(*again, *fleet.flags) as second:
        assert second.stdout.readline().decode() == f"{export.id}\n"
        export.finish()
        second.finish()
    fleet.run(*again)

    export.assert_exact()
    assert list(fleet.jobs()) == [export.id]
    assert set(early_reads(fleet.gate)) == {1}
    assert "--job-id" in fleet.run(*again, "--where", "id < 5", code=2).stderr


@pytest.mark.parametrize("action", ["status", "wait", "cancel", "retry"])
def test_an_unknown_id_is_a_wrong_request(cluster, action):
    assert "no-such-job" in run("jobs", action, "no-such-job", *cluster.flags, code=2).stderr


@pytest.mark.parametrize("bad", ["a/b", "a b", "x" * 300], ids=["slash", "space", "long"])
def test_an_unusable_id_is_refused(cluster, small, bad):
    assert "id" in run("submit", small, "--job-id", bad, *cluster.flags, code=2).stderr


def test_a_detached_job_that_is_wrong_is_refused_at_once(cluster, small, tmp_path):
    flags = ["--output", f"{tmp_path}/out/", "--detach", *cluster.flags]
    assert "nope" in run("submit", small, "--columns", "nope", *flags, code=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_job_times_out(fleet, job):
    fleet.up()
    job.start("--timeout", "2s")
    assert "timed out" in job.end(1).stderr
    assert job.status()["state"] == "failed"
    assert not job.folder or visible_files(job.folder) == []


@pytest.mark.parametrize("to_folder", [False, True], ids=["stream", "folder"])
def test_the_report_gives_the_result(engine, small, tmp_path, to_folder):
    output = ["--output", f"{tmp_path}/out/"] if to_folder else []
    run("scan", small, "--where", "id >= 15", *output, "--report", tmp_path / "report.json", *engine)
    report = json.loads((tmp_path / "report.json").read_text())
    assert [report[key] for key in ("state", "version", "files", "rows", "error")] == ["succeeded", 1, 2, 15, None]


def test_a_failed_job_is_reported_too(engine, small, tmp_path):
    missing = small.file_path(small.adds[0])
    missing.unlink()
    run("scan", small, "--report", tmp_path / "report.json", *engine, code=1)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["state"] == "failed"
    assert missing.name in report["error"]


def test_records_survive_the_loss_of_every_coordinator(fleet, export, small, tmp_path):
    fleet.up(coordinators=2)
    fleet.run("submit", small, "--output", f"{tmp_path}/done/", "--job-id", "done")
    done = fleet.status("done")
    export.run_half_way()
    export.client.process.kill()
    while fleet.coordinators:
        fleet.coordinators.pop().kill()
    fleet.etcd.kill()
    fleet.etcd.start()

    fleet.add_coordinator().wait_for_event("became leader")
    assert fleet.status("done") == done
    fleet.gate.open()
    fleet.run("jobs", "wait", export.id)
    export.assert_exact()
    assert export.status()["splits_resumed"] == EARLY_SPLITS


def test_ended_records_expire_and_running_ones_do_not(fleet, export, small, tmp_path):
    fleet.up("--job-retention", "1s", workers=1)
    export.run_half_way()
    fleet.run("submit", small, "--output", f"{tmp_path}/brief/", "--job-id", "brief", "--detach")
    assert any(b"brief" in key for key in fleet.etcd.contents())
    fleet.run("jobs", "cancel", "brief")

    wait_until(lambda: list(fleet.jobs()) == [export.id], "the record to expire")
    wait_until(lambda: not any(b"brief" in key for key in fleet.etcd.contents()), "etcd to forget it")
    assert "expired" in fleet.run("jobs", "status", "brief", code=2).stderr


def test_a_small_job_finishes_while_a_stalled_stream_holds_the_slots(fleet, small, tmp_path):
    large = numbered_table(tmp_path / "large", files=2, rows_per_file=100_000, width=600, row_group_size=20_000)
    fleet.up()
    whole_files = ["--split-files", 1, "--split-size", "10GiB"]
    with start("scan", large, *whole_files, "--format", "arrow", "--job-id", "large", *fleet.flags) as stalled:
        wait_until(lambda: [worker["running"] for worker in fleet.load().values()] == [1, 1], "every slot")
        assert ids(small, *fleet.flags) == list(range(30))
        fleet.run("submit", small, "--output", f"{tmp_path}/out/")
        assert_same_rows(folder_rows(tmp_path / "out"), table_rows(small))

        status = fleet.status("large")
        assert (status["state"], status["splits_done"]) == ("running", 0)
        assert_same_rows(stalled.finish().arrow(), table_rows(large))


def test_a_later_job_gets_the_next_free_slot(fleet, export, small, tmp_path):
    fleet.up()
    export.run_half_way()
    fleet.run("submit", small, "--output", f"{tmp_path}/later/", "--job-id", "later", "--detach")
    wait_until(lambda: fleet.status("later")["splits_total"] == 1, "its plan")
    # Exactly one of the export's splits can end, and it has more waiting.
    fleet.gate.hold(lambda reader, file: file >= (EARLY_SPLITS + 1) * FILES_PER_SPLIT)

    fleet.run("jobs", "wait", "later")
    assert_same_rows(folder_rows(tmp_path / "later"), table_rows(small))
    assert export.status()["state"] == "running"
    export.finish()


def test_a_full_queue_says_try_later(fleet, export, small, tmp_path):
    fleet.up("--max-jobs", 1)
    export.run_half_way()
    second = ["submit", small, "--output", f"{tmp_path}/second/"]
    assert "--max-jobs" in fleet.run(*second, code=75).stderr
    assert fleet.run("scan", small, code=75).stdout == b""

    export.finish()
    fleet.run(*second)
    assert_same_rows(folder_rows(tmp_path / "second"), table_rows(small))


def test_without_workers_a_job_says_so_and_waits(fleet, job):
    fleet.up(workers=0)
    job.start()
    job.wait_until(lambda: "waiting for workers" in job.client.stderr, "the client to say so")
    status = job.status()
    assert (status["state"], status["note"]) == ("queued", "waiting for workers")

    fleet.add_worker()
    assert not job.finish()["note"]


def test_without_workers_a_job_times_out(fleet, job):
    fleet.up("--worker-wait", "1s", workers=0)
    job.start()
    assert "workers" in job.end(1).stderr
    assert job.status()["state"] == "failed"


def test_a_client_passes_over_a_coordinator_that_does_not_answer(cluster, small):
    with dead_url() as dead:
        assert ids(small, "--coordinator", f"{dead},{cluster.coordinator.url}") == list(range(30))
        assert dead in run("jobs", "list", "--coordinator", dead, "--reconnect-timeout", "1s", code=75).stderr
