"""A program that prints the row count and per-column checksums of a run's output, as JSON.

They depend neither on row order nor on the Arrow type that a reader picks for a value. Integers, strings and
times count exactly; decimals and floats to four places, because a rollup's metrics may be either.
"""

import json
import pickle
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from speed.process import output_files
from speed.workloads import Workload

BATCH_ROWS = 65_536


def batches(w: Workload, scratch: Path) -> Iterator[pa.RecordBatch]:
    files = output_files(scratch)
    if w.format == "arrow":
        if (scratch / "stdout").stat().st_size:
            yield from pa.ipc.open_stream(pa.memory_map(str(scratch / "stdout")))
    elif w.format == "parquet":
        for file in files:
            for batch in pq.ParquetFile(file).iter_batches(BATCH_ROWS):
                yield with_partition(batch, w.partition_by, file) if w.partition_by else batch
    else:
        yield from json_batches(list(map(str, files)), pq.read_schema(w.live_files()[0]))


def with_partition(batch: pa.RecordBatch, column: str, file: Path) -> pa.RecordBatch:
    """The value comes from the folder's name, also for writers that keep the column in their files."""
    value = file.parent.name.removeprefix(f"{column}=")
    others = batch.select([name for name in batch.schema.names if name != column])
    return others.append_column(column, pa.repeat(value, batch.num_rows))


def json_batches(files: list[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Parsed into the table's types, since writers spell numbers and times differently."""
    import duckdb

    db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    db.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false; SET TimeZone = 'UTC'")
    types = dict(zip(schema.names, map(str, db.from_arrow(schema.empty_table()).types), strict=True))
    query = "FROM read_json(?, format = 'newline_delimited', columns = ?)"
    yield from db.execute(query, [files, types]).to_arrow_reader(BATCH_ROWS)


def leaves(name: str, column: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    kind = column.dtype
    if kind == pl.Struct:
        yield name, column.is_null()
        for field in column.struct.unnest():
            yield from leaves(f"{name}.{field.name}", field)
    elif kind == pl.List:
        yield name, column.list.len()
        yield from leaves(f"{name}[]", pl.Series(pc.list_flatten(column.to_arrow())))
    elif kind.is_temporal():
        yield name, column.dt.epoch("us")
    elif kind.is_integer():
        yield name, column.cast(pl.Int64)
    elif kind.is_numeric():
        yield name, (column.cast(pl.Float64) * 10_000).round()
    else:
        yield name, column.cast(pl.String)


def without_maps(column: pa.Array) -> pa.Array:
    if not pa.types.is_map(column.type):
        return column
    entry = pa.struct({"key": column.type.key_type, "value": column.type.item_type})
    return column.cast(pa.list_(entry))


def main(scratch: Path) -> None:
    w: Workload = pickle.loads((scratch / "workload").read_bytes())
    sums = Counter({"rows": 0})
    for batch in batches(w, scratch):
        sums["rows"] += batch.num_rows
        # Readers name a rollup's columns differently, but agree on their order.
        names = [*w.rollup.keys, "n", "total", "most"] if w.rollup else batch.schema.names
        for name, column in zip(names, batch.columns, strict=True):
            for leaf, values in leaves(name, pl.Series(without_maps(column))):
                sums[leaf] = (sums[leaf] + int(values.hash().sum())) % 2**64
    print(json.dumps(sums))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
