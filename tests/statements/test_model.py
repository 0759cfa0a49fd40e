"""Random histories of statements on tables with random features, beside a dictionary that says what they should hold.

STATEMENT_HISTORIES sets how many histories are run.
"""

import json
import os
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from statements.running import NO_RETENTION_CHECK, sql, tuples
from support.cli import run
from support.stores.bucket import independent_read

STEPS = 12
GROUPS = ["a", "b c", "d=e/%", None]
PROPERTIES = {
    "vectors": "delta.enableDeletionVectors = true",
    "feed": "delta.enableChangeDataFeed = true",
    "mapping": "delta.columnMapping.mode = 'name'",
    "row ids": "delta.enableRowTracking = true",
    "timestamps": "delta.enableInCommitTimestamps = true",
    "checkpoints": "delta.checkpointInterval = 3",
}


def literal(value):
    return "NULL" if value is None else repr(value)


def values(rows):
    return ", ".join(f"({key}, {literal(group)}, {literal(value)})" for key, (group, value) in rows.items())


class History:
    """`rows` has each row's group and value by its key."""

    def __init__(self, path, seed):
        self.path, self.name, self.random = path, f"delta.`{path}`", random.Random(seed)
        self.features = {name for name in PROPERTIES if self.random.random() < 0.4}
        self.rows, self.versions, self.next_key, self.ids = {}, {0: {}}, 0, {}
        layout = self.random.choice(["", "PARTITIONED BY (g)", "PARTITIONED BY (g)", "CLUSTER BY (v, k)"])
        self.is_plain = self.features <= {"feed", "checkpoints"} and "CLUSTER" not in layout
        self.can_order = "CLUSTER" not in layout
        properties = ", ".join(["owner = 'test'", *(PROPERTIES[name] for name in sorted(self.features))])
        sql(f"CREATE TABLE {self.name} (k BIGINT NOT NULL, g STRING, v BIGINT) {layout} TBLPROPERTIES ({properties})")

    def some_rows(self, old=0):
        keys = self.random.sample(sorted(self.rows), min(old, len(self.rows)))
        keys += range(self.next_key, self.next_key + self.random.randint(1, 9))
        self.next_key = keys[-1] + 1
        return {key: (self.random.choice(GROUPS), self.random.choice([None, *range(20)])) for key in keys}

    def condition(self):
        """In SQL, and as a test of a key, a group and a value."""
        bound, group = self.random.randint(2, 15), self.random.choice(GROUPS[:-1])
        return self.random.choice(
            [
                (f"v < {bound}", lambda _k, _g, v: v is not None and v < bound),
                (f"k % {bound} = 1", lambda k, _g, _v: k % bound == 1),
                (f"g = '{group}'", lambda _k, g, _v: g == group),
                (f"g IS NULL OR v = {bound}", lambda _k, g, v: g is None or v == bound),
                (f"k IN (SELECT id * 2 FROM range({bound}))", lambda k, _g, _v: k % 2 == 0 and k < 2 * bound),
            ]
        )

    def hit(self, test):
        return [key for key, row in self.rows.items() if test(key, *row)]

    def insert(self):
        rows = self.some_rows()
        self.rows |= rows
        if self.is_plain and self.random.random() < 0.5:
            schema = pa.schema([pa.field("k", pa.int64(), False), ("g", pa.string()), ("v", pa.int64())])
            listed = [{"k": key, "g": group, "v": value} for key, (group, value) in rows.items()]
            write_deltalake(self.path, pa.Table.from_pylist(listed, schema), mode="append")
        else:
            sql(f"INSERT INTO {self.name} VALUES {values(rows)}")

    def delete(self):
        text, test = self.condition()
        keys = self.hit(test)
        if self.is_plain and "SELECT" not in text and self.random.random() < 0.5:
            DeltaTable(self.path).delete(text)
        else:
            assert sql(f"DELETE FROM {self.name} WHERE {text}") == [{"num_affected_rows": len(keys)}]
        self.rows = {key: row for key, row in self.rows.items() if key not in keys}

    def update(self):
        (text, test), group = self.condition(), self.random.choice(GROUPS)
        keys = self.hit(test)
        done = sql(f"UPDATE {self.name} SET v = k + 1, g = {literal(group)} WHERE {text}")
        assert done == [{"num_affected_rows": len(keys)}]
        self.rows |= {key: (group, key + 1) for key in keys}

    def merge(self):
        source, prunes = self.some_rows(old=6), self.random.random() < 0.3
        sql(f"""
            MERGE INTO {self.name} t USING (VALUES {values(source)} AS s(k, g, v)) s ON t.k = s.k
            WHEN MATCHED AND s.v IS NULL THEN DELETE WHEN MATCHED AND s.v > 4 THEN UPDATE SET *
            WHEN NOT MATCHED THEN INSERT * {"WHEN NOT MATCHED BY SOURCE AND t.k % 3 = 0 THEN DELETE" * prunes}
        """)
        kept = {key: row for key, row in self.rows.items() if key in source or not prunes or key % 3}
        for key, (group, value) in source.items():
            if key in self.rows and value is None:
                del kept[key]
            elif key not in self.rows or value > 4:
                kept[key] = (group, value)
        self.rows = kept

    def replace(self):
        bound = self.next_key - self.random.randint(0, 12)
        rows = self.some_rows()
        sql(f"INSERT INTO {self.name} REPLACE WHERE k >= {bound} VALUES {values(rows)}")
        self.rows = {key: row for key, row in self.rows.items() if key < bound} | rows

    def rearrange(self):
        forms = ["OPTIMIZE {}", "REORG TABLE {} APPLY (PURGE)", *["OPTIMIZE {} ZORDER BY (k, v)"] * self.can_order]
        sql(self.random.choice(forms).format(self.name))

    def restore(self):
        version = self.random.choice(sorted(self.versions))
        sql(f"RESTORE {self.name} VERSION AS OF {version}")
        self.rows = dict(self.versions[version])

    def expected(self, rows):
        return sorted(((key, *row) for key, row in rows.items()), key=repr)

    def check(self):
        self.versions[run("describe", self.path, "--json").json()["version"]] = dict(self.rows)
        assert tuples(f"SELECT * FROM {self.name}") == self.expected(self.rows)
        other = independent_read(self.path).select(["k", "g", "v"]).to_pylist()
        assert sorted((tuple(row.values()) for row in other), key=repr) == self.expected(self.rows)
        if "row ids" in self.features and "mapping" not in self.features:
            ids = self.row_ids()
            assert len(set(ids.values())) == len(self.rows)
            assert all(self.ids.setdefault(key, id) == id for key, id in ids.items())

    def row_ids(self):
        """By each live row's key, worked out from the log and the files as Delta's protocol says."""
        adds, column = {}, None
        for commit in sorted(self.path.glob("_delta_log/*.json")):
            for action in map(json.loads, commit.read_text().splitlines()):
                adds.pop(action.get("remove", {}).get("path"), None)
                adds |= {add["path"]: add for add in [action.get("add")] if add}
                settings = action.get("metaData", {}).get("configuration", {})
                column = settings.get("delta.rowTracking.materializedRowIdColumnName", column)
        ids = {}
        for add in adds.values():
            stored = pq.ParquetFile(self.path / add["path"].replace("%25", "%")).read().to_pylist()
            for position, row in enumerate(stored):
                # A row that a vector hides has the id of its new version, or has gone.
                if row["k"] in self.rows:
                    ids[row["k"]] = add["baseRowId"] + position if row.get(column) is None else row[column]
        return ids

    def replayed(self):
        counts = Counter()
        for *row, change in tuples(f"SELECT k, g, v, _change_type FROM table_changes('{self.path}', 0)"):
            counts[tuple(row)] += 1 if change in ("insert", "update_postimage") else -1
        assert set(counts.values()) <= {0, 1}
        return sorted(counts.elements(), key=repr)


