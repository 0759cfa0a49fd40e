"""Runs one query in a peer, and prints the seconds that it took after its imports."""

import sys
import time
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa

from querying.workload import QUERIES, tables_in


def by_duckdb(folder: Path, query: str) -> pa.Table:
    """It is handed the files, and reads no log."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        for name in tables_in(query):
            connection.read_parquet(str(folder / name / "*.parquet")).create_view(name)
        return connection.sql(query).to_arrow_table()


def by_deltalake(folder: Path, query: str) -> pa.Table:
    builder = deltalake.QueryBuilder()
    for name in tables_in(query):
        builder.register(name, deltalake.DeltaTable(folder / name))
    return pa.table(builder.execute(query).read_all())


if __name__ == "__main__":
    answer = {"duckdb": by_duckdb, "deltalake": by_deltalake}[sys.argv[1]]
    started = time.perf_counter()
    answer(Path(sys.argv[2]), QUERIES[int(sys.argv[3])])
    print(time.perf_counter() - started)
