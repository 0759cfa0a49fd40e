"""ClickHouse's own engine, from chdb, behind as much of the server's HTTP interface as a sync uses.

Run it with a port, a folder and a password. Queries take turns. A POST to /lose/N makes it carry out the Nth INSERT
from then on and hang up without a reply.
"""

import base64
import re
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

# The server's status for each of these codes. Any other has 500.
STATUSES = {47: 404, 60: 404, 62: 400, 81: 404, 115: 404, 516: 403}


class Engine:
    def __init__(self, folder):
        self.session, self.turn, self.until_loss = Session(folder), threading.Lock(), 0

    def run(self, statement, settings, body):
        with self.turn:
            try:
                for name, value in settings.items():
                    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
                    self.session.query(f"SET {name} = '{escaped}'")
                if statement is None:
                    return self.session.query(body.decode(), "TabSeparated").bytes()
                insert, layout = statement.rsplit(" FORMAT ", 1)
                # chdb's own streaming insert does not report every failure.
                with tempfile.NamedTemporaryFile() as rows:
                    rows.write(body)
                    rows.flush()
                    self.session.query(f"{insert} FROM INFILE '{rows.name}' FORMAT {layout}")
                self.until_loss -= 1
                return None if self.until_loss == 0 else b""
            finally:
                for name in settings:
                    self.session.query(f"SET {name} = DEFAULT")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        url, size = urlsplit(self.path), int(self.headers.get("content-length", 0))
        settings, body, engine = dict(parse_qsl(url.query)), self.rfile.read(size), self.server.engine
        settings.pop("wait_end_of_query", None)
        login = base64.b64decode(self.headers.get("authorization", "Basic ").removeprefix("Basic "))
        if len(body) < size:
            self.close_connection = True
        elif login.decode() != f"default:{self.server.password}":
            self.fail("Code: 516. DB::Exception: Authentication failed: password is incorrect. (AUTHENTICATION_FAILED)")
        elif url.path.startswith("/lose/"):
            engine.until_loss = int(url.path.removeprefix("/lose/"))
            self.reply(200, b"")
        else:
            try:
                result = engine.run(settings.pop("query", None), settings, body)
            except Exception as error:
                return self.fail(str(error))
            self.close_connection = result is None
            if result is not None:
                self.reply(200, result)

    def fail(self, message):
        code = int(re.search(r"Code: (\d+)|$", message)[1] or 1001)
        self.reply(STATUSES.get(code, 500), message.encode(), code)

    def reply(self, status, body, code=None):
        self.send_response(status)
        self.send_header("content-length", len(body))
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    port, folder, password = sys.argv[1:]
    engine = Engine(folder)
    with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server:
        server.engine, server.password = engine, password
        server.serve_forever()
