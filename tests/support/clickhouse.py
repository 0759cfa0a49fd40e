"""Runs `clickhouse_http.py` as a process, and talks to it."""

import base64
import http.client
import json
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from support.environment import environment
from support.services import free_port
from support.waiting import wait_until

PASSWORD = "ch-s3cret é"


class ClickHouse:
    """It keeps its port and data across `kill` and `start`."""

    def __init__(self, folder):
        self._folder, self.port = Path(folder), free_port()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        # With -P, the modules beside the script hide none of Python's own.
        command = [sys.executable, "-P", Path(__file__).with_name("clickhouse_http.py"), str(self.port)]
        with (self._folder / "log").open("ab") as log:
            arguments = [self._folder / "data", PASSWORD]
            self.process = subprocess.Popen([*command, *arguments], stdout=log, stderr=log, env=environment())

        def answers():
            assert self.process.poll() is None, (self._folder / "log").read_text(errors="replace")
            with suppress(OSError):
                return self.sql("SELECT 1")

        wait_until(answers, "ClickHouse", pause=0.1)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def url(self, database):
        return f"clickhouse://default@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, path="/"):
        login = base64.b64encode(f"default:{PASSWORD}".encode()).decode()
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("POST", path, statement.encode(), {"authorization": f"Basic {login}"})
            reply = connection.getresponse()
            text = reply.read().decode()
        assert reply.status == 200, text
        return text.strip()

    def query(self, query):
        """The rows, as lists."""
        text = self.sql(f"{query} SETTINGS output_format_json_quote_64bit_integers = 0 FORMAT JSONCompactEachRow")
        return [json.loads(line) for line in text.split("\n") if line]
