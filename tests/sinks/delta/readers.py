"""Other people's readers: delta-rs, and ClickHouse's own C++ reader, which does not use the Delta kernel."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder


def delta_rs(table, where="true", version=None, options=None):
    opened = DeltaTable(str(table), version=version, storage_options=options)
    return pa.table(QueryBuilder().register("t", opened).execute(f"SELECT * FROM t WHERE {where}").read_all())


class ClickHouse:
    """chdb, in a process of its own, because it reads only below its working directory."""

    def __enter__(self):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _open_session)
        return self

    def __exit__(self, *_):
        self._pool.shutdown()

    def read(self, table, where="true"):
        query = f"SELECT * FROM deltaLakeLocal('{table}') WHERE {where}"
        return pa.ipc.open_stream(self._pool.submit(_ask, query).result()).read_all()


_session = None


def _open_session():
    global _session
    from chdb.session import Session

    os.chdir("/")
    _session = Session()
    _session.query("SET allow_delta_kernel_rs = 0, output_format_arrow_string_as_string = 0")


def _ask(query):
    return _session.query(query, "ArrowStream").bytes()
