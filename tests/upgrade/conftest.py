"""Fixtures for two releases. Without DELTASPLIT_PREVIOUS_BIN, nothing here is collected."""

import os

import pytest

pytest.register_assert_rewrite("upgrade.work", "sinks.delta.spelling", "sinks.delta.tables")

from support.cli import PREVIOUS_BINARY  # noqa: E402
from support.gate import Gate  # noqa: E402
from upgrade.releases import NEW, OLD  # noqa: E402
from upgrade.work import team_table  # noqa: E402

if PREVIOUS_BINARY:
    # The tests have cleared their environment by now, and pytest-xdist's processes have yet to start.
    os.environ["DELTASPLIT_PREVIOUS_BIN"] = PREVIOUS_BINARY
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def table(tmp_path):
    return team_table(tmp_path / "table")


@pytest.fixture
def gate(table):
    with Gate(table) as gate:
        yield gate


@pytest.fixture(params=[(OLD, NEW), (NEW, OLD)], ids=["old then new", "new then old"])
def releases(request):
    """The test runs once in each order."""
    return request.param
