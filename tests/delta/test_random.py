"""Random tables, filters and splits give the rows of a naive model. RANDOM_TABLES=500 searches further."""

import json
import os
import random
import shlex
from datetime import datetime
from decimal import Decimal

import pytest

from support.cli import run, scan
from support.random_filters import RandomFilters, lookup
from support.random_tables import random_table

TABLES = int(os.environ.get("RANDOM_TABLES", "16"))
QUERIES_PER_TABLE = 20


def comparable(value):
    """A form in which NaN equals itself and -0.0 differs from 0.0."""
    if isinstance(value, dict):
        return {name: comparable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    return repr(value) if isinstance(value, float | Decimal) else value


def random_filter(chance, sample):
    """Flags, and the rows that pass them."""
    filters = RandomFilters(chance, sample.leaves)
    flags, rows = [], sample.rows
    for flag in chance.choice([["--where"]] * 6 + [["--filter"]] * 2 + [["--where", "--filter"]]):
        depth = chance.choice([0, 0, 1, 1, 2, 3])
        term = filters.sql(depth) if flag == "--where" else filters.druid(depth)
        flags.append(f"{flag}={term.source if flag == '--where' else json.dumps(term.source)}")
        rows = [row for row in rows if term.value(row) is True]
    return flags, rows


def random_tuning(chance):
    choices = {"--split-size": ["4KiB", "20KB", "1GiB"], "--split-files": [1, 2, 100]}
    return [f"{flag}={chance.choice(values)}" for flag, values in choices.items() if chance.random() < 0.6]


def check_query(chance, sample, flags, expected):
    table = sample.table
    shown = shlex.join(["scan", str(table), *flags])
    shape = chance.choice(["rows"] * 5 + ["count", "count", "limit", "shards"])
    if shape == "count":
        assert int(run("scan", table, *flags, "--count").text) == len(expected), f"{shown} --count"
        return

    names = table.schema.names
    if chance.random() < 0.7:
        names = ["id", *chance.sample(sorted({*names, *sample.leaves} - {"id"}), chance.randint(0, 4))]
        chance.shuffle(names)
        flags = [*flags, "--columns", ",".join(names)]
    if shape == "shards":
        shards = chance.randint(2, 3)
        runs = [["--version", table.version, "--shard", f"{shard}/{shards}"] for shard in range(shards)]
    else:
        limit = chance.choice([0, 1, 7, 100])
        runs = [["--limit", limit] if shape == "limit" else []]
    shown = f"{shown}, columns {','.join(names)}, with {runs}"

    results = [scan(table, *flags, *extra) for extra in runs]
    assert all(result.column_names == names for result in results), shown
    got = [comparable(row) for result in results for row in result.to_pylist()]
    got_ids = sorted(row["id"] for row in got)
    wanted = {row["id"]: comparable({name: lookup(row, name) for name in names}) for row in expected}
    if shape == "limit":
        assert len(got) == len(set(got_ids)) == min(limit, len(wanted)), shown
    else:
        assert got_ids == sorted(wanted), shown
    for row in got:
        assert row == wanted.get(row["id"]), shown


@pytest.mark.parametrize("seed", range(TABLES))
def test_scans_agree_with_the_model(tmp_path, cluster, seed):
    chance = random.Random(seed)
    sample = random_table(tmp_path / "table", chance)
    check_query(chance, sample, random_tuning(chance), sample.rows)
    for _ in range(QUERIES_PER_TABLE):
        flags, expected = random_filter(chance, sample)
        place = cluster.flags if chance.random() < 0.3 else []
        check_query(chance, sample, [*flags, *random_tuning(chance), *place], expected)


def test_the_random_filters_prune_files_and_keep_rows(tmp_path):
    """Agreement would prove little if nothing were ever pruned, or if every filter passed all rows or none."""
    telling = {"partition": 0, "statistics": 0}
    for seed in range(10):
        chance = random.Random(seed)
        sample = random_table(tmp_path / str(seed), chance)
        files = run("files", sample.table, "--json").json()
        assert len(files) == sample.live_files
        # Any filter prunes these.
        empty_files = sum(file["rows"] == 0 for file in files)
        for _ in range(15):
            flags, expected = random_filter(chance, sample)
            if 0 < len(expected) < len(sample.rows):
                explained = run("explain", sample.table, *flags, "--json").json()
                telling["partition"] += explained["pruned_by_partition"]["files"] > 0
                telling["statistics"] += explained["pruned_by_statistics"]["files"] > empty_files
    assert min(telling.values()) >= 3, telling
