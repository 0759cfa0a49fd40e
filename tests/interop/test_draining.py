"""A worker that is told to stop refuses new Flight streams, and finishes those that it has begun."""

import pyarrow as pa
import pytest

from interop import stock
from interop.lake import metric, start_lake
from interop.parking import parked_stream
from interop.rows import assert_numbered
from support.probes import get
from support.waiting import wait_until


def drain(worker, ticket):
    worker.terminate()
    wait_until(lambda: get(f"{worker.http}/readyz")[0] == 503, "the drain to begin")
    with pytest.raises(pa.ArrowException, match="draining"):
        stock.fetch(worker, ticket)


def test_a_stream_that_holds_the_slot_and_one_that_waits_for_it(servers, long_gate):
    lake = start_lake(servers, workers=1, gate=long_gate)
    [worker] = lake.workers
    tickets = [endpoint.ticket for endpoint in stock.plan(lake.coordinator, long_gate.url, split_files=2).endpoints]
    long_gate.hold(lambda reader, file: True)
    with stock.connect(worker) as client:
        streams = [client.do_get(ticket, stock.options()) for ticket in tickets]
        assert [stream.schema.names for stream in streams] == [["id", "text"]] * 2
        wait_until(long_gate.waiting, "a stream to take the slot")
        drain(worker, tickets[0])
        assert metric(worker, "deltasplit_worker_tasks_running") == 1

        long_gate.open()
        assert_numbered(pa.concat_tables(stream.read_all() for stream in streams), 100_000)
    assert worker.wait() == 0


def test_a_stream_that_gave_up_its_slot(servers, huge, many):
    lake = start_lake(servers, workers=1)
    [worker] = lake.workers
    with parked_stream(lake, huge, many) as ticket:
        drain(worker, ticket)
    assert worker.wait() == 0
