"""Random histories, written by the `deltalake` package."""

import math

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from client.incremental.rows import bag
from client.incremental.tables import FEED

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "region": pa.string(),
        "stock": pa.int32(),
        "score": pa.float64(),
        "tags": pa.list_(pa.string()),
        "place": pa.struct({"city": pa.string(), "floor": pa.int32()}),
        "labels": pa.map_(pa.string(), pa.int64()),
    }
)
REGIONS = ["north", "south east", "a=b", None]
OPERATIONS = ["append", "append", "update", "update", "delete", "delete", "merge", "optimize", "overwrite", "vacuum"]


class History:
    """`rows[N]` is version N as `deltalake` reads it. A range after `vacuumed` needs no file that is gone."""

    def __init__(self, path, chance, feed, partitioned):
        self.path, self._chance = path, chance
        self._next_id = 0
        self.vacuumed = -1
        self.rows = {-1: bag([])}
        options = {"partition_by": ["region"] if partitioned else None, "configuration": FEED if feed else None}
        write_deltalake(path, self._new_rows(40), **options)
        self._table = DeltaTable(path)
        self._record()

    @property
    def version(self):
        return max(self.rows)

    def operations(self):
        """Does every kind of operation, in a random order, and yields the name of each when it is done."""
        for name in self._chance.sample(OPERATIONS, len(OPERATIONS)):
            getattr(self, f"_{name}")()
            self._record()
            yield name

    def _record(self):
        self._table.update_incremental()
        rows = bag(self._table.to_pyarrow_table(engine="datafusion").to_pylist())
        # Only a vacuum makes two commits, and it changes no row.
        self.rows |= dict.fromkeys(range(self.version + 1, self._table.version() + 1), rows)

    def _row(self, number):
        choice = self._chance.choice
        return {
            "id": number,
            "region": choice(REGIONS),
            "stock": choice([None, 0, 1, 2]),
            "score": choice([None, math.nan, math.inf, 0.0, 1.5]),
            "tags": choice([None, [], [None], ["a", "b"], ["ab"]]),
            "place": choice([None, {"city": None, "floor": None}, {"city": "Oslo", "floor": number}]),
            "labels": choice([None, [], [("a", None)], [("a", 1), ("b", 2)]]),
        }

    def _new_rows(self, count):
        """A fifth of them come twice."""
        rows = [self._row(self._next_id + number) for number in range(count)]
        self._next_id += count
        return pa.Table.from_pylist(rows + self._chance.sample(rows, count // 5), SCHEMA)

    def _predicate(self):
        chance = self._chance
        start = chance.randrange(self._next_id)
        return chance.choice(
            [f"id % 5 = {chance.randrange(5)}", f"id >= {start} AND id < {start + 12}", "region = 'north'", "stock = 1"]
        )

    def _append(self):
        write_deltalake(self._table, self._new_rows(self._chance.randint(1, 30)), mode="append")

    def _update(self):
        # One moves rows between partitions, and one changes nothing.
        change = self._chance.choice([{"stock": "stock + 1"}, {"region": "'north'"}, {"score": "2.5"}, {"id": "id"}])
        self._table.update(change, predicate=self._predicate())

    def _delete(self):
        self._table.delete(self._predicate())

    def _merge(self):
        numbers = self._chance.sample(range(self._next_id + 5), 15)
        self._next_id += 5
        source = pa.Table.from_pylist([self._row(number) for number in numbers], SCHEMA)
        merge = self._table.merge(source, "s.id = t.id", source_alias="s", target_alias="t")
        merge.when_matched_delete("s.stock = 0").when_matched_update_all().when_not_matched_insert_all().execute()

    def _overwrite(self):
        rows = [row | {"region": "a=b"} for row in self._new_rows(5).to_pylist()]
        write_deltalake(self._table, pa.Table.from_pylist(rows, SCHEMA), mode="overwrite", predicate="region = 'a=b'")

    def _optimize(self):
        self._table.optimize.compact()
        self._table.create_checkpoint()

    def _vacuum(self):
        self._table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
        self.vacuumed = self.version
