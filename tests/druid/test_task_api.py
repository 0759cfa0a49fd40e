"""Druid's task API on the coordinator's HTTP port."""

import json
import re
from datetime import datetime

import pytest

from druid.specs import counters, daily_counts, task, tuples
from druid.tasks import Tasks, basic, serve_tasks
from support.cli import run
from support.folders import folder_rows
from support.probes import get

pytest_plugins = ["support.fleet"]

LONG_NOTES = {"dimensionsSpec": {"dimensions": [{"type": "long", "name": "note"}]}}


@pytest.fixture
def api(servers, tmp_path):
    return Tasks(serve_tasks(servers, tmp_path))


@pytest.fixture
def stalled(servers, tmp_path):
    """Its only worker is frozen, so its tasks do not end."""
    api = Tasks(serve_tasks(servers, tmp_path))
    servers.started[0].freeze()
    return api


def test_a_task_is_a_job_that_writes_under_the_task_output(api, sales, tmp_path):
    name = api.submit(task(sales))
    assert re.fullmatch(r"index_parallel_sales_\w{8}_\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", name)
    status = api.wait(name)
    fixed = {"id": name, "groupId": name, "type": "index_parallel", "dataSource": "sales", "errorMsg": None}
    fixed |= {"status": "SUCCESS", "statusCode": "SUCCESS", "runnerStatusCode": "NONE"}
    assert {key: status[key] for key in fixed} == fixed
    assert status["duration"] >= 0
    assert set(status["location"]) == {"host", "port", "tlsPort"}
    assert all(datetime.fromisoformat(status[key]).tzinfo for key in ("createdTime", "queueInsertionTime"))

    assert api.get(f"/task/{name}") == {"task": name, "payload": task(sales)}
    assert tuples(folder_rows(tmp_path / "sales" / name)) == daily_counts()
    assert (tmp_path / "sales" / name / "_druid-spec.json").exists()
    assert run("jobs", "status", name, "--json", *api.flags).json()["state"] == "succeeded"


def test_reports_and_the_log(api, sales):
    name = api.submit(task(sales, tuning={"maxSavedParseExceptions": 2, "maxRetyr": 1}, **LONG_NOTES))
    api.wait(name)
    report = api.get(f"/task/{name}/reports")["ingestionStatsAndErrors"]
    payload = report["payload"]
    assert (report["type"], report["taskId"]) == ("ingestionStatsAndErrors", name)
    assert (payload["ingestionState"], payload["errorMsg"]) == ("COMPLETED", None)
    stats = payload["rowStats"]["buildSegments"]
    in_druid_s_names = {"processed": 24, "processedWithError": 6, "thrownAway": 0, "unparseable": 0}
    assert {key: stats[key] for key in in_druid_s_names} == in_druid_s_names
    status = run("jobs", "status", name, "--json", *api.flags).json()
    assert status["counters"] == counters(processed=24, processed_with_error=6)
    assert "processedBytes" in stats
    events = payload["unparseableEvents"]["buildSegments"]
    assert [set(event) for event in events] == [{"input", "errorType", "details", "timeOfExceptionMillis"}] * 2

    log = api.get(f"/task/{name}/log")
    assert "maxRetyr" in log
    assert api.get(f"/task/{name}/log?offset=10") == log[10:]
    assert api.get(f"/task/{name}/log?offset=-10") == log[-10:]


def test_a_task_that_fails_says_why(api, sales):
    name = api.submit(task(sales, tuning={"maxParseExceptions": 0}, **LONG_NOTES))
    status = api.wait(name)
    assert status["status"] == "FAILED"
    assert "Max parse exceptions[0] exceeded" in status["errorMsg"]
    assert api.get(f"/task/{name}/reports")["ingestionStatsAndErrors"]["payload"]["errorMsg"] == status["errorMsg"]


def test_bad_tasks_are_refused(api, sales):
    sketch = task(sales, metricsSpec=[{"type": "thetaSketch", "name": "s"}])
    assert "$.spec.dataSchema.metricsSpec[0]" in api.post("/task", sketch, 400)["error"]
    assert "line 1" in api.post("/task", b"{", 400)["error"]
    assert api.post("/task", {"type": "delta", "tablePath": str(sales)}, 400)["error"]
    for name in ["..", "../other", "a b"]:
        assert api.post("/task", task(sales) | {"id": name}, 400)["error"]
    assert api.get("/tasks") == []


def test_an_id_is_used_once(api, sales):
    spec = task(sales) | {"id": "nightly"}
    assert api.submit(spec) == "nightly"
    assert "nightly" in api.post("/task", spec, 400)["error"]
    assert api.wait("nightly")["status"] == "SUCCESS"


def test_an_unknown_task_is_not_found(api):
    for route in ["", "/status", "/reports", "/log"]:
        api.get(f"/task/absent{route}", 404)
    api.post("/task/absent/shutdown", status=404)
    assert api.post("/taskStatus", ["absent"]) == {}


