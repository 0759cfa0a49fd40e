"""Reads a plan's endpoints, each row once, whichever servers die meanwhile."""

import atexit
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
from pyarrow import flight

from ._errors import Error
from ._flight import Cluster, Endpoint


class PlannedRead:
    """Reads a `Scan`'s endpoints each time it is called. Its pickle holds neither the token nor a private key."""

    def __init__(self, cluster: Cluster | Callable[[], Cluster], endpoints: Sequence[Endpoint], threads: int) -> None:
        self._cluster = cluster
        self._endpoints = endpoints
        self._threads = threads

    def __call__(self) -> Iterator[pa.RecordBatch]:
        # Not when the pickle is loaded, because a `multiprocessing.Pool` waits for ever on a task that fails there.
        cluster = self._cluster if isinstance(self._cluster, Cluster) else self._cluster()
        return read_endpoints(cluster, self._endpoints, self._threads)

    def __reduce__(self) -> tuple[type["PlannedRead"], tuple[object, ...]]:
        cluster = self._cluster.without_secrets() if isinstance(self._cluster, Cluster) else self._cluster
        return PlannedRead, (cluster, self._endpoints, self._threads)


def read_endpoints(cluster: Cluster, endpoints: Sequence[Endpoint], threads: int) -> Iterator[pa.RecordBatch]:
    """Holds two batches for each thread at most. Closing the iterator stops the threads."""
    reading = _Reading(cluster, endpoints, min(threads, len(endpoints)))
    # A thread that is inside pyarrow when the interpreter ends can crash it.
    atexit.register(reading.stop_and_wait)
    try:
        yield from reading.batches()
    finally:
        reading.stop()


class _Reading:
    def __init__(self, cluster: Cluster, endpoints: Sequence[Endpoint], threads: int) -> None:
        self._cluster = cluster
        self._endpoints = deque(endpoints)
        self._threads = [threading.Thread(target=self._work, name="deltasplit", daemon=True) for _ in range(threads)]
        self._working = threads
        # Each thread's last message is its exception, or None.
        self._messages: queue.SimpleQueue[pa.RecordBatch | BaseException | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(threads)
        self._stopped = threading.Event()
        # Reentrant, because the garbage collector may call `stop` on any thread at any time.
        self._lock = threading.RLock()
        self._streams: set[flight.FlightStreamReader] = set()

    def batches(self) -> Iterator[pa.RecordBatch]:
        for thread in self._threads:
            thread.start()
        for _ in self._threads:
            while (message := self._messages.get()) is not None:
                if isinstance(message, BaseException):
                    raise message
                self._room.release()
                yield message

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
            for stream in list(self._streams):
                stream.cancel()
        self._room.release(len(self._threads))

    def stop_and_wait(self) -> None:
        self.stop()
        deadline = time.monotonic() + 10
        for thread in self._threads:
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        try:
            while endpoint := self._next_endpoint():
                self._read(endpoint)
            if self._stopped.is_set():
                raise Error("the read was stopped")
            self._messages.put(None)
        except BaseException as error:
            self._messages.put(error)
        finally:
            with self._lock:
                self._working -= 1
                if not self._working:
                    atexit.unregister(self.stop_and_wait)

    def _next_endpoint(self) -> Endpoint | None:
        with suppress(IndexError):
            return None if self._stopped.is_set() else self._endpoints.popleft()
        return None

    def _read(self, endpoint: Endpoint) -> None:
        cursor = None
        attempts = self._cluster.attempts(endpoint.servers, self._stopped)
        for server in attempts:
            with attempts.forgiving(server), self._open(server, endpoint, cursor) as stream:
                for batch, after in stream:
                    if after is None:
                        raise Error(f"{server} sent rows without a cursor; is it a deltasplit server?")
                    if batch is not None:
                        self._room.acquire()
                        if self._stopped.is_set():
                            return
                        self._messages.put(batch)
                    cursor = after.to_pybytes()
                    attempts.progressed()
                return

    @contextmanager
    def _open(self, server: str, endpoint: Endpoint, cursor: bytes | None) -> Iterator[flight.FlightStreamReader]:
        with self._cluster.connect(server) as client:
            stream = client.do_get(flight.Ticket(endpoint.ticket), self._cluster.options(cursor))
            try:
                with self._lock:
                    self._streams.add(stream)
                    if self._stopped.is_set():
                        stream.cancel()
                yield stream
            finally:
                with self._lock:
                    self._streams.discard(stream)
                stream.cancel()
