"""A table that is all that lineitem is not: wide, nested, full of nulls, with long strings, and in zstd."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from speed.tables.columns import Columns, vocabulary
from speed.tables.delta import TIME_MS, add_action, commit, table_header

FILES, ROWS_PER_SCALE = 8, 200_000
COLUMNS_OF_EACH_TYPE = 16


def events(first_id: int, rows: int, words: pa.Array) -> pa.Table:
    make, ids = Columns(rows, seed=first_id), np.arange(first_id, first_id + rows)
    place = make.struct(latitude=make.doubles(), longitude=make.doubles())
    columns = {
        "id": pa.array(ids),
        "happened": pa.array(TIME_MS * 1000 + ids * 1_234_567, pa.timestamp("us", "UTC")),
        "body": make.text(words, 250),
        "device": make.struct(model=make.labels(200), version=make.integers(30), place=place),
        "tags": make.word_lists(words, 8),
        "attributes": make.maps(words),
    }
    for number in range(COLUMNS_OF_EACH_TYPE):
        columns[f"count_{number}"] = make.integers(1000 * 4**number)
        columns[f"measure_{number}"] = make.doubles()
        columns[f"label_{number}"] = make.labels(4 + number**3)
        columns[f"flag_{number}"] = pc.equal(make.integers(2), 0)
    return pa.table(columns)


def make(root: Path, scale: float) -> None:
    rows, words, adds = round(ROWS_PER_SCALE * scale / FILES), vocabulary(), []
    for index in range(FILES):
        table, path = events(index * rows, rows, words), root / f"part-{index:05}.zstd.parquet"
        pq.write_table(table, path, compression="zstd", store_schema=False, write_page_index=True)
        adds.append(add_action(path.name, {}, path.stat().st_size, {"numRecords": rows}))
    commit(root, 0, table_header(root, table.schema) + adds)
