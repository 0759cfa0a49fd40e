"""`--state` with folder and Delta output: where a run starts and ends, and how it is divided."""

import json
import shutil
from contextlib import contextmanager

import pytest
from deltalake import DeltaTable

from client.incremental.copies import Copy
from client.incremental.rows import events
from client.incremental.tables import FEED, append, change_file, expire, id_table, rewrite
from support.cli import run, start
from support.folders import manifest
from support.gate import Gate
from support.waiting import wait_until

ONE_FILE = ["--max-files-per-trigger", 1]


@contextmanager
def hidden(table, add):
    """Makes a batch that needs this file fail, and so stay pending."""
    path = table.file_path(add)
    content = path.read_bytes()
    path.unlink()
    yield
    path.write_bytes(content)


def test_each_run_takes_what_is_new(copy, table, engine):
    copy.run(*engine)
    copy.run(*engine)
    append(table, [4])
    append(table, [5], [6])
    copy.run(*engine)
    assert copy.batches() == [[1, 2, 3], [4, 5, 6]]
    assert copy.ids() == [1, 2, 3, 4, 5, 6]


def test_the_first_run_reads_the_snapshot_and_not_the_history(folder_copy, table):
    table.remove(table.adds[0])
    folder_copy.run()
    assert folder_copy.batches() == [[3]]


@pytest.mark.parametrize("since", [["--since-version", 1], ["--since-timestamp", "2024-01-01T00:01:30Z"]])
def test_a_start_holds_only_for_a_new_state(folder_copy, table, since):
    folder_copy.run(*since)
    append(table, [4])
    folder_copy.run(*since)
    assert folder_copy.batches() == [[3], [4]]


def test_a_start_with_nothing_after_it_is_remembered(folder_copy, table):
    folder_copy.run("--since-version", 2)
    append(table, [4])
    folder_copy.run()
    assert folder_copy.batches() == [[4]]


def test_a_version_ends_a_run(folder_copy):
    folder_copy.run("--version", 1)
    folder_copy.run()
    assert folder_copy.batches() == [[1, 2], [3]]


def test_an_empty_table(tmp_path):
    table = id_table(tmp_path / "t")
    copy = Copy(table, tmp_path, "delta")
    copy.run()
    append(table, [1])
    copy.run()
    assert copy.ids() == [1]


def test_commits_without_new_rows_move_the_position_and_make_no_batch(copy, table):
    copy.run()
    rewrite(table, table.adds, [table.write({"id": [1, 2, 3]})], data_change=False)
    table.commit({"txn": {"appId": "other", "version": 1}})
    copy.run()
    assert (copy.batches(), copy.status()["version"]) == ([[1, 2, 3]], 4)


def test_names_come_from_the_state(copy, table):
    copy.run(*ONE_FILE)
    state = copy.status()["id"]
    if copy.kind == "folder":
        assert [folder.name for folder in copy.folders()] == [f"batch-{number:08}-{state}" for number in (1, 2)]
    else:
        numbers = [DeltaTable(copy.out, version=n).transaction_version(f"deltasplit-state:{state}") for n in (0, 1)]
        assert numbers == [1, 2]


def test_a_limit_on_files_divides_snapshots_and_commits(copy, table, engine):
    append(table, [4])
    copy.run("--max-files-per-trigger", 2, *engine)
    append(table, [5], [6], [7])
    append(table, [8], [9])
    copy.run("--max-files-per-trigger", 2, *engine)
    assert copy.batches() == [[1, 2, 3], [4], [5, 6], [7, 8], [9]]


def test_a_limit_on_bytes_is_soft(folder_copy, table):
    folder_copy.run("--max-bytes-per-trigger", 1)
    append(table, [4], [5], [6])
    folder_copy.run("--max-bytes-per-trigger", table.adds[-1]["size"] + 1)
    assert folder_copy.batches() == [[1, 2], [3], [4, 5], [6]]


def test_with_changes_only_appends_are_divided(tmp_path):
    table = id_table(tmp_path / "t", [1, 2], [3, 4])
    copy = Copy(table, tmp_path, flags=["--changes", "--since-version", 2, *ONE_FILE])
    copies = [table.write({"id": ids}) for ids in ([1, 3], [4, 5])]
    rewrite(table, table.adds, copies)
    table.properties = FEED
    table.commit(table.metadata())
    rewrite(table, copies, [], *(change_file(table, [{"id": n, "_change_type": "delete"}]) for n in (1, 3, 4, 5)))
    append(table, [6], [7])
    copy.run()
    assert copy.batches() == [[2, 5], [1, 3, 4, 5], [6], [7]]


