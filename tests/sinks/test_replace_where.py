"""`--replace-where` in a partitioned folder."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from support.cli import run
from support.delta import Table
from support.folders import folder_rows, manifest, visible_files
from support.stores import bucket

DAYS = ["mon", "tue", "wed"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def source(tmp_path):
    """Makes a table with a row for each key, whose ids count from `first`."""

    def make(keys, first=0, kind=None):
        rows = pa.table({"id": pa.array(range(first, first + len(keys)), pa.int64()), "key": pa.array(keys, kind)})
        table = Table(tmp_path / f"source-{first}", rows.schema)
        table.add(*(table.write(rows[start : start + 2]) for start in range(0, len(keys), 2)))
        return table

    return make


def export(table, out, *flags, **options):
    return run("scan", table, "--output", f"{out}/", "--partition-by", "key", "--split-files", 1, *flags, **options)


def held(out):
    """The ids in the folder, whose files `_SUCCESS` must list exactly."""
    return sorted(folder_rows(out)["id"].to_pylist())


def visible(out):
    return {name: (out / name).read_bytes() for name in [*visible_files(out), "_SUCCESS"]}


def test_only_the_covered_partitions_change(source, out, engine):
    export(source(DAYS), out)
    monday = {name: content for name, content in visible(out).items() if name.startswith("key=mon/")}
    export(source(["tue", "thu"], 10), out, "--replace-where", "key <> 'mon'", *engine)
    assert held(out) == [0, 10, 11]
    assert monday.items() < visible(out).items()
    assert not (out / "key=wed").exists()
    assert len(manifest(out)["runs"]) == 2


def test_it_can_be_repeated_and_can_make_the_folder(source, out):
    table = source(DAYS)
    for day in ["tue", "mon", "tue", "tue"]:
        export(table, out, "--where", f"key = '{day}'", "--replace-where", f"key = '{day}'", "--mode", "overwrite")
    assert held(out) == [0, 1]
    export(table, out, "--where", "false", "--replace-where", "key = 'mon'")
    assert held(out) == [1]


@pytest.mark.parametrize(
    ("keys", "kind", "condition"),
    [
        ([10, 9], pa.int32(), "key < 10"),
        ([5, None], pa.int64(), "key IS NULL"),
        ([None, 5], pa.int64(), "NOT (key > 7)"),
        (["%2F", "/"], pa.string(), "key = '/'"),
        (["a", "é=50% \n"], pa.string(), "key LIKE 'é=%'"),
        ([False, True], pa.bool_(), "key"),
        ([0.1, float("nan")], pa.float32(), "key > 1"),
        ([Decimal("1.50"), Decimal("-10.25")], pa.decimal128(5, 2), "key < 0"),
        ([date(2024, 12, 31), date(2025, 1, 1)], pa.date32(), "key >= '2025-01-01'"),
        (
            [datetime(2025, 1, 1, 8, tzinfo=UTC), datetime(2025, 1, 1, 8, 0, 0, 1, UTC)],
            None,
            "key > '2025-01-01 08:00:00'",
        ),
    ],
)
def test_subfolders_are_compared_as_values(source, out, keys, kind, condition):
    export(source(keys, kind=kind), out)
    export(source(keys[1:], 10, kind), out, "--replace-where", condition)
    assert held(out) == [0, 10]


def test_random_replacements_against_a_model(source, out):
    chance, model = random.Random(5), {}
    for first in range(0, 120, 10):
        covered = chance.sample(range(6), chance.randint(1, 3))
        keys = chance.choices(covered, k=chance.randint(1, 6))
        export(source(keys, first), out, "--replace-where", f"key IN ({', '.join(map(str, covered))})")
        model = {id: key for id, key in model.items() if key not in covered} | dict(enumerate(keys, first))
        assert held(out) == sorted(model)


def test_a_row_outside_the_condition_changes_nothing(source, out, engine):
    export(source(DAYS), out)
    before, table = visible(out), source(["tue", "tue", "tue", "wed"], 10)
    # The second time, it resumes what the first has journalled.
    for _ in range(2):
        refusal = export(table, out, "--replace-where", "key = 'tue'", *engine, code=1).stderr
        assert "key=wed are outside --replace-where" in refusal
        assert visible(out) == before
    export(table, out, "--replace-where", "key = 'tue'", "--where", "key = 'tue'", *engine)
    assert held(out) == [0, 2, 10, 11, 12]


def test_a_job_id_is_remembered_through_later_replacements(source, out):
    first, later = source(["mon"]), source(["mon"], 10)
    export(first, out, "--replace-where", "key = 'mon'", "--job-id", "first")
    export(later, out, "--replace-where", "key = 'mon'")
    export(first, out, "--replace-where", "key = 'mon'", "--job-id", "first")
    assert held(out) == [10]


def test_in_an_object_store(source, s3):
    folder, access = f"{s3.root}/out", bucket.flags("--storage-option", s3.options())
    export(source(["a b/c", "50%"]), folder, *access)
    export(source(["a b/c"], 10), folder, "--replace-where", "key LIKE 'a%'", *access)
    assert sorted(s3.output("out")["id"].to_pylist()) == [1, 10]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--replace-where", "id = 1"], "only the partition columns [key]"),
        (["--replace-where", "key = 'mon'", "--mode", "append"], "leave out --mode append"),
        (["--replace-where", "key = 'mon'", "--format", "csv"], "the same --format and --partition-by"),
    ],
)
def test_refusals(source, out, flags, remedy):
    table = source(["mon"])
    export(table, out)
    before = visible(out)
    assert remedy in export(table, out, *flags, code=2).stderr
    assert visible(out) == before


def test_a_column_whose_type_has_changed(source, out):
    export(source(DAYS), out)
    before = visible(out)
    assert "overwrite the whole folder" in export(source([1], 10), out, "--replace-where", "key = 1", code=1).stderr
    assert visible(out) == before


def test_parts_that_are_not_listed_could_not_be_replaced(source, out):
    table = source(["mon"])
    export(table, out)
    (out / "_SUCCESS").write_bytes(b"")
    assert "no _SUCCESS" in export(table, out, "--replace-where", "key = 'mon'", code=2).stderr


def test_nor_could_another_writer_s_file_in_a_covered_partition(source, out):
    table = source(["mon", "tue"])
    export(table, out)
    (out / "key=mon/.theirs.crc").touch()
    (out / "key=tue/theirs.parquet").touch()
    export(table, out, "--replace-where", "key = 'mon'", "--where", "key = 'mon'")
    assert "key=tue/theirs.parquet" in export(table, out, "--replace-where", "true", code=2).stderr


def test_empty_strings_are_not_lost_along_with_the_nulls(source, out, tmp_path):
    table, condition = source(["", None, "x"]), tmp_path / "condition.sql"
    export(table, out)
    both = ["--where", f"@{condition}", "--replace-where", f"@{condition}"]
    for text, code, remedy in [
        ("key IS NULL", 2, "(key IS NULL OR key = '')"),
        ("key <> 'x'", 1, "only IS NULL covers"),
        ("(key IS NULL OR key = '')", 0, ""),
    ]:
        condition.write_text(text)
        assert remedy in export(table, out, *both, code=code).stderr
        assert held(out) == [0, 1, 2]


def test_the_subfolders_keep_one_spelling(source, out, tmp_path):
    command = ["--output", f"{out}/", "--partition-by", "KEY", "--replace-where", "true"]
    table = source(DAYS)
    for _ in range(2):
        run("scan", table, *command)
    other = Table(tmp_path / "other", {"id": pa.int64(), "KEY": pa.string()})
    other.append({"id": [7], "KEY": ["mon"]})
    assert "spell otherwise" in run("scan", other, *command, code=2).stderr
    assert held(out) == [0, 1, 2]
