"""One small cluster behind a token, and the tables that the clients read from it."""

import json
import random

import pyarrow as pa
import pytest

import deltasplit
from interop.lake import start_lake
from support.cli import BINARY
from support.delta import Table, numbered_table
from support.gate import Gate
from support.random_tables import random_table
from support.servers import Servers


@pytest.fixture(scope="package")
def mixed(tmp_path_factory):
    """Every type, with column mapping, partitions, deletion vectors and a column added late."""
    return random_table(tmp_path_factory.mktemp("mixed") / "t", random.Random(24)).table


@pytest.fixture(scope="package")
def many(tmp_path_factory):
    """4,000 rows in 40 files at version 1, and 100 more rows at version 2."""
    table = numbered_table(tmp_path_factory.mktemp("many") / "t", files=40, rows_per_file=100)
    table.append({"id": range(4000, 4100), "text": [f"{n:020}" for n in range(4000, 4100)]})
    return table


@pytest.fixture(scope="package")
def long(tmp_path_factory):
    """100,000 rows and 11 MB in four files, each of several batches and row groups."""
    path = tmp_path_factory.mktemp("long") / "t"
    return numbered_table(path, files=4, rows_per_file=25_000, width=100, row_group_size=10_000)


@pytest.fixture(scope="package")
def huge(tmp_path_factory):
    """Eight default splits of 60,000 rows and 60 MB, which is more than any client buffers."""
    table = Table(tmp_path_factory.mktemp("huge") / "t", {"id": pa.int64(), "text": pa.string()})
    text = pa.repeat("x" * 1000, 60_000)
    for start in range(0, 480_000, 60_000):
        add = table.write(pa.table({"id": range(start, start + 60_000), "text": text}))
        # A hole before the footer makes the file a split of its own, and takes no space.
        content = table.file_path(add).read_bytes()
        footer = content[-8 - int.from_bytes(content[-8:-4], "little") :]
        with table.file_path(add).open("r+b") as file:
            file.seek(8 << 20)
            file.write(footer)
        table.add(add | {"size": (8 << 20) + len(footer)})
    return table


@pytest.fixture(scope="package")
def lake(tmp_path_factory, mixed, many):
    """Shared by the tests that do it no harm. Its catalog has `mixed` and `sales.many`."""
    folder = tmp_path_factory.mktemp("lake")
    tables = {"mixed": str(mixed), "sales.many": str(many)}
    (folder / "catalog.json").write_text(json.dumps({"format_version": 1, "tables": tables}))
    with Servers(folder) as servers:
        yield start_lake(servers, "--catalog", folder / "catalog.json")


@pytest.fixture
def long_gate(long):
    with Gate(long) as gate:
        yield gate


@pytest.fixture
def local(monkeypatch):
    monkeypatch.setenv("DELTASPLIT_BIN", str(BINARY))
    return deltasplit.Client()


@pytest.fixture(params=["local", "cluster"])
def client(request):
    """The test runs once through the binary and once on the cluster."""
    return request.getfixturevalue("local") if request.param == "local" else request.getfixturevalue("lake").client()
