"""Seeded random columns, of which the made-up tables are built."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from speed.tables.delta import TIME_MS


class Columns:
    """Random columns of one length."""

    def __init__(self, rows: int, seed: int, null_share: float = 0.2) -> None:
        self.rows, self.random, self._null_share = rows, np.random.default_rng(seed), null_share

    def nulls(self) -> pa.Array:
        return pa.array(self.random.random(self.rows) < self._null_share)

    def integers(self, below: int) -> pa.Array:
        return pc.if_else(self.nulls(), None, pa.array(self.random.integers(below, size=self.rows)))

    def doubles(self) -> pa.Array:
        return pc.divide(self.integers(10**7).cast(pa.float64()), 100)

    def labels(self, distinct: int) -> pa.Array:
        return pa.array([f"label-{number}" for number in range(distinct)]).take(self.integers(distinct))

    def decimals(self, precision: int, scale: int, below: int) -> pa.Array:
        unscaled = self.integers(below * 10**scale).cast(pa.decimal128(38, 0))
        return unscaled.view(pa.decimal128(precision, scale))

    def days(self, distinct: int) -> pa.Array:
        return pc.add(self.integers(distinct), TIME_MS // 86_400_000).cast(pa.int32()).cast(pa.date32())

    def times(self) -> pa.Array:
        """Scattered over a year."""
        return pc.add(self.integers(365 * 86_400 * 10**6), TIME_MS * 1000).cast(pa.timestamp("us", "UTC"))

    def text(self, words: pa.Array, longest: int, separator: str = " ") -> pa.Array:
        return pc.binary_join(self.word_lists(words, longest), separator)

    def vectors(self, length: int) -> pa.Array:
        values = self.random.standard_normal(self.rows * length, dtype=np.float32)
        return pa.ListArray.from_arrays(np.arange(self.rows + 1) * length, values)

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
