"""Rows as multisets, and what a list of changes does to one."""

from collections import Counter
from datetime import datetime

from support.cli import scan

CHANGE_COLUMNS = ["_change_type", "_commit_version", "_commit_timestamp"]
WEIGHTS = {"insert": 1, "update_postimage": 1, "delete": -1, "update_preimage": -1}


def _frozen(value):
    """A hashable form in which NaN equals itself and -0.0 differs from 0.0."""
    if isinstance(value, dict):
        return tuple(sorted((name, _frozen(item)) for name, item in value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, datetime):
        return value.isoformat()
    return repr(value) if isinstance(value, float) else value


def bag(rows):
    """Counts rows, given as dicts, without their change columns."""
    return Counter(_frozen({name: row[name] for name in row if name not in CHANGE_COLUMNS}) for row in rows)


def gained_and_lost(changes):
    return tuple(bag(row for row in changes if WEIGHTS[row["_change_type"]] == weight) for weight in (1, -1))


def applied(rows, changes):
    """The bag `rows` after each commit of `changes` in turn. A commit may delete only rows that are there."""
    for version in sorted({row["_commit_version"] for row in changes}):
        gained, lost = gained_and_lost([row for row in changes if row["_commit_version"] == version])
        assert not lost - rows, f"version {version} deletes rows that are not there"
        rows = rows - lost + gained
    return rows


def read_changes(table, *flags):
    return scan(table, "--changes", *flags).to_pylist()


def events(changes):
    """Sorted (version, change type, id)."""
    return sorted((row["_commit_version"], row["_change_type"], row["id"]) for row in changes)
