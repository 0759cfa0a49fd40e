"""Asks a server's ports directly, as a monitoring system or another gRPC client would."""

import json
import socket
import struct
import urllib.error
import urllib.request
from dataclasses import dataclass
from email.message import Message

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, _HEADERS, _RESET, SETTINGS, PING, _GO_AWAY = 0, 1, 3, 4, 6, 7
_END_STREAM, _END_HEADERS = 1, 4


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    def json(self, status=200):
        assert (self.status, self.headers.get_content_type()) == (status, "application/json"), self.body
        return json.loads(self.body)


def fetch(url, headers=None, method="GET", body=None, tls=None):
    """An HTTP reply, whatever its status."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    try:
        reply = opener.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=60)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return Reply(reply.status, reply.headers, reply.read())


def get(url, token=None, tls=None):
    """The status and the text of an HTTP reply."""
    reply = fetch(url, {"Authorization": f"Bearer {token}"} if token else {}, tls=tls)
    return reply.status, reply.body.decode()


def metrics(server, token=None):
    """A server's samples, by name and labels."""
    status, text = get(f"{server.http}/metrics", token)
    assert status == 200
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value in samples}


def grpc_answers(server, method, token=None, request=b""):
    """Whether a call gets a message back. A refusal has only headers."""
    headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": server.address}
    headers |= {"content-type": "application/grpc", "te": "trailers"}
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    block = b"".join(b"\0" + _literal(name) + _literal(value) for name, value in headers.items())
    host, port = server.address.rsplit(":", 1)
    with socket.create_connection((host, int(port)), timeout=60) as connection, connection.makefile("rb") as replies:
        connection.sendall(
            PREFACE
            + frame(SETTINGS, 0, 0, b"")
            + frame(_HEADERS, _END_HEADERS, 1, block)
            + frame(DATA, _END_STREAM, 1, struct.pack(">BI", 0, len(request)) + request)
        )
        for kind, flags, _, payload in frames(replies):
            assert kind not in (_RESET, _GO_AWAY), payload
            if kind == DATA and payload:
                return True
            if kind in (DATA, _HEADERS) and flags & _END_STREAM:
                return False
    raise ConnectionError(f"{server.address} hung up")


def frames(source):
    """The kind, flags, stream and payload of each HTTP/2 frame in a file."""
    while len(header := source.read(9)) == 9:
        length, kind, flags, stream = struct.unpack(">IBBI", b"\0" + header)
        yield kind, flags, stream, source.read(length)


def _literal(text):
    assert len(text) < 127
    return bytes([len(text)]) + text.encode()


def frame(kind, flags, stream, payload):
    return struct.pack(">IBBI", len(payload), kind, flags, stream)[1:] + payload
