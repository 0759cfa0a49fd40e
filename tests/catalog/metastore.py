"""Hive's real metastore, from pyspark's jars. It listens on every interface, so it gets a network namespace."""

import importlib.util
import shutil
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support.environment import environment
from support.services import find, unavailable
from support.stores.web import xml
from support.waiting import wait_until

_UNSHARE = ["unshare", "--map-root-user", "--net"]
_INNER_PORT = "9083"
_STRING, STRUCT, _MAP, _LIST = 11, 12, 13, 15
_CALL, REPLY = b"\x80\x01\x00\x01", b"\x80\x01\x00\x02"


class Metastore:
    """Reached at `url`, on this namespace's loopback. It is still starting until `wait_until_ready` returns."""

    def __init__(self, folder, framed=False):
        if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
            unavailable(f"the metastore needs a network namespace, and `{' '.join(_UNSHARE)} true` fails here")
        self._java, self._folder, self._framed = find("java"), folder, framed

    def __enter__(self):
        settings = {
            # Dropping a database needs a pool, and pyspark lacks the default one.
            "datanucleus.connectionPoolingType": "DBCP",
            "datanucleus.schema.autoCreateAll": "true",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.thrift.framed.transport.enabled": str(self._framed).lower(),
            "hive.metastore.warehouse.dir": self._folder / "warehouse",
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        }
        site = xml("configuration", [("property", {"name": name, "value": value}) for name, value in settings.items()])
        (self._folder / "hive-site.xml").write_bytes(site)
        (self._folder / "log4j2.properties").write_text("rootLogger.level = off\n")
        jars = Path(importlib.util.find_spec("pyspark").origin).parent / "jars"
        java = [
            self._java,
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-Dlog4j.configurationFile=log4j2.properties",
        ]
        java += ["-cp", f".:{jars}/*", "org.apache.hadoop.hive.metastore.HiveMetaStore", "-p", _INNER_PORT]
        with socket.create_server(("127.0.0.1", 0)) as door, (self._folder / "log").open("wb") as log:
            self._address = door.getsockname()
            isolated = [sys.executable, Path(__file__).with_name("isolated.py"), str(door.fileno()), _INNER_PORT]
            self._process = subprocess.Popen(
                [*_UNSHARE, *isolated, *java],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[door.fileno()],
                cwd=self._folder,
                env=environment(),
            )
        self.url = f"thrift://127.0.0.1:{self._address[1]}" + ("?transport=framed" if self._framed else "")
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def wait_until_ready(self):
        def answers():
            log = (self._folder / "log").read_text(errors="replace")
            assert self._process.poll() is None, f"the metastore, which needs Java 17 or 21, ended:\n{log}"
            with suppress(ConnectionError):
                return self._call("get_all_databases", {})

        wait_until(answers, "the metastore", timeout=200)

    def create_database(self, name):
        self._create("create_database", {1: name})

    def create_table(self, full_name, location, parameters, serde_parameters=(), kind="EXTERNAL_TABLE"):
        database, name = full_name.split(".")
        serde = {2: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe", 3: Map(serde_parameters)}
        storage = {1: [{1: "col", 2: "array<string>"}], 7: serde} | ({2: location} if location else {})
        self._create("create_table", {1: name, 2: database, 7: storage, 9: Map(parameters), 12: kind})

    def _create(self, method, argument):
        reply = self._call(method, {1: argument})
        assert reply == b"\0", reply

    def _call(self, method, arguments):
        """The start of the reply's fields, which is one zero byte for a call that returns nothing."""
        name_and_number = encode(method)[1] + bytes(4)
        message = _CALL + name_and_number + encode(arguments)[1]
        with socket.create_connection(self._address, timeout=200) as connection:
            connection.sendall(struct.pack(">i", len(message)) + message if self._framed else message)
            return connection.recv(65536).partition(REPLY + name_and_number)[2]


class Map(dict):
    """Of text to text. A plain dict is a struct, by field number."""


def encode(value):
    """A value's type and bytes in Thrift's binary protocol."""
    if isinstance(value, str):
        return _STRING, struct.pack(">i", len(value.encode())) + value.encode()
    if isinstance(value, Map):
        texts = [encode(text)[1] for pair in value.items() for text in pair]
        return _MAP, struct.pack(">bbi", _STRING, _STRING, len(value)) + b"".join(texts)
    if isinstance(value, list):
        return _LIST, struct.pack(">bi", STRUCT, len(value)) + b"".join(encode(item)[1] for item in value)
    fields = [(number, *encode(item)) for number, item in value.items()]
    return STRUCT, b"".join(struct.pack(">bh", kind, number) + data for number, kind, data in fields) + b"\0"
