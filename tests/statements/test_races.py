"""Eight writers race on one table, and some are killed. RACE_SECONDS sets for how long."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from statements.running import NO_RETENTION_CHECK, sql, tuples
from support.cli import start
from support.stores.bucket import flags

SECONDS = float(os.environ.get("RACE_SECONDS", 8))
ACCOUNTS, BALANCE = 40, 1000


class Race:
    def __init__(self, url, options):
        self.url, self.options, self.flags = url, options, flags("--storage-option", options)
        self.name, self.end = f"delta.`{url}`", time.monotonic() + SECONDS
        self.transfers, self.appended, self.replans, self.longest = [], [], 0, 0

    def run(self, script, id, chance):
        """Kills one run in five at some point, and runs it again under the same id until it has succeeded."""
        while True:
            began = time.monotonic()
            with start("sql", script, "--job-id", id, "--format", "ndjson", *self.flags) as client:
                if chance.random() < 0.2:
                    time.sleep(chance.random() * 0.6)
                    continue
                result = client.finish(code=None)
            self.longest = max(self.longest, time.monotonic() - began)
            self.replans += "was planned" in result.stderr
            if result.code == 0:
                return
            assert "another writer" in result.stderr, result.stderr

    def transfer(self, id, chance):
        (a, b), amount = chance.sample(range(ACCOUNTS), 2), chance.randint(1, 50)
        update = f"UPDATE {self.name} SET n = n + if(k = {a}, -{amount}, {amount}) WHERE part = 0 AND k IN ({a}, {b})"
        merge = f"""MERGE INTO {self.name} t USING (VALUES ({a}, -{amount}), ({b}, {amount}) AS v(k, n)) s
                    ON t.part = 0 AND t.k = s.k WHEN MATCHED THEN UPDATE SET n = t.n + s.n"""
        self.run(chance.choice([update, merge]), id, chance)
        self.transfers.append((a, b, amount))

    def delete(self, id, chance):
        self.run(f"DELETE FROM {self.name} WHERE part = 1 AND k % 2 = 1", id, chance)

    def optimize(self, id, chance):
        self.run(f"OPTIMIZE {self.name}", id, chance)

    def append(self, _id, chance):
        first = 2 * chance.getrandbits(60)
        rows = pa.table({"k": [first, first + 1], "n": [0, 0], "part": [1, 1]})
        options = self.options and {**self.options, "allow_http": "true", "aws_region": "us-east-1"}
        try:
            write_deltalake(self.url, rows, mode="append", storage_options=options)
            self.appended.append(first)
        except Exception as error:
            assert "commit" in str(error).lower()
        time.sleep(0.3)

    def keep_doing(self, number, work):
        chance, count = random.Random(number), 0
        while time.monotonic() < self.end:
            count += 1
            work(f"writer-{number}-{count}", chance)


@pytest.mark.parametrize("store", ["local", "s3"])
@pytest.mark.timeout(300 + 4 * SECONDS)
def test_nothing_is_lost_or_doubled(store, tmp_path, request):
    s3 = request.getfixturevalue("s3") if store == "s3" else None
    race = Race(f"{s3.root}/t", s3.options()) if s3 else Race(str(tmp_path / "t"), {})
    accounts = f"SELECT id AS k, {BALANCE}L AS n, 0L AS part FROM range({ACCOUNTS})"
    sql(f"CREATE TABLE {race.name} PARTITIONED BY (part) AS {accounts}", *race.flags)
    vacuumed, checked = [], [-1]

    def check_totals():
        """At every version that has come since the last call."""
        latest = sql(f"DESCRIBE HISTORY {race.name} LIMIT 1", *race.flags)[0]["version"]
        versions = range(checked[-1] + 1, latest + 1)
        totals = [f"SELECT sum(n), count_if(part = 0) FROM {race.name} VERSION AS OF {v}" for v in versions]
        assert not totals or tuples("; ".join(totals), *race.flags) == [(ACCOUNTS * BALANCE, ACCOUNTS)] * len(totals)
        checked.extend(versions)

    def vacuum(_id, _chance):
        # The retention is longer than any statement, so a short race has nothing to delete until its end.
        hours = max(20, 2 * race.longest) / 3600
        # Only this deletes files, and it deletes none that a later version needs within the retention.
        check_totals()
        vacuumed.extend(sql(f"{NO_RETENTION_CHECK}; VACUUM {race.name} RETAIN {hours:f} HOURS", *race.flags))
        time.sleep(1)

    works = [*[race.transfer] * 4, race.delete, race.optimize, race.append, vacuum]
    with ThreadPoolExecutor(len(works)) as pool:
        list(pool.map(race.keep_doing, range(len(works)), works))

    balances = [BALANCE] * ACCOUNTS
    for a, b, amount in race.transfers:
        balances[a] -= amount
        balances[b] += amount
    expected = [*enumerate(balances), *((key, 0) for key in race.appended)]
    assert tuples(f"SELECT k, n FROM {race.name} WHERE part = 0 OR k % 2 = 0", *race.flags) == sorted(
        expected, key=repr
    )
    check_totals()
    if SECONDS >= 90:
        assert sum(row["num_deleted_files"] for row in vacuumed) > 0
    assert race.replans > 0
    print(f"{checked[-1]} commits, {len(race.transfers)} transfers, {race.replans} planned again, vacuumed:")
    print(sum(row["num_deleted_files"] for row in vacuumed))
