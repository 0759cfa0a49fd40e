"""Plans, streams, cursors and actions, with stock pyarrow.flight."""

import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyarrow import flight

from interop import stock
from interop.lake import metric, start_lake
from interop.parking import parked_stream
from interop.rows import assert_as_scan, assert_numbered
from support.cli import ids, run, scan
from support.damage import damage_chunk
from support.delta import numbered_table
from support.folders import folder_rows
from support.waiting import wait_until

OVER_50 = {"type": ">", "column": "id", "value": "50"}


def read(lake, table, **command):
    return stock.fetch_all(lake.coordinator, stock.plan(lake.coordinator, table, **command))


def test_every_type_arrives_plain_unless_views_are_asked_for(lake, mixed):
    plain = read(lake, mixed, split_files=2)
    assert_as_scan(plain, mixed)
    assert "_view" not in str(plain.schema)
    viewed = read(lake, mixed, views=True)
    assert_as_scan(viewed, mixed)
    assert viewed.schema == scan(mixed).schema


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ({"columns": ["text", "ID"], "where": "id < 250"}, ["--columns", "text,ID", "--where", "id < 250"]),
        ({"filter": OVER_50, "where": "id < 60"}, ["--where", "id BETWEEN 51 AND 59"]),
        ({"filter": json.dumps(OVER_50)}, ["--where", "id > 50"]),
        ({"version": 1}, ["--version", 1]),
        ({"timestamp": "2024-01-01 00:01:30"}, ["--version", 1]),
        ({"version": 1, "shard": "1/3"}, ["--version", 1, "--shard", "1/3"]),
    ],
)
def test_a_command_means_what_the_flags_do(lake, many, command, flags):
    assert_as_scan(read(lake, many, **command), many, *flags)


def test_a_path_descriptor_takes_a_path_a_url_or_a_name(lake, many):
    with stock.connect(lake.coordinator) as client:
        for table in (str(many), many.path.as_uri(), "sales.many"):
            descriptor = flight.FlightDescriptor.for_path(table)
            info = client.get_flight_info(descriptor, stock.options())
            assert info.descriptor == descriptor
            assert json.loads(info.app_metadata) == {"version": 2}
            assert client.get_schema(descriptor, stock.options()).schema == info.schema
            assert_numbered(stock.fetch_all(lake.coordinator, info), 4100)
        assert client.get_schema(stock.descriptor(many, columns=["text"]), stock.options()).schema.names == ["text"]


def test_many_more_endpoints_than_slots_all_at_once(lake, many):
    info = stock.plan(lake.coordinator, many, split_files=1)
    assert len(info.endpoints) == 41
    workers = {f"grpc+tcp://{worker.address}" for worker in lake.workers}
    for endpoint in info.endpoints:
        *direct, last = (location.uri.decode() for location in endpoint.locations)
        assert (set(direct), last) == (workers, "arrow-flight-reuse-connection://?")
        assert endpoint.expiration_time is not None
    assert {endpoint.locations[0].uri.decode() for endpoint in info.endpoints} == workers
    with ThreadPoolExecutor(41) as pool:
        parts = pool.map(lambda endpoint: stock.fetch(endpoint.locations[0], endpoint.ticket), info.endpoints)
    assert_as_scan(pa.concat_tables(parts), many)


def test_a_stream_that_nobody_reads_gives_up_its_slot(lake, huge, many):
    with parked_stream(lake, huge, many):
        running = lambda: metric(lake.workers[0], "deltasplit_worker_tasks_running")  # noqa: E731
        wait_until(lambda: running() == 0, "the stream's task to end")


def test_no_rows_still_have_an_endpoint_and_a_schema(lake, many):
    for command in ({"where": "id < 0"}, {"version": 0}, {"limit": 0}):
        rows = read(lake, many, **command)
        assert (rows.num_rows, rows.column_names) == (0, ["id", "text"])


