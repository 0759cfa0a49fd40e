"""Serves a local table as a read-only S3 bucket that can hold chosen files back.

A held request keeps its reader in the middle of a split for as long as a test needs, however fast or busy the
machine is. The gate also counts who read what, which shows whether finished work was done again.
"""

import re
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Gate:
    """`url` names the table. Files are known by their position in `table.adds`, and readers by `env`."""

    url = "s3://gate/table"

    def __init__(self, table):
        self.table = table
        self.failing_readers = set()
        self._requests = []
        self._waiting = []
        self._holds = lambda reader, file: False
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.gate = self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open()
        self._server.shutdown()
        self._server.server_close()

    def env(self, reader):
        """The variables for a process that reads here. Its key is its name."""
        endpoint = f"http://127.0.0.1:{self._server.server_port}"
        return {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true", "AWS_ACCESS_KEY_ID": reader}

    def hold(self, holds):
        """Requests wait for as long as `holds(reader, file)` is true."""
        with self._changed:
            self._holds = holds
            self._changed.notify_all()

    def open(self):
        self.hold(lambda reader, file: False)

    def waiting(self):
        """The reader of each request that is held now, even if that reader has since given up."""
        with self._changed:
            return [reader for reader, _ in self._waiting]

    def reads(self, reader=None):
        """How often each file has been asked for, by anyone or by one reader."""
        with self._changed:
            return Counter(file for name, file in self._requests if reader in (None, name))

    def _admit(self, reader, name):
        """Returns whether the request is to succeed."""
        names = [add["path"] for add in self.table.adds]
        if name not in names:
            return True
        request = (reader, names.index(name))
        with self._changed:
            self._requests.append(request)
            if reader in self.failing_readers:
                return False
            self._waiting.append(request)
            self._changed.wait_for(lambda: not self._holds(*request))
            self._waiting.remove(request)
        return True


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Readers are killed on purpose.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        gate, url = self.server.gate, urlsplit(self.path)
        if url.path.rstrip("/") == "/gate":
            return self._list(gate.table.path, dict(parse_qsl(url.query)))
        name = unquote(url.path).removeprefix("/gate/table/")
        path = gate.table.path / name
        if not path.is_file():
            return self._reply(404)
        if not gate._admit(re.search(r"Credential=([^/]+)", self.headers["Authorization"])[1], name):
            return self._reply(500)
        body = path.read_bytes()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not wanted:
            return self._reply(200, body)
        start, end = int(wanted[1]), min(int(wanted[2] or len(body)) + 1, len(body))
        return self._reply(206, body[start:end], {"Content-Range": f"bytes {start}-{end - 1}/{len(body)}"})

    do_HEAD = do_GET

    def _list(self, root, query):
        sizes = {f"table/{path.relative_to(root)}": path.stat().st_size for path in root.rglob("*") if path.is_file()}
        contents = "".join(
            f"<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            for key, size in sorted(sizes.items())
            if key.startswith(query.get("prefix", "")) and key > query.get("start-after", "")
        )
        self._reply(200, f"<ListBucketResult>{contents}</ListBucketResult>".encode())

    def _reply(self, status, body=b"", headers=None):
        self.send_response(status)
        fixed = {"Content-Length": len(body), "ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        for name, value in (fixed | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
