"""`--select`, any condition in `--where`, and `--order-by`."""

import hashlib
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import deltasplit
from support.cli import BINARY, ids, run, scan
from support.delta import Table
from support.folders import folder_rows

SCHEMA = {"id": pa.int64(), "email": pa.string(), "ts": pa.timestamp("us", "UTC")}
SELECT = ["--select", "id, md5(email) AS hashed"]
WHERE = ["--where", "id % 2 = 0 AND year(ts) >= 2024"]
EXPECTED = [{"id": id, "hashed": hashlib.md5(f"{id}@example.com".encode()).hexdigest()} for id in range(10, 30, 2)]


@pytest.fixture
def table(tmp_path):
    """A commit of ten rows for each of the years 2023 to 2025."""
    table = Table(tmp_path / "table", SCHEMA)
    for start, year in zip((0, 10, 20), (2023, 2024, 2025), strict=True):
        numbers = range(start, start + 10)
        times = [datetime(year, 12, 22 + id % 10, 23, tzinfo=UTC) for id in numbers]
        table.append({"id": list(numbers), "email": [f"{id}@example.com" for id in numbers], "ts": times})
    return table


def by_id(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["id"])


def test_every_output(engine, table, tmp_path):
    read = [*SELECT, *WHERE, "--split-files", 1, *engine]
    assert by_id(scan(table.path, *read)) == EXPECTED
    run("scan", table.path, *read, "--output", f"{tmp_path}/folder/")
    run("scan", table.path, *read, "--output", tmp_path / "copy", "--format", "delta")
    assert by_id(folder_rows(tmp_path / "folder")) == by_id(scan(tmp_path / "copy")) == EXPECTED
    assert run("scan", table.path, *WHERE, "--count", *engine).text.strip() == "10"


def test_a_plan_carries_the_computation(table):
    splits = run("plan", table.path, *SELECT, *WHERE, "--split-files", 1).stdout
    assert len(splits.splitlines()) == 2
    assert by_id(run("read-split", "-", "--format", "arrow", stdin=splits).arrow()) == EXPECTED


def test_incremental_reads(engine, table, tmp_path):
    assert by_id(scan(table.path, *SELECT, *WHERE, "--since-version", 2, *engine)) == EXPECTED[5:]
    changes = scan(table.path, *SELECT, *WHERE, "--since-version", 2, "--changes", *engine)
    assert by_id(changes.select(["id", "hashed"])) == EXPECTED[5:]
    assert set(changes["_change_type"].to_pylist()) == {"insert"}
    for expected in (EXPECTED, []):
        assert by_id(scan(table.path, *SELECT, *WHERE, "--state", tmp_path / "state.json", *engine)) == expected


@pytest.mark.parametrize("is_remote", [False, True])
def test_python_and_flight(cluster, table, is_remote, monkeypatch):
    monkeypatch.setenv("DELTASPLIT_BIN", str(BINARY))
    client = deltasplit.Client(cluster.coordinator.url if is_remote else None)
    found = client.scan(table, select=SELECT[1], where=WHERE[1], order_by="id DESC", split_files=1)
    assert found.to_table().to_pylist() == EXPECTED[::-1]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("year(ts) = 2025", range(20, 30)),
        ("CAST(ts AS DATE) = '2024-12-31'", [19]),
        ('length(email) = 13 AND YEAR("ts") < 2024', range(10)),
    ],
)
def test_what_can_prune_still_does(table, condition, expected):
    assert ids(table.path, "--where", condition) == list(expected)
    assert run("explain", table.path, "--where", condition, "--json").json()["kept"]["files"] == 1


def test_double_quotes_stay_names_and_backslashes_stay_themselves(table):
    found = scan(table.path, "--select", "upper(\"email\") AS a, 'it''s\\n' AS b", "--where", 'abs("id") = 3')
    assert found.to_pylist() == [{"a": "3@EXAMPLE.COM", "b": "it's\\n"}]
    assert scan(table.path, "--select", "* EXCEPT (email)").column_names == ["id", "ts"]


def test_order(engine, table, tmp_path):
    order = ["--order-by", "day(ts) DESC, id", "--columns", "id", "--split-files", 1, *engine]
    expected = sorted(range(30), key=lambda id: (-(id % 10), id))
    assert scan(table.path, *order)["id"].to_pylist() == expected
    assert scan(table.path, *order, "--limit", 4)["id"].to_pylist() == expected[:4]
    run("scan", table.path, *order, "--output", f"{tmp_path}/out/")
    files = [pq.read_table(path)["id"].to_pylist() for path in (tmp_path / "out").glob("*.parquet")]
    assert sorted(files) == [list(range(start + 9, start - 1, -1)) for start in (0, 10, 20)]


def test_a_row_that_cannot_be_computed_fails_the_export_whole(engine, table, tmp_path):
    result = run("scan", table.path, "--select", "1 / (id - 25)", "--output", f"{tmp_path}/out/", *engine, code=1)
    assert "division by zero" in result.stderr
    assert not list((tmp_path / "out").glob("*.parquet"))


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--select", "sum(id)"], "deltasplit sql"),
        (["--where", "id IN (SELECT 1)"], "deltasplit sql"),
        (["--where", "rand() < 0.5"], "deltasplit sql"),
        (["--select", "uper(email)"], "did you mean upper?"),
        (["--order-by", "emial"], "did you mean email?"),
        (["--select", "id", "--columns", "id"], "--columns"),
    ],
)
def test_refusals(table, flags, remedy):
    assert remedy in run("scan", table.path, *flags, code=2).stderr


def test_a_split_with_a_computation_has_a_version_that_the_first_release_refuses(table):
    assert json.loads(run("plan", table.path, *SELECT).stdout)["state"]["format_version"] == 2
