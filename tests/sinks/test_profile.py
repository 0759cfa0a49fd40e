"""`profile`, against the same figures worked out in Python."""

import json
import math
import random
from bisect import bisect_left, bisect_right
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest

from support.cli import ROOT, run, start
from support.delta import Table, numbered_table
from support.fleet import ROWS, SPLITTING, half_way
from support.random_tables import random_table
from support.terminal import on_terminal
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]

ORDERS = ROOT / "examples/orders"
LARGE_ROWS = 120_000


def profile(table, *flags):
    document = json.loads(run("profile", table, "--json", *flags).text, parse_float=Decimal)
    return document | {"columns": {column["name"]: column for column in document["columns"]}}


def field(row, name):
    """A column, or a struct's field, of a row of NDJSON."""
    if row is None or name in row:
        return row and row[name]
    parent = next(key for key in row if name.startswith(f"{key}."))
    return field(row[parent], name.removeprefix(f"{parent}."))


@pytest.mark.parametrize("seed", range(6))
def test_a_small_table_is_exact_in_every_type(tmp_path, seed):
    made = random_table(tmp_path / "t", random.Random(seed))
    rows = [json.loads(line, parse_float=Decimal) for line in run("scan", made.table).stdout.splitlines()]
    found = profile(made.table, "--split-files", 1)
    assert found["rows"] == len(made.rows)
    assert found["columns"].keys() >= made.leaves.keys()
    for name, column in found["columns"].items():
        values = [value for row in rows if (value := field(row, name)) is not None]
        assert (column["nulls"], column["is_exact"]) == (len(rows) - len(values), True), name
        if name not in made.leaves:
            assert column["distinct"] is column["min"] is None
            continue
        counts = Counter(values)
        assert column["distinct"] == len(counts), name
        assert [common["rows"] for common in column["commonest"]] == [count for _, count in counts.most_common(5)]
        whole = [common for common in column["commonest"] if not str(common["value"]).endswith("…")]
        assert all(counts[common["value"]] == common["rows"] for common in whole), name
        if values and column["type"].startswith(("byte", "short", "int", "long", "dec", "float", "double")):
            ordered = sorted(values, key=lambda value: (value == "NaN", 0 if value == "NaN" else Decimal(value)))
            assert (column["min"], column["max"]) == (ordered[0], ordered[-1]), name
            for quantile in column["quantiles"]:
                assert quantile["value"] == ordered[math.ceil(len(ordered) * quantile["percent"] / 100) - 1], name


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Sorted by `id`, so that a sample that favoured some files or rows would show."""
    chance = random.Random(1)
    rows = pa.table(
        {
            "id": range(LARGE_ROWS),
            "skewed": [chance.lognormvariate(0, 1) for _ in range(LARGE_ROWS)],
            "user": ["guest" if chance.random() < 0.3 else f"u{chance.randrange(30_000)}" for _ in range(LARGE_ROWS)],
            "rare": [id if id % 1000 == 0 else None for id in range(LARGE_ROWS)],
        }
    )
    table = Table(tmp_path_factory.mktemp("profile") / "t", rows.schema)
    table.add(*(table.write(rows[start:end]) for start, end in [(0, 100), (100, 20_000), (20_000, LARGE_ROWS)]))
    table.rows = rows.to_pydict()
    return table


def test_estimates_are_close_and_marked(large):
    columns = profile(large, "--split-files", 1)["columns"]
    assert [column["is_exact"] for column in columns.values()] == [False, False, False, True]
    for name, column in columns.items():
        values = sorted(value for value in large.rows[name] if value is not None)
        assert column["distinct"] == pytest.approx(len(set(values)), rel=0.05)
        assert (str(column["min"]), str(column["max"])) == (str(values[0]), str(values[-1]))
        for quantile in column["quantiles"]:
            ranks = [find(values, float(quantile["value"])) / len(values) for find in (bisect_left, bisect_right)]
            assert ranks[0] - 0.025 < quantile["percent"] / 100 < ranks[1] + 0.025
    assert columns["id"]["commonest"] == []
    assert columns["id"]["histogram"]["rows"] == pytest.approx([LARGE_ROWS / 16] * 16, rel=0.2)
    [guest] = columns["user"]["commonest"]
    assert (guest["value"], guest["rows"]) == ("guest", pytest.approx(large.rows["user"].count("guest"), rel=0.08))


def test_a_cluster_gives_the_same_estimates(large, cluster):
    assert profile(large, "--split-files", 1, *cluster.flags) == profile(large, "--split-files", 1, "--threads", 1)


@pytest.mark.parametrize(
    "flags",
    [
        ["--where", "amount > 100", "--columns", "customer.city,amount"],
        ["--version", 1],
        ["--limit", 3],
        ["--sample", 0.5],
        ["--since-version", 1, "--changes"],
        ["--where", "false"],
    ],
    ids=str,
)
def test_it_takes_the_read_options(engine, flags):
    rows, found = run("scan", ORDERS, "--format", "arrow", *flags).arrow(), profile(ORDERS, *flags, *engine)
    assert found["rows"] == rows.num_rows
    assert found["columns"].keys() >= set(rows.column_names)
    assert ("order_id" in found["columns"]) == ("order_id" in rows.column_names)


@pytest.mark.parametrize("victim", ["worker", "leader"])
def test_no_row_is_counted_twice_or_lost_when_a_server_dies(fleet, gate, victim):
    fleet.up(coordinators=2)
    gate.hold(half_way)
    with start("profile", gate.url, "--json", *SPLITTING, *fleet.flags) as client:
        wait_until(lambda: len(gate.waiting()) == 2, "both workers to be in the middle of a split")
        (fleet.workers if victim == "worker" else fleet.coordinators)[0].kill()
        gate.open()
        found = client.finish().json()
    assert found["rows"] == ROWS
    assert found == run("profile", gate.table, "--json", *SPLITTING).json()


def test_a_terminal_gets_histograms_and_no_control_characters(tmp_path):
    table = Table(tmp_path / "t", {"n": pa.int64(), "note": pa.string()})
    table.append({"n": [1, 1, 1, 1, 2, 4], "note": ["\x1b[2J"] * 6})
    with on_terminal("profile", table, "--quiet") as terminal:
        terminal.wait()
    assert "█▂ ▂" in "\n".join(terminal.lines)
    assert "\x1b[2J" not in str(terminal.raw)
    plain = run("profile", table).text
    assert plain.startswith("6 rows at version 1\n")
    assert "1 (4)" in plain
    assert "█" not in plain


def test_a_failure_is_reported_too(tmp_path):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=1)
    table.file_path(table.adds[0]).unlink()
    assert run("profile", table, "--report", tmp_path / "report.json", code=1).stdout == b""
    assert json.loads((tmp_path / "report.json").read_text())["error_kind"] == "table"


def test_refusals(cluster, tmp_path):
    assert "--count" in run("profile", ORDERS, "--count", code=2).stderr
    assert "amount" in run("profile", ORDERS, "--columns", "amuont", code=2).stderr
    named = ["profile", ORDERS, "--job-id", tmp_path.name, *cluster.flags]
    run(*named, "--report", tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["rows"] == profile(ORDERS)["rows"]
    assert "choose a new --job-id" in run(*named, code=2).stderr
