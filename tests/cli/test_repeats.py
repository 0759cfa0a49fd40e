"""Commands that look as if they did something else: a job id that is used again, and an output that is its input."""

import uuid

import pytest

from support.cli import run
from support.delta import numbered_table
from support.folders import assert_same_rows, folder_rows, table_rows
from support.terminal import on_terminal

ALREADY = "has run already"


@pytest.fixture
def table(tmp_path):
    return numbered_table(tmp_path / "table", files=2, rows_per_file=10)


@pytest.fixture
def job_id():
    """The shared cluster remembers ids."""
    return f"nightly-{uuid.uuid4().hex}"


def assert_second_run_says_so(table, job_id, *command):
    """Returns the second run, before which the table has grown."""
    assert ALREADY not in run(*command, "--job-id", job_id).stderr
    table.append({"id": [-1], "text": ["too late"]})
    again = run(*command, "--job-id", job_id)
    [line] = [line for line in again.stderr.splitlines() if ALREADY in line]
    assert job_id in line
    return again


@pytest.mark.parametrize("mode", ["error", "append", "overwrite"])
@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_an_export(table, job_id, tmp_path, engine, kind, mode):
    out = tmp_path / "out"
    assert_second_run_says_so(
        table, job_id, "scan", table, "--format", kind, "--mode", mode, "--output", f"{out}/", *engine
    )
    assert_same_rows(table_rows(out) if kind == "delta" else folder_rows(out), table_rows(table, version=1))


@pytest.mark.parametrize("flags", [[], ["--detach"]], ids=["waiting", "detached"])
def test_a_submission(table, job_id, tmp_path, cluster, flags):
    submit = ["submit", table, "--output", f"{tmp_path}/out/", "--job-id", job_id, *cluster.flags]
    assert ALREADY not in run(*submit).stderr
    again = run(*submit, *flags)
    assert (again.text.strip(), ALREADY in again.stderr) == (job_id, True)


@pytest.mark.parametrize("command", ["scan", "submit"])
def test_a_stream(table, job_id, cluster, command):
    assert assert_second_run_says_so(table, job_id, command, table, "--format", "ndjson", *cluster.flags).stdout == b""


def test_a_cluster_that_knows_the_job_only_from_its_folder(table, job_id, tmp_path, cluster):
    export = ["scan", table, "--output", f"{tmp_path}/out/", "--job-id", job_id]
    run(*export)
    assert ALREADY in run(*export, *cluster.flags).stderr


def test_on_a_terminal(table, job_id, tmp_path):
    export = ["scan", table, "--output", f"{tmp_path}/out/", "--job-id", job_id]
    run(*export)
    with on_terminal(*export) as terminal:
        assert terminal.wait() == 0
    assert any(ALREADY in line for line in terminal.lines)


@pytest.mark.parametrize("kind", ["parquet", "delta"])
@pytest.mark.parametrize("spelling", ["{}/table/", "file://{}/table/", "{}/link/"])
def test_an_output_that_is_the_input(table, tmp_path, engine, kind, spelling):
    (tmp_path / "link").symlink_to(table.path)
    before = sorted(table.path.rglob("*"))
    output = ["--format", kind, "--mode", "append", "--output", spelling.format(tmp_path)]
    said = run("scan", table, *output, *engine, code=2).stderr
    assert "the table that is being read" in said
    assert "inside" not in said
    assert sorted(table.path.rglob("*")) == before


def test_an_output_below_the_input_is_inside_it(table, engine):
    assert "inside" in run("scan", table, "--output", f"{table}/copy/", *engine, code=2).stderr