def test_changes_start_with_the_snapshot_as_inserts(copy, table):
    copy.run("--changes")
    rewrite(table, table.adds[:1], [table.write({"id": [1, 4]})])
    copy.run("--changes")
    assert events(copy.rows()) == [*((2, "insert", n) for n in (1, 2, 3)), (3, "delete", 2), (3, "insert", 4)]


def test_the_report_sums_the_batches(folder_copy, table, tmp_path):
    append(table, [4, 5])
    report = ["--report", tmp_path / "report.json"]
    keys = ["state", "batches", "since_version", "version", "files", "rows", "parts"]
    for expected in (["succeeded", 2, 1, 3, 2, 3, 2], ["succeeded", 0, 3, 3, 0, 0, 0]):
        folder_copy.run("--since-version", 1, *ONE_FILE, *report)
        assert [json.loads(report[1].read_text())[key] for key in keys] == expected


def test_a_run_ends_where_the_table_was_when_it_began(table, tmp_path):
    with Gate(table) as gate:
        copy = Copy(gate.url, tmp_path)
        gate.hold(lambda reader, file: True)
        with start(*copy.command(*ONE_FILE), env=gate.env("run")) as client:
            wait_until(gate.waiting, "the first batch")
            append(table, [4])
            gate.open()
            client.finish()
    assert copy.batches() == [[1, 2], [3]]


def test_a_pending_batch_keeps_its_range(copy, table):
    copy.run()
    append(table, [4], [5])
    with hidden(table, table.adds[-1]):
        copy.run(code=1)
    assert (copy.status()["version"], bool(copy.status()["pending"])) == (2, True)
    append(table, [6], [7])
    copy.run(*ONE_FILE)
    assert copy.batches() == [[1, 2, 3], [4, 5], [6], [7]]


def test_a_divided_snapshot_is_finished_although_the_table_moves_on(copy, table):
    append(table, [4], [5])
    with hidden(table, table.adds[1]):
        copy.run(*ONE_FILE, code=1)
    assert copy.status()["partial"]
    rewrite(table, table.adds, [table.write({"id": [1, 2, 3, 4, 5]})], data_change=False)
    append(table, [6])
    # A checkpoint lists the files of the same version in another order.
    DeltaTable(table.path, version=3).create_checkpoint()
    copy.run()
    assert copy.ids() == [1, 2, 3, 4, 5, 6]
    assert not copy.status()["partial"]


def test_a_commit_that_changes_rows_stops_every_run_until_it_is_allowed(folder_copy, table):
    folder_copy.run()
    table.remove(table.adds[0])
    append(table, [4])
    for _ in range(2):
        assert "version 3" in folder_copy.run(code=1).stderr
    folder_copy.run("--ignore-deletes")
    assert folder_copy.batches() == [[1, 2, 3], [4]]


def test_a_table_with_another_id_stops_the_run(folder_copy, table):
    folder_copy.run()
    metadata = table.metadata()
    metadata["metaData"]["id"] = "another"
    table.commit(metadata, {"add": table.write({"id": [4]})})
    assert "state reset" in folder_copy.run(code=1).stderr
    assert folder_copy.batches() == [[1, 2, 3]]


def test_a_table_that_went_back_stops_the_run(folder_copy, table):
    folder_copy.run()
    table.commit_path(2).unlink()
    assert "state reset" in folder_copy.run(code=1).stderr


@pytest.mark.parametrize("limit", [[], ONE_FILE], ids=["another version", "another file of one version"])
def test_an_old_copy_of_a_state_cannot_pass_rows_that_were_never_copied(copy, table, tmp_path, limit):
    copy.run()
    backup = shutil.copytree(copy.state, tmp_path / "backup")
    append(table, [4], [5])
    if limit:
        with hidden(table, table.adds[-1]):
            copy.run(*limit, code=1)
    else:
        copy.run()
        append(table, [6])
    copy.state = backup
    assert "old copy" in copy.run(code=1).stderr
    assert copy.status()["version"] == 2


def test_a_batch_s_manifest_has_a_hash_of_its_range(folder_copy, table):
    folder_copy.run()
    append(table, [4])
    folder_copy.run()
    [first], [second] = (manifest(folder)["runs"] for folder in folder_copy.folders())
    assert first["batch_range_hash"] != second["batch_range_hash"]
    assert "batch_range" not in first


def test_an_old_copy_of_a_state_catches_up_if_it_makes_the_same_batch(copy, table, tmp_path):
    copy.run()
    backup = shutil.copytree(copy.state, tmp_path / "backup")
    append(table, [4])
    copy.run()
    copy.state = backup
    copy.run()
    assert (copy.batches(), copy.status()["version"]) == ([[1, 2, 3], [4]], 3)


