"""The commands that answer from the log alone."""

import subprocess

import pyarrow as pa
import pytest

from support.cli import run
from support.delta import Table


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Three files, of ids 0-9 in the north and 10-19 and 20-29 in the south. Their data is gone."""
    table = Table(
        tmp_path_factory.mktemp("reports") / "t",
        {"id": pa.int64(), "region": pa.string(), "box": pa.struct({"size": pa.int32(), "label": pa.string()})},
        partition_by=["region"],
        features=["deletionVectors"],
        properties={"owner": "shipping"},
    )
    table.adds = [
        table.write([{"id": n} for n in range(start, start + 10)], partition={"region": region})
        for start, region in [(0, "north"), (10, "south"), (20, "south")]
    ]
    table.add(
        *table.adds,
        operationParameters={"mode": "Append"},
        operationMetrics={"numOutputRows": "30"},
        userMetadata="first load",
    )
    table.delete(table.adds[0], [4, 5])
    for add in table.adds:
        table.file_path(add).unlink()
    return table


def report(*args):
    return run(*args, "--json").json()


def test_describe(table):
    described = report("describe", table)
    assert (described["version"], described["timestamp"]) == (2, "2024-01-01T00:02:00Z")
    assert [column["name"] for column in described["columns"]] == ["id", "region", "box"]
    assert described["partition_columns"] == ["region"]
    assert described["protocol"]["reader_features"] == ["deletionVectors"]
    assert described["properties"] == {"owner": "shipping"}
    assert report("describe", table, "--version", 1)["version"] == 1


def test_files(table):
    files = sorted(report("files", table), key=lambda file: file["path"])
    assert [(file["path"], file["size_bytes"]) for file in files] == [(add["path"], add["size"]) for add in table.adds]
    assert [file["partition_values"]["region"] for file in files] == ["north", "south", "south"]
    assert [file["rows"] for file in files] == [8, 10, 10]
    assert [file["deletion_vector"] is not None for file in files] == [True, False, False]
    assert [files[1][part]["id"] for part in ("min_values", "max_values", "null_counts")] == [10, 19, 0]


def test_files_takes_a_filter_and_a_version(table):
    assert [file["path"] for file in report("files", table, "--where", "id > 25")] == [table.adds[2]["path"]]
    assert report("files", table, "--version", 0) == []


def test_history(table):
    commits = report("history", table)
    operations = [(commit["version"], commit["operation"]) for commit in commits]
    assert operations == [(2, "DELETE"), (1, "WRITE"), (0, "CREATE TABLE")]
    load = commits[1]
    assert load["timestamp"] == "2024-01-01T00:01:00Z"
    assert load["operationParameters"] == {"mode": "Append"}
    assert load["operationMetrics"] == {"numOutputRows": "30"}
    assert load["userMetadata"] == "first load"
    assert report("history", table, "--limit", 1) == commits[:1]


def test_explain(table):
    explained = report("explain", table, "--columns", "box.size", "--where", "region = 'south' AND id > 25")
    assert explained["version"] == 2
    assert explained["columns_read"] == ["id", "box.size"]
    assert explained["residual"] == "id > 25"
    fates = ["pruned_by_partition", "pruned_by_statistics", "kept"]
    assert [explained[fate] for fate in fates] == [{"files": 1, "bytes": add["size"]} for add in table.adds]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["describe"], ["region", "label", "deletionVectors", "shipping"]),
        (["files"], ["region=north/part-00001.parquet", "region=south/part-00003.parquet"]),
        (["history"], ["DELETE", "Append", "numOutputRows", "first load"]),
        (["explain", "--where", "id > 25"], ["id > 25", "statistics"]),
    ],
    ids=lambda value: value[0],
)
def test_reports_for_people_and_from_a_cluster(table, cluster, command, words):
    text = run(*command, table).text
    assert [word for word in words if word not in text] == []
    assert report(*command, table, *cluster.flags) == report(*command, table)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_commands_and_flags(shell):
    script = run("completions", shell).text
    assert "read-split" in script
    assert "split-size" in script


def test_bash_accepts_its_completions():
    assert subprocess.run(["bash", "-n"], input=run("completions", "bash").stdout).returncode == 0
