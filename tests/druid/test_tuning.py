"""The parts of `tuningConfig` that steer the job."""

import json

import pytest

from druid.specs import daily_counts, ingest, task
from support.cli import run
from support.delta import numbered_table
from support.gate import Gate
from support.waiting import wait_until

UNROLLED = {"timestampSpec": {"column": "id"}, "dimensionsSpec": {}, "granularitySpec": {"rollup": False}}
ONE_FILE = {"splitHintSpec": {"type": "maxSize", "maxNumFiles": 1}}


@pytest.mark.parametrize(
    ("hint", "splits", "buckets"), [({"maxNumFiles": 1}, 6, 2), ({"maxNumFiles": 2}, 3, 1), ({}, 1, 1)]
)
def test_the_split_hint_packs_files(sales, engine, hint, splits, buckets):
    outcome = ingest(task(sales, tuning={"splitHintSpec": {"type": "maxSize"} | hint}), *engine)
    assert (outcome.rows, outcome.report["splits_total"]) == (daily_counts(), splits + buckets)


@pytest.mark.parametrize("size", [100, "1KiB"])
def test_a_file_over_the_hinted_size_goes_alone_and_whole(tmp_path, size):
    table = numbered_table(tmp_path / "table", files=3, rows_per_file=1000, row_group_size=100)
    outcome = ingest(task(table, tuning={"splitHintSpec": {"type": "maxSize", "maxSplitSize": size}}, **UNROLLED))
    assert (outcome.report["splits_total"], outcome.table.num_rows) == (3, 3000)


def held_job(servers, gate, folder, tuning, *coordinator_flags):
    """Submits a job none of whose files can be read yet, and returns the flags that reach it."""
    gate.hold(lambda reader, file: True)
    worker = servers.worker("--slots", 8, env=gate.env("worker"))
    coordinator = servers.coordinator(*coordinator_flags, workers=[worker], env=gate.env("coordinator"))
    flags = ["--coordinator", coordinator.url]
    (folder / "spec.json").write_text(json.dumps(task(gate.url, tuning=ONE_FILE | tuning, **UNROLLED)))
    run("submit", folder / "spec.json", "--output", f"{folder}/out/", "--job-id", "held", "--detach", *flags)
    return flags


def test_max_num_concurrent_sub_tasks_caps_the_running_splits(servers, tmp_path):
    with Gate(numbered_table(tmp_path / "table", files=8, rows_per_file=10)) as gate:
        flags = held_job(servers, gate, tmp_path, {"maxNumConcurrentSubTasks": 3})
        wait_until(lambda: len(gate.reads()) >= 3, "three splits to start")
        assert [worker["running"] for worker in run("workers", "--json", *flags).json()] == [3]
        gate.open()
        assert run("jobs", "wait", "held", "--json", *flags).json()["rows"] == 80


def test_max_retry_is_the_number_of_attempts(servers, tmp_path):
    with Gate(numbered_table(tmp_path / "table", files=1, rows_per_file=10)) as gate:
        flags = held_job(servers, gate, tmp_path, {"maxRetry": 2}, "--stall-timeout", "1s", "--max-attempts", 100)
        assert "kept failing" in run("jobs", "wait", "held", *flags, code=1).stderr
        assert run("jobs", "status", "held", "--json", *flags).json()["retries"] == 1
