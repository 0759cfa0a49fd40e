"""The table to export, and the check that an export holds exactly its rows."""

import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness.log import FIRST_COMMIT, first_commit

ROW_BYTES = 256
TYPES = {"id": "long", "payload": "binary"}
SCHEMA = pa.schema({"id": pa.int64(), "payload": pa.binary()})


def make(files: int, file_bytes: int) -> tuple[dict[str, bytes], pa.Table]:
    """Returns a Delta table's files by path, and its rows. They are random, so that no codec shrinks them."""
    noise, rows_per_file = random.Random(0), file_bytes // ROW_BYTES
    objects, parts = {}, []
    for number in range(files):
        ids = range(number * rows_per_file, (number + 1) * rows_per_file)
        parts.append(pa.table([ids, [noise.randbytes(ROW_BYTES) for _ in ids]], schema=SCHEMA))
        sink = pa.BufferOutputStream()
        pq.write_table(parts[-1], sink, use_dictionary=False)
        objects[f"part-{number:05}.parquet"] = sink.getvalue().to_pybytes()
    sizes = {path: len(content) for path, content in objects.items()}
    return objects | {FIRST_COMMIT: first_commit(TYPES, sizes)}, pa.concat_tables(parts)


def is_copy(folder: Path, rows: pa.Table) -> bool:
    return bool(pq.read_table(folder).cast(SCHEMA).sort_by("id").equals(rows))
