"""Where rows go, and how a scan that ends early shows it."""

import json
import os
import signal
import stat

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest

from support.cli import run, start
from support.damage import damage_chunk
from support.delta import numbered_table
from support.waiting import wait_until

READERS = {
    "ndjson": pyarrow.json.read_json,
    "csv": pyarrow.csv.read_csv,
    "csv-excel": pyarrow.csv.read_csv,
    "arrow": lambda source: pa.ipc.open_stream(source).read_all(),
    "parquet": pq.read_table,
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return numbered_table(tmp_path_factory.mktemp("small") / "t", files=5, rows_per_file=20)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Far more than a pipe holds."""
    return numbered_table(tmp_path_factory.mktemp("large") / "t", files=4, rows_per_file=30_000, width=200)


@pytest.fixture(scope="module")
def broken_at_the_end(tmp_path_factory):
    table = numbered_table(
        tmp_path_factory.mktemp("broken") / "t", files=1, rows_per_file=90_000, row_group_size=30_000
    )
    damage_chunk(table.file_path(table.adds[0]), row_group=2, column=0)
    return table


def read_ids(form, content):
    return sorted(READERS[form](pa.BufferReader(content))["id"].to_pylist())


@pytest.mark.parametrize("form", READERS)
def test_many_splits_make_one_document(small, tmp_path, engine, form):
    flags = ["--format", form, "--split-files", 1, *engine]
    assert read_ids(form, run("scan", small, *flags).stdout) == list(range(100))
    assert run("scan", small, *flags, "--output", "rows", cwd=tmp_path).stdout == b""
    assert read_ids(form, (tmp_path / "rows").read_bytes()) == list(range(100))
    assert os.listdir(tmp_path) == ["rows"]


@pytest.mark.parametrize("form", ["ndjson", "csv", "arrow", "parquet"])
def test_the_extension_chooses_the_format(small, tmp_path, form):
    run("scan", small, "--output", tmp_path / f"rows.{form}")
    assert read_ids(form, (tmp_path / f"rows.{form}").read_bytes()) == list(range(100))


def test_a_pipe_gets_ndjson_and_no_progress(small):
    result = run("scan", small)
    assert sorted(row["id"] for row in result.rows()) == list(range(100))
    assert "\x1b" not in result.stderr
    assert "\r" not in result.stderr


def test_a_name_that_says_no_format_is_refused_with_a_hint(small, tmp_path):
    assert "rows/" in run("scan", small, "--output", "rows", cwd=tmp_path, code=2).stderr
    assert os.listdir(tmp_path) == []


def test_an_existing_file_is_replaced_only_on_request(small, tmp_path):
    target = tmp_path / "rows.csv"
    target.write_text("earlier")
    refusal = run("scan", small, "--output", target, code=None)
    assert refusal.code in (1, 2)
    assert "overwrite" in refusal.stderr
    assert target.read_text() == "earlier"
    run("scan", small, "--output", target, "--mode", "overwrite")
    assert read_ids("csv", target.read_bytes()) == list(range(100))


def test_a_new_file_has_the_usual_permissions(small, tmp_path):
    (tmp_path / "usual").touch()
    run("scan", small, "--output", tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_named_pipe_is_written_directly(small, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with start("scan", small, "--format", "csv", "--output", pipe) as client:
        assert read_ids("csv", pipe.read_bytes()) == list(range(100))
        client.finish()
    assert stat.S_ISFIFO(pipe.stat().st_mode)


@pytest.mark.parametrize("form", READERS)
def test_a_failure_leaves_no_file(broken_at_the_end, tmp_path, engine, form):
    run("scan", broken_at_the_end, "--format", form, "--output", tmp_path / "rows", *engine, code=1)
    assert os.listdir(tmp_path) == []


def test_a_failure_leaves_the_earlier_file(broken_at_the_end, tmp_path):
    target = tmp_path / "rows.csv"
    target.write_text("earlier")
    run("scan", broken_at_the_end, "--output", target, "--mode", "overwrite", code=1)
    assert target.read_text() == "earlier"


@pytest.mark.parametrize("form", ["arrow", "parquet"])
def test_a_failed_stream_fails_its_reader_too(broken_at_the_end, engine, form):
    result = run("scan", broken_at_the_end, "--format", form, *engine, code=1)
    with pytest.raises((pa.ArrowInvalid, OSError)):
        read_ids(form, result.stdout)


@pytest.mark.parametrize("form", ["ndjson", "csv", "arrow"])
def test_a_closed_pipe_ends_quietly(large, engine, form):
    with start("scan", large, "--format", form, *engine) as client:
        assert client.stdout.read(100)
        client.stdout.close()
        assert "error" not in client.finish(code=0).stderr.lower()


def test_an_interrupt_ends_a_scan_whose_reader_has_stalled(large, engine):
    with start("scan", large, *engine) as client:
        assert "id" in json.loads(client.stdout.readline())
        client.process.send_signal(signal.SIGINT)
        assert client.process.wait(60) == 130


def test_an_interrupted_arrow_stream_does_not_look_whole(large):
    with start("scan", large, "--format", "arrow") as client:
        beginning = client.stdout.read(10_000)
        client.process.send_signal(signal.SIGINT)
        rest = client.finish(code=130).stdout
    with pytest.raises((pa.ArrowInvalid, OSError)):
        read_ids("arrow", beginning + rest)


def test_an_interrupt_leaves_no_file(small, tmp_path, servers):
    cluster = servers.cluster(workers=1)
    # With its only worker frozen, the scan cannot finish before the signal.
    cluster.workers[0].freeze()
    with start("scan", small, "--output", tmp_path / "rows.csv", *cluster.flags) as client:
        wait_until(lambda: run("jobs", "list", "--json", *cluster.flags).json(), "the job to start")
        assert not (tmp_path / "rows.csv").exists()
        client.process.send_signal(signal.SIGINT)
        client.finish(code=130)
    assert os.listdir(tmp_path) == []
