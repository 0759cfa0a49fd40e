"""The HTTP server that every stand-in for a cloud service is built on."""

import threading
import traceback
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.etree import ElementTree


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def raw_path(self):
        return self.target.partition("?")[0]

    @property
    def path(self):
        return unquote(self.raw_path)

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def bearer(self):
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        return token if scheme == "Bearer" else None


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    # Promises the whole body, but hangs up after this many bytes.
    cut_at: int | None = None


def xml(tag, content):
    """A document. `content` is text, a dict, or a list of (tag, content) where tags repeat."""

    def element(tag, content):
        node = ElementTree.Element(tag)
        if isinstance(content, dict | list):
            node.extend(element(*child) for child in (content.items() if isinstance(content, dict) else content))
        else:
            node.text = str(content)
        return node

    return ElementTree.tostring(element(tag, content), encoding="utf-8", xml_declaration=True)


def error(status, code):
    return Reply(status, xml("Error", {"Code": code}), {"Content-Type": "application/xml"})


class WebServer:
    """Serves `handle` at `url` for the length of a `with` block. A reply of None hangs up without a word."""

    def __init__(self):
        self.requests = []
        self._crashes = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self._crashes, self._crashes[0]

    def handle(self, request):
        raise NotImplementedError

    def _answer(self, request):
        self.requests.append(Request(request.method, request.target, request.headers, b""))
        try:
            return self.handle(request)
        except Exception:
            # A client would retry a 500 and so hide the mistake.
            self._crashes.append(traceback.format_exc())
            return error(400, "StandInCrashed")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Clients that are killed hang up mid-request."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        reply = self.server.answer(request) if len(request.body) == length else None
        if reply is None or reply.cut_at is not None:
            self.close_connection = True
        if reply is None:
            return
        self.send_response_only(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: reply.cut_at])

    do_CONNECT = do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = respond
