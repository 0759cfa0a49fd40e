"""Druid specs that are run incrementally."""

from datetime import timedelta

import pytest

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
