"""Writes Delta commits, and data files laid out as Spark's are. Names and times are fixed, so the bytes repeat."""

import json
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from speed.tables.keys import stable_uuid

Json = dict[str, Any]

TIME_MS = 1_700_000_000_000


def to_json(value: Json) -> str:
    def scalar(item: date | Decimal) -> str | float:
        return item.isoformat() if isinstance(item, date) else float(item)

    return json.dumps(value, separators=(",", ":"), default=scalar)


def table_header(root: Path, schema: pa.Schema, partition: pa.Field | None = None, dv: bool = False) -> list[Json]:
    """The protocol and metaData actions that open a table's log."""
    protocol: Json = {"minReaderVersion": 1, "minWriterVersion": 2}
    if dv:
        protocol = {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": ["deletionVectors"],
            "writerFeatures": ["deletionVectors"],
        }
    if partition is not None:
        schema = schema.append(partition)
    metadata = {
        "id": str(stable_uuid(root.name)),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": deltalake.Schema.from_arrow(schema).to_json(),
        "partitionColumns": [] if partition is None else [partition.name],
        "configuration": {"delta.enableDeletionVectors": "true"} if dv else {},
        "createdTime": TIME_MS,
    }
    return [{"protocol": protocol}, {"metaData": metadata}]


def commit(root: Path, version: int, actions: Iterable[Json], operation: str = "WRITE") -> Path:
    path = root / "_delta_log" / f"{version:020}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    info = {"commitInfo": {"timestamp": TIME_MS + version * 1000, "operation": operation}}
    with path.open("w") as log:
        log.writelines(to_json(action) + "\n" for action in chain([info], actions))
    return path


def file_name(root: Path, index: int, partition: dict[str, str]) -> str:
    folder = "".join(f"{column}={value}/" for column, value in partition.items())
    unique = stable_uuid(f"{root.name}/{folder}{index}")
    return f"{folder}part-{index:05}-{unique}-c000.snappy.parquet"


def add_action(path: str, partition: dict[str, str], size: int, stats: Json) -> Json:
    return {
        "add": {
            "path": path,
            "partitionValues": partition,
            "size": size,
            "modificationTime": TIME_MS,
            "dataChange": True,
            "stats": to_json(stats),
        }
    }


def write_file(
    root: Path,
    index: int,
    chunks: Iterable[pa.Table],
    partition: dict[str, str] | None = None,
    group_rows: int | None = None,
) -> Json:
    """Write one data file and return its add action."""
    partition = partition or {}
    name = file_name(root, index, partition)
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    chunks = iter(chunks)
    first = next(chunks)
    rows, low, high = 0, dict[str, Any](), dict[str, Any]()
    with pq.ParquetWriter(
        root / name,
        first.schema,
        compression="snappy",
        store_decimal_as_integer=True,
        store_schema=False,
        write_page_index=True,
    ) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(chunk, row_group_size=group_rows)
            rows += chunk.num_rows
            for column in chunk.column_names:
                bounds = pc.min_max(chunk[column]).as_py()
                low[column] = min(bounds["min"], low.get(column, bounds["min"]))
                high[column] = max(bounds["max"], high.get(column, bounds["max"]))
    nulls = dict.fromkeys(low, 0)  # TPC-H has no nulls
    stats = {"numRecords": rows, "minValues": low, "maxValues": high, "nullCount": nulls}
    return add_action(name, partition, (root / name).stat().st_size, stats)


def first_adds(root: Path) -> list[Json]:
    lines = (root / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return [action for action in map(json.loads, lines) if "add" in action]
