"""A bug of ours is reported as one, never as damage to the table, and the tests' guard against panics sees it."""

import re

import pyarrow as pa
import pytest

from support.cli import run
from support.delta import Table
from support.servers import Servers

LOCATED = r"panicked at \S+\.rs:\d+"


@pytest.fixture
def table(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64()})
    table.append([{"id": 1}])
    return table


@pytest.mark.parametrize("place", ["command", "plan", "read"])
def test_the_guard_fires_on_a_planted_panic(table, place):
    with pytest.raises(AssertionError, match=LOCATED) as fired:
        run("scan", table, code=None, env={"DELTASPLIT_TEST_PANIC": place})
    error = next(line for line in str(fired.value).splitlines() if line.strip().startswith("error:"))
    assert re.search(LOCATED, error) and "a bug in deltasplit" in error
    assert "damaged" not in error and "Restore" not in error


@pytest.mark.parametrize("place", ["plan", "read"])
def test_a_server_outlives_its_panic_and_its_log_is_guarded(table, tmp_path, place):
    planted = {"DELTASPLIT_TEST_PANIC": place}
    with pytest.raises(AssertionError, match="a bug in deltasplit") as at_exit, Servers(tmp_path) as servers:
        worker = servers.worker(env=planted)
        coordinator = servers.coordinator("--workers", worker.url, env=planted)
        with pytest.raises(AssertionError, match=LOCATED):
            run("scan", table, "--coordinator", coordinator.url, code=1)
        run("health", worker.url)
        run("health", coordinator.url)
    assert re.search(LOCATED, str(at_exit.value))
