"""Fixtures for the tests of specs."""

import pytest

from druid.specs import sales_table


@pytest.fixture(scope="session")
def sales(tmp_path_factory):
    """Shared, so not to be changed."""
    return sales_table(tmp_path_factory.mktemp("sales") / "table")
