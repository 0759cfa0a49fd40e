"""A Flight stream that has given up its slot."""

from contextlib import contextmanager

from interop import stock
from interop.rows import assert_numbered

ROWS, ROW_BYTES = 60_000, 1000
# Otherwise gRPC may widen its window until a whole split fits in it.
FIXED_WINDOW = ("grpc.http2.bdp_probe", 0)


@contextmanager
def parked_stream(lake, huge, many):
    """Leaves a stream unread until another has had the first worker's slot, and yields its ticket.

    After the block, the stream must give the rest of its rows.
    """
    worker, sent_before = lake.workers[0], lake.bytes_sent()
    ticket = stock.plan(lake.coordinator, huge).endpoints[0].ticket
    [other] = stock.plan(lake.coordinator, many).endpoints
    with stock.connect(worker, FIXED_WINDOW) as client:
        stalled = client.do_get(ticket, stock.options())
        rows = stalled.read_chunk().data["id"].to_pylist()
        assert_numbered(stock.fetch(worker, other.ticket), 4100)
        assert lake.bytes_sent() - sent_before < ROWS * ROW_BYTES
        yield ticket
        rows += stalled.read_all()["id"].to_pylist()
    assert rows == list(range(rows[0], rows[0] + ROWS))
