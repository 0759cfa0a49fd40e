"""Health checks, metrics and logs."""

import json

from support.cli import run, start
from support.fleet import EARLY_SPLITS, ROWS, SPLITS
from support.probes import get, metrics
from support.servers import dead_url
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]


def is_ready(server):
    return get(f"{server.http}/readyz")[0] == 200


def test_leader_standby_and_worker_are_healthy(fleet):
    fleet.up(coordinators=2, workers=1)
    for server in (*fleet.coordinators, *fleet.workers):
        assert get(f"{server.http}/healthz")[0] == 200
        wait_until(lambda server=server: is_ready(server), "it to be ready")
        wait_until(lambda server=server: run("health", server.url, code=None).code == 0, "it to serve")
        assert get(f"{server.http}/nothing")[0] == 404
    assert [metrics(server)["deltasplit_leader"] for server in fleet.coordinators] == [1, 0]


def test_health_says_try_later_when_nobody_answers():
    with dead_url() as url:
        assert url in run("health", url, code=75).stderr


def test_a_server_is_alive_but_not_ready_until_it_reaches_etcd(etcd, servers):
    etcd.kill()
    waiting = [servers.start(role, "--etcd", etcd.url, http=True) for role in ("coordinator", "worker")]
    for server in waiting:
        assert (get(f"{server.http}/healthz")[0], get(f"{server.http}/readyz")[0]) == (200, 503)
        run("health", server.url, code=75)
    etcd.start()
    wait_until(lambda: all(map(is_ready, waiting)), "both to be ready")


def test_metrics_follow_a_job(fleet, job):
    fleet.up()
    [leader] = fleet.coordinators
    job.run_half_way()
    wait_until(lambda: metrics(leader)["deltasplit_jobs_active"] == 1, "the job to be counted")
    assert (metrics(leader)["deltasplit_workers"], metrics(leader)["deltasplit_splits_total"]) == (2, EARLY_SPLITS)
    assert [metrics(worker)["deltasplit_worker_tasks_running"] for worker in fleet.workers] == [1, 1]

    job.finish()
    samples = metrics(leader)
    assert (samples["deltasplit_splits_total"], samples["deltasplit_rows_total"]) == (SPLITS, ROWS)
    assert samples['deltasplit_jobs_ended_total{state="succeeded"}'] == 1
    wait_until(
        lambda: sum(metrics(worker)["deltasplit_worker_splits_total"] for worker in fleet.workers) >= SPLITS,
        "the workers' counts",
    )


def test_json_logs_are_one_object_a_line(fleet, export):
    fleet.up()
    export.run_half_way()
    export.finish()
    [leader] = fleet.coordinators
    ended = leader.wait_for_event("job ended")
    assert (ended["job"], ended["state"]) == (export.id, "succeeded")

    for server in (leader, *fleet.workers):
        server.terminate()
        assert server.wait() == 0
        events = [json.loads(line) for line in server.log.splitlines()]
        assert events
        assert all({"timestamp", "level", "message"} <= event.keys() for event in events)


def test_text_logs_go_to_stderr_without_colours():
    with start("worker", "--listen", "127.0.0.1:0") as worker:
        wait_until(lambda: "listening" in worker.stderr, "the first line")
        worker.process.terminate()
        result = worker.finish()
    assert result.stdout == b""
    assert not result.stderr.startswith("{")
    assert "\x1b" not in result.stderr


def test_the_log_level_hides_what_is_below_it(etcd):
    etcd.kill()
    flags = ["--etcd", etcd.url, "--log-format", "json", "--log-level", "warn"]
    with start("worker", "--listen", "127.0.0.1:0", *flags) as worker:
        wait_until(lambda: "etcd" in worker.stderr and worker.stderr.endswith("\n"), "the warning")
        assert {json.loads(line)["level"].lower() for line in worker.stderr.splitlines()} == {"warn"}
