"""Symlink manifests list exactly the live files, or are refused."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from sinks.delta.tables import APPEND, DAYS, OVERWRITE, assert_reads_back, contents, days, write
from support.cli import run
from support.delta import Table
from support.schema import VARIANT, widened
from support.stores.bucket import flags

FOLDER = "_symlink_format_manifest"
ENABLED = "delta.compatibility.symlinkFormatManifest.enabled"


def listed_ids(table):
    """What Presto would read: by each manifest's folder, the ids in the files that it lists."""
    found = {}
    for path in contents(table / FOLDER):
        assert path.name == "manifest"
        lines = path.read_text().splitlines()
        assert all(line.startswith("file:/") for line in lines)
        ids = [n for line in lines for n in pq.ParquetFile(line.removeprefix("file:")).read()["id"].to_pylist()]
        found[str(path.parent.relative_to(table / FOLDER))] = sorted(ids)
    return found


def test_an_unpartitioned_table(out, engine):
    table = Table(out, DAYS)
    run("manifest", out, *engine)
    assert listed_ids(out) == {".": []}

    [gone], _, _ = (table.append(days(mon=[n])) for n in range(3))
    table.remove(gone)
    report = run("manifest", out, "--json", *engine).json()
    assert listed_ids(out) == {".": [1, 2]}
    assert report == {"table": report["table"], "version": 4, "manifests": 1, "removed": 0, "files": 2}


def test_folders_come_from_the_log_and_are_escaped_as_hive_does(tmp_path):
    path = tmp_path / "a table é"
    table = Table(path, {"id": pa.int64(), "b": pa.int32(), "a:": pa.string()}, partition_by=["a:", "b"])
    folders = {
        "a b+é": "a b+é",
        "\"#%'*/:=?\\{[]^\x7f\t": "%22%23%25%27%2A%2F%3A%3D%3F%5C%7B%5B%5D%5E%7F%09",
        "}~|<>": "}~|<>",
    }
    for n, value in enumerate([*folders, None, ""]):
        table.add(table.write({"id": [n]}, partition={"a:": value, "b": 7}, name=f"else where%20/{n}.parquet"))
    run("manifest", path)
    expected = {f"a%3A={folder}/b=7": [n] for n, folder in enumerate(folders.values())}
    assert listed_ids(path) == expected | {"a%3A=__HIVE_DEFAULT_PARTITION__/b=7": [3, 4]}


def test_manifests_of_vanished_partitions_are_removed(out):
    write_deltalake(out, days(mon=[1], **{"a/b": [2]}), partition_by="day")
    run("manifest", out)
    assert listed_ids(out) == {"day=mon": [1], "day=a%2Fb": [2]}
    DeltaTable(out).delete("id = 2")
    report = run("manifest", out, "--json").json()
    assert (report["manifests"], report["removed"]) == (1, 1)
    assert listed_ids(out) == {"day=mon": [1]}


def test_a_file_outside_the_table_keeps_its_own_path(out, source):
    other = source(days(mon=[1]))
    Table(out, DAYS).add(other.adds[0] | {"path": other.file_path(other.adds[0]).as_uri()})
    run("manifest", out)
    assert listed_ids(out) == {".": [1]}


def test_in_s3(s3, source):
    access = flags("--storage-option", s3.options())
    write(source(days(**{"a b:c": [1]})), f"{s3.root}/out", "--partition-by", "day", *access)
    run("manifest", f"{s3.root}/out", *access)
    files = s3.files("out")
    [data] = [name for name in files if name.endswith(".parquet")]
    assert files[f"{FOLDER}/day=a b%3Ac/manifest"].decode().splitlines() == [f"{s3.root}/out/{data}"]


def with_vector(path):
    table = Table(path, DAYS, features=["deletionVectors"])
    [add] = table.append(days(mon=[1, 2]))
    table.hidden = table.delete(add, [0])
    return table


def with_widening(path):
    table = Table(path, {"id": pa.int32()}, features=["typeWidening"])
    table.append({"id": [1]})
    table.alter([widened("id", pa.int32(), pa.int64())])


@pytest.mark.parametrize(
    ("make", "naming"),
    [
        (with_vector, "deletion vector"),
        (with_widening, "widen"),
        (lambda path: Table(path, DAYS, mapping="name"), "column mapping"),
        (lambda path: Table(path, {"v": VARIANT}), "variant"),
    ],
    ids=["deletion vector", "widened type", "column mapping", "variant"],
)
def test_tables_that_a_list_of_files_would_misread_are_refused(out, make, naming):
    make(out)
    assert naming in run("manifest", out, code=1).stderr
    assert not (out / FOLDER).exists()


def test_a_deletion_vector_that_is_no_longer_live_is_fine(out):
    table = with_vector(out)
    table.remove(table.hidden)
    table.append(days(mon=[3]))
    run("manifest", out)
    assert listed_ids(out) == {".": [3]}


def test_our_commits_refresh_the_partitions_that_they_touch(source, out, engine):
    write(source(days(mon=[1], tue=[2], wed=[3])), out, "--partition-by", "day", f"--property={ENABLED}=true", *engine)
    assert listed_ids(out) == {"day=mon": [1], "day=tue": [2], "day=wed": [3]}
    untouched = (out / FOLDER / "day=wed/manifest").stat()

    write(source(days(mon=[4], thu=[5])), out, *APPEND, *engine)
    write(source(days(thu=[6])), out, "--replace-where", "day IN ('tue', 'thu')", *engine)
    assert listed_ids(out) == {"day=mon": [1, 4], "day=wed": [3], "day=thu": [6]}
    assert (out / FOLDER / "day=wed/manifest").stat().st_mtime_ns == untouched.st_mtime_ns

    write(source(days(fri=[7])), out, *OVERWRITE, *engine)
    assert listed_ids(out) == {"day=fri": [7]}


def test_a_commit_generates_everything_if_there_are_no_manifests_yet(source, out):
    write(source(days(mon=[1])), out, "--partition-by", "day")
    assert not (out / FOLDER).exists()
    write(source(days(tue=[2])), out, *APPEND, f"--property={ENABLED}=true")
    assert listed_ids(out) == {"day=mon": [1], "day=tue": [2]}


def test_a_refresh_that_fails_is_a_warning(source, out):
    Table(out, DAYS, properties={ENABLED: "true"})
    (out / FOLDER).touch()
    assert "manifest" in write(source(days(mon=[1])), out, *APPEND).stderr.replace(str(out.parent), "")
    assert_reads_back(out, days(mon=[1]))
