"""Writers that meet at one table."""

import json
import re
import threading
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from sinks.delta.readers import delta_rs
from sinks.delta.tables import (
    APPEND,
    OVERWRITE,
    actions,
    assert_no_stray_files,
    assert_reads_back,
    assert_rows,
    days,
    versions,
    write,
    write_command,
)
from support.cli import start
from support.gate import Gate
from support.stores.bucket import flags
from support.stores.proxy import Proxy
from support.waiting import wait_until

WRITERS = 8


@contextmanager
def held(table, *commands):
    """Starts jobs that have looked at their target, and wait for the rows of `table` until the block ends."""
    with Gate(table) as gate, ExitStack() as stack:
        gate.hold(lambda reader, file: True)
        clients = [
            stack.enter_context(start(*write_command(gate.url, *args), env=gate.env(f"writer-{n}")))
            for n, args in enumerate(commands)
        ]

        def all_held():
            assert all(client.process.poll() is None for client in clients), [client.stderr for client in clients]
            return len(set(gate.waiting())) == len(clients)

        wait_until(all_held, "every job to begin")
        results = []
        yield results
        gate.open()
        results += [client.finish(None) for client in clients]


def assert_codes(results, *codes):
    assert sorted(result.code for result in results) == sorted(codes), [result.stderr for result in results]


def test_eight_appenders_create_and_fill_a_local_table(source, out, clickhouse):
    rows = days(mon=range(2 * WRITERS))
    for first in (0, WRITERS):
        commands = [[out, *APPEND, "--where", f"id = {first + n}"] for n in range(WRITERS)]
        with held(source(rows), *commands) as results:
            pass
        assert_codes(results, *[0] * WRITERS)

    assert versions(out) == list(range(2 * WRITERS))
    assert_reads_back(out, rows, clickhouse)
    assert [version for version in versions(out) if actions(out, "metaData", version)] == [0]
    # A later writer makes one too, if it does not see this one yet.
    assert min(path.name for path in out.glob("_delta_log/*.checkpoint.parquet")) == f"{10:020}.checkpoint.parquet"
    assert_no_stray_files(out)


class StartingLine(Proxy):
    """Holds the first try of each commit until all the writers are trying the same version."""

    def __init__(self, upstream, version):
        super().__init__(upstream)
        self.statuses = []
        self._name = f"_delta_log/{version:020}.json"
        self._line = threading.Barrier(WRITERS, timeout=60)

    def handle(self, request):
        if request.method != "PUT" or not request.path.endswith(self._name):
            return super().handle(request)
        if len(self.statuses) == 0:
            self._line.wait()
        reply = super().handle(request)
        self.statuses.append(reply.status)
        return reply


@pytest.mark.parametrize("version", [0, 1], ids=["new table", "existing table"])
def test_eight_appenders_in_s3(source, s3, version):
    url, access = f"{s3.root}/out", s3.options() | {"aws_allow_http": "true"}
    rows = days(mon=range(WRITERS + version))
    table = source(rows)
    if version:
        write_deltalake(url, days(mon=[WRITERS]), storage_options=access)
    with StartingLine(s3.endpoint, version) as proxy, ExitStack() as stack:
        command = write_command(table, url, *APPEND, *flags("--output-option", s3.options(proxy.url)))
        for client in [stack.enter_context(start(*command, "--where", f"id = {n}")) for n in range(WRITERS)]:
            client.finish()

    assert proxy.statuses.count(200) == 1
    assert len(proxy.statuses) >= WRITERS
    assert_rows(delta_rs(url, options=access), rows)
    assert DeltaTable(url, storage_options=access).version() == version + WRITERS - 1
    assert sum(bool(re.search(r"\.parquet$", name)) for name in s3.files("out")) == rows.num_rows


def test_appenders_share_a_cluster(source, out, cluster):
    table = source(days(mon=range(WRITERS)))
    with ExitStack() as stack:
        command = write_command(table, out, *APPEND, *cluster.flags)
        for client in [stack.enter_context(start(*command, "--where", f"id = {n}")) for n in range(WRITERS)]:
            client.finish()
    assert_reads_back(out, days(mon=range(WRITERS)))


def test_the_same_append_twice_at_once_appends_twice(source, out):
    with held(source(days(mon=[1])), [out, *APPEND], [out, *APPEND]) as results:
        pass
    assert_codes(results, 0, 0)
    assert_reads_back(out, days(mon=[1, 1]))


