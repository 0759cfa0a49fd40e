"""The distinct counts that ANALYZE TABLE stores, as `describe` shows them."""

import shutil
from pathlib import Path

import pytest

from statements.running import sql
from support.cli import run

ROWS = "SELECT id AS k, named_struct('tag', string(id % 5), 'all', array(id)) AS s, nullif(id % 3, 0) AS p FROM range"


def distinct(path, *flags):
    statistics = run("describe", path, "--json", *flags).json()["statistics"]
    return statistics.get("analyzed_version"), {one["name"]: one.get("distinct") for one in statistics["columns"]}


def analyze(path, *flags):
    """The number of files that it has read."""
    return sql(f"ANALYZE TABLE delta.`{path}` COMPUTE STATISTICS", *flags)[0]["num_counted_files"]


def test_new_rows_are_merged_in_and_deleted_ones_are_forgotten(tmp_path, engine):
    table, mapping = f"delta.`{tmp_path}`", "TBLPROPERTIES (delta.columnMapping.mode = 'name')"
    sql(f"CREATE TABLE {table} PARTITIONED BY (p) {mapping} AS {ROWS}(30000)")
    assert analyze(tmp_path, *engine) == 3
    assert distinct(tmp_path) == (0, {"k": pytest.approx(30000, rel=0.05), "s.tag": 5, "s.all": None, "p": 2})

    sql(f"INSERT INTO {table} {ROWS}(0, 90000, 3); ALTER TABLE {table} RENAME COLUMN k TO id")
    assert analyze(tmp_path, *engine) == 1
    assert distinct(tmp_path)[1]["id"] == pytest.approx(50000, rel=0.05)
    assert distinct(tmp_path, "--version", 0)[0] is None

    sql(f"DELETE FROM {table} WHERE id >= 4; ANALYZE TABLE {table} COMPUTE STATISTICS FOR ALL COLUMNS", *engine)
    assert distinct(tmp_path) == (3, {"id": 4, "s.tag": 4, "s.all": None, "p": 2})
    assert "distinct" in run("describe", tmp_path).text


def test_counts_that_are_damaged_or_of_another_table_count_as_none(tmp_path):
    paths, stored = [tmp_path / "a", tmp_path / "b"], "_deltasplit/_distinct-counts.json"
    for path in paths:
        sql(f"CREATE TABLE delta.`{path}` AS {ROWS}(3)")
        analyze(path)
    shutil.copy(paths[0] / stored, paths[1] / stored)
    (paths[0] / stored).write_text("{")
    for path in paths:
        assert distinct(path)[0] is None
        assert analyze(path) == 1


def test_stored_counts_of_format_1_are_merged_with_new_ones(tmp_path):
    path = shutil.copytree(Path(__file__).parents[1] / "samples/distinct-counts-1", tmp_path / "t")
    sql(f"INSERT INTO delta.`{path}` VALUES (2, 'b'), (9, 'a')")
    assert analyze(path) == 1
    assert distinct(path) == (1, {"k": 4, "s": 2})
