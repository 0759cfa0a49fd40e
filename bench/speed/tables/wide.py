"""The tables of the `wide` part. Each has something that lineitem lacks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from speed.tables.columns import Columns, vocabulary
from speed.tables.delta import TIME_MS
from speed.tables.keys import uuid_of
from speed.tables.writers import Recipe, by_duckdb, by_polars, by_pyarrow, by_spark


def sales(rows: range) -> pa.Table:
    """Money in Spark's default decimal type, and 600,000 combinations of day, store and brand."""
    make = Columns(len(rows), rows.start, null_share=0)
    return pa.table(
        {
            "id": np.array(rows),
            "day": make.days(100),
            "store": make.labels(200),
            "brand": make.labels(30),
            "units": make.integers(50).cast(pa.int32()),
            "net": make.decimals(12, 4, below=10_000).cast(pa.decimal128(38, 18)),
            "gross": make.decimals(12, 4, below=100_000).cast(pa.decimal128(38, 18)),
        }
    )


def clicks(rows: range) -> pa.Table:
    """Long URLs, and UUIDs that are too many for a dictionary."""
    make, words = Columns(len(rows), rows.start, null_share=0.02), vocabulary()
    path, query = make.text(words, 24, "/"), pc.utf8_title(make.text(words, 12, "+"))
    return pa.table(
        {
            "visit": [uuid_of(row) for row in rows],
            "clicked": make.times(),
            "url": pc.binary_join_element_wise("https://shop.example/", path, "?q=", query, ""),
            "browser": make.labels(12),
            "milliseconds": make.integers(60_000),
        }
    )


def features(rows: range) -> pa.Table:
    """105 columns, many of them small integers."""
    make, columns = Columns(len(rows), rows.start, null_share=0.05), {"id": pa.array(rows)}
    for number in range(13):
        columns |= {
            f"tiny_{number}": make.integers(100).cast(pa.int8()),
            f"small_{number}": make.integers(2 << number).cast(pa.int16()),
            f"medium_{number}": make.integers(10 * 4**number).cast(pa.int32()),
            f"large_{number}": make.integers(10**number + 1),
            f"real_{number}": make.doubles(),
            f"label_{number}": make.labels(3 + number**4),
            f"flag_{number}": pc.equal(make.integers(4), 0),
            f"day_{number}": make.days(1000),
        }
    return pa.table(columns)


def huge_group(rows: range) -> pa.Table:
    make = Columns(len(rows), rows.start, null_share=0.01)
    return pa.table(
        {
            "id": np.array(rows),
            "customer": make.integers(10**6),
            "ordered": make.times(),
            "state": make.labels(6),
            "price": make.decimals(12, 2, below=1000),
            "weight": make.doubles(),
            "remark": make.text(vocabulary(), 6),
        }
    )


def embeddings(rows: range) -> pa.Table:
    make = Columns(len(rows), rows.start)
    return pa.table({"id": np.array(rows), "source": make.labels(50), "vector": make.vectors(384)})


def ledger(rows: range) -> pa.Table:
    """Spark stores these times as INT96, and these decimals as fixed-length bytes."""
    make = Columns(len(rows), rows.start, null_share=0.02)
    return pa.table(
        {
            "id": np.array(rows),
            "booked": make.times(),
            "settled": make.times(),
            "amount": make.decimals(20, 2, below=10**6),
            "balance": make.decimals(38, 4, below=10**9),
            "party": make.struct(name=make.labels(20_000), country=make.labels(50), rating=make.integers(10)),
        }
    )


def sensors(rows: range) -> pa.Table:
    make, numbers = Columns(len(rows), rows.start, null_share=0), np.array(rows)
    return pa.table(
        {
            "taken": pa.array((TIME_MS + numbers * 250) * 1000, pa.timestamp("us", "UTC")),
            "counter": make.random.integers(100, size=len(rows)).cumsum(),
            "sensor": make.labels(500).sort(),
            "celsius": (20 + make.random.standard_normal(len(rows)).cumsum() / 100).astype(np.float32),
            "pressure": make.doubles(),
        }
    )


SENSOR_ENCODINGS = {
    "taken": "DELTA_BINARY_PACKED",
    "counter": "DELTA_BINARY_PACKED",
    "sensor": "DELTA_BYTE_ARRAY",
    "celsius": "BYTE_STREAM_SPLIT",
    "pressure": "BYTE_STREAM_SPLIT",
}
IN_GZIP = {"compression": "gzip", "use_dictionary": False, "column_encoding": SENSOR_ENCODINGS}

RECIPES = {
    "sales": Recipe(sales, 4_000_000, 8, by_duckdb, {"COMPRESSION": "zstd"}),
    "clicks": Recipe(clicks, 2_000_000, 8, by_polars),
    "features": Recipe(features, 500_000, 4, by_duckdb),
    "huge_group": Recipe(huge_group, 4_000_000, 1, by_pyarrow, {"row_group_size": 1 << 26}),
    "embeddings": Recipe(embeddings, 150_000, 6, by_polars),
    "ledger": Recipe(ledger, 3_000_000, 6, by_spark),
    "sensors": Recipe(sensors, 6_000_000, 6, by_pyarrow, IN_GZIP),
}
