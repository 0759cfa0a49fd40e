"""A table that is all that lineitem is not: wide, nested, full of nulls, with long strings, and in zstd."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from speed.tables.delta import TIME_MS, add_action, commit, table_header

FILES, ROWS_PER_SCALE = 8, 200_000
COLUMNS_OF_EACH_TYPE = 16


class Columns:
    """Random columns of one length. A fifth of each is null."""

    def __init__(self, rows: int, seed: int) -> None:
        self.rows, self.random = rows, np.random.default_rng(seed)

    def nulls(self) -> pa.Array:
        return pa.array(self.random.random(self.rows) < 0.2)

    def integers(self, below: int) -> pa.Array:
        return pc.if_else(self.nulls(), None, pa.array(self.random.integers(below, size=self.rows)))

    def doubles(self) -> pa.Array:
        return pc.divide(self.integers(10**7).cast(pa.float64()), 100)

    def labels(self, distinct: int) -> pa.Array:
        return pa.array([f"label-{number}" for number in range(distinct)]).take(self.integers(distinct))

    def word_lists(self, words: pa.Array, longest: int) -> pa.Array:
        lengths = self.random.integers(longest + 1, size=self.rows) * ~np.asarray(nulls := self.nulls())
        # Squared, so that some words are common and others rare.
        picks = (self.random.random(lengths.sum()) ** 2 * len(words)).astype(int)
        return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), words.take(picks), mask=nulls)

    def maps(self, words: pa.Array) -> pa.Array:
        lists = self.word_lists(words, 5)
        offsets = np.asarray(lists.offsets)
        positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
        keys = pa.array(["source", "campaign", "locale", "plan", "variant"]).take(positions)
        return pa.MapArray.from_arrays(offsets, keys, lists.values, mask=lists.is_null())

    def struct(self, **fields: pa.Array) -> pa.Array:
        return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=self.nulls())


def vocabulary() -> pa.Array:
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("etaoinshrdlu"), random.integers(2, 11))) for _ in range(3000)]
    # The one that is searched for, and some that JSON must escape or that are not ASCII.
    return pa.array([*words, "zebra", '"quoted"', "line\nbreak", "back\\slash", "naïve", "日本語"])


def events(first_id: int, rows: int, words: pa.Array) -> pa.Table:
    make, ids = Columns(rows, seed=first_id), np.arange(first_id, first_id + rows)
    place = make.struct(latitude=make.doubles(), longitude=make.doubles())
    columns = {
        "id": pa.array(ids),
        "happened": pa.array(TIME_MS * 1000 + ids * 1_234_567, pa.timestamp("us", "UTC")),
        "body": pc.binary_join(make.word_lists(words, 250), " "),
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
