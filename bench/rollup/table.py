"""A table in which every key comes twice, far apart, and the check of its rollup."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.log import FIRST_COMMIT, first_commit

ROWS_PER_FILE = 500_000
START_MS = 1_746_057_600_000
TYPES = {"at": "long", "user": "string", "number": "long", "amount": "long"}
# A prime, so that multiplying by it shuffles any smaller number of keys.
STRIDE = 2_654_435_761


def _users(numbers: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise("user-", pc.utf8_lpad(numbers.cast(pa.string()), 11, "0"), "")


def write(folder: Path, keys: int) -> None:
    (folder / "_delta_log").mkdir(parents=True)
    sizes = {}
    for start in range(0, 2 * keys, ROWS_PER_FILE):
        positions = pa.arange(start, min(start + ROWS_PER_FILE, 2 * keys))
        spread = pc.multiply_checked(positions, STRIDE)
        numbers = pc.subtract(spread, pc.multiply(pc.divide(spread, keys), keys))
        times = pc.add(pc.bit_wise_and(positions, 0xFFFFF), START_MS)
        # The first of a key's rows has its number as the amount, and the second one more.
        amounts = pc.add(numbers, pc.divide(positions, keys))
        path = folder / f"part-{start:012}.parquet"
        pq.write_table(pa.table([times, _users(numbers), numbers, amounts], names=list(TYPES)), path)
        sizes[path.name] = path.stat().st_size
    (folder / FIRST_COMMIT).write_bytes(first_commit(TYPES, sizes))


def spec(folder: Path) -> dict[str, Any]:
    schema = {
        "dataSource": "users",
        "timestampSpec": {"column": "at", "format": "millis"},
        "dimensionsSpec": {"dimensions": ["user", {"type": "long", "name": "number"}]},
        "metricsSpec": [{"type": "count", "name": "rows"}, {"type": "longSum", "name": "sum", "fieldName": "amount"}],
        "granularitySpec": {"queryGranularity": "day"},
    }
    io = {"type": "index_parallel", "inputSource": {"type": "delta", "tablePath": str(folder)}}
    return {"type": "index_parallel", "spec": {"dataSchema": schema, "ioConfig": io}}


def is_rollup(folder: Path, keys: int) -> bool:
    """Whether the parts hold every key once, with the right metrics."""
    seen = []
    for part in folder.glob("part-*"):
        for batch in pq.ParquetFile(part).iter_batches():
            numbers = batch["number"]
            checks = [
                pc.equal(batch["__time"].cast(pa.int64()), START_MS * 1000),
                pc.equal(batch["user"].cast(pa.string()), _users(numbers)),
                pc.equal(batch["rows"], 2),
                pc.equal(batch["sum"], pc.add(pc.multiply(numbers, 2), 1)),
            ]
            if not all(pc.all(check, skip_nulls=False).as_py() for check in checks):
                return False
            seen.append(numbers)
    return bool(seen and pa.concat_arrays(seen).sort().equals(pa.arange(0, keys)))
