"""What a folder of output holds, and what `--mode` does about earlier output."""

from datetime import date
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from support.cli import run
from support.delta import Table, numbered_table
from support.folders import (
    assert_same_rows,
    folder_rows,
    manifest,
    read_parts,
    staged_files,
    table_rows,
    visible_files,
)

AWKWARD = ["plain", "a/b", "a=b", "50%", "%2F", "two words", "..", ".", "_x", "é漢😀", "a\nb", 'q"#?*:\\[', "A", "a"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbered_table(tmp_path_factory.mktemp("folders") / "t", files=4, rows_per_file=500)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def export(table, out, *args, **options):
    return run("scan", table, "--output", f"{out}/", "--split-files", 1, *args, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("form", ["parquet", "ndjson", "csv", "csv-excel", "arrow"])
def test_every_format(table, out, engine, form):
    assert export(table, out, "--format", form, *engine).stdout == b""
    assert_same_rows(folder_rows(out), table_rows(table))
    assert [Path(name).suffix for name in visible_files(out)] == ["." + form.removesuffix("-excel")] * 4
    assert manifest(out)["format"] == form


def test_success_describes_the_run_and_other_readers_see_only_parts(table, out):
    export(table, out, "--job-id", "nightly")
    listed = manifest(out)
    assert (listed["format_version"], listed["format"], listed["rows"]) == (1, "parquet", 2000)
    [record] = listed["runs"]
    assert (record["job_ids"], record["version"], record["rows"]) == (["nightly"], 1, 2000)
    assert Path(record["table"]) == table.path
    assert all(path.name.startswith(("part-", "_")) for path in out.rglob("*"))
    assert staged_files(out) == []
    assert_same_rows(ds.dataset(out).to_table(), table_rows(table))


def test_no_rows_is_still_a_success(table, out, engine):
    export(table, out, "--where", "id < 0", *engine)
    assert sum(rows.num_rows for rows in read_parts(out).values()) == manifest(out)["rows"] == 0


@pytest.mark.parametrize(
    ("codec", "name"),
    [("none", "UNCOMPRESSED"), ("snappy", "SNAPPY"), ("gzip", "GZIP"), ("zstd", "ZSTD"), ("lz4", "LZ4")],
)
def test_parquet_compression(table, out, codec, name):
    export(table, out, "--compression", codec)
    assert_same_rows(folder_rows(out), table_rows(table))
    for part in visible_files(out):
        assert pq.read_metadata(out / part).row_group(0).column(0).compression.startswith(name)


@pytest.mark.parametrize(
    ("form", "codec", "ending"),
    [
        ("ndjson", "gzip", ".ndjson.gz"),
        ("ndjson", "zstd", ".ndjson.zst"),
        ("csv", "gzip", ".csv.gz"),
        ("csv", "zstd", ".csv.zst"),
        ("arrow", "zstd", ".arrow"),
        ("arrow", "lz4", ".arrow"),
    ],
)
def test_compression_of_the_other_formats(table, out, tmp_path, form, codec, ending):
    export(table, out, "--format", form, "--compression", codec)
    export(table, tmp_path / "plain", "--format", form, "--compression", "none")
    assert_same_rows(folder_rows(out), table_rows(table))
    for part, plain in zip(manifest(out)["parts"], manifest(tmp_path / "plain")["parts"], strict=True):
        assert part["path"].endswith(ending)
        assert part["size_bytes"] < plain["size_bytes"] * 0.75


@pytest.mark.parametrize("form", ["parquet", "ndjson", "csv", "arrow"])
def test_file_size(tmp_path, out, form):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=20_000, width=50)
    export(table, out, "--format", form, "--compression", "none", "--file-size", "128KiB")
    assert_same_rows(folder_rows(out), table_rows(table))
    *full, last = [part["size_bytes"] for part in manifest(out)["parts"]]
    assert len(full) >= 4
    assert all(64 << 10 < size < 192 << 10 for size in full), full
    assert last < 192 << 10


@pytest.mark.parametrize("limit", [1, 700, 5000])
def test_limit(table, out, engine, limit):
    export(table, out, "--limit", limit, *engine)
    rows = folder_rows(out)
    assert len(set(rows["id"].to_pylist())) == rows.num_rows == min(limit, 2000)
    assert_same_rows(rows, table_rows(table).sort_by("id").take(rows["id"]))


def test_awkward_partition_values_come_back(tmp_path, out, engine):
    keys = [*AWKWARD, None] * 2
    source = pa.table({"id": range(len(keys)), "key": keys})
    table = Table(tmp_path / "t", source.schema)
    table.append(source)
    export(table, out, "--partition-by", "key", *engine)

    parts = read_parts(out)
    assert {len(Path(path).parts) for path in parts} == {2}
    assert {tuple(rows.column_names) for rows in parts.values()} == {("id",)}
    assert_same_rows(ds.dataset(out, partitioning="hive").to_table(), source)


def test_an_empty_string_goes_where_hive_puts_it(tmp_path, out):
    table = Table(tmp_path / "t", {"id": pa.int64(), "key": pa.string()})
    table.append({"id": [0, 1], "key": ["", None]})
    export(table, out, "--partition-by", "key", "--keep-partition-columns")
    assert {Path(path).parent.name for path in visible_files(out)} == {"key=__HIVE_DEFAULT_PARTITION__"}
    assert_same_rows(folder_rows(out), table_rows(table))


def test_many_partitions_of_two_columns_that_are_kept(tmp_path, out, engine):
    ids = range(1000)
    source = pa.table({"id": ids, "day": [date(2024, 1, 1 + n % 25) for n in ids], "odd": [n % 2 == 1 for n in ids]})
    table = Table(tmp_path / "t", source.schema)
    table.append(source[:500])
    table.append(source[500:])
    export(table, out, "--partition-by", "odd,day", "--keep-partition-columns", *engine)

    assert_same_rows(folder_rows(out), source)
    for path, rows in read_parts(out).items():
        folders = {f"odd={str(row['odd']).lower()}/day={row['day']}" for row in rows.to_pylist()}
        assert folders == {unquote(str(Path(path).parent))}


def test_a_partition_value_too_long_for_a_name_fails_cleanly(tmp_path, out):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=1, width=300)
    assert "shorter" in export(table, out, "--partition-by", "text", code=1).stderr
    assert visible_files(out) == []


