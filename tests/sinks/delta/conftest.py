"""A table to write, a bucket, and a reader that has nothing in common with ours."""

import pytest

pytest.register_assert_rewrite("sinks.delta.tables")

from sinks.delta.readers import ClickHouse  # noqa: E402
from sinks.delta.tables import Sources  # noqa: E402


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def source(tmp_path):
    return Sources(tmp_path)


@pytest.fixture(scope="package")
def clickhouse():
    with ClickHouse() as reader:
        yield reader
