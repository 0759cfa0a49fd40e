"""The other readers. As a program, it does one peer's work and records how long that took.

Each `*_work` function does its imports and start-up, and returns the work to time, which writes Arrow IPC to
standard output or part files into the folder `out`.
"""

import contextlib
import functools
import importlib
import json
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from speed.environment import ACCESS_KEY, SECRET_KEY, s3_options
from speed.workloads import BUCKET, OPERATORS, Condition, Workload, literal

Work = Callable[[], object]


def preload(*modules: str) -> None:
    """Import now what a peer would import on first use, inside the timing."""
    for module in modules:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


def storage_options(w: Workload) -> dict[str, str] | None:
    return s3_options(w.endpoint) if w.endpoint else None


def write_ipc(batches: Iterable[Any]) -> None:
    import pyarrow as pa

    # pyarrow's own file type cannot write to a pipe.
    opener = pa.OSFile if sys.stdout.seekable() else open
    with opener(os.dup(sys.stdout.fileno()), "wb") as sink:
        writer = None
        for batch in batches:
            writer = writer or pa.ipc.new_stream(sink, batch.schema)
            writer.write_batch(batch)
        if writer:
            writer.close()


def deltalake_work(w: Workload, out: Path) -> Work:
    import pyarrow as pa
    from deltalake import DeltaTable, QueryBuilder

    def work() -> None:
        engine = QueryBuilder().register("t", DeltaTable(w.location, storage_options=storage_options(w)))
        if w.format == "arrow":
            write_ipc(pa.RecordBatchReader.from_stream(engine.execute(w.sql("t"))))
        else:
            kind = "JSON"
            if w.format == "parquet":
                # It wants a level, and 3 is zstd's own default.
                codec = "zstd(3)" if w.compression == "zstd" else w.compression
                folders = f" PARTITIONED BY ({w.partition_by})" if w.partition_by else ""
                kind = f"PARQUET{folders} OPTIONS (compression {literal(codec)})"
            target = literal(f"{out}/")
            engine.execute(f"COPY ({w.sql('t')}) TO {target} STORED AS {kind}").read_all()

    return work


def polars_work(w: Workload, out: Path) -> Work:
    import polars as pl
    import pyarrow as pa

    preload("deltalake")

    def test(condition: Condition) -> Any:
        name, op, value = condition
        top, *fields = name.split(".")
        column = functools.reduce(lambda parent, field: parent.struct.field(field), fields, pl.col(top))
        if op == "contains":
            return column.str.contains(value, literal=True)
        if op == "icontains":
            return column.str.contains(f"(?i){pl.escape_regex(value)}")
        return column.is_in(value) if op == "in" else OPERATORS[op](column, value)

    def work() -> None:
        frame = pl.scan_delta(w.location, storage_options=storage_options(w))
        for condition in w.all_conditions():
            frame = frame.filter(test(condition))
        if w.columns:
            frame = frame.select(w.columns)
        if w.rollup:
            metrics = pl.len(), pl.sum(w.rollup.sum_of), pl.max(w.rollup.max_of)
            frame = frame.group_by(w.rollup.keys).agg(metrics)
        if w.format == "parquet":
            folders = w.partition_by and pl.PartitionBy(out, key=w.partition_by, include_key=False)
            frame.sink_parquet(folders or out / "part.parquet", compression=w.compression, maintain_order=False)
        elif w.format == "ndjson":
            frame.sink_ndjson(out / "part.ndjson", maintain_order=False)
        else:
            batches = frame.collect_batches(maintain_order=False, engine="streaming")
            write_ipc(pa.RecordBatchReader.from_stream(batches))

    return work


def chdb_work(w: Workload, out: Path) -> Work:
    from chdb.session import Session

    # chdb reads local tables only from under its working directory.
    os.chdir(w.table.parent)
    session = Session()
    session.query("SET output_format_arrow_compression_method = 'none'")
    session.query(f"SET output_format_parquet_compression_method = {literal(w.compression)}")
    session.query("SELECT 1")
    target = {
        "arrow": "'/dev/stdout' APPEND FORMAT ArrowStream",
        "parquet": f"{literal(out / 'part.parquet')} FORMAT Parquet",
        "ndjson": f"{literal(out / 'part.ndjson')} FORMAT JSONEachRow",
    }[w.format]
    remote = map(literal, [f"{w.endpoint}/{BUCKET}/{w.table.name}/", ACCESS_KEY, SECRET_KEY])
    select = w.sql(f"deltaLake({', '.join(remote)})" if w.endpoint else f"deltaLakeLocal({literal(w.table)})")
    if w.partition_by:
        files = literal(out / f"{w.partition_by}={{_partition_id}}" / "part.parquet")
        insert = f"INSERT INTO FUNCTION file({files}, Parquet) PARTITION BY assumeNotNull({w.partition_by})"
        return lambda: session.query(f"{insert} {select}")
    return lambda: session.query(f"{select} INTO OUTFILE {target}")


def duckdb_work(w: Workload, out: Path) -> Work:
    """read_parquet on the live files: DuckDB with no Delta overhead."""
    import duckdb

    preload("pyarrow")
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "preserve_insertion_order": False,
        }
    )
    db.execute("SET enable_progress_bar = false")
    select = w.sql(f"read_parquet([{', '.join(map(literal, w.live_files()))}])")
    if w.format == "arrow":
        return lambda: write_ipc(db.sql(select).to_arrow_reader(16_384))
    kind = f"parquet, COMPRESSION {w.compression}" if w.format == "parquet" else "json"
    layout = f"PARTITION_BY ({w.partition_by})" if w.partition_by else "PER_THREAD_OUTPUT"
    copy = f"COPY ({select}) TO {literal(out)} (FORMAT {kind}, {layout})"
    return lambda: db.execute(copy)


PEERS = {"deltalake": deltalake_work, "polars": polars_work, "duckdb": duckdb_work, "chdb": chdb_work}


def competes(peer: str, w: Workload) -> bool:
    """DuckDB runs without extensions, so it has no Delta log, deletion vectors or S3."""
    return peer != "duckdb" or not (w.endpoint or w.name in ("dv", "big_log"))


def main(peer: str, scratch: Path, limit_seconds: float) -> None:
    work = PEERS[peer](pickle.loads((scratch / "workload").read_bytes()), scratch / "out")
    signal.setitimer(signal.ITIMER_REAL, limit_seconds)
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    times = [time.perf_counter() - wall, time.process_time() - cpu]
    signal.setitimer(signal.ITIMER_REAL, 0)
    (scratch / "times.json").write_text(json.dumps(times))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
