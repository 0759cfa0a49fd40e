"""Applying `--changes` to a version gives the next one. RANDOM_TABLES=500 searches further."""

import os
import random

import pytest

from client.incremental.histories import History
from client.incremental.rows import applied, bag, gained_and_lost, read_changes
from client.incremental.tables import live_adds, rewrite
from support.cli import run
from support.random_tables import random_table

SEEDS = range(int(os.environ.get("RANDOM_TABLES", "16")) // 4)
TUNINGS = [[], ["--split-files", 1], ["--split-size", "2KiB"], ["--memory", "64KiB"]]


def check_range(history, feed, since, until, flags):
    changes = read_changes(history.path, "--since-version", since, "--version", until, *flags)
    shown = f"after {since} up to {until} of {history.path}, with {flags}"
    assert all(since < row["_commit_version"] <= until for row in changes), shown
    for version in range(since + 1, until + 1):
        before, after = history.rows[version - 1], history.rows[version]
        commit = [row for row in changes if row["_commit_version"] == version]
        assert applied(before, commit) == after, f"version {version}, {shown}"
        if not feed:
            assert gained_and_lost(commit) == (after - before, before - after), f"copies in {version}, {shown}"
    return changes


@pytest.mark.parametrize("feed", [True, False], ids=["feed", "no feed"])
@pytest.mark.parametrize("seed", SEEDS)
def test_histories_that_deltalake_writes(tmp_path, cluster, seed, feed):
    chance = random.Random(seed)
    history = History(tmp_path / "t", chance, feed, partitioned=seed % 2)
    kinds, checked = set(), -1
    for step, operation in enumerate(history.operations()):
        # The two places take turns at the newest commits and at a longer range.
        here, there = ([], cluster.flags) if (seed + step) % 2 else (cluster.flags, [])
        changes = check_range(history, feed, checked, history.version, [*here, *chance.choice(TUNINGS)])
        kinds |= {row["_change_type"] for row in changes}
        checked = history.version
        if operation in ("merge", "delete") or step == 9:
            since = chance.choice([history.vacuumed, chance.randint(history.vacuumed, history.version)])
            check_range(history, feed, since, history.version, [*there, *chance.choice(TUNINGS)])
    assert kinds == {"insert", "delete", *(["update_preimage", "update_postimage"] if feed else [])}

    # The vacuum may have taken files of the whole history. Then there is no answer, rather than a wrong one.
    whole = run("scan", history.path, "--changes", "--since-version", -1, "--format", "arrow", code=None)
    if whole.code:
        assert (whole.code, "vacuum" in whole.stderr.lower()) == (1, True), whole.stderr
    else:
        assert applied(bag([]), whole.arrow().to_pylist()) == history.rows[history.version]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_type_with_deletion_vectors_and_column_mapping(tmp_path, cluster, seed):
    chance = random.Random(seed)
    sample = random_table(tmp_path / "t", chance)
    table, flags = sample.table, [*chance.choice(TUNINGS), *(cluster.flags if seed % 2 else [])]
    assert applied(bag([]), read_changes(table, "--since-version", -1, *flags)) == bag(sample.rows)

    # One commit copies the table into new files, but for a few rows.
    dropped = {row["id"] for row in chance.sample(sample.rows, len(sample.rows) // 10)}
    partitions = {}
    for row in sample.rows:
        if row["id"] not in dropped:
            partitions.setdefault(repr([row[name] for name in table.partition_by]), []).append(row)
    copies = [table.write(rows, partition=rows[0]) for rows in partitions.values()]
    version = rewrite(table, live_adds(table), copies)
    changes = read_changes(table, "--since-version", version - 1, *flags)
    assert gained_and_lost(changes) == (bag([]), bag(row for row in sample.rows if row["id"] in dropped))
