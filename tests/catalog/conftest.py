"""A small table to give a name to."""

import pytest

from support.delta import numbered_table


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    """Ids 0 to 5, in six files."""
    return numbered_table(tmp_path_factory.mktemp("small") / "t", files=6, rows_per_file=1)