def test_a_task_that_waits_says_running_until_it_is_shut_down(stalled, sales):
    name = stalled.submit(task(sales))
    status = stalled.status(name)
    assert (status["status"], status["statusCode"], status["duration"]) == ("RUNNING", "RUNNING", -1)
    assert stalled.post(f"/task/{name}/shutdown") == {"task": name}
    assert stalled.wait(name)["status"] == "FAILED"
    stalled.post(f"/task/{name}/shutdown", status=404)


def test_lists_and_shutting_down_a_data_source(stalled, sales, tmp_path):
    api = stalled
    for name, source in [("a1", "a"), ("a2", "a"), ("b1", "b")]:
        api.submit(task(sales, dataSource=source) | {"id": name})
    run("submit", sales, "--output", f"{tmp_path}/plain/", "--detach", *api.flags)
    assert api.post("/datasources/a/shutdownAllTasks") == {"dataSource": "a"}
    assert [api.wait(name)["status"] for name in ("a1", "a2")] == ["FAILED"] * 2

    assert api.ids("/tasks") == api.ids("/tasks?type=index_parallel") == ["a1", "a2", "b1"]
    assert (
        api.ids("/completeTasks") == api.ids("/tasks?state=complete") == api.ids("/tasks?datasource=a") == ["a1", "a2"]
    )
    assert len(api.ids("/tasks?state=complete&max=1")) == 1
    assert api.ids("/tasks?type=compact") == api.ids("/waitingTasks") == []
    assert api.ids("/tasks?state=complete&createdTimeInterval=2001-01-01_2002-01-01") == []
    assert api.ids("/tasks?state=complete&createdTimeInterval=2001-01-01_2999-01-01") == ["a1", "a2"]
    # A task goes from pending to running, so it is in at least one of the lists when they are asked in that order.
    assert {*api.ids("/pendingTasks"), *api.ids("/runningTasks")} == {"b1"}
    assert {*api.ids("/tasks?state=pending"), *api.ids("/tasks?state=running")} == {"b1"}

    statuses = api.post("/taskStatus", ["a1", "b1"])
    assert {name: status["status"] for name, status in statuses.items()} == {"a1": "FAILED", "b1": "RUNNING"}
    assert set(statuses["b1"]) >= {"id", "status", "duration", "errorMsg", "location"}


def test_the_password_is_the_token(servers, sales, tmp_path):
    token = "a-token:with-a-colon"
    coordinator = serve_tasks(servers, tmp_path, env={"DELTASPLIT_TOKEN": token})
    for authorization in [None, basic("wrong"), basic(""), "Basic !"]:
        stranger = Tasks(coordinator, authorization)
        for route in ["/task", "/sampler", "/taskStatus", "/task/x/shutdown", "/datasources/x/shutdownAllTasks"]:
            stranger.post(route, task(sales), 401)
        for route in ["/tasks", "/completeTasks", "/task/x", "/task/x/status", "/task/x/reports", "/task/x/log"]:
            stranger.get(route, 401)

    api = Tasks(coordinator, basic(token))
    assert api.get("/tasks") == []
    assert api.wait(api.submit(task(sales)))["status"] == "SUCCESS"
    assert len(Tasks(coordinator, f"Bearer {token}").get("/tasks")) == 1
    assert token not in coordinator.log


def test_tasks_keep_to_the_allowed_locations(servers, sales, tmp_path):
    api = Tasks(serve_tasks(servers, tmp_path, "--allow", tmp_path))
    assert "--allow" in api.post("/task", task(sales), 403)["error"]
    assert "--allow" in api.post("/sampler", task(sales), 403)["error"]


def test_a_web_page_cannot_submit(servers, sales, tmp_path):
    coordinator = serve_tasks(servers, tmp_path)
    Tasks(coordinator, origin=coordinator.http).post("/task", task(sales), 403)
    assert Tasks(coordinator).get("/tasks") == []


def test_without_a_task_output_the_reply_names_the_flag(servers, sales):
    coordinator = servers.coordinator(workers=[servers.worker()], http=True)
    assert "--task-output" in json.dumps(Tasks(coordinator).post("/task", task(sales), 400))
    assert get(f"{coordinator.http}/healthz")[0] == 200


def test_a_standby_answers_and_tasks_outlive_the_leader(fleet, sales, tmp_path):
    fleet.up("--task-output", tmp_path / "tasks", coordinators=2, workers=1)
    leader, standby = fleet.coordinators
    api = Tasks(standby)
    name = api.submit(task(sales))
    status = api.wait(name)
    assert status["status"] == "SUCCESS"
    report = api.get(f"/task/{name}/reports")

    leader.terminate()
    standby.wait_for_event("became leader")
    assert (api.status(name)["status"], api.get(f"/task/{name}/reports")) == ("SUCCESS", report)
    assert api.get(f"/task/{name}")["payload"] == task(sales)