def test_one_of_two_creators_wins(source, out):
    with held(source(days(mon=[1, 2])), [out, "--where", "id = 1"], [out, "--where", "id = 2"]) as results:
        pass
    [winner] = [n for n, result in enumerate(results, 1) if result.code == 0]
    assert_reads_back(out, days(mon=[winner]))


def test_one_of_two_overwrites_wins(source, out):
    write_deltalake(out, days(mon=[0]))
    commands = [[out, *OVERWRITE, "--where", f"id = {n}"] for n in (1, 2)]
    with held(source(days(mon=[1, 2])), *commands) as results:
        pass
    assert_codes(results, 0, 1)
    assert_reads_back(out, days(mon=[1 if results[0].code == 0 else 2]))


def append(rows):
    return lambda table: write_deltalake(table, rows, mode="append", schema_mode="merge")


def delete(where):
    return lambda table: DeltaTable(table).delete(where)


def set_property(key, value):
    return lambda table: DeltaTable(table).alter.set_table_properties({key: value})


def retype(table):
    rows = pa.table({"id": ["one"], "day": ["mon"]})
    write_deltalake(table, rows, mode="overwrite", schema_mode="overwrite", partition_by="day")


def repartition(table):
    """delta-rs will not, so this is the commit that Spark would make."""
    removes = [{"remove": add | {"deletionTimestamp": 1}} for add in actions(table, "add", 0)]
    commit = [{"metaData": actions(table, "metaData", 0)[0] | {"partitionColumns": []}}, *removes]
    (table / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))


MONDAY = ("--replace-where", "day = 'mon'")


@pytest.mark.parametrize(
    ("mode", "other_writer"),
    [
        pytest.param(OVERWRITE, append(days(wed=[3])), id="overwrite, append"),
        pytest.param(OVERWRITE, delete("day = 'tue'"), id="overwrite, delete"),
        pytest.param(OVERWRITE, set_property("delta.appendOnly", "true"), id="overwrite, append only"),
        pytest.param(MONDAY, append(days(mon=[3])), id="replace, append in scope"),
        pytest.param(MONDAY, delete("id = 1"), id="replace, delete in scope"),
        pytest.param(
            APPEND, lambda table: DeltaTable(table).alter.add_constraint({"small": "id < 5"}), id="append, constraint"
        ),
        pytest.param(APPEND, retype, id="append, new type"),
        pytest.param(APPEND, repartition, id="append, new partitioning"),
    ],
)
def test_conflicts_commit_nothing(source, out, mode, other_writer):
    write_deltalake(out, days(mon=[1], tue=[2]), partition_by="day")
    with held(source(days(mon=[9])), [out, *mode]) as results:
        other_writer(out)
    # Rows that no longer fit are refused as they would have been at the start.
    assert_codes(results, 2 if other_writer is retype else 1)
    assert versions(out) == [0, 1]


@pytest.mark.parametrize(
    ("mode", "other_writer", "expected"),
    [
        pytest.param(MONDAY, append(days(tue=[3])), days(mon=[9], tue=[2, 3]), id="replace, append elsewhere"),
        pytest.param(MONDAY, delete("id = 2"), days(mon=[9]), id="replace, delete elsewhere"),
        pytest.param(APPEND, delete("id = 1"), days(mon=[9], tue=[2]), id="append, delete"),
    ],
)
def test_changes_elsewhere_are_no_conflict(source, out, mode, other_writer, expected):
    write_deltalake(out, days(mon=[1], tue=[2]), partition_by="day")
    with held(source(days(mon=[9])), [out, *mode]) as results:
        other_writer(out)
    assert_codes(results, 0)
    assert_reads_back(out, expected)


def test_an_overwrite_never_revives_rows_that_were_compacted_under_it(source, out):
    write_deltalake(out, days(mon=[1]))
    write_deltalake(out, days(mon=[2]), mode="append")
    with held(source(days(mon=[9])), [out, *OVERWRITE]) as results:
        assert DeltaTable(out).optimize.compact()["numFilesRemoved"] == 2
    assert_codes(results, 0)
    assert_reads_back(out, days(mon=[9]))


def test_merging_a_schema_never_drops_another_writers_column(source, out):
    write(source(days(mon=[1])), out)
    with held(source(pa.table({"id": [3], "ours": ["b"]})), [out, *APPEND, "--merge-schema"]) as results:
        append(pa.table({"id": [2], "theirs": ["a"]}))(out)
    assert_codes(results, 0)
    expected = {"id": [1, 2, 3], "day": ["mon", None, None], "theirs": [None, "a", None], "ours": [None, None, "b"]}
    assert_reads_back(out, pa.table(expected))
