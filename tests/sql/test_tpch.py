"""TPC-H's queries give DuckDB's answers on small tables. `bench/tpch` checks the same at scale 1."""

import pyarrow as pa
import pytest

from querying import tables
from querying.answers import difference
from querying.workload import QUERIES, catalog_in
from support.cli import BINARY, run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tpch")
    tables.make(BINARY, folder, 0.02)
    return folder


def answer(folder, number, *flags):
    return run(
        "sql", QUERIES[number], "--catalog", catalog_in(folder), "--split-files", 1, "--format", "arrow", *flags
    ).arrow()


@pytest.mark.parametrize("number", QUERIES)
def test_answers(cluster, folder, number):
    assert difference(answer(folder, number, *cluster.flags), folder, number) is None
    # With so little, hardly a join runs in the splits' tasks.
    assert difference(answer(folder, number, "--memory", "1MiB"), folder, number) is None


def test_a_wrong_answer_is_noticed(folder):
    assert difference(pa.Table.from_pylist(answer(folder, 4).to_pylist()[::-1]), folder, 4)
