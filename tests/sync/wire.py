"""A relay in front of PostgreSQL that loses a reply, or holds a request."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Acts on the `nth` message with these bytes. It `holds` that for ever, or passes it on and loses the reply."""

    def __init__(self, port, marker, nth, holds=False):
        self._port, self._marker, self._left, self._holds = port, marker, nth, holds
        self._listener, self._lock = socket.create_server(("127.0.0.1", 0)), threading.Lock()
        self.port, self.has_fired = self._listener.getsockname()[1], False

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, doomed = self._listener.accept()[0], threading.Event()
                server = socket.create_connection(("127.0.0.1", self._port))
                for ends in [(client, server, doomed, True), (server, client, doomed, False)]:
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, sender, receiver, doomed, is_request):
        with sender, suppress(OSError):
            while (data := sender.recv(1 << 16)) and (is_request or not doomed.is_set()):
                with self._lock:
                    self._left -= (is_marked := is_request and self._marker in data)
                    if is_marked and self._left == 0:
                        self.has_fired = True
                        doomed.set()
                if not (self._holds and doomed.is_set()):
                    receiver.sendall(data)
        with suppress(OSError):
            receiver.shutdown(socket.SHUT_RDWR)
