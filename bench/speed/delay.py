"""A loopback proxy that holds each HTTP request back, and counts requests and the bytes of their replies."""

import os
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Delay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, upstream_port: int, seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.upstream_port, self.seconds = upstream_port, seconds
        self.requests = self.fetched_bytes = 0
        self._lock = threading.Lock()

    def reset(self) -> None:
        with self._lock:
            self.requests = self.fetched_bytes = 0

    def count(self, requests: int = 0, fetched_bytes: int = 0) -> None:
        with self._lock:
            self.requests += requests
            self.fetched_bytes += fetched_bytes


class _Connection(socketserver.BaseRequestHandler):
    server: Delay

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            for end in (self.request, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pass_replies, args=(upstream,), daemon=True)
            replies.start()
            with suppress(OSError):
                self._pass_requests(upstream)
            with suppress(OSError):
                upstream.shutdown(socket.SHUT_RDWR)
            replies.join()

    def _pass_requests(self, upstream: socket.socket) -> None:
        # A reader's requests have no bodies, so a blank line ends each.
        pending = b""
        while received := self.request.recv(16_384):
            *heads, pending = (pending + received).split(b"\r\n\r\n")
            for head in heads:
                self.server.count(requests=1)
                time.sleep(self.server.seconds)
                upstream.sendall(head + b"\r\n\r\n")

    def _pass_replies(self, upstream: socket.socket) -> None:
        # Spliced, to take as little as possible of the cores that the readers are timed on.
        source, sink = os.pipe()
        with suppress(OSError):
            while size := os.splice(upstream.fileno(), sink, 1 << 20):
                self.server.count(fetched_bytes=size)
                while size:
                    size -= os.splice(source, self.request.fileno(), size)
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)
        os.close(source)
        os.close(sink)


@contextmanager
def delayed(upstream_port: int, seconds: float) -> Iterator[Delay]:
    with Delay(upstream_port, seconds) as delay:
        threading.Thread(target=delay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield delay
        finally:
            delay.shutdown()
