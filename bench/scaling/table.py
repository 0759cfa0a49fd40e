"""The table to export, and the check that an export holds exactly its rows."""

import json
import random
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

ROW_BYTES = 256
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
    return objects | {f"_delta_log/{0:020}.json": _commit(objects)}, pa.concat_tables(parts)


def _commit(objects: dict[str, bytes]) -> bytes:
    types = {"id": "long", "payload": "binary"}
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in types.items()]
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": [],
        "configuration": {},
    }
    actions: list[object] = [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, {"metaData": metadata}]
    for path, content in objects.items():
        add = {"path": path, "size": len(content), "partitionValues": {}, "modificationTime": 0, "dataChange": True}
        actions.append({"add": add})
    return "".join(json.dumps(action) + "\n" for action in actions).encode()


def is_copy(folder: Path, rows: pa.Table) -> bool:
    return bool(pq.read_table(folder).cast(SCHEMA).sort_by("id").equals(rows))
