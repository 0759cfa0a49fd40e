"""Snapshots, projections, paths and schemas that change."""

import shutil
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from support.cli import ROOT, ids, run, scan
from support.delta import Table, numbered_table


def rows(table, *flags):
    return sorted(scan(table, *flags).to_pylist(), key=lambda row: row["id"])


@pytest.fixture(scope="module")
def evolving(tmp_path_factory):
    table = Table(tmp_path_factory.mktemp("evolving") / "t", {"id": pa.int64()})
    [first] = table.append([{"id": 1}])
    table.append([{"id": 2}])
    table.remove(first)
    return table


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], [2]),
        (["--version", 0], []),
        (["--version", 2], [1, 2]),
        (["--timestamp", "2024-01-01T00:02:00Z"], [1, 2]),
        (["--timestamp", "2024-01-01 00:01:59.999"], [1]),
        (["--timestamp", "2024-01-01T02:01:30+02:00"], [1]),
        (["--timestamp", "2024-01-01"], []),
    ],
    ids=str,
)
def test_time_travel(evolving, engine, flags, expected):
    assert ids(evolving, *flags, *engine, env={"TZ": "Asia/Tokyo"}) == expected


def test_the_sample_answers_the_first_command_of_the_readme():
    found = run("scan", "examples/orders", "--where", "country = 'NO' AND amount > 100", cwd=ROOT).rows()
    assert len(found) == 12
    assert all(row["country"] == "NO" and row["amount"] > Decimal(100) for row in found)


def test_the_sample_travels_by_the_times_inside_its_commits(tmp_path):
    sample = shutil.copytree(ROOT / "examples/orders", tmp_path / "orders", copy_function=shutil.copyfile)
    assert run("scan", sample, "--count", "--timestamp", "2025-03-03 12:00:00").text == "80\n"


def test_a_table_that_delta_rs_wrote_and_changed(tmp_path, engine):
    for start in (0, 50, 100):
        batch = pa.table({"id": range(start, start + 50), "kind": [f"k {n % 3}/é" for n in range(50)]})
        write_deltalake(tmp_path, batch, mode="append", partition_by=["kind"])
    DeltaTable(tmp_path).create_checkpoint()
    DeltaTable(tmp_path).delete("id % 7 = 0")
    DeltaTable(tmp_path).optimize.compact()
    assert rows(tmp_path, *engine) == [{"id": n, "kind": f"k {n % 50 % 3}/é"} for n in range(150) if n % 7]


@pytest.mark.parametrize("mapping", [None, "name", "id"])
def test_nested_columns_come_out_flat_and_in_the_order_asked(tmp_path, mapping):
    inner = pa.struct({"z": pa.string()})
    table = Table(tmp_path / "t", {"id": pa.int64(), "s": pa.struct({"x": pa.int32(), "y": inner})}, mapping=mapping)
    table.append([{"id": 1, "s": {"x": 10, "y": {"z": "deep"}}}, {"id": 2, "s": None}])
    found = rows(table, "--columns", "s.y.z,ID,s.x,s.y")
    assert list(found[0].items()) == [("s.y.z", "deep"), ("id", 1), ("s.x", 10), ("s.y", {"z": "deep"})]
    assert found[1] == {"s.y.z": None, "id": 2, "s.x": None, "s.y": None}


def test_columns_that_no_file_holds_still_give_every_row(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64(), "day": pa.int32()}, partition_by=["day"])
    table.append({"id": [1, 2, 3], "day": [7, 7, 7]})
    table.alter([*table.schema, ("note", pa.string())])
    assert scan(table, "--columns", "note,day").to_pylist() == [{"note": None, "day": 7}] * 3


def test_a_struct_keeps_its_nullness_when_its_only_field_is_new(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64(), "s": pa.struct({"old": pa.int32()})}, mapping="name")
    table.append([{"id": 1, "s": {"old": 5}}, {"id": 2, "s": None}])
    table.alter({"id": pa.int64(), "s": pa.struct({"new": pa.int32()})})
    assert rows(table) == [{"id": 1, "s": {"new": None}}, {"id": 2, "s": None}]


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_a_renamed_column_keeps_its_data_and_its_old_name_starts_empty(tmp_path, mapping):
    table = Table(tmp_path / "t", {"id": pa.int64(), "a": pa.string()}, mapping=mapping)
    table.append([{"id": 1, "a": "kept"}])
    table.mapping.ids["b",] = table.mapping.ids.pop(("a",))
    table.alter({"id": pa.int64(), "a": pa.string(), "b": pa.string()})
    assert rows(table, "--where", "a IS NULL AND b = 'kept'") == [{"id": 1, "a": None, "b": "kept"}]
    assert rows(table, "--version", 1) == [{"id": 1, "a": "kept"}]


@pytest.mark.parametrize("folder", ["two words", "blåbær 東京", "100%", "a%20b", "a+b#c?d", "[x]=*"])
def test_unusual_characters_in_paths(tmp_path, engine, folder):
    schema = {"id": pa.int64(), "p": pa.string()}
    table = Table(tmp_path / folder, schema, partition_by=["p"], features=["deletionVectors"])
    [usual] = table.append({"id": [1, 2], "p": [folder] * 2})
    [named] = table.append({"id": [3, 4], "p": [folder] * 2}, name=f"{folder}/{folder}.parquet")
    table.delete(usual, [0], "relative")
    table.delete(named, [0], "absolute")
    for location in (table, table.path.as_uri()):
        assert rows(location, *engine) == [{"id": 2, "p": folder}, {"id": 4, "p": folder}]


@pytest.mark.parametrize("spelling", ["t", "t/", "./t", "t/../t", "~/t", "link"])
def test_ways_to_spell_a_path(tmp_path, engine, spelling):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=2)
    (tmp_path / "link").symlink_to(table.path)
    assert ids(spelling, *engine, cwd=tmp_path, env={"HOME": tmp_path}) == [0, 1]


def test_a_shallow_clone_reads_files_outside_its_folder(tmp_path, engine):
    source = numbered_table(tmp_path / "the source", files=2, rows_per_file=2)
    clone = Table(tmp_path / "clone", source.schema)
    clone.add(*(add | {"path": source.file_path(add).as_uri()} for add in source.adds))
    assert ids(clone, *engine) == [0, 1, 2, 3]
