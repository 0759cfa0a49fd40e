"""Random histories of a table with every type. After each run, all three targets equal it.

SYNC_HISTORIES says how many.
"""

import os
import random

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

# Each column's type, and its edge values as far as every target can hold them.
COLUMNS = {
    "flag": ("BOOLEAN", ["true", "false"]),
    "tiny": ("TINYINT", ["-128", "127"]),
    "small": ("SMALLINT", ["-32768", "32767"]),
    "whole": ("INT", ["-2147483648", "2147483647", "0"]),
    "large": ("BIGINT", ["'-9223372036854775808'", "9223372036854775807"]),
    "single": ("FLOAT", ["'NaN'", "'-0.0'", "0", "'1.4E-45'", "'3.4028235E38'", "'-Infinity'"]),
    "twice": ("DOUBLE", ["'NaN'", "'-0.0'", "0", "'4.9E-324'", "'1.7976931348623157E308'", "'Infinity'", "0.1"]),
    "money": ("DECIMAL(9,2)", ["-9999999.99", "0.01", "0", "10000"]),
    "middle": ("DECIMAL(18,5)", ["9999999999999.99999", "-0.00001"]),
    "wide": ("DECIMAL(38,0)", [f"'{'9' * 38}'", f"'-{'9' * 38}'", "100000000"]),
    "fine": ("DECIMAL(38,37)", [f"'-9.{'9' * 37}'", f"'0.{'0' * 36}1'"]),
    "label": ("STRING", ["''", "' '", r"'a\tb\n\\N\'\"'", "'é😀'", "'NULL'", "repeat('long', 900)", r"'\\u0000'"]),
    "bytes": ("BINARY", ["X''", "X'00FF5C'"]),
    "day": ("DATE", ["'1900-01-01'", "'2299-12-31'", "'1970-01-01'"]),
    "moment": ("TIMESTAMP", ["'1900-01-01 00:00:00'", "'2299-12-31 23:59:59.999999'", "'1969-12-31 23:59:59.999999'"]),
    "local": ("TIMESTAMP_NTZ", ["'2025-03-30 02:30:00.000001'", "'1900-01-01 00:00:00'"]),
    "items": ("ARRAY<DOUBLE>", ["array()", "array(1e300D, -1.5e-9D, NULL, double('NaN'))", "array(1.0D)"]),
    "pairs": ("MAP<STRING, INT>", ["map()", r"map('zz', 1, 'a\"', NULL)"]),
    "parts": (
        "STRUCT<a: INT, b: ARRAY<STRING>>",
        ["named_struct('a', NULL, 'b', NULL)", r"named_struct('a', 1, 'b', array('\b'))"],
    ),
}
WIDER = {"TINYINT": "INT", "SMALLINT": "BIGINT", "INT": "BIGINT", "FLOAT": "DOUBLE", "DECIMAL(9,2)": "DECIMAL(20,4)"}


