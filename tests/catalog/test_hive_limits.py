"""Metastores that no real one can be made to imitate: one that nests its reply, and one that never accepts."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from catalog.metastore import REPLY, STRUCT, Map, encode
from support.cli import ids, run


@contextmanager
def nesting_metastore(location, levels):
    """Answers one call with a Delta table, and before it an unknown field of structs that ends `levels` deep."""
    unknown = struct.pack(">bh", STRUCT, 99) * levels + bytes(levels)
    table = {7: {2: location}, 9: Map({"table_type": "DELTA"})}
    reply = REPLY + encode("get_table_req")[1] + bytes(4) + unknown + encode({0: {1: table}})[1]

    def answer():
        # A client may hang up before the end.
        with listener.accept()[0] as connection, suppress(ConnectionError):
            connection.sendall(reply)
            while connection.recv(1 << 16):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        answered = pool.submit(answer)
        yield f"thrift://127.0.0.1:{listener.getsockname()[1]}"
        answered.result()


@pytest.mark.parametrize("levels", [32, 33, 96])
def test_deep_nesting_is_skipped(small, levels):
    with nesting_metastore(f"file:{small}", levels) as url:
        assert ids("orders", "--catalog", url) == list(range(6))


@pytest.mark.parametrize("levels", [97, 1_000_000])
def test_nesting_too_deep_to_skip_does_not_overflow_the_stack(small, levels):
    with nesting_metastore(f"file:{small}", levels) as url:
        assert url.removeprefix("thrift://") in run("scan", "orders", "--catalog", url, code=2).stderr


def test_connecting_times_out():
    # Linux leaves further connections unanswered while one fills the backlog.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        url = f"thrift://127.0.0.1:{full.getsockname()[1]}"
        assert "timed out" in run("scan", "orders", "--catalog", url, code=1, timeout=60).stderr
