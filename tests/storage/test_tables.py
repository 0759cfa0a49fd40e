"""Reading tables from each store."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable, write_deltalake

from support.cli import ids, run, scan
from support.delta import numbered_table
from support.folders import assert_same_rows
from support.stores.azure import ACCOUNT, CONTAINER
from support.stores.bucket import flags, independent_read
from support.stores.proxy import Proxy


def access(store, **changes):
    return flags("--storage-option", store.options(**changes))


def test_a_checkpointed_table_with_awkward_partitions(store, env, tmp_path):
    places = ["a b", "100%", "x+y=z", "a/b", "Tromsø", "q?#&"]
    table = tmp_path / "t"
    for version in range(5):
        rows = pa.table({"id": range(version * 6, version * 6 + 6), "place": places})
        write_deltalake(table, rows, partition_by=["place"], mode="append")
        if version == 1:
            DeltaTable(table).create_checkpoint()
    url = store.upload(table, "my tables/ø")
    assert_same_rows(scan(url, *access(store), env=env), independent_read(table))
    assert ids(url, "--version", 0, *access(store), env=env) == list(range(6))
    assert len(run("history", url, "--json", *access(store), env=env).json()) == 5


def test_deletion_vectors(store, env, tmp_path):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=5, features=["deletionVectors"])
    table.delete(table.adds[1], [0, 3])
    assert ids(store.upload(table), *access(store), env=env) == [0, 1, 2, 3, 4, 6, 7, 9]


def test_a_large_row_group(store, env, large):
    assert_same_rows(scan(store.upload(large), *access(store), env=env), independent_read(large))


def test_a_file_cut_into_ranges(store, env, tmp_path):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=60_000, row_group_size=7000, compression="none")
    found = scan(store.upload(table), "--split-size", "300KiB", "--where", "id >= 10000", *access(store), env=env)
    assert_same_rows(found, independent_read(table).filter(pc.field("id") >= 10_000))


def test_columns_that_are_not_wanted_are_not_fetched(s3, env, large):
    with Proxy(s3.endpoint) as proxy:
        assert ids(s3.upload(large), "--columns", "id", *access(s3, endpoint=proxy.url), env=env) == list(range(5120))
    ranges = [request.headers["Range"] for request in proxy.requests if request.path.endswith(".parquet")]
    bounds = [text.removeprefix("bytes=").split("-") for text in ranges]
    assert 0 < sum(int(last) - int(first) for first, last in bounds) < 1 << 20


@pytest.mark.parametrize(
    ("cloud", "root"),
    [
        ("s3", "s3a://{store.name}"),
        ("s3", "s3n://{store.name}"),
        ("azure", f"abfs://{CONTAINER}"),
        ("azure", f"abfss://{CONTAINER}@{ACCOUNT}.dfs.core.windows.net"),
        ("azure", f"wasbs://{CONTAINER}@{ACCOUNT}.blob.core.windows.net"),
    ],
)
def test_hadoop_spellings(request, env, small, cloud, root):
    store = request.getfixturevalue(cloud)
    store.upload(small)
    root = root.format(store=store)
    run("scan", f"{root}/table", "--output", f"{root}/out/", *access(store), env=env)
    assert_same_rows(store.output("out"), independent_read(small))


def test_a_missing_table_is_named(store, env):
    result = run("scan", f"{store.root}/absent", *access(store), env=env, code=None)
    assert result.code in (1, 2)
    assert f"{store.root}/absent" in result.stderr


def test_a_missing_file_is_named_and_not_retried(store, env, tmp_path):
    table = numbered_table(tmp_path / "t", files=3, rows_per_file=5)
    lost = table.file_path(table.adds[1])
    lost.unlink()
    with Proxy(store.endpoint) as proxy:
        result = run("scan", store.upload(table), *access(store, endpoint=proxy.url), env=env, code=1)
    assert lost.name in result.stderr
    assert sum(request.path.endswith(lost.name) for request in proxy.requests) == 1
