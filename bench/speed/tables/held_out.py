"""The tables of the `held-out` part, which tells how fast deltasplit is on tables that it has never seen.

Do not profile on them. If one ever guides a change, move it to `wide`, and make a new one here.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from speed.tables.columns import Columns, vocabulary
from speed.tables.keys import uuid_of
from speed.tables.writers import Recipe, by_duckdb, by_polars, by_spark


def trips(rows: range) -> pa.Table:
    make, keys = Columns(len(rows), rows.start, null_share=0.03), Columns(len(rows), rows.stop, null_share=0)
    return pa.table(
        {
            "id": np.array(rows),
            "day": keys.days(365),
            "origin": keys.labels(260),
            "payment": keys.labels(4),
            "fare": keys.decimals(9, 2, below=200),
            "tip": keys.decimals(18, 2, below=40),
            "started": make.times(),
            "passengers": make.integers(6).cast(pa.int16()),
            "distance": make.doubles(),
            "shared": pc.equal(make.integers(10), 0),
        }
    )


def logs(rows: range) -> pa.Table:
    make, keys = Columns(len(rows), rows.start, null_share=0.1), Columns(len(rows), rows.stop, null_share=0)
    return pa.table(
        {
            "logged": keys.times().sort(),
            "service": keys.labels(60),
            "level": keys.labels(5),
            "account": make.integers(500_000),
            "status": make.integers(600).cast(pa.int32()),
            "message": make.text(vocabulary(), 30),
        }
    )


def members(rows: range) -> pa.Table:
    make, words = Columns(len(rows), rows.start, null_share=0.1), vocabulary()
    return pa.table(
        {
            "id": [uuid_of(row) for row in rows],
            "joined": make.days(4000),
            "score": make.doubles(),
            "address": make.struct(city=make.labels(3000), street=make.text(words, 3), floor=make.integers(40)),
            "interests": make.word_lists(words, 10),
            "taste": make.vectors(16),
        }
    )


RECIPES = {
    "trips": Recipe(trips, 4_000_000, 10, by_spark, {"compression": "zstd", "parquet.writer.version": "v2"}),
    "logs": Recipe(logs, 2_000_000, 3, by_duckdb, {"PARQUET_VERSION": "v2"}),
    "members": Recipe(members, 1_000_000, 16, by_polars, {"compression": "lz4"}),
}
