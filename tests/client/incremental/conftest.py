"""Fixtures for the tests of incremental reads."""

import pytest

from client.incremental.copies import Copy
from client.incremental.tables import id_table


@pytest.fixture
def table(tmp_path):
    """At version 2, with a file for each version."""
    return id_table(tmp_path / "t", [1, 2], [3])


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture(params=["folder", "delta"])
def copy(request, table, tmp_path):
    """The test runs once for each output that gets every row exactly once."""
    return Copy(table, tmp_path, request.param)


@pytest.fixture
def folder_copy(table, tmp_path):
    return Copy(table, tmp_path)
