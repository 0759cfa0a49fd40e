"""Fixtures for every test."""

import pytest

pytest.register_assert_rewrite("support")

from support.cli import BINARY  # noqa: E402
from support.environment import isolate_this_process  # noqa: E402
from support.servers import Servers  # noqa: E402
from support.services import Minio  # noqa: E402
from support.stores.s3 import S3  # noqa: E402

isolate_this_process()


def pytest_sessionstart():
    if not BINARY.is_file():
        raise pytest.UsageError(f"{BINARY} does not exist; use tests/run, or set DELTASPLIT_BIN")


@pytest.fixture
def servers(tmp_path_factory):
    """Starts servers that are this test's own, to kill or freeze."""
    with Servers(tmp_path_factory.mktemp("logs")) as servers:
        yield servers


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A coordinator and two workers, shared by the tests that do them no harm."""
    with Servers(tmp_path_factory.mktemp("logs")) as servers:
        yield servers.cluster()


@pytest.fixture(params=["embedded", "cluster"])
def engine(request):
    """The flags that choose where a command runs. The test runs once for each place."""
    return request.getfixturevalue("cluster").flags if request.param == "cluster" else []


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def s3(minio):
    return S3(minio)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of each server's log beside a failure."""
    report = yield
    servers = getattr(item, "funcargs", {}).get("servers")
    if report.failed and servers:
        report.sections.extend(servers.log_tails().items())
    return report
