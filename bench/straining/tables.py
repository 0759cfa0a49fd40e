"""Source tables, each extreme in one way."""

import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness.log import FIRST_COMMIT, first_commit


def _write(folder: Path, rows: pa.Table, files: int = 1) -> Path:
    """Every file is a link to the same rows."""
    (folder / "_delta_log").mkdir(parents=True)
    first, *others = paths = [folder / f"part-{number:05}.parquet" for number in range(files)]
    pq.write_table(rows, first, row_group_size=100_000)
    for path in others:
        path.hardlink_to(first)
    types = {field.name: "string" if field.type == pa.string() else "long" for field in rows.schema}
    (folder / FIRST_COMMIT).write_bytes(first_commit(types, {path.name: path.stat().st_size for path in paths}))
    return folder


def wide(folder: Path, *, columns: int, rows: int) -> Path:
    return _write(folder, pa.table({f"c{number}": pa.arange(0, rows) for number in range(columns)}))


def noisy(folder: Path, *, rows_per_file: int, files: int = 1, partitions: int = 1) -> Path:
    """Rows of about 70 bytes that compress badly. The column `p` has `partitions` values."""
    noise = random.Random(0)
    columns = {
        "id": pa.arange(0, rows_per_file),
        "p": [row % partitions for row in range(rows_per_file)],
        "text": [noise.randbytes(30).hex() for _ in range(rows_per_file)],
    }
    return _write(folder, pa.table(columns), files)
