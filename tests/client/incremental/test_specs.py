"""Druid specs that are run incrementally."""

import json
from datetime import timedelta

import pytest

from client.incremental.tables import live_adds, rewrite
from druid.specs import MAY, daily_counts, ingest, sales_table, task, tuples
from support.folders import folder_rows


@pytest.fixture
def sales(tmp_path):
    return sales_table(tmp_path / "sales")


def test_a_range(sales, engine):
    assert ingest(task(sales), "--since-version", 1, *engine).rows == daily_counts(days=[1, 2])
    assert ingest(task(sales), "--since-version", 3, *engine).rows == []


def test_the_spec_s_version_ends_the_range(sales):
    assert ingest(task(sales, source={"snapshotVersion": 2}), "--since-version", 1).rows == daily_counts(days=[1])


def test_each_batch_is_rolled_up_by_itself(sales, state, tmp_path, engine):
    flags = ["--state", state, "--output", f"{tmp_path}/out/", *engine]
    ingest(task(sales), *flags)
    sales.append([{"at": MAY + timedelta(hours=hour), "shop": "north"} for hour in (1, 2)])
    assert ingest(task(sales), *flags).report["counters"]["processed"] == 2
    batches = sorted((tmp_path / "out").glob("batch-*"))
    assert [tuples(folder_rows(batch)) for batch in batches] == [daily_counts(), [(MAY, "north", 2)]]
    assert all((batch / "_druid-spec.json").exists() for batch in batches)


def test_changes_are_refused(sales):
    assert "--changes" in ingest(task(sales), "--changes", "--since-version", 1, code=2).stderr


@pytest.mark.parametrize("change", ["delete", "update"])
def test_a_commit_that_takes_rows_away_gets_advice_that_a_spec_can_follow(sales, engine, change):
    added = [sales.write([{"at": MAY}], partition={"shop": "north"})] if change == "update" else []
    version = rewrite(sales, live_adds(sales)[:1], added)
    said = ingest(task(sales), "--since-version", 2, *engine, code=1).stderr
    assert f"version {version}" in said
    assert "--changes" not in said
    remedy = "--skip-change-commits" if change == "update" else "--ignore-deletes"
    assert remedy in said
    assert ingest(task(sales), "--since-version", 2, remedy, *engine).rows == daily_counts(days=[2])


def appends(folder):
    return json.loads((folder / "_druid-spec.json").read_text())["spec"]["ioConfig"].get("appendToExisting", False)


def batches_append(folder):
    return [appends(batch) for batch in sorted(folder.glob("batch-*"))]


def test_loading_a_later_batch_keeps_the_earlier_ones(sales, state, tmp_path, engine):
    flags = ["--state", state, "--output", f"{tmp_path}/out/", *engine]
    ingest(task(sales), *flags)
    for _ in range(2):
        sales.append([{"at": MAY, "shop": "north"}])
        ingest(task(sales, io={"appendToExisting": False}), *flags)
    assert batches_append(tmp_path / "out") == [False, True, True]


def test_a_snapshot_in_several_batches_replaces_only_with_its_first(sales, state, tmp_path):
    ingest(task(sales), "--state", state, "--output", f"{tmp_path}/out/", "--max-files-per-trigger", 2)
    assert batches_append(tmp_path / "out") == [False, True, True]


@pytest.mark.parametrize("since", [["--since-version", 1], ["--since-timestamp", "2024-01-01 00:01:30"]], ids=str)
def test_loading_a_range_keeps_what_came_before_it(sales, state, tmp_path, engine, since):
    ingest(task(sales), *since, "--output", f"{tmp_path}/range/", *engine)
    ingest(task(sales), *since, "--output", f"{tmp_path}/out/", "--state", state, *engine)
    assert appends(tmp_path / "range")
    assert batches_append(tmp_path / "out") == [True]