def test_the_coordinator_relays_for_clients_that_cannot_reach_workers(lake, many, servers):
    relayed = lambda: metric(lake.coordinator, "deltasplit_flight_relayed_bytes_total")  # noqa: E731
    before = relayed()
    info = stock.plan(lake.coordinator, many, via="coordinator", split_files=10)
    assert [endpoint.locations for endpoint in info.endpoints] == [[]] * 5
    assert_as_scan(stock.fetch_all(lake.coordinator, info), many)
    assert relayed() - before > 4100 * 20

    hidden = start_lake(servers, "--flight-via", "coordinator", workers=1)
    assert [endpoint.locations for endpoint in stock.plan(hidden.coordinator, many).endpoints] == [[]]


@pytest.mark.parametrize(
    "command",
    [{}, {"where": "id < 9000 OR id > 61000"}, {"limit": 30_000}, {"split_size": 150_000}],
    ids=["all", "filtered", "limited", "part of a file"],
)
def test_any_server_continues_from_any_cursor(lake, long, command):
    ticket = stock.plan(lake.coordinator, long, columns=["id"], **command).endpoints[0].ticket
    whole = stock.chunks(lake.workers[0], ticket)
    assert len(whole) > 1
    assert sum(batch.num_rows for batch, _ in whole) <= command.get("limit", 100_000)
    for done, (_, cursor) in enumerate(whole, 1):
        rest = stock.fetch([lake.workers[1], lake.coordinator][done % 2], ticket, cursor=cursor)
        assert rest.equals(pa.Table.from_batches([batch for batch, _ in whole[done:]], rest.schema)), cursor


@pytest.mark.parametrize("cursor", [b"7", b"a:b", b"-1:0", b"999:0"])
def test_a_cursor_that_is_not_one_is_refused(lake, many, cursor):
    [endpoint] = stock.plan(lake.coordinator, many).endpoints
    with pytest.raises(pa.ArrowInvalid, match=r"invalid argument.*cursor"):
        stock.fetch(lake.workers[0], endpoint.ticket, cursor=cursor)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ({"colums": ["id"]}, "colums"),
        ({"columns": ["nope"]}, "nope"),
        ({"where": "id >"}, "SQL"),
        ({"version": 99}, "99"),
        ({"shard": "0/2"}, "version"),
        ({"via": "air"}, "air"),
        ({"table": "/no/such/table"}, "/no/such/table"),
    ],
)
def test_a_wrong_command_is_an_invalid_argument(lake, many, command, words):
    with pytest.raises(pa.ArrowInvalid, match=f"(?s)invalid argument.*{words}"):
        stock.plan(lake.coordinator, **({"table": many} | command))


@pytest.mark.parametrize("via", ["workers", "coordinator"])
def test_a_damaged_file_fails_its_stream(lake, tmp_path, via):
    table = numbered_table(tmp_path / "t", files=3, rows_per_file=100)
    damage_chunk(table.file_path(table.adds[2]), 0, 0)
    with pytest.raises(pa.ArrowInvalid, match=f"precondition.*{table.adds[2]['path']}"):
        read(lake, table, via=via)


def test_actions_submit_and_follow_a_job(lake, many, tmp_path):
    with stock.connect(lake.coordinator) as client:
        assert {action.type for action in client.list_actions(stock.options())} >= {"submit", "job", "cancel"}
    request = {"table": str(many), "where": "id < 500", "output": f"{tmp_path}/out/", "job_id": "by-flight"}
    assert stock.act(lake.coordinator, "submit", **request)["id"] == "by-flight"
    status = lambda: stock.act(lake.coordinator, "job", id="by-flight")  # noqa: E731
    wait_until(lambda: status()["state"] not in ("queued", "running"), "the job")
    assert status() == run("jobs", "status", "by-flight", "--json", *lake.flags).json()
    assert stock.act(lake.coordinator, "submit", **request)["state"] == "succeeded"
    assert sorted(folder_rows(tmp_path / "out")["id"].to_pylist()) == ids(many, "--where", "id < 500")