def test_a_table_may_move(folder_copy, table, tmp_path):
    folder_copy.run()
    append(table, [4])
    folder_copy.table = shutil.move(table.path, tmp_path / "moved")
    folder_copy.run()
    assert folder_copy.batches() == [[1, 2, 3], [4]]


def test_expired_history_stops_the_run(folder_copy, table):
    folder_copy.run()
    for number in (4, 5, 6):
        append(table, [number])
    expire(table, before=4)
    message = folder_copy.run(code=1).stderr
    assert all(words in message for words in ("commit 3", "state reset", "delta.logRetentionDuration")), message
    assert (folder_copy.batches(), folder_copy.status()["version"]) == ([[1, 2, 3]], 2)


def test_a_folder_with_other_content_needs_append(folder_copy, table):
    folder_copy.out.mkdir()
    (folder_copy.out / "notes.txt").write_text("mine")
    for _ in range(2):
        assert "--mode append" in folder_copy.run(code=2).stderr
    folder_copy.run("--mode", "append")
    append(table, [4])
    folder_copy.run()
    assert folder_copy.batches() == [[1, 2, 3], [4]]


def test_the_state_can_live_in_the_output(copy, table):
    copy.state = copy.out
    copy.run()
    append(table, [4])
    copy.run()
    assert copy.batches() == [[1, 2, 3], [4]]


@pytest.mark.parametrize(("mode", "kept"), [("overwrite", []), ("append", [9])])
def test_the_mode_of_a_delta_copy_holds_for_its_first_batch(table, tmp_path, mode, kept):
    copy = Copy(table, tmp_path, "delta")
    id_table(copy.out, [9])
    assert "--mode" in copy.run(code=2).stderr
    copy.run("--mode", mode, *ONE_FILE)
    append(table, [4])
    copy.run("--mode", mode)
    assert copy.ids() == [1, 2, 3, 4, *kept]


def test_later_batches_do_not_go_to_a_stranger_s_table_unasked(table, tmp_path):
    copy = Copy(table, tmp_path, "delta")
    copy.run()
    shutil.rmtree(copy.out)
    id_table(copy.out, [9])
    append(table, [4])
    for mode in ("error", "overwrite"):
        refused = copy.run("--mode", mode, code=None)
        assert (refused.code in (1, 2), "--mode append" in refused.stderr) == (True, True), refused.stderr
    copy.run("--mode", "append")
    assert copy.ids() == [4, 9]


def test_submit(folder_copy, cluster):
    run("submit", *folder_copy.command(*ONE_FILE, *cluster.flags)[1:])
    assert folder_copy.batches() == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--state state --job-id a", "--job-id"),
        ("--state state --count", "--count"),
        ("--state state --limit 1", "--limit"),
        ("--state state --version 2 --shard 0/2", "--shard"),
        ("--state state --format delta --output out/ --replace-where id=1", "--replace-where"),
        ("--state state --output out/ --mode overwrite", "overwrite"),
        ("--state state --format table", "table"),
        ("--state state --output out.csv --max-files-per-trigger 1", "--max-files-per-trigger"),
        ("--state state --output out.csv --follow", "--follow"),
        ("--state state --format parquet --max-bytes-per-trigger 1GB", "--max-bytes-per-trigger"),
        ("--state state --max-files-per-trigger 0", "--max-files-per-trigger"),
        ("--state state --exec cat --output out/", "--exec"),
        ("--exec cat", "--state"),
    ],
)
def test_wrong_flags(table, tmp_path, flags, named):
    refused = run("scan", table, *flags.split(), cwd=tmp_path, code=2)
    assert (refused.stdout, named in refused.stderr.replace(str(tmp_path), "")) == (b"", True), refused.stderr
    assert not list(tmp_path.glob("out*"))


def test_a_run_on_a_state_cannot_be_detached(folder_copy, cluster):
    assert "--detach" in run("submit", *folder_copy.command("--detach", *cluster.flags)[1:], code=2).stderr


def test_an_empty_commit_file_is_not_passed_over(copy, table):
    copy.run()
    commit = table.path / f"_delta_log/{append(table, [4]):020}.json"
    whole = commit.read_bytes()
    commit.write_bytes(b"")
    assert "empty" in run("scan", table, "--count", code=1).stderr
    assert "empty" in copy.run(code=1).stderr
    commit.write_bytes(whole)
    copy.run()
    assert copy.ids() == [1, 2, 3, 4]
