"""The tables that are made of TPC-H's lineitem."""

import base64
import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyroaring import BitMap64

from speed.tables.delta import (
    TIME_MS,
    Json,
    add_action,
    commit,
    file_name,
    table_header,
    to_json,
    write_file,
)
from speed.tables.keys import stable_uuid

FILES_PER_SCALE = 24
ONE_FILE_GROUP_ROWS = 65_536
SMALL_FILES, SMALL_FILE_ROWS = 5_000, 200
LOG_PARTITIONS, LOG_FILES_PER_PARTITION, LOG_FILE_ROWS = 1_000, 500, 20
LOG_COMMITS, LOG_REAL_PARTITION = 50, 500
LOG_COLUMNS = ["l_orderkey", "l_partkey", "l_extendedprice", "l_shipdate", "l_shipmode"]

DV_MAGIC = 1681511377
BASE85_TO_Z85 = bytes.maketrans(
    b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!#$%&()*+-;<=>?@^_`{|}~",
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz.-:+=^!/*?&<>()[]{}@%$#",
)


def generate(scratch: Path, scale: float) -> Iterator[pa.Table]:
    """TPC-H lineitem in its natural order, one table per future data file."""
    parts = max(2, round(FILES_PER_SCALE * scale))
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    program = shutil.which("tpchgen-cli", path=search) or sys.exit("tpchgen-cli is not installed")
    options = [f"--scale-factor={scale}", f"--parts={parts}", f"--output-dir={scratch}"]
    subprocess.run([program, "parquet", "--quiet", "--tables=lineitem", *options], check=True)
    for part in range(1, parts + 1):
        rows = pq.read_table(scratch / "lineitem" / f"lineitem.{part}.parquet")
        fields = [(f.name, pa.string() if f.type == pa.string_view() else f.type) for f in rows.schema]
        yield rows.cast(pa.schema(fields))


def make_lineitem(root: Path, scale: float) -> None:
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        parts = generate(Path(scratch), scale)
        adds = [write_file(root, index, [part]) for index, part in enumerate(parts)]
    source = ds.dataset([root / action["add"]["path"] for action in adds])
    commit(root, 0, table_header(root, source.schema) + adds)


def make_by_month(root: Path, source: ds.Dataset) -> None:
    adds = []
    for year in range(1992, 1999):
        rows = source.to_table(filter=pc.year(pc.field("l_shipdate")) == year)
        months = pc.month(rows["l_shipdate"])
        for month in sorted(pc.unique(months).to_pylist()):
            chunk = rows.filter(pc.equal(months, month)).combine_chunks()
            adds.append(write_file(root, 0, [chunk], {"ship_month": f"{year}-{month:02}"}))
    header = table_header(root, source.schema, pa.field("ship_month", pa.string()))
    commit(root, 0, header + adds)


def write_deletion_vector(root: Path, data_file: str, positions: BitMap64) -> Json:
    """Write a file holding one vector (PROTOCOL.md, "Deletion Vector Format")."""
    name = stable_uuid(f"deletion vector of {data_file}")
    data = struct.pack("<I", DV_MAGIC) + positions.serialize()
    stored = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
    (root / f"deletion_vector_{name}.bin").write_bytes(stored)
    return {
        "storageType": "u",
        "pathOrInlineDv": base64.b85encode(name.bytes).translate(BASE85_TO_Z85).decode(),
        "offset": 1,
        "sizeInBytes": len(data),
        "cardinality": len(positions),
    }


def make_dv(root: Path, source: ds.Dataset, adds: Sequence[Json]) -> None:
    """Delete a scattered 5% of lineitem."""
    commit(root, 0, [*table_header(root, source.schema, dv=True), *adds])
    actions: list[Json] = []
    for original, action in zip(source.files, adds, strict=True):
        add = action["add"]
        shutil.copyfile(original, root / add["path"])
        rows = pq.read_metadata(original).num_rows
        draws = np.frombuffer(hashlib.shake_128(add["path"].encode()).digest(2 * rows), "<u2")
        deleted = draws < 2**16 // 20
        vector = write_deletion_vector(root, add["path"], BitMap64(deleted.nonzero()[0].tolist()))
        stats = to_json(json.loads(add["stats"]) | {"tightBounds": False})
        remove = {"path": add["path"], "deletionTimestamp": TIME_MS + 1000, "dataChange": True}
        actions += [{"remove": remove}, {"add": add | {"stats": stats, "deletionVector": vector}}]
    commit(root, 1, actions, "DELETE")


def make_one_file(root: Path, source: ds.Dataset) -> None:
    chunks = (pq.read_table(path) for path in source.files)
    add = write_file(root, 0, chunks, group_rows=ONE_FILE_GROUP_ROWS)
    commit(root, 0, [*table_header(root, source.schema), add])


def make_small_files(root: Path, source: ds.Dataset) -> None:
    rows = source.head(SMALL_FILES * SMALL_FILE_ROWS)
    each = len(rows) // SMALL_FILES
    adds = [write_file(root, i, [rows.slice(i * each, each)]) for i in range(SMALL_FILES)]
    commit(root, 0, table_header(root, source.schema) + adds)


def make_big_log(root: Path, source: ds.Dataset) -> None:
    """A huge log of which one partition's files exist."""
    real_files = LOG_FILES_PER_PARTITION + LOG_COMMITS
    rows = source.head(real_files * LOG_FILE_ROWS, columns=LOG_COLUMNS)

    def add(bucket: int, index: int) -> Json:
        partition = {"bucket": str(bucket)}
        if bucket == LOG_REAL_PARTITION:
            chunk = rows.slice(index * LOG_FILE_ROWS, LOG_FILE_ROWS)
            return write_file(root, index, [chunk], partition)
        name = file_name(root, index, partition)
        noise = zlib.crc32(name.encode())
        key, day = (bucket * real_files + index) * 1000, date(1992, 1, 2).toordinal() + noise % 2000
        low = [key, noise % 1000, 900 + noise % 9999 / 100, date.fromordinal(day), "AIR"]
        high = [key + 999, 199_000 + noise % 997, 99_000 + noise % 9973 / 4]
        stats = {
            "numRecords": 1000 + noise % 4000,
            "minValues": dict(zip(LOG_COLUMNS, low, strict=True)),
            "maxValues": dict(zip(LOG_COLUMNS, [*high, date.fromordinal(day + 400), "TRUCK"], strict=True)),
            "nullCount": dict.fromkeys(LOG_COLUMNS, 0),
        }
        return add_action(name, partition, 50_000 + noise % 100_000, stats)

    commit(root, 0, table_header(root, rows.schema, pa.field("bucket", pa.int32())))
    # Partitions take turns, as they do when every append touches all of them, so
    # the checkpoint's own Parquet statistics cannot prune it.
    bulk = (add(b, i) for i in range(LOG_FILES_PER_PARTITION) for b in range(LOG_PARTITIONS))
    bulk_commit = commit(root, 1, bulk)
    deltalake.DeltaTable(root).create_checkpoint()
    bulk_commit.unlink()  # as log retention would
    (root / "_delta_log" / f"{0:020}.json").unlink()
    for n in range(LOG_COMMITS):
        buckets = range(0, LOG_PARTITIONS, 100)
        commit(root, 2 + n, (add(b, LOG_FILES_PER_PARTITION + n) for b in buckets))


def middle_key(source: ds.Dataset) -> int:
    keys = pq.read_table(source.files[len(source.files) // 2], columns=["l_orderkey"])["l_orderkey"]
    return int(keys[len(keys) // 2].as_py())