@pytest.mark.parametrize("seed", range(int(os.environ.get("STATEMENT_HISTORIES", 4))))
def test_a_history(tmp_path, seed):
    history = History(tmp_path / "t", seed)
    steps = [history.insert, history.delete, history.update, history.merge, history.replace, history.rearrange]
    for step in [history.insert, history.insert, *history.random.choices([*steps, *steps, history.restore], k=STEPS)]:
        step()
        history.check()
    if "feed" in history.features:
        assert history.replayed() == history.expected(history.rows)

    # Old files that are still within the retention of their removal must stay.
    for file in history.path.rglob("*"):
        if file.is_file() and "_delta_log" not in file.parts:
            os.utime(file, (0, 0))
    sql(f"VACUUM {history.name}")
    for version in history.random.sample(sorted(history.versions), 3):
        assert tuples(f"SELECT * FROM {history.name} VERSION AS OF {version}") == history.expected(
            history.versions[version]
        )
    sql(f"{NO_RETENTION_CHECK}; VACUUM {history.name} RETAIN 0 HOURS")
    assert tuples(f"SELECT * FROM {history.name}") == history.expected(history.rows)
    assert len(list(history.path.rglob("*.parquet"))) - len(list(history.path.glob("_delta_log/**/*.parquet"))) == len(
        run("files", history.path, "--json").json()
    )
