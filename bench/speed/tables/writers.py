"""Has other engines write a table's data files, so that pages, encodings and row groups are really theirs.

Each writer keeps its own defaults, but for the options that it is given.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from speed.tables.delta import add_action, commit, table_header

Files = Iterable[tuple[Path, pa.Table]]
Options = Mapping[str, Any]


def by_pyarrow(files: Files, options: Options) -> None:
    for path, rows in files:
        pq.write_table(rows, path, **options)


def by_polars(files: Files, options: Options) -> None:
    import polars as pl

    for path, rows in files:
        pl.DataFrame(rows).write_parquet(path, **options)


def by_duckdb(files: Files, options: Options) -> None:
    import duckdb

    settings = "".join(f", {name} {value}" for name, value in options.items())
    with duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}) as db:
        for path, rows in files:
            db.register("rows", rows).execute(f"COPY rows TO ? (FORMAT parquet{settings})", [str(path)])


def by_spark(files: Files, options: Options) -> None:
    """Needs Java 17 or later on PATH."""
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", SPARK_LOCAL_DIRS=folder)
        settings: dict[str, Any] = {
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "ERROR",
            "spark.sql.warehouse.dir": folder,
        }
        given, written = Path(folder, "given.parquet"), Path(folder, "written")
        with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
            for path, rows in files:
                pq.write_table(rows, given)
                writer = spark.read.parquet(str(given)).coalesce(1).write
                writer.options(**options).mode("overwrite").parquet(str(written))
                (part,) = written.glob("part-*.parquet")
                path.write_bytes(part.read_bytes())


@dataclass(frozen=True)
class Recipe:
    """A table's rows and its writer. The log is ours, and has row counts but no bounds, so no reader skips a file."""

    rows: Callable[[range], pa.Table]  # given the row numbers of one file
    rows_per_scale: int
    files: int
    writer: Callable[[Files, Options], None]
    options: Options = field(default_factory=dict)

    def make(self, root: Path, scale: float) -> None:
        each = round(self.rows_per_scale * scale / self.files)
        paths = [root / f"part-{index:05}.parquet" for index in range(self.files)]
        contents = (self.rows(range(index * each, (index + 1) * each)) for index in range(self.files))
        self.writer(zip(paths, contents, strict=True), self.options)
        adds = [add_action(path.name, {}, path.stat().st_size, {"numRecords": each}) for path in paths]
        commit(root, 0, table_header(root, self.rows(range(each)).schema) + adds)
