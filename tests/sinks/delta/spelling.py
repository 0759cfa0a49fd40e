"""The spelling of a data file's path on which Spark and delta-rs agree."""

import re
from urllib.parse import unquote

SAFE_PATH = re.compile(r"([A-Za-z0-9._=/-]|%25)+")


def escaped(text):
    """A column's name or a value, as it is in a folder's name."""
    return re.sub(rb"[^A-Za-z0-9._-]", lambda byte: b"%%%02X" % byte[0][0], text.encode()).decode()


def assert_safe(table, adds):
    """Each path has no escape but %25, so that there is one way to spell it, and leads to its file."""
    assert adds
    assert [add["path"] for add in adds if not SAFE_PATH.fullmatch(add["path"])] == []
    for add in adds:
        assert (table / unquote(add["path"])).stat().st_size == add["size"]
