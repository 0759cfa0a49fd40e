"""What a scan has no need of is never read: each test first destroys it."""

import pyarrow as pa
import pytest

from support.cli import ids, run, scan
from support.damage import damage_chunk, damage_text
from support.delta import Table, numbered_table


@pytest.fixture
def by_colour(tmp_path):
    """Four files of ten rows whose data is gone, apart from the green one's."""
    schema = {"id": pa.int64(), "colour": pa.string()}
    table = Table(tmp_path / "t", schema, partition_by=["colour"], features=["deletionVectors"])
    adds = table.append([{"id": n, "colour": ["red", "green", "blue", None][n // 10]} for n in range(40)])
    table.delete(adds[0], [1, 2, 3])
    for add in adds:
        if add["partitionValues"] != {"colour": "green"}:
            table.file_path(add).unlink()
    return table


@pytest.mark.parametrize(
    "flags",
    [
        ["--where", "colour = 'green'"],
        ["--where", "colour NOT IN ('red', 'blue')"],
        ["--where", "colour LIKE 'gr%'"],
        ["--where", "id BETWEEN 10 AND 19"],
        ["--where", "NOT (id < 10 OR id > 19)"],
        ["--where", "colour = 'green' OR id > 1000"],
        ["--filter", '{"type": "=", "column": "colour", "value": "green"}'],
    ],
    ids=lambda flags: flags[1],
)
def test_files_are_pruned(by_colour, flags):
    assert ids(by_colour, *flags) == list(range(10, 20))


@pytest.mark.parametrize(
    ("condition", "count"), [("true", 37), ("colour = 'red'", 7), ("colour IS NULL", 10), ("id >= 15", 25)]
)
def test_count_comes_from_the_log_where_the_log_settles_it(by_colour, engine, condition, count):
    assert run("scan", by_colour, "--count", "--where", condition, *engine).text == f"{count}\n"


def test_count_reads_files_without_statistics(tmp_path):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=10, features=["deletionVectors"], statistics=None)
    table.delete(table.adds[1], [0, 9])
    assert run("scan", table, "--count").text == "18\n"


def test_row_groups_are_skipped(tmp_path):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=300, row_group_size=100)
    for row_group in (0, 2):
        damage_chunk(table.file_path(table.adds[0]), row_group, column=0)
    assert ids(table, "--where", "id IN (100, 150, 199)") == [100, 150, 199]
    run("scan", table, code=1)


def test_pages_are_skipped(tmp_path):
    layout = {"max_rows_per_page": 1000, "write_page_index": True, "compression": "none", "use_dictionary": False}
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=20_000, **layout)
    for lost in (500, 19_500):
        damage_text(table.file_path(table.adds[0]), f"{lost:020}")
    assert scan(table, "--where", "id = 10500").to_pylist() == [{"id": 10_500, "text": f"{10_500:020}"}]
    run("scan", table, code=1)


def test_other_columns_and_fields_are_not_read(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64(), "s": pa.struct({"x": pa.int64(), "y": pa.int64()})})
    [add] = table.append([{"id": 1, "s": {"x": 2, "y": 3}}])
    for column in (0, 1):
        damage_chunk(table.file_path(add), 0, column)
    assert scan(table, "--columns", "s.y").to_pylist() == [{"s.y": 3}]
    run("scan", table, "--columns", "s", code=1)


def test_a_filter_that_statistics_prove_is_not_evaluated(tmp_path):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=10)
    damage_chunk(table.file_path(table.adds[0]), 0, column=0)
    assert scan(table, "--columns", "text", "--where", "id < 100").num_rows == 10
    run("scan", table, "--columns", "text", "--where", "id < 5", code=1)
