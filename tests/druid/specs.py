"""Writes specs, and runs them."""

import json
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

from support.cli import run
from support.delta import Table

COUNTERS = ("processed", "processed_with_error", "thrown_away", "unparseable")
MAY = datetime(2025, 5, 1, tzinfo=UTC)
COUNT = {"type": "count", "name": "rows"}


def task(table, *, source=None, io=None, tuning=None, **schema):
    """An `index_parallel` task. By default it counts the rows of `sales` by day and shop."""
    schema = {
        "dataSource": "sales",
        "timestampSpec": {"column": "at", "format": "auto"},
        "dimensionsSpec": {"dimensions": ["shop"]},
        "metricsSpec": [COUNT],
        "granularitySpec": {"queryGranularity": "day"},
    } | schema
    source = {"type": "delta", "tablePath": str(table)} | (source or {})
    spec = {
        "dataSchema": {key: value for key, value in schema.items() if value is not None},
        "ioConfig": {"type": "index_parallel", "inputSource": source} | (io or {}),
        "tuningConfig": {"type": "index_parallel"} | (tuning or {}),
    }
    return {"type": "index_parallel", "spec": spec}


def transforms(**expressions):
    return {"transforms": [{"type": "expression", "name": name, "expression": e} for name, e in expressions.items()]}


def counters(**counts):
    return dict.fromkeys(COUNTERS, 0) | counts


def sales_table(path):
    """Version N adds day N of May, for N up to 3: a file for each of two shops, with tills 0 to 4."""
    types = {"at": pa.timestamp("us", "UTC"), "shop": pa.string(), "till": pa.int64(), "note": pa.string()}
    table = Table(path, types, partition_by=["shop"])
    for day in range(3):
        table.append(
            [
                {"at": MAY + timedelta(days=day, hours=till), "shop": shop, "till": till, "note": str(till or "none")}
                for shop in ("north", "south")
                for till in range(5)
            ]
        )
    return table


def daily_counts(days=(0, 1, 2), shops=("north", "south"), rows=5):
    """What the default task makes of `sales`."""
    return [(MAY + timedelta(days=day), shop, rows) for day in days for shop in shops]


def tuples(table):
    return sorted((tuple(row.values()) for row in table.to_pylist()), key=lambda row: (row[0], repr(row[1:])))


@dataclass
class Outcome:
    table: pa.Table | None
    report: dict | None
    stderr: str

    @property
    def rows(self):
        return tuples(self.table)


def ingest(spec, *flags, code=0, **options):
    """Runs a spec, given as an object or as the bytes of its file. The rows are read unless `--output` takes them."""
    with tempfile.TemporaryDirectory() as folder:
        path, report = Path(folder, "spec.json"), Path(folder, "report.json")
        path.write_bytes(spec if isinstance(spec, bytes) else json.dumps(spec).encode())
        streams = "--output" not in flags
        output = ["--format", "arrow"] if streams else []
        result = run("run", path, *flags, *output, "--report", report, code=code, **options)
        table = result.arrow() if streams and result.code == 0 else None
        return Outcome(table, json.loads(report.read_text()) if report.exists() else None, result.stderr)
