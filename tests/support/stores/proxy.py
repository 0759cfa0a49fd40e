"""A proxy that spoils or holds the requests that a test picks."""

import http.client
import threading
import time
from contextlib import closing
from urllib.parse import urlsplit

from support.stores.web import Reply, WebServer, error

_NOT_FORWARDED = {"connection", "transfer-encoding", "content-length"}


class Proxy(WebServer):
    """Passes requests on unchanged. Host stays the proxy's, so that signatures hold."""

    def __init__(self, upstream):
        super().__init__()
        self._upstream = urlsplit(upstream).netloc

    def handle(self, request):
        with closing(http.client.HTTPConnection(self._upstream)) as connection:
            connection.request(request.method, request.target, request.body or None, dict(request.headers))
            reply = connection.getresponse()
            headers = {name: value for name, value in reply.getheaders() if name.lower() not in _NOT_FORWARDED}
            if request.method == "HEAD":
                headers["Content-Length"] = reply.getheader("Content-Length", "0")
            return Reply(reply.status, reply.read(), headers)


class FaultProxy(Proxy):
    """Spoils the first `times` tries of each chosen request, so no luck decides whether retries suffice.

    `fault` is a status, "cut" (half a body), "reset" (no reply), "lost" (done, but answered 500) or "slow".
    """

    def __init__(self, upstream, fault, chosen=lambda request: True, times=1):
        super().__init__(upstream)
        self.spoiled = []
        self._fault, self._chosen, self._times = fault, chosen, times
        self._tries = {}
        self._lock = threading.Lock()

    def handle(self, request):
        if not self._chosen(request) or not self._is_due(request):
            return super().handle(request)
        reply = super().handle(request) if self._fault in ("cut", "lost", "slow") else None
        if self._fault == "cut" and not reply.body:
            return reply
        self.spoiled.append(request)
        match self._fault:
            case "cut":
                reply.cut_at = len(reply.body) // 2
                return reply
            case "slow":
                time.sleep(0.1)
                return reply
            case "reset":
                return None
            case "lost":
                return error(500, "InternalError")
            case status:
                return error(status, "SlowDown")

    def _is_due(self, request):
        # A download that resumes keeps the end of its range, or had none.
        end = request.headers.get("Range", "").partition("-")[2]
        key = request.method, request.target, end
        with self._lock:
            self._tries[key] = self._tries.get(key, 0) + 1
            return self._tries[key] <= self._times


class Gate(Proxy):
    """Holds the chosen requests until `open`, which keeps a job half done for as long as a test needs."""

    def __init__(self, upstream, chosen):
        super().__init__(upstream)
        self.reached = False
        self._chosen = chosen
        self._opened = threading.Event()

    def __exit__(self, *_):
        self.open()
        super().__exit__()

    def open(self):
        self._opened.set()

    def handle(self, request):
        if self._chosen(request):
            self.reached = True
            self._opened.wait()
        return super().handle(request)


class Interceptor(Proxy):
    """Gives a request the reply of `answer(request)`, or passes it on if there is none. `answered` lists the former."""

    def __init__(self, upstream, answer):
        super().__init__(upstream)
        self.answer = answer
        self.answered = []

    def handle(self, request):
        if not (reply := self.answer(request)):
            return super().handle(request)
        self.answered.append(request)
        return reply
