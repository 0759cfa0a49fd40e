"""Clients, coordinators and workers that are not all of one release."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from client.incremental.copies import Copy
from sinks.delta.spelling import assert_safe
from sinks.delta.tables import assert_rows, live_adds
from support.cli import ROOT
from support.environment import environment
from support.servers import Servers
from support.waiting import wait_until
from upgrade.releases import NEW, OLD, PREVIOUS_COMMIT
from upgrade.work import (
    BY_TEAM,
    COUNT,
    DELTA,
    ROWS,
    SPLITTING,
    assert_rolled_up,
    assert_table,
    exported,
    rollup_spec,
    rows_of,
)

# The client, the coordinator and the workers.
MIXES = {
    "old client": (OLD, NEW, [NEW, NEW]),
    "new client": (NEW, OLD, [OLD, OLD]),
    "old workers": (NEW, NEW, [OLD, OLD]),
    "new workers": (OLD, OLD, [NEW, NEW]),
    "a worker of each": (NEW, NEW, [OLD, NEW]),
}


@pytest.fixture(scope="module", params=MIXES)
def mix(request, tmp_path_factory):
    client, coordinator, workers = MIXES[request.param]
    with Servers(tmp_path_factory.mktemp("logs")) as servers:
        members = [servers.worker("--slots", 1, binary=release.binary) for release in workers]
        url = servers.coordinator(workers=members, binary=coordinator.binary).url

        def run(*args, **options):
            return client.run(*args, "--coordinator", url, **options)

        wait_until(lambda: sum(worker["slots"] for worker in run("workers", "--json").json()) == 2, "the workers")
        yield SimpleNamespace(client=client, coordinator=coordinator, url=url, run=run)


@pytest.mark.parametrize("way", [[], ["--direct"]], ids=["through the coordinator", "direct"])
def test_a_stream(mix, table, way):
    command = ["scan", table, *SPLITTING, "--where", "id >= 10", "--columns", "team,id", *way]
    expected = ROWS[10:].select(["team", "id"])
    assert_rows(mix.run(*command, "--format", "arrow").arrow(), expected)
    assert sorted(mix.run(*command).rows(), key=lambda row: row["id"]) == expected.to_pylist()


def test_counts_and_limits(mix, table):
    assert int(mix.run("scan", table, "--count", "--where", "team = 'R&D'").text) == COUNT // 5
    assert len(mix.run("scan", table, "--limit", 7).rows()) == 7


@pytest.mark.parametrize("layout", [(), BY_TEAM], ids=["plain", "partitioned"])
def test_an_export(mix, table, out, layout):
    mix.run("scan", table, *SPLITTING, "--output", f"{out}/", *layout)
    assert_rows(exported(out), ROWS)


@pytest.mark.parametrize("layout", [(), BY_TEAM], ids=["plain", "partitioned"])
def test_delta_output(mix, table, out, layout):
    mix.run("scan", table, *SPLITTING, *DELTA, "--output", out, *layout)
    assert_table(out, ROWS)
    if mix.coordinator is NEW:
        assert_safe(out, live_adds(out))


def test_a_rollup(mix, table, tmp_path):
    result = mix.run("run", rollup_spec(tmp_path, table), *SPLITTING, "--format", "arrow", code=None)
    if result.code == 0:
        assert_rolled_up(result.arrow())
    else:
        # Workers of different releases may refuse to merge each other's partial results.
        assert len({worker["release"] for worker in mix.run("workers", "--json").json()}) == 2, result.stderr
        assert "cannot mix workers" in result.stderr


@pytest.mark.parametrize("kind", ["folder", "delta"])
def test_a_state(mix, table, tmp_path, kind):
    copy = Copy(table, tmp_path, kind)
    mix.run(*copy.command())
    table.append(rows_of([COUNT]))
    mix.run(*copy.command())
    assert copy.batches() == [list(range(COUNT)), [COUNT]]


def test_reports_say_what_the_coordinators_own_client_would(mix, table):
    for report in ("describe", "explain", "files", "history"):
        found = mix.run(report, table, "--json").json()
        expected = mix.coordinator.run(report, table, "--json").json()
        for ours, theirs in zip(*(r if isinstance(r, list) else [r] for r in (found, expected)), strict=True):
            # A later release may add members.
            shared = ours.keys() & theirs.keys()
            assert shared in (ours.keys(), theirs.keys())
            assert {key: ours[key] for key in shared} == {key: theirs[key] for key in shared}
        assert mix.run(report, table).text
    assert mix.run("manifest", table, "--json").json()["files"] == len(table.adds)
    assert_rows(mix.client.run("read-split", "--format", "arrow", stdin=mix.run("plan", table).stdout).arrow(), ROWS)
    mix.client.run("health", mix.url)


def test_the_jobs_commands(mix, table, out, tmp_path):
    file = table.file_path(table.adds[-1])
    moved = file.rename(tmp_path / "moved")
    job = mix.run("submit", table, *SPLITTING, "--output", f"{out}/", "--detach").text.strip()
    assert file.name in mix.run("jobs", "wait", job, code=1).stderr
    assert mix.run("jobs", "status", job, "--json").json()["error_kind"] == "table"

    moved.rename(file)
    mix.run("jobs", "retry", job)
    mix.run("jobs", "wait", job)
    assert_rows(exported(out), ROWS)
    mix.run("jobs", "cancel", job, code=None)
    [listed] = [status for status in mix.run("jobs", "list", "--json").json() if status["id"] == job]
    assert (listed["state"], listed["rows"]) == ("succeeded", COUNT)


def test_a_wrong_request_keeps_its_exit_status_and_its_words(mix, table):
    assert "absent" in mix.run("scan", table, "--columns", "absent", code=2).stderr


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """The folder that holds each release's Python package."""
    folder = tmp_path_factory.mktemp("package")
    archive = subprocess.check_output(["git", "archive", PREVIOUS_COMMIT, "python"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return {OLD: folder / "python", NEW: ROOT / "python"}


def assert_package_works(package, table, out, *coordinators, binary=None):
    out.mkdir()
    program = [sys.executable, Path(__file__).with_name("package_client.py"), table, out, *coordinators]
    env = environment({"PYTHONPATH": package, "DELTASPLIT_BIN": binary})
    done = subprocess.run(program, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, str(package)), done.stderr
    for via in ("workers", "coordinator"):
        assert_rows(pq.read_table(out / f"{via}.parquet"), ROWS[10:])
    assert_rows(exported(out / "export"), ROWS)
    assert_table(out / "delta", ROWS)


def test_the_python_package(mix, packages, table, out):
    assert_package_works(packages[mix.client], table, out, mix.url)


def test_the_python_package_runs_the_others_binary(releases, packages, table, out):
    first, second = releases
    assert_package_works(packages[first], table, out, binary=second.binary)
