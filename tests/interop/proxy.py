"""A TCP relay on loopback that counts bytes, and can cut connections short."""

import socket
import socketserver
import threading
from contextlib import suppress


class Proxy:
    """Stands at `url` in front of a server. With `cut_after`, a connection ends once it has replied that many bytes."""

    def __init__(self, server):
        self.cut_after = None
        self.bytes = self.cuts = 0
        self._upstream = ("127.0.0.1", int(server.address.rsplit(":", 1)[1]))
        self._lock = threading.Lock()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda client, *_: self._relay(client))
        self._server.daemon_threads = True
        self.address = f"127.0.0.1:{self._server.server_address[1]}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _relay(self, client):
        with suppress(OSError), socket.create_connection(self._upstream) as upstream:
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = threading.Thread(target=self._copy, args=(client, upstream, False), daemon=True)
            requests.start()
            self._copy(upstream, client, True)
            requests.join()

    def _copy(self, source, sink, replies):
        copied = 0
        with suppress(OSError):
            while data := source.recv(1 << 16):
                copied += len(data)
                cut = replies and self.cut_after is not None and copied > self.cut_after
                with self._lock:
                    self.bytes += len(data)
                    self.cuts += cut
                if cut:
                    break
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
