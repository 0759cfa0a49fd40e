"""`--since-version` and `--since-timestamp`: the rows that a range of commits added."""

import json

import pyarrow as pa
import pytest

from client.incremental.tables import append, expire, id_table, rewrite
from support.cli import ids, run
from support.delta import Table
from support.folders import folder_rows

REMEDIES = ["--changes", "--ignore-deletes", "--skip-change-commits"]


@pytest.fixture(scope="module")
def appended(tmp_path_factory):
    """Shared, so not to be changed."""
    return id_table(tmp_path_factory.mktemp("appended") / "t", [10, 11], [20, 21], [30, 31])


def test_the_start_is_left_out_and_the_end_is_not(appended, engine):
    assert ids(appended, "--since-version", -1, *engine) == [10, 11, 20, 21, 30, 31]
    assert ids(appended, "--since-version", 1, *engine) == [20, 21, 30, 31]
    assert ids(appended, "--since-version", 1, "--version", 2, *engine) == [20, 21]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--since-timestamp 2020-01-01", [10, 11, 20, 21, 30, 31]),
        ("--since-timestamp 2024-01-01T00:01:59.999Z", [20, 21, 30, 31]),
        ("--since-timestamp 2024-01-01T00:02:00Z", [30, 31]),
        ("--since-timestamp 2024-01-01T00:01:00Z --timestamp 2024-01-01T00:02:30Z", [20, 21]),
        ("--since-timestamp 2024-06-01", []),
    ],
)
def test_times(appended, flags, expected):
    assert ids(appended, *flags.split()) == expected


def test_nothing_new_is_a_header(appended, engine):
    assert run("scan", appended, "--since-version", 3, "--format", "csv", *engine).text == "id\r\n"


def test_filters_and_counts(appended, engine):
    assert ids(appended, "--since-version", 1, "--where", "id IN (10, 21, 30)", *engine) == [21, 30]
    assert run("scan", appended, "--since-version", 1, "--count", *engine).text == "4\n"


def test_reports_cover_only_the_range(appended, engine):
    since = ["--since-version", 2, *engine]
    assert [file["path"] for file in run("files", appended, "--json", *since).json()] == [appended.adds[2]["path"]]
    assert run("explain", appended, "--json", *since).json()["kept"]["files"] == 1
    assert run("read-split", stdin=run("plan", appended, *since).stdout).rows() == [{"id": 30}, {"id": 31}]


def test_a_submitted_job_names_its_range(appended, cluster, tmp_path):
    job = run("submit", appended, "--since-version", 1, "--output", f"{tmp_path}/out/", *cluster.flags).text.strip()
    status = run("jobs", "status", job, "--json", *cluster.flags).json()
    assert (status["since_version"], status["version"], status["rows"]) == (1, 3, 4)
    assert sorted(folder_rows(tmp_path / "out")["id"].to_pylist()) == [20, 21, 30, 31]


def test_compaction_is_invisible(tmp_path, engine):
    table = id_table(tmp_path / "t", [1], [2])
    rewrite(table, table.adds, [table.write({"id": [1, 2]})], data_change=False)
    append(table, [3])
    assert ids(table, "--since-version", 1, *engine) == [2, 3]
    assert ids(table, "--since-version", 2, *engine) == [3]


def test_partition_values_and_column_mapping(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64(), "shop": pa.string()}, partition_by=["shop"], mapping="name")
    table.append({"id": [1], "shop": ["a b"]})
    table.append({"id": [2, 3, 4], "shop": ["a b", None, "c"]})
    rows = run("scan", table, "--since-version", 1, "--where", "shop IS NULL OR shop = 'a b'").rows()
    assert sorted(rows, key=lambda row: row["id"]) == [{"id": 2, "shop": "a b"}, {"id": 3, "shop": None}]


@pytest.mark.parametrize(
    ("change", "passed_by"),
    [
        (lambda table: table.remove(table.adds[0]), REMEDIES[1:]),
        (lambda table: rewrite(table, table.adds[:1], [table.write({"id": [1, 9]})]), REMEDIES[2:]),
        (lambda table: table.delete(table.adds[0], [0]), REMEDIES[2:]),
    ],
    ids=["removed file", "rewritten file", "deletion vector"],
)
def test_commits_that_change_rows(tmp_path, change, passed_by):
    table = id_table(tmp_path / "t", [1, 2], [3], features=["deletionVectors"])
    change(table)
    append(table, [4])
    refused = run("scan", table, "--since-version", 1, "--format", "csv", code=1)
    assert refused.stdout == b""
    assert all(words in refused.stderr for words in ["version 3", "--changes", *passed_by]), refused.stderr
    for flag in REMEDIES[1:]:
        if flag in passed_by:
            assert ids(table, "--since-version", 1, flag) == [3, 4]
        else:
            run("scan", table, "--since-version", 1, flag, code=1)
    assert ids(table, "--since-version", 3) == [4]


def test_expired_history(tmp_path, engine):
    table = id_table(tmp_path / "t", *([number] for number in range(1, 16)))
    expire(table, before=13)
    assert ids(table, "--since-version", 13, *engine) == [14, 15]
    for since in (["--since-version", 11], ["--since-version", -1], ["--since-timestamp", "2024-01-01T00:05:00Z"]):
        refused = run("scan", table, *since, *engine, code=1)
        assert refused.stdout == b""
        assert "13" in refused.stderr.replace(str(table), "")


def test_a_commit_that_is_missing_behind_a_checkpoint_is_not_skipped(tmp_path):
    table = id_table(tmp_path / "t", [1], [2], [3], [4])
    kept = table.commit_path(1).read_bytes()
    expire(table, before=3)
    table.commit_path(1).write_bytes(kept)
    assert run("scan", table, "--since-version", 0, code=1).stdout == b""


def test_a_vacuumed_file_fails_the_read(tmp_path):
    table = id_table(tmp_path / "t", [1], [2])
    rewrite(table, table.adds, [table.write({"id": [1, 2]})], data_change=False)
    table.file_path(table.adds[1]).unlink()
    assert table.adds[1]["path"] in run("scan", table, "--since-version", 1, code=1).stderr


def test_an_unreadable_protocol_is_refused(tmp_path):
    table = id_table(tmp_path / "t", [1])
    table.commit(table.protocol(["fromTheFuture"]))
    append(table, [2])
    assert "fromTheFuture" in run("scan", table, "--since-version", 1, code=1).stderr
    assert ids(table, "--since-version", 0, "--version", 1) == [1]


def test_the_report(appended, tmp_path):
    run("scan", appended, "--since-timestamp", "2024-01-01T00:01:30Z", "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["since_version"], report["version"], report["files"], report["rows"]) == (1, 3, 2, 4)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--since-version 4", "4"),
        ("--since-version 3 --version 2", "3"),
        ("--since-version -2", "--since-version"),
        ("--since-timestamp yesterday-ish", "yesterday-ish"),
        ("--since-version 1 --since-timestamp 2024-01-01", "--since-timestamp"),
        ("--since-version 1 --limit 1", "--limit"),
        ("--changes --limit 1", "--limit"),
        ("--since-version 1 --version 3 --shard 0/2", "--shard"),
    ],
)
def test_wrong_requests(appended, flags, named):
    refused = run("scan", appended, *flags.split(), code=2)
    assert (refused.stdout, named in refused.stderr.replace(str(appended), "")) == (b"", True), refused.stderr
