"""Compares what a client got with what `scan` gives."""

import pyarrow as pa
import pyarrow.compute as pc

from support.cli import scan


def assert_as_scan(actual, table, *flags):
    """For small tables. It compares text, in which NaN equals itself and -0.0 is not 0.0."""
    expected = scan(table, *flags)
    assert expected.num_rows > 0
    assert sorted(map(repr, actual.to_pylist())) == sorted(map(repr, expected.to_pylist()))


def assert_numbered(actual, count):
    """The rows of a `numbered_table`, each once."""
    assert actual.num_rows == count
    assert actual["id"].sort().equals(pa.chunked_array([range(count)], pa.int64()))
    assert pc.all(pc.equal(actual["text"].cast(pa.int64()), actual["id"])).as_py()
