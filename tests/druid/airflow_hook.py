"""Airflow's own DruidHook against the task API. `tests/airflow` runs this; the name keeps `tests/run` from it."""

import json
from urllib.parse import urlsplit

import pytest
from pyarrow.parquet import read_table

from druid.specs import daily_counts, task, tuples
from druid.tasks import Tasks, basic, serve_tasks

TOKEN = "the-token-for-airflow"


@pytest.fixture
def coordinator(servers, tmp_path):
    return serve_tasks(servers, tmp_path / "tasks", env={"DELTASPLIT_TOKEN": TOKEN})


@pytest.fixture
def hook(coordinator, tmp_path, monkeypatch):
    connection = {
        "conn_type": "http",
        "host": "127.0.0.1",
        "port": urlsplit(coordinator.http).port,
        "login": "airflow",
        "password": TOKEN,
        "extra": {"endpoint": "druid/indexer/v1/task"},
    }
    monkeypatch.setenv("AIRFLOW_CONN_DRUID_INGEST_DEFAULT", json.dumps(connection))
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # Airflow reads its settings, and creates its home, when it is imported.
    from airflow.providers.apache.druid.hooks.druid import DruidHook

    return DruidHook


def test_the_hook_submits_a_task_and_waits_for_it(hook, coordinator, sales, tmp_path):
    hook().submit_indexing_job(json.dumps(task(sales)))
    [status] = Tasks(coordinator, basic(TOKEN)).get("/tasks")
    assert status["status"] == "SUCCESS"
    assert tuples(read_table(tmp_path / "tasks/sales" / status["id"])) == daily_counts()


def test_the_hook_raises_when_the_task_fails(hook, sales):
    spec = task(sales, timestampSpec={"column": "note"}, tuning={"maxParseExceptions": 0})
    with pytest.raises(Exception, match="Druid indexing job failed"):
        hook().submit_indexing_job(json.dumps(spec))


def test_the_hook_shuts_down_a_task_that_takes_too_long(hook, coordinator, servers, sales):
    servers.started[0].freeze()
    with pytest.raises(Exception, match="took more than"):
        hook(max_ingestion_time=1).submit_indexing_job(json.dumps(task(sales)))
    api = Tasks(coordinator, basic(TOKEN))
    assert [api.wait(name)["status"] for name in api.ids("/tasks")] == ["FAILED"]
