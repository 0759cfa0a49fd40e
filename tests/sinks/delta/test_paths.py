"""Partition folders have names that every engine spells alike, so that each can remove what we add."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import unquote

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from sinks.delta.readers import delta_rs
from sinks.delta.spelling import SAFE_PATH, assert_safe, escaped
from sinks.delta.tables import (
    APPEND,
    OVERWRITE,
    actions,
    assert_no_stray_files,
    assert_reads_back,
    assert_rows,
    live_adds,
    write,
)
from support.cli import ids, run, scan
from support.folders import visible_files
from support.stores.bucket import flags

BY_TEAM = ("--partition-by", "team")
AWKWARD = ["R&D", "C++", "Smith, J", "app (beta)", "US$", "x@y.com", "~a!;", "São Paulo", "東京", "🙂", "a|b<c>`"]
# The last four differ only by how often they have been escaped.
TEAMS = ["plain", "A.b_c-9", *AWKWARD, "a/b", "k=v", "50%", "..", " ", "a\tb", "&", "%26", "%2526", "%"]
# Some differ only at their ends, and the cut falls at each place in an escape.
LONG = [*("東" * 80 + end for end in "ab"), *("x" * n + "é" * 100 for n in range(6)), "y" * 251, "y" * 252, "&" * 999]


def teams(values, first=0):
    return pa.table({"id": range(first, first + len(values)), "team": pa.array(values, pa.string())})


def folders(table):
    """The folder of each value of the one partition column."""
    return {next(iter(add["partitionValues"].values())): unquote(add["path"]).split("/")[0] for add in live_adds(table)}


def assert_all_safe(table):
    assert_safe(table, live_adds(table))
    names = {part for path in visible_files(table) for part in path.split("/")}
    assert [name for name in names if not re.fullmatch(r"([A-Za-z0-9._=-]|%[0-9A-F]{2})+", name)] == []
    assert max(map(len, names)) <= 255


def test_other_bytes_are_escaped_in_the_folder_and_only_percent_in_the_log(source, out, engine):
    rows = teams([*TEAMS, None])
    write(source(rows), out, *BY_TEAM, *engine)

    expected = {team: f"team={escaped(team)}" for team in TEAMS} | {None: "team=__HIVE_DEFAULT_PARTITION__"}
    assert folders(out) == expected
    assert (expected["R&D"], expected["São Paulo"]) == ("team=R%26D", "team=S%C3%A3o%20Paulo")
    assert_all_safe(out)
    assert_reads_back(out, rows)
    assert_no_stray_files(out)


def test_every_ascii_character(source, out):
    rows = teams([f"a{chr(code)}z" for code in range(1, 128)])
    write(source(rows), out, *BY_TEAM)
    assert folders(out) == {team: f"team={escaped(team)}" for team in rows["team"].to_pylist()}
    assert_all_safe(out)
    assert_reads_back(out, rows)


def test_column_names_are_escaped_at_every_level(source, out):
    rows = pa.table({"id": [1, 2], "r&d": ["a+b", "c"], "größe": ["ü", "d"]})
    write(source(rows), out, "--partition-by", "r&d,größe")
    found = {path.rpartition("/")[0] for path in visible_files(out)}
    assert found == {"r%26d=a%2Bb/gr%C3%B6%C3%9Fe=%C3%BC", "r%26d=c/gr%C3%B6%C3%9Fe=d"}
    assert_all_safe(out)
    assert_reads_back(out, rows)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(pa.array([datetime(2025, 5, 1, 12, 30, 1, 5, UTC)]), id="timestamp"),
        pytest.param(pa.array([datetime(2025, 5, 1, 12, 30)]), id="timestamp_ntz"),
        pytest.param(pa.array([date(2025, 5, 1)]), id="date"),
        pytest.param(pa.array([1e300, -1.5e-300]), id="double"),
        pytest.param(pa.array([Decimal("1.50")]), id="decimal"),
    ],
)
def test_values_that_are_not_text(source, out, values):
    rows = pa.table({"id": range(len(values)), "p": values})
    write(source(rows), out, "--partition-by", "p")
    assert_all_safe(out)
    assert_reads_back(out, rows)


def test_long_names_are_shortened_and_stay_apart(source, out, engine):
    fitting = "y" * 250
    rows = teams([*LONG, fitting])
    write(source(rows), out, *BY_TEAM, *engine)
    first = folders(out)
    assert len(set(first.values())) == len(first) == rows.num_rows
    assert first[fitting] == f"team={fitting}"
    assert all(folder.startswith(f"team={escaped(team)[:50]}") for team, folder in first.items())

    write(source(rows), out, *APPEND)
    assert folders(out) == first
    assert_all_safe(out)
    assert_reads_back(out, pa.concat_tables([rows, rows]))
    assert ids(out, "--where", f"team = '{LONG[1]}'") == [1, 1]


def test_a_long_column_name_is_shortened_too(source, out):
    name = "列" * 40
    rows = pa.table({"id": [1, 2, 3], name: ["a", "b", None]})
    write(source(rows), out, "--partition-by", name)
    assert len(set(folders(out).values())) == 3
    assert_all_safe(out)
    assert_reads_back(out, rows)


@pytest.fixture
def twice(source, out):
    """Writes two files for each team, and gives the rows."""
    halves = [teams(TEAMS), teams(TEAMS, first=100)]
    for rows in halves:
        write(source(rows), out, *BY_TEAM, *APPEND)
    return pa.concat_tables(halves)


def assert_both_read(table, expected):
    # It fails unless each remove is spelt as its add.
    live_adds(table)
    assert_rows(delta_rs(table), expected)
    assert_rows(scan(table), expected)


def test_delta_rs_deletes_whole_partitions(out, twice):
    DeltaTable(out).delete("team <> 'plain'")
    assert_both_read(out, pa.table({"id": [0, 100], "team": ["plain"] * 2}))


def test_delta_rs_deletes_rows(out, twice):
    DeltaTable(out).delete("id < 100")
    assert_both_read(out, teams(TEAMS, first=100))


def test_delta_rs_overwrites(out, twice):
    write_deltalake(out, teams(["new"]), mode="overwrite", partition_by="team")
    assert_both_read(out, teams(["new"]))


def test_delta_rs_compacts(out, twice):
    assert DeltaTable(out).optimize.compact()["numFilesRemoved"] == twice.num_rows
    assert_both_read(out, twice)


def test_delta_rs_vacuums_the_dead_files_and_no_others(source, out, twice):
    rows = teams([*TEAMS, *LONG], first=200)
    write(source(rows), out, *OVERWRITE)
    DeltaTable(out).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)
    assert visible_files(out) == sorted(unquote(add["path"]) for add in live_adds(out))
    assert_both_read(out, rows)


def test_delta_rs_deletes_from_shortened_folders(source, out):
    write(source(teams(LONG)), out, *BY_TEAM)
    DeltaTable(out).delete(f"team <> '{LONG[0]}'")
    assert_both_read(out, teams(LONG[:1]))


def test_replacing_a_partition_that_delta_rs_wrote(source, out):
    write_deltalake(out, teams(["R&D", "São Paulo", "C++"]), partition_by="team")
    write(source(teams(["R&D", "São Paulo"], first=10)), out, "--replace-where", "team <> 'C++'")
    assert_safe(out, actions(out, "add"))
    assert_both_read(out, pa.table({"id": [10, 11, 2], "team": ["R&D", "São Paulo", "C++"]}))


def test_other_readers_find_the_values(source, out, clickhouse):
    rows = teams(AWKWARD)
    write(source(rows), out, *BY_TEAM)
    assert_rows(clickhouse.read(out), rows)
    assert_rows(pl.read_delta(str(out)).to_arrow(), rows)
    # DuckDB's own Delta reader would have to be downloaded, so here it goes by the folders' names alone.
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        found = database.read_parquet(f"{out}/team=*/*.parquet", hive_partitioning=True)
        assert sorted(found.select("id, team").fetchall()) == list(enumerate(AWKWARD))


def test_keys_in_s3(source, s3):
    url, access = f"{s3.root}/out", s3.options() | {"aws_allow_http": "true"}
    write(source(teams(TEAMS)), url, *BY_TEAM, *flags("--output-option", s3.options()))
    keys = s3.files("out", skip="_")
    assert {key.split("/")[0] for key in keys} == {f"team={escaped(team)}" for team in TEAMS}
    assert all(SAFE_PATH.fullmatch(key.replace("%", "%25")) for key in keys)
    assert_rows(delta_rs(url, options=access), teams(TEAMS))

    DeltaTable(url, storage_options=access).delete("team <> 'plain'")
    assert_rows(delta_rs(url, options=access), teams(["plain"]))
    assert ids(url, *flags("--storage-option", s3.options())) == [0]


def test_a_plain_folder_keeps_hives_spelling(source, out, engine):
    run("scan", source(teams(["R&D", "São Paulo", "a+b", "a/b", "50%"])), "--output", f"{out}/", *BY_TEAM, *engine)
    found = {path.split("/")[0] for path in visible_files(out)}
    assert found == {"team=R&D", "team=São Paulo", "team=a+b", "team=a%2Fb", "team=50%25"}
