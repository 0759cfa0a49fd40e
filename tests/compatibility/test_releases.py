"""A coordinator and a worker that do not match say so. A relay that edits their messages stands in for the other."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

from druid.specs import ingest, sales_table, task
from support.cli import run

FRAME_HEADER_BYTES = 9
PREFACE_BYTES = 24


def copy_frames(source, sink, old, new, skipped):
    """Whole HTTP/2 frames, so that no edit is missed between two reads."""
    with suppress(OSError), source.makefile("rb") as frames:
        sink.sendall(frames.read(skipped))
        while header := frames.read(FRAME_HEADER_BYTES):
            sink.sendall(header + frames.read(int.from_bytes(header[:3])).replace(old, new))
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def edited(worker, *, requests=(b"", b""), replies=(b"", b"")):
    """The worker at another URL, with one run of bytes replaced by another of the same length."""

    def relay(client, *_):
        host, port = worker.address.rsplit(":", 1)
        with suppress(OSError), socket.create_connection((host, int(port))) as upstream:
            forward = threading.Thread(target=copy_frames, args=(client, upstream, *requests, PREFACE_BYTES))
            forward.start()
            copy_frames(upstream, client, *replies, 0)
            forward.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_address[1]}")
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    return sales_table(tmp_path_factory.mktemp("sales") / "t")


@pytest.fixture(scope="module")
def release():
    return run("--version").text.split()[1]


@pytest.fixture
def mixed(servers, release):
    """A coordinator whose one worker claims another release."""
    other = "9" + release[1:]
    with edited(servers.worker(), replies=(release.encode(), other.encode())) as worker:
        coordinator = servers.coordinator(workers=[worker])
        coordinator.wait_for_event("worker joined")
        yield SimpleNamespace(coordinator=coordinator, other=other, flags=["--coordinator", coordinator.url])


def test_a_worker_of_another_release_is_logged_and_listed_and_still_scans(mixed, sales):
    assert [worker["release"] for worker in run("workers", "--json", *mixed.flags).json()] == [mixed.other]
    assert len(run("scan", sales, *mixed.flags).rows()) == 30
    [warning] = mixed.coordinator.events("the worker is of another release")
    assert warning["release"] == mixed.other


def test_a_rollup_does_not_merge_what_another_release_wrote(mixed, sales, release):
    message = ingest(task(sales), *mixed.flags, code=1).stderr
    assert f"releases {mixed.other} and {release}" in message


def test_a_worker_refuses_splits_of_a_later_format(servers, sales, release):
    root = f"{sales.path.as_uri()}/".encode()
    length = bytes([len(root)] if len(root) < 128 else [len(root) & 127 | 128, len(root) >> 7])
    # A ScanState starts with field 1, its format version, and field 2, the table's root.
    first, later = (bytes([0x08, version, 0x12]) + length + root for version in (1, 2))
    with edited(servers.worker(), requests=(first, later)) as worker:
        refused = run("scan", sales, "--coordinator", servers.coordinator(workers=[worker]).url, code=2)
    assert refused.stdout == b""
    assert all(part in refused.stderr for part in (worker.url, "format version 2", release, "same release"))