class History:
    def __init__(self, source, seed):
        self.source, self.random, self.columns, self.count = source, random.Random(seed), dict(COLUMNS), 0
        # delta-rs can write only the plain tables.
        self.is_plain, self.has_feed = seed % 2 == 0, seed % 4 < 2
        properties = [f"delta.enableChangeDataFeed = {self.has_feed}"]
        if not self.is_plain:
            properties += ["delta.enableDeletionVectors = true", "delta.enableTypeWidening = true"]
            properties += ["delta.columnMapping.mode = 'name'"]
        declared = ", ".join(f"{name} {kind}" for name, (kind, _) in self.columns.items())
        partitions = self.random.choice(["", "PARTITIONED BY (region)"])
        source.sql(
            f"CREATE TABLE $t (id BIGINT, region STRING, {declared}) {partitions} "
            f"TBLPROPERTIES ({', '.join(properties)})"
        )
        self.versions = []
        source.sql(self.insert())

    def value(self, name):
        kind, edges = self.columns[name]
        return f"CAST({self.random.choice([*edges, 'NULL'])} AS {kind})"

    def row(self, key):
        return ", ".join(
            [f"{key}L AS id, 'r{key % 3}' AS region", *(f"{self.value(name)} AS {name}" for name in self.columns)]
        )

    def rows(self, keys):
        return " UNION ALL ".join(f"SELECT {self.row(key)}" for key in keys)

    def new_keys(self):
        self.count += 6
        return range(self.count - 6, self.count)

    def some(self):
        return f"id % {self.random.randint(2, 4)} = {self.random.randint(0, 1)}"

    def insert(self):
        return f"INSERT INTO $t {self.rows(self.new_keys())}"

    def update(self):
        name = self.random.choice(list(self.columns))
        return f"UPDATE $t SET {name} = {self.value(name)} WHERE {self.some()}"

    def delete(self):
        return f"DELETE FROM $t WHERE {self.some()}"

    def move_keys(self):
        return f"UPDATE $t SET id = -1 - id WHERE {self.some()} AND id NOT IN (SELECT -1 - id FROM $t)"

    def delete_and_insert_again(self):
        key = self.random.randrange(self.count)
        return f"DELETE FROM $t WHERE id = {key}; INSERT INTO $t {self.rows([key])}"

    def merge(self):
        rows = self.rows(self.random.sample(range(self.count), 4))
        clauses = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        return f"MERGE INTO $t t USING ({rows}) s ON t.id = s.id {clauses}"

    def overwrite(self):
        return f"INSERT OVERWRITE $t SELECT * FROM $t WHERE NOT {self.some()} UNION ALL {self.rows(self.new_keys())}"

    def compact(self):
        return "OPTIMIZE $t"

    def toggle_feed(self):
        self.has_feed = not self.has_feed
        return f"ALTER TABLE $t SET TBLPROPERTIES (delta.enableChangeDataFeed = {self.has_feed})"

    def restore(self):
        return f"RESTORE $t VERSION AS OF {self.random.choice(self.versions)}" if self.versions else self.insert()

    def alter(self):
        # A RESTORE that takes a column away stops a sync.
        self.versions, name, new = [], self.random.choice(list(self.columns)), f"c{self.new_keys()[0]}"
        narrow = [name for name, (kind, _) in self.columns.items() if kind in WIDER]
        if self.is_plain or (choice := self.random.random()) < 0.3:
            self.columns[new] = self.columns[name]
            return f"ALTER TABLE $t ADD COLUMN {new} {self.columns[new][0]}"
        if choice < 0.6 and narrow:
            name = self.random.choice(narrow)
            self.columns[name] = (WIDER[self.columns[name][0]], self.columns[name][1])
            return f"ALTER TABLE $t ALTER COLUMN {name} TYPE {self.columns[name][0]}"
        self.columns = {new if old == name else old: column for old, column in self.columns.items()}
        return f"ALTER TABLE $t RENAME COLUMN {name} TO {new}"

    def by_delta_rs(self):
        table, choice = DeltaTable(self.source.path), self.random.randrange(4)
        if choice == 0:
            table.delete(self.some())
        elif choice == 1:
            table.update({"whole": str(self.random.randrange(9))}, predicate=self.some())
        elif choice == 2:
            table.optimize.compact()
        else:
            keys = list(self.new_keys())
            rows = pa.table({"id": keys, "region": ["r0"] * len(keys)})
            write_deltalake(self.source.path, rows, mode="append", schema_mode="merge")

    def step(self):
        ours = [self.insert, self.update, self.update, self.delete, self.move_keys, self.delete_and_insert_again]
        ours += [self.merge, self.overwrite, self.compact, self.toggle_feed, self.restore, self.alter, self.alter]
        if script := self.random.choice(ours + [self.by_delta_rs] * 6 * self.is_plain)():
            self.source.sql(script)
        self.versions.append(max(int(path.stem) for path in self.source.path.glob("_delta_log/*0*.json")))


@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("SYNC_HISTORIES", 2))))
def test_every_target_equals_the_source_after_every_run(source, in_postgres, in_clickhouse, in_delta, seed):
    history, targets = History(source, seed), [in_postgres, in_clickhouse, in_delta]
    definition = history.random.choice([[], ["--where", "id % 5 <> 0"], ["--select", "*, id * 2 AS doubled"]])
    key = history.random.choice(["id", "region,id"])
    for _ in range(6):
        for target in targets:
            target.sync(*definition, "--split-files", 2, key=key)
            target.assert_equals_source(*definition)
        for _ in range(history.random.randint(1, 4)):
            history.step()
    for target in targets:
        target.verify()
        target.sync(*definition, key=key)
        assert target.counts(*definition, "--resync", key=key) == (0, 0, 0)
        assert target.leftovers() == set()