@pytest.mark.parametrize(
    ("args", "remedy"),
    [
        (["--partition-by", "txet"], '"text"'),
        (["--partition-by", "text", "--columns", "id"], "among the columns"),
        (["--partition-by", "id,id"], "twice"),
        (["--partition-by", "id,text"], "--keep-partition-columns"),
        (["--format", "csv", "--compression", "snappy"], "gzip"),
        (["--file-size", "0"], "--file-size"),
        (["--count"], "--count"),
    ],
)
def test_a_wrong_request_makes_no_folder(table, out, args, remedy):
    assert remedy in export(table, out, *args, code=2).stderr
    assert not out.exists()


def test_earlier_output_is_refused_and_left_alone(table, out, engine):
    out.mkdir()
    export(table, out, *engine)
    before = contents(out)
    assert "--mode" in export(table, out, *engine, code=2).stderr
    assert contents(out) == before


def test_a_folder_of_foreign_files_is_refused(table, out):
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    assert "notes.txt" in export(table, out, code=2).stderr
    assert contents(out) == {out / "notes.txt": b"mine"}


def test_append_adds_once_for_each_id(table, out, engine, request):
    first, second = (f"{request.node.callspec.id}-append-{n}" for n in range(2))
    for job in (first, second, second):
        export(table, out, "--mode", "append", "--job-id", job, *engine)
    assert_same_rows(folder_rows(out), pa.concat_tables([table_rows(table)] * 2))
    assert [record["job_ids"] for record in manifest(out)["runs"]] == [[first], [second]]


@pytest.mark.parametrize("args", [["--format", "csv"], ["--partition-by", "text"]], ids=["format", "partitions"])
def test_append_refuses_another_layout(table, out, args):
    export(table, out)
    assert args[0] in export(table, out, "--mode", "append", *args, code=2).stderr
    assert_same_rows(folder_rows(out), table_rows(table))


def test_overwrite_deletes_only_what_we_wrote(table, out, engine):
    export(table, out, "--where", "id < 3", "--partition-by", "id", *engine)
    foreign = ["notes.txt", "part-00000-theirs.parquet", "id=1/part-00000-theirs.parquet"]
    for name in foreign:
        (out / name).write_text(name)

    result = export(table, out, "--mode", "overwrite", "--format", "csv", *engine)
    assert "did not write" in result.stderr
    assert_same_rows(folder_rows(out, foreign), table_rows(table))
    assert [(out / name).read_text() for name in foreign] == foreign
    assert [path.name for path in out.glob("id=*")] == ["id=1"]
    assert len(manifest(out)["runs"]) == 1


def test_an_overwrite_that_fails_leaves_the_earlier_output(table, tmp_path, out, engine):
    export(table, out, *engine)
    broken = numbered_table(tmp_path / "t", files=4, rows_per_file=10)
    broken.file_path(broken.adds[-1]).unlink()
    export(broken, out, "--mode", "overwrite", *engine, code=1)
    assert_same_rows(folder_rows(out), table_rows(table))


@pytest.mark.parametrize("place", ["t", "t/out", "t/_delta_log", "other/../t/out", "link/out", "other"])
def test_output_into_a_table_is_refused(tmp_path, engine, place):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=10)
    numbered_table(tmp_path / "other", files=1, rows_per_file=10)
    (tmp_path / "link").symlink_to(table.path)
    before = contents(tmp_path)
    assert "table" in export(table, tmp_path / place, "--mode", "overwrite", *engine, code=2).stderr
    assert contents(tmp_path) == before


def test_a_name_that_only_starts_like_the_table_is_not_inside_it(tmp_path):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=10)
    export(table, tmp_path / "t-out")
    assert_same_rows(folder_rows(tmp_path / "t-out"), table_rows(table))
