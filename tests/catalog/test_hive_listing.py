"""Tables that a Hive 3 or 4 metastore will not describe. The real one that the other tests run is Hive 2."""

import socketserver
import struct
import threading

import pytest

from catalog.metastore import REPLY, STRUCT, Map, encode
from support.cli import ids, run

I32, STRING, LIST = 8, 11, 15
INSERT_ONLY_TABLES = 2
REFUSALS = {"broken": (1, "ClassNotFoundException: org.example.SerDe"), "dropped": (2, "no such table")}


def decode(stream, kind):
    """The kinds of value that the client's calls have. A struct is a dict by field number."""
    if kind == I32:
        return int.from_bytes(stream.read(4))
    if kind == STRING:
        return stream.read(decode(stream, I32)).decode()
    if kind == LIST:
        element, count = struct.unpack(">bi", stream.read(5))
        return [decode(stream, element) for _ in range(count)]
    assert kind == STRUCT
    fields = {}
    while (member := stream.read(1)) != b"\0":
        number = int.from_bytes(stream.read(2))
        fields[number] = decode(stream, member[0])
    return fields


def names(texts):
    return struct.pack(">bhbi", LIST, 0, STRING, len(texts)) + b"".join(encode(text)[1] for text in texts) + b"\0"


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.read(4):
            method = decode(self.rfile, STRING)
            number = self.rfile.read(4)
            self.wfile.write(REPLY + encode(method)[1] + number + self.answer(method, decode(self.rfile, STRUCT)))

    def answer(self, method, arguments):
        if method == "get_all_databases":
            return names(["default", "sales"])
        if method != "get_table_req":
            return names(self.server.tables)
        name, capabilities = arguments[1][2], arguments[1].get(3, {}).get(1, [])
        if name in REFUSALS:
            field, message = REFUSALS[name]
            return encode({field: {1: message}})[1]
        if name == "acid" and INSERT_ONLY_TABLES not in capabilities:
            return encode({1: {1: "the client lacks a capability"}})[1]
        parameters = {"transactional_properties": "insert_only"} if name == "acid" else {"table_type": "DELTA"}
        return encode({0: {1: {7: {2: self.server.location}, 9: Map(parameters), 12: "MANAGED_TABLE"}}})[1]


@pytest.fixture
def metastore(small):
    """Each of its two databases has the same `tables`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.location, server.tables = f"file:{small}", []
        server.flags = ["--catalog", f"thrift://127.0.0.1:{server.server_address[1]}"]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("others", [["acid"], ["broken"], ["dropped"], ["broken", "acid", "dropped"]], ids="+".join)
def test_the_listing_has_the_tables_before_and_after(metastore, others):
    metastore.tables = ["a", *others, "z"]
    listed = run("catalog", "list", "--json", *metastore.flags).json()
    assert [table["name"] for table in listed] == ["default.a", "default.z", "sales.a", "sales.z"]
    assert ids("sales.z", *metastore.flags) == list(range(6))


def test_an_insert_only_table_is_refused_for_what_it_is(metastore):
    said = run("scan", "sales.acid", *metastore.flags, code=2).stderr
    assert "Delta" in said
    assert "capability" not in said


def test_a_table_that_is_asked_for_by_name_fails_in_the_metastores_words(metastore):
    result = run("scan", "sales.broken", *metastore.flags, code=None)
    assert result.code in (1, 2)
    assert "org.example.SerDe" in result.stderr
