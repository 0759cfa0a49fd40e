"""The databases, and a target of each kind."""

import pytest

from support.clickhouse import ClickHouse
from support.postgres import Postgres
from sync.targets import ClickHouseTarget, DeltaTarget, PostgresTarget, Source


@pytest.fixture(scope="session")
def postgres():
    with Postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def clickhouse(tmp_path_factory):
    with ClickHouse(tmp_path_factory.mktemp("clickhouse")) as server:
        yield server


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "source")


@pytest.fixture
def in_postgres(postgres, source):
    return PostgresTarget(source, postgres)


@pytest.fixture
def in_clickhouse(clickhouse, source):
    return ClickHouseTarget(source, clickhouse)


@pytest.fixture
def in_delta(source, tmp_path):
    return DeltaTarget(source, tmp_path / "copy")


@pytest.fixture(params=["postgres", "clickhouse", "delta"])
def target(request):
    """The test runs once for each kind."""
    return request.getfixturevalue(f"in_{request.param}")
