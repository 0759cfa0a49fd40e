"""A planned read, and the ways to take its rows."""

from collections.abc import Callable, Iterator

import pyarrow as pa


class Scan:
    """The rows of one version of a table. Made by `scan`; nothing is read until rows are asked for.

    Each use reads the rows anew, in no set order. Polars, DuckDB and pandas take this object as it is.

    It can be pickled, and reads the same version in another process. The pickle holds no credentials: that process
    uses those of its own environment, such as `DELTASPLIT_TOKEN` or `AWS_PROFILE`.
    """

    def __init__(self, schema: pa.Schema, version: int, read: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        self._schema = schema
        self._version = version
        self._read = read

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @property
    def version(self) -> int:
        """The version of the table that every use reads."""
        return self._version

    def to_table(self) -> pa.Table:
        """All the rows, in memory."""
        return pa.Table.from_batches(list(self._read()), self._schema)

    def to_reader(self) -> pa.RecordBatchReader:
        """The rows as a stream, in bounded memory. It raises if the read fails, and dropping it stops the read."""
        return pa.RecordBatchReader.from_batches(self._schema, self._read())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __deepcopy__(self, memo: object) -> "Scan":
        # A scan never changes, and a copy that was made as a pickle is would lose its credentials.
        return self

    def __repr__(self) -> str:
        return f"<deltasplit.Scan of version {self._version}: {', '.join(self._schema.names)}>"
