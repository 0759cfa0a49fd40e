"""Folder output in each store."""

import json
import signal

import pyarrow as pa
import pyarrow.compute as pc

from support.cli import run, start
from support.delta import Table, numbered_table
from support.folders import assert_same_rows
from support.stores.bucket import flags, independent_read
from support.stores.proxy import Gate, Proxy
from support.waiting import wait_until


def export(table, store, *extra, endpoint=None):
    access = flags("--storage-option", store.options(endpoint))
    return ["scan", table, "--output", f"{store.root}/out/", "--split-files", 1, *access, *extra]


def reads_last_file(table):
    return lambda request: request.path.endswith(table.adds[-1]["path"])


def visible(store):
    return [path for path in store.files("out") if not path.startswith("_deltasplit/")]


def journaled_splits(store):
    entries = [json.loads(entry) for entry in store.files("out/_deltasplit/_journal").values()]
    return len({split for entry in entries for split, _ in entry["change"].get("winners", [])})


def test_modes(store, env, small):
    rows = independent_read(small)
    run(*export(small, store, "--where", "id < 120"), env=env)
    assert_same_rows(store.output("out"), rows.filter(pc.field("id") < 120))

    refused = run(*export(small, store), env=env, code=None)
    assert refused.code in (1, 2)
    assert "--mode" in refused.stderr

    run(*export(small, store, "--where", "id >= 120", "--mode", "append"), env=env)
    assert_same_rows(store.output("out"), rows)

    store.put("out/_notes", b"not ours")
    run(*export(small, store, "--where", "id < 7", "--mode", "overwrite"), env=env)
    assert_same_rows(store.output("out"), rows.filter(pc.field("id") < 7))
    assert store.files("out")["_notes"] == b"not ours"
    assert store.files("out/_deltasplit/_staged") == {}


def test_partitions_with_awkward_names(store, env, tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64(), "place": pa.string()})
    table.append({"id": range(6), "place": ["a b", "100%", "x+y=z", "a/b", "Tromsø", "q?#&"]})
    run(*export(table, store, "--partition-by", "place", "--keep-partition-columns"), env=env)
    assert_same_rows(store.output("out"), independent_read(table))
    assert len({path.split("/")[0] for path in visible(store) if path.startswith("place=")}) == 6


def test_a_large_part_is_uploaded_in_pieces(store, env, large):
    with Proxy(store.endpoint) as proxy:
        run(*export(large, store, endpoint=proxy.url), env=env)
    assert sum("partNumber" in request.query or "blockid" in request.query for request in proxy.requests) > 1
    assert_same_rows(store.output("out"), independent_read(large))


def test_output_has_options_of_its_own(s3, env, small):
    with Proxy(s3.endpoint) as reading, Proxy(s3.endpoint) as writing:
        output = flags("--output-option", s3.options(writing.url))
        run(*export(s3.upload(small), s3, *output, endpoint=reading.url), env=env)
    assert_same_rows(s3.output("out"), independent_read(small))
    assert {request.method for request in reading.requests} <= {"GET", "HEAD"}
    assert not any("table" in request.target for request in writing.requests)


def test_a_cluster_copies_from_one_cloud_to_another(s3, azure, env, small, servers):
    access = flags("--storage-option", s3.options()) + flags("--output-option", azure.options())
    workers = [servers.worker(*access, env=env) for _ in range(2)]
    coordinator = servers.coordinator(*access, workers=workers, env=env)
    job = [s3.upload(small), "--output", f"{azure.root}/out/", "--split-files", 1]
    run("submit", *job, "--coordinator", coordinator.url, env=env)
    assert_same_rows(azure.output("out"), independent_read(small))


def test_a_killed_export_resumes_at_its_version(s3, env, tmp_path):
    table = numbered_table(tmp_path / "t", files=4, rows_per_file=50)
    expected, url = independent_read(table), s3.upload(table)
    with Gate(s3.endpoint, reads_last_file(table)) as gate:
        command = export(url, s3, "--report", tmp_path / "report.json", endpoint=gate.url)
        with start(*command, env=env) as client:
            wait_until(lambda: gate.reached and journaled_splits(s3) == 3, "three splits in the journal")
            client.process.kill()
            client.finish(code=-9)
        assert visible(s3) == []
        gate.open()
        table.append({"id": [-1], "text": ["too late"]})
        s3.upload(table)
        earlier = len(gate.requests)
        run(*command, env=env)
    assert_same_rows(s3.output("out"), expected)
    assert json.loads((tmp_path / "report.json").read_text())["splits_resumed"] == 3
    read_again = {
        request.path.rpartition("/")[2] for request in gate.requests[earlier:] if "/table/part" in request.path
    }
    assert read_again == {table.adds[-1]["path"]}


def test_two_runs_cannot_own_one_folder(store, env, small):
    url = store.upload(small)
    with (
        Gate(store.endpoint, reads_last_file(small)) as gate,
        start(*export(url, store, endpoint=gate.url), env=env) as first,
    ):
        wait_until(lambda: gate.reached, "the first run to be under way")
        second = run(*export(url, store, "--where", "id < 5", "--mode", "overwrite"), env=env, code=75)
        assert "another run" in second.stderr
        gate.open()
        first.finish()
    assert_same_rows(store.output("out"), independent_read(small))


def test_an_owner_that_froze_and_was_replaced_publishes_nothing(s3, env, small):
    url = s3.upload(small)
    with (
        Gate(s3.endpoint, reads_last_file(small)) as gate,
        start(*export(url, s3, endpoint=gate.url), env=env) as first,
    ):
        wait_until(lambda: gate.reached and journaled_splits(s3) == 3, "three splits in the journal")
        first.process.send_signal(signal.SIGSTOP)
        run(*export(url, s3, "--where", "id < 5", "--mode", "overwrite"), env=env)
        gate.open()
        first.process.send_signal(signal.SIGCONT)
        first.finish(code=75)
    assert_same_rows(s3.output("out"), independent_read(small).filter(pc.field("id") < 5))
