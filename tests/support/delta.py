"""Builds Delta tables by hand, so that a test decides every byte and no reader's habits leak in.

    table = Table(path, schema, partition_by=["day"], features=["deletionVectors"])  # version 0
    [add] = table.append(rows, row_group_size=100)                                   # version 1
    table.delete(add, [0, 7])                                                        # version 2
    table.commit({"txn": {"appId": "a", "version": 1}})                              # any actions

A table can be passed wherever its path can.
"""

import json
import os
import uuid
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from support.schema import Mapping
from support.statistics import Statistics
from support.vectors import write_vector

# Version N is committed N minutes after 2024-01-01 00:00:00 UTC.
FIRST_COMMIT_MS = 1_704_067_200_000
_TRUE_STATISTICS = Statistics()


class Table:
    def __init__(self, path, schema, *, partition_by=(), mapping=None, features=(), properties=None):
        """Commits version 0, with no rows. `mapping` is None, "name" or "id"."""
        self.path = Path(path)
        self.log = self.path / "_delta_log"
        self.schema = pa.schema(schema)
        self.partition_by = list(partition_by)
        self.mapping = Mapping(mapping)
        self.properties = dict(properties or {})
        self.version = -1
        self._files_written = 0
        self.log.mkdir(parents=True)
        self.commit(self.protocol(features), self.metadata(), operation="CREATE TABLE")

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def protocol(self, features):
        """The protocol action for these reader features and those that the schema needs."""
        text = json.dumps(self.mapping.delta_schema(self.schema))
        needs = {
            "timestampNtz": '"timestamp_ntz"' in text,
            "variantType": '"variant"' in text,
            "columnMapping": self.mapping.mode,
        }
        names = sorted({*features, *(name for name, needed in needs.items() if needed)})
        if not names:
            return {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}
        versions = {"minReaderVersion": 3, "minWriterVersion": 7}
        return {"protocol": versions | {"readerFeatures": names, "writerFeatures": names}}

    def metadata(self):
        """The metaData action for the current `schema` and `properties`."""
        schema = self.mapping.delta_schema(self.schema)
        configuration = dict(self.properties)
        if self.mapping.mode:
            configuration["delta.columnMapping.mode"] = self.mapping.mode
            configuration["delta.columnMapping.maxColumnId"] = str(self.mapping.highest_id)
        return {
            "metaData": {
                "id": str(uuid.uuid5(uuid.NAMESPACE_URL, self.path.absolute().as_uri())),
                "format": {"provider": "parquet", "options": {}},
                "schemaString": json.dumps(schema),
                "partitionColumns": self.partition_by,
                "configuration": configuration,
                "createdTime": FIRST_COMMIT_MS,
            }
        }

    def commit_path(self, version):
        return self.log / f"{version:020}.json"

    def file_path(self, add):
        return self.path / unquote(add["path"])

    def commit(self, *actions, operation="WRITE", **info):
        """Commits raw actions, and returns the version. `info` goes into commitInfo."""
        self.version += 1
        timestamp = FIRST_COMMIT_MS + self.version * 60_000
        info = {"timestamp": timestamp, "operation": operation, "operationParameters": {}} | info
        # Renamed into place, because a running reader may list the log at any moment.
        staged = self.log / ".staged"
        staged.write_text("".join(json.dumps(action) + "\n" for action in [{"commitInfo": info}, *actions]))
        # Time travel goes by the file's time.
        os.utime(staged, ns=(info["timestamp"] * 1_000_000,) * 2)
        staged.rename(self.commit_path(self.version))
        return self.version

    def write(self, data, *, partition=None, name=None, statistics=_TRUE_STATISTICS, footer=None, **parquet):
        """Writes one data file and returns its add, uncommitted.

        `data` is an Arrow table, whose types may differ from the schema's, or a list or dict of Python values.
        `statistics` is a Statistics, raw text or None. `footer` holds Parquet's key-value metadata.
        The rest goes to pyarrow: row_group_size, max_rows_per_page, write_page_index, compression and so on.
        """
        data = self._arrow(data)
        data = self.mapping.physical(data.select([n for n in data.column_names if n not in self.partition_by]))
        values = {self.mapping.name((n,)): _partition_text((partition or {})[n]) for n in self.partition_by}
        self._files_written += 1
        folders = [f"{key}={quote(text or '__HIVE_DEFAULT_PARTITION__', safe=' ')}" for key, text in values.items()]
        name = name or "/".join([*folders, f"part-{self._files_written:05}.parquet"])
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)

        row_group_size = parquet.pop("row_group_size", None)
        with pq.ParquetWriter(path, data.schema, **({"store_schema": False} | parquet)) as writer:
            writer.write_table(data, row_group_size)
            if footer:
                writer.add_key_value_metadata(footer)
        add = {
            "path": quote(name, safe="/=+"),
            "partitionValues": values,
            "size": path.stat().st_size,
            "modificationTime": FIRST_COMMIT_MS,
            "dataChange": True,
        }
        if statistics:
            add["stats"] = statistics if isinstance(statistics, str) else statistics.of(data)
        return add

    def add(self, *adds, **info):
        """Commits files from `write`."""
        return self.commit(*({"add": add} for add in adds), **info)

    def append(self, data, **options):
        """Commits the rows as one file per partition, and returns the adds. Takes the options of `write`."""
        data = self._arrow(data)
        if self.partition_by:
            groups = {}
            for position, partition in enumerate(data.select(self.partition_by).to_pylist()):
                groups.setdefault(repr(partition), (partition, []))[1].append(position)
            adds = [self.write(data.take(rows), partition=partition, **options) for partition, rows in groups.values()]
        else:
            adds = [self.write(data, **options)]
        self.add(*adds, operationParameters={"mode": "Append"})
        return adds

    def remove(self, *adds):
        return self.commit(*map(removal, adds), operation="DELETE")

    def delete(self, add, rows, storage="relative"):
        """Gives a live file a deletion vector of these positions, in place of any it had. Returns the new add."""
        self._files_written += 1
        changed = add | {"deletionVector": write_vector(self.path, self._files_written, rows, storage)}
        if "stats" in add and "tightBounds" not in add["stats"] and add["stats"] != "{}":
            changed["stats"] = add["stats"][:-1] + ',"tightBounds":false}'
        self.commit(removal(add), {"add": changed}, operation="DELETE")
        return changed

    def alter(self, schema, *actions):
        """Commits a new schema."""
        self.schema = pa.schema(schema)
        return self.commit(self.metadata(), *actions, operation="CHANGE COLUMN")

    def _arrow(self, data):
        if isinstance(data, pa.Table):
            return data
        if isinstance(data, dict):
            return pa.table(data, schema=pa.schema([self.schema.field(name) for name in data]))
        return pa.Table.from_pylist(data, schema=self.schema)


def removal(add):
    """The remove action for an add."""
    kept = {key: add[key] for key in ("path", "partitionValues", "size", "deletionVector") if key in add}
    return {"remove": kept | {"deletionTimestamp": FIRST_COMMIT_MS, "dataChange": True, "extendedFileMetadata": True}}


def _partition_text(value):
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z") if value.tzinfo else value.isoformat(" ")
    if isinstance(value, bool | float):
        return json.dumps(value)
    return str(value)


def numbered_table(path, *, files, rows_per_file, width=20, features=(), **options):
    """A table of `id`, counted from 0, and `text`, the id padded to `width`. `adds` lists its files."""
    table = Table(path, {"id": pa.int64(), "text": pa.string()}, features=features)
    table.adds = []
    for start in range(0, files * rows_per_file, rows_per_file):
        ids = pa.array(range(start, start + rows_per_file), pa.int64())
        rows = pa.table({"id": ids, "text": pc.utf8_lpad(ids.cast(pa.string()), width, "0")})
        table.adds.append(table.write(rows, **options))
    table.add(*table.adds)
    return table
