"""Loads lineitem into PostgreSQL as other tools do, and prints the seconds that it took without the imports."""

import sys
import time

import polars
from adbc_driver_postgresql import dbapi
from deltalake import DeltaTable

KEYING = "ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber)"


def main(peer: str, table: str, url: str) -> None:
    started = time.perf_counter()
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        if peer == "deltalake":
            cursor.adbc_ingest("lineitem", DeltaTable(table).to_pyarrow_dataset().scanner().to_reader())
        else:
            polars.read_delta(table).write_database("lineitem", connection, engine="adbc")
        cursor.execute(KEYING)
        connection.commit()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
