"""Checks an answer against DuckDB's."""

import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from querying.peers import by_duckdb
from querying.workload import QUERIES


def _agree(ours: object, theirs: object) -> bool:
    """DuckDB gives a quotient or an average of decimals as a double. Spark's types keep six places at least."""
    if isinstance(ours, Decimal) and isinstance(theirs, float):
        return abs(float(ours) - theirs) <= 5.1e-7
    return ours == theirs


def difference(ours: pa.Table, folder: Path, number: int) -> str | None:
    theirs = by_duckdb(folder, QUERIES[number])
    if (ours.column_names, ours.num_rows) != (theirs.column_names, theirs.num_rows):
        return f"{ours.num_rows} rows of {ours.column_names}, and not {theirs.num_rows} of {theirs.column_names}"
    pairs = zip(ours.to_pylist(), theirs.to_pylist(), strict=True)
    return next((f"{a}, and not {b}" for a, b in pairs if not all(map(_agree, a.values(), b.values()))), None)


if __name__ == "__main__":
    sys.exit(difference(pa.ipc.open_stream(sys.stdin.buffer).read_all(), Path(sys.argv[1]), int(sys.argv[2])))
