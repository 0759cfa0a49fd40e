"""What a test does with a bucket, whichever cloud it is in."""

import io
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

# The soak test takes it from here.


class Bucket:
    """A store supplies `root`, `endpoint`, `secret`, `wrong_secret`, `options`, `put` and `files`."""

    def upload(self, table, name="table"):
        """Copies a local table here, and returns its URL."""
        for path in Path(table).rglob("*"):
            if path.is_file():
                self.put(f"{name}/{path.relative_to(table)}", path.read_bytes())
        return f"{self.root}/{name}"

    def output(self, name):
        return published_rows(self.files(name))


def published_rows(files):
    """The rows of a finished Parquet folder, given as {path: bytes}, which must hold just what `_SUCCESS` says."""
    manifest = json.loads(files["_SUCCESS"])
    visible = {path: content for path, content in files.items() if not path.startswith("_")}
    parts = {path: pq.read_table(io.BytesIO(content)) for path, content in visible.items()}
    listed = sorted((part["path"], part["rows"], part["size_bytes"]) for part in manifest["parts"])
    assert listed == sorted((path, parts[path].num_rows, len(visible[path])) for path in parts)
    rows = pa.concat_tables(parts.values())
    assert manifest["rows"] == rows.num_rows
    return rows


def independent_read(table):
    """A local table as delta-rs reads it."""
    rows = DeltaTable(str(table)).to_pyarrow_table(engine="datafusion")
    # pyarrow can neither sort nor filter views.
    plain = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return rows.cast(pa.schema((field.name, plain.get(field.type, field.type)) for field in rows.schema))


def flags(flag, options):
    return [f"{flag}={key}={value}" for key, value in options.items()]
