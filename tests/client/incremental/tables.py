"""Small tables, and the commits that `support.delta` has no word for."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from support.delta import Table, removal

FEED = {"delta.enableChangeDataFeed": "true"}


def id_table(path, *commits, **options):
    """A table with only an `id`. Version N appends the Nth list of ids as one file, which is `adds[N - 1]`."""
    table = Table(path, {"id": pa.int64()}, **options)
    table.adds = []
    for ids in commits:
        append(table, ids)
    return table


def append(table, *files):
    """Commits a file for each list of ids, and returns the version."""
    adds = [table.write({"id": ids}) for ids in files]
    table.adds += adds
    return table.add(*adds)


def rewrite(table, removed, added, *others, data_change=True):
    """Replaces files in one commit."""
    flag = {"dataChange": data_change}
    removes = [{"remove": removal(add)["remove"] | flag} for add in removed]
    return table.commit(*removes, *({"add": add | flag} for add in added), *others)


def change_file(table, rows, partition=None):
    """Writes rows that have a `_change_type`, and returns the cdc action."""
    stored = pa.schema(field for field in table.schema if field.name not in table.partition_by)
    data = table.mapping.physical(pa.Table.from_pylist(rows, schema=stored))
    data = data.append_column("_change_type", pa.array(row["_change_type"] for row in rows))
    folder = table.path / "_change_data"
    folder.mkdir(exist_ok=True)
    path = folder / f"cdc-{len(list(folder.iterdir()))}.parquet"
    pq.write_table(data, path, store_schema=False)
    values = {table.mapping.name((name,)): value for name, value in (partition or {}).items()}
    file = {"path": str(path.relative_to(table.path)), "size": path.stat().st_size}
    return {"cdc": file | {"partitionValues": values, "dataChange": False}}


def live_adds(table):
    live = {}
    for version in range(table.version + 1):
        for action in map(json.loads, table.commit_path(version).read_text().splitlines()):
            if "remove" in action:
                del live[action["remove"]["path"]]
            if "add" in action:
                live[action["add"]["path"]] = action["add"]
    return list(live.values())


def expire(table, before):
    """Does what log retention would: a checkpoint at version `before`, and no commits older than that."""
    DeltaTable(table.path, version=before).create_checkpoint()
    for version in range(before):
        table.commit_path(version).unlink(missing_ok=True)
