"""Scans with the Python package, through the binary and on a cluster."""

import subprocess
import sys
import threading
from datetime import UTC, datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import deltasplit
from interop.rows import assert_as_scan, assert_numbered
from support.cli import BINARY, ROOT, scan
from support.damage import damage_chunk
from support.delta import Table, numbered_table
from support.environment import environment
from support.waiting import wait_until


def sql(text, rows):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.register("rows", rows)
        return connection.sql(text).to_arrow_table()


def test_every_type_is_the_same_either_way(lake, local, mixed):
    near, far = local.scan(mixed), lake.client().scan(mixed, split_files=1)
    assert near.schema == far.schema == pa.schema(far)
    assert near.version == far.version == mixed.version
    for rows in (near.to_table(), far.to_reader().read_all()):
        assert rows.schema == far.schema
        assert_as_scan(rows, mixed)


def test_options(client, many):
    over_50 = {"type": ">", "column": "id", "value": 50}
    rows = client.scan(many, columns=("text",), where="id < 60", filter=over_50, threads=1, version=None).to_table()
    assert_as_scan(rows, many, "--columns", "text", "--where", "id BETWEEN 51 AND 59")
    then = client.scan(many, timestamp=datetime(2024, 1, 1, 0, 1, 30, tzinfo=UTC), split_size=1 << 20)
    assert then.version == 1
    assert_numbered(then.to_table(), 4000)
    assert_as_scan(client.scan(many, version=1, shard=(1, 3)).to_table(), many, "--version", 1, "--shard", "1/3")
    assert client.scan(many, limit=150).to_table().num_rows == 150
    assert client.scan(many, where="id < 0").to_table().shape == (0, 2)


def test_a_scan_keeps_its_table_and_version(client, tmp_path, monkeypatch):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=10)
    monkeypatch.chdir(tmp_path)
    scans = [client.scan(path) for path in ("t", "./t/", "t/../t", table.path.as_uri())]
    monkeypatch.chdir("/")
    table.remove(table.adds[0])
    for planned in (*scans, scans[0]):
        assert_numbered(planned.to_table(), 20)


def test_text_is_never_taken_for_a_flag_or_a_file(client, tmp_path, monkeypatch):
    names = ["--count", "a,b", " c ", "d`e"]
    Table(tmp_path / "--help", dict.fromkeys(names, pa.int64())).append({name: [1, 2] for name in names})
    monkeypatch.chdir(tmp_path)
    rows = client.scan("--help", columns=names, where="-- a comment\n`a,b` = 2").to_table()
    assert rows.to_pylist() == [dict.fromkeys(names, 2)]
    (tmp_path / "condition").write_text("TRUE")
    for options in ({"where": "@condition"}, {"where": "--output=stolen.csv"}, {"timestamp": "--count"}):
        with pytest.raises(deltasplit.RequestError):
            client.scan("--help", **options)
    assert not (tmp_path / "stolen.csv").exists()


def test_a_filter_may_be_longer_than_an_argument(client, many):
    where = f"id IN ({', '.join(map(str, range(-25_000, 10)))})"
    assert len(where) > 128 << 10
    assert_numbered(client.scan(many, where=where).to_table(), 10)


def test_wrong_requests_raise_before_any_row_is_asked_for(client, many, tmp_path):
    with pytest.raises(deltasplit.RequestError, match=r'unknown column "nope"; there are: id, text$'):
        client.scan(many, columns=["nope"])
    with pytest.raises(deltasplit.RequestError, match="no Delta table"):
        client.scan(tmp_path / "nope")
    with pytest.raises(deltasplit.RequestError, match="empty"):
        client.scan(many, columns=[])
    with pytest.raises(TypeError, match="list"):
        client.scan(many, columns="id")
    with pytest.raises(TypeError, match="output"):
        client.scan(many, output="x.csv")


def test_polars_duckdb_and_pandas_take_a_scan(client, mixed):
    planned = client.scan(mixed, split_files=1)
    expected = scan(mixed).cast(planned.schema)
    assert pl.DataFrame(planned).sort("id").equals(pl.DataFrame(expected).sort("id"))
    query = "SELECT rows::VARCHAR FROM rows ORDER BY id"
    assert sql(query, planned).equals(sql(query, expected))
    frames = [pd.DataFrame.from_arrow(rows).sort_values("id", ignore_index=True) for rows in (planned, expected)]
    pd.testing.assert_frame_equal(*frames)


def test_they_take_many_more_endpoints_than_slots(lake, many):
    planned = lake.client().scan(many, split_files=1, threads=16)
    assert_numbered(pl.DataFrame(planned).to_arrow(), 4100)
    assert_numbered(pa.Table.from_pandas(pd.DataFrame.from_arrow(planned)), 4100)
    assert_numbered(sql("SELECT a.id, b.text FROM rows a JOIN rows b USING (id)", planned), 4100)


def test_a_failure_half_way_reaches_every_consumer(client, tmp_path):
    table = numbered_table(tmp_path / "t", files=3, rows_per_file=10_000)
    damage_chunk(table.file_path(table.adds[2]), 0, 0)
    planned, name = client.scan(table, threads=1, split_files=1), table.adds[2]["path"]
    for consume in (planned.to_table, lambda: planned.to_reader().read_all()):
        with pytest.raises(deltasplit.Error, match=name) as raised:
            consume()
        assert raised.type is deltasplit.Error
    for consume in (pl.DataFrame, pd.DataFrame.from_arrow, lambda rows: sql("SELECT sum(id) FROM rows", rows)):
        with pytest.raises(Exception, match=name):
            consume(planned)


def test_an_idle_reader_holds_the_read_back_and_dropping_it_stops_it(lake, huge):
    before = lake.bytes_sent()
    reader = lake.client().scan(huge, threads=2).to_reader()
    batch = reader.read_next_batch()
    wait_until(lambda: lake.bytes_sent() - before > 4 * batch.nbytes, "the queue to fill")
    # Another whole read, to give a reader without bounds the time to run ahead.
    assert lake.client().scan(huge, columns=["id"]).to_table().num_rows == 480_000
    assert lake.bytes_sent() - before < 130_000_000
    del reader
    wait_until(lambda: all(thread.name != "deltasplit" for thread in threading.enumerate()), "the threads to end")


@pytest.mark.parametrize("where", ["local", "cluster"])
def test_python_exits_cleanly_in_the_middle_of_a_read(lake, huge, where):
    program = "import sys, deltasplit; reader = deltasplit.scan(sys.argv[1]).to_reader(); print(len(next(reader)) > 0)"
    variables = {"PYTHONPATH": ROOT / "python", "DELTASPLIT_BIN": BINARY}
    if where == "cluster":
        variables |= {"DELTASPLIT_COORDINATOR": lake.coordinator.url, "DELTASPLIT_TOKEN": lake.flags[-1]}
    done = subprocess.run([sys.executable, "-c", program, huge], env=environment(variables), capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"True\n", b"")
