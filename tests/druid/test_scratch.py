"""Where a rollup's partial results go when they outgrow `--memory`."""

import pytest

from druid.specs import ingest, task
from support.delta import numbered_table
from support.folders import folder_rows, staged_files
from support.waiting import wait_until

KEYS = 10_000
SMALL = ["--memory", "64KiB"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbered_table(tmp_path_factory.mktemp("keys") / "table", files=4, rows_per_file=KEYS // 4)


@pytest.fixture
def spec(table):
    return task(table, timestampSpec={"column": "id"}, dimensionsSpec={"dimensions": ["text"]})


def test_small_results_stay_in_memory(spec, engine):
    assert ingest(spec, *engine).report["spilled_bytes"] == 0


@pytest.mark.parametrize(("mib", "spills"), [(120, False), (130, True)])
def test_the_most_that_stays_in_memory(tmp_path, mib, spills):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=mib * 16, width=64 << 10)
    spec = task(table, timestampSpec={"column": "id"}, dimensionsSpec={"dimensions": ["text"]})
    outcome = ingest(spec, "--memory", "8GiB", "--split-size", "1GiB")
    assert (outcome.table.num_rows, outcome.report["spilled_bytes"] > 0) == (mib * 16, spills)


def test_the_scratch_folder_is_left_as_it_was(spec, tmp_path):
    (tmp_path / "mine").write_text("")
    outcome = ingest(spec, *SMALL, "--scratch", tmp_path)
    assert outcome.table.num_rows == KEYS
    assert outcome.report["spilled_bytes"] > 0
    assert list(tmp_path.iterdir()) == [tmp_path / "mine"]


def test_the_temporary_folder_is_left_empty(spec, tmp_path):
    assert ingest(spec, *SMALL, env={"TMPDIR": tmp_path}).report["spilled_bytes"] > 0
    assert list(tmp_path.iterdir()) == []


def test_with_allowed_locations_only_a_stream_needs_a_scratch_folder(spec, table, servers, tmp_path):
    allow = ["--allow", f"{table},{tmp_path}"]
    worker = servers.worker(*allow)
    without = ["--coordinator", servers.coordinator(*allow, workers=[worker]).url]
    assert "--scratch" in ingest(spec, *SMALL, *without, code=1).stderr

    assert ingest(spec, *SMALL, *without, "--output", f"{tmp_path}/out/").report["spilled_bytes"] > 0
    assert (folder_rows(tmp_path / "out").num_rows, staged_files(tmp_path / "out")) == (KEYS, [])

    coordinator = servers.coordinator(*allow, "--scratch", tmp_path / "scratch", workers=[worker])
    assert ingest(spec, *SMALL, "--coordinator", coordinator.url).table.num_rows == KEYS
    wait_until(lambda: not any((tmp_path / "scratch").iterdir()), "the scratch files to go")
