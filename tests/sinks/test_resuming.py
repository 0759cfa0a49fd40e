"""Exports that are cut short and run again, and runs that want the same folder."""

import json
import resource
import signal
import subprocess
from contextlib import contextmanager

import pyarrow as pa
import pytest

from support.cli import command, run, start
from support.delta import numbered_table
from support.environment import environment
from support.fleet import EARLY_SPLITS, ROWS, SPLITTING, early_reads, half_way
from support.folders import (
    assert_same_rows,
    folder_rows,
    journalled_splits,
    manifest,
    staged_files,
    table_rows,
    visible_files,
)
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def export_command(gate, out, *args):
    return ["scan", gate.url, *SPLITTING, "--output", f"{out}/", *args]


def run_export(gate, out, *args, code=0):
    return run(*export_command(gate, out, *args), env=gate.env("later"), code=code)


@contextmanager
def half_an_export(gate, out, *args):
    """An embedded export with its early splits journalled and others begun. Leaving the block kills it."""
    gate.hold(lambda reader, file: reader == "first" and half_way(reader, file))
    with start(*export_command(gate, out, "--threads", 2, *args), env=gate.env("first")) as client:

        def held():
            assert client.process.poll() is None, client.stderr
            return len(gate.waiting()) >= 2 and len(journalled_splits(out)) == EARLY_SPLITS

        wait_until(held, "the export to be half-way")
        yield client


def move_on(table):
    """Removes a file that has been exported and one that has not, and adds a row."""
    table.remove(table.adds[0], table.adds[-1])
    table.append({"id": [ROWS], "text": ["new"]})


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_the_same_command_resumes_at_its_pinned_version(gate, out, tmp_path, stop):
    with half_an_export(gate, out) as client:
        client.process.send_signal(stop)
        client.finish(130 if stop == signal.SIGINT else -stop)
    assert visible_files(out) == []
    assert not (out / "_SUCCESS").exists()
    move_on(gate.table)

    run_export(gate, out, "--report", tmp_path / "report.json")
    assert_same_rows(folder_rows(out), table_rows(gate.table, version=1))
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["version"], report["splits_resumed"], report["rows"]) == (1, EARLY_SPLITS, ROWS)
    assert manifest(out)["runs"][0]["version"] == 1
    assert set(early_reads(gate)) == {1}
    assert staged_files(out) == []


def test_a_cluster_resumes_what_one_process_began(fleet, out):
    with half_an_export(fleet.gate, out):
        fleet.up()
    run_export(fleet.gate, out, *fleet.flags)
    assert_same_rows(folder_rows(out), table_rows(fleet.gate.table))
    assert set(early_reads(fleet.gate)) == {1}


def test_a_resumed_append_adds_its_rows_once(gate, out):
    run_export(gate, out, "--where", "id < 5")
    earlier = folder_rows(out)
    with half_an_export(gate, out, "--mode", "append"):
        assert_same_rows(folder_rows(out), earlier)
    run_export(gate, out, "--mode", "append")
    assert_same_rows(folder_rows(out), pa.concat_tables([earlier, table_rows(gate.table)]))


def test_staged_files_that_were_lost_are_written_again(gate, out):
    with half_an_export(gate, out):
        pass
    cut, *others = sorted(staged_files(out))
    cut.write_bytes(cut.read_bytes()[:10])
    others[0].unlink()

    run_export(gate, out)
    assert_same_rows(folder_rows(out), table_rows(gate.table))
    assert set(early_reads(gate)) == {1, 2}


def test_a_commit_that_is_cut_short_has_no_success_and_is_finished_next_time(tmp_path, out, engine):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=5)
    args = ["scan", table, "--output", f"{out}/", "--mode", "overwrite", *engine]
    run(*args)
    # A file in the place of a partition's folder stops the commit after the old parts have gone.
    (out / "id=7").touch()
    run(*args, "--partition-by", "id", "--keep-partition-columns", code=1)
    assert (out / "id=0").is_dir()
    assert not list(out.glob("part-*"))
    assert not (out / "_SUCCESS").exists()

    (out / "id=7").unlink()
    run(*args, "--partition-by", "id", "--keep-partition-columns")
    assert_same_rows(folder_rows(out), table_rows(table))


def test_another_job_takes_an_unfinished_folder_only_on_request(gate, out):
    with half_an_export(gate, out):
        pass
    assert "unfinished" in run_export(gate, out, "--where", "id >= 7", code=2).stderr
    run_export(gate, out, "--where", "id >= 7", "--mode", "overwrite")
    assert_same_rows(folder_rows(out), table_rows(gate.table).sort_by("id")[7:])
    assert staged_files(out) == []


@pytest.mark.parametrize("args", [[], ["--mode", "overwrite"], ["--mode", "append"]], ids=str)
def test_two_runs_cannot_own_one_folder(gate, out, args):
    with half_an_export(gate, out) as owner:
        assert "another run" in run_export(gate, out, *args, code=75).stderr
        gate.open()
        owner.finish()
    assert_same_rows(folder_rows(out), table_rows(gate.table))
    assert not gate.reads("later")


def test_a_clusters_folder_is_closed_to_other_runs(fleet, export):
    fleet.up()
    export.run_half_way()
    for place in ([], fleet.flags):
        assert export.id in run_export(fleet.gate, export.folder, "--mode", "overwrite", *place, code=75).stderr
    export.finish()


class SmallDisk:
    """A tmpfs of `size_bytes` where mounting is allowed, and elsewhere that limit on the size of a file."""

    def __init__(self, path, size_bytes):
        self.path, self.size_bytes = path, size_bytes
        path.mkdir()
        self.mounted = self._mount("-t", "tmpfs", "-o", f"size={size_bytes}", "tmpfs")

    def _mount(self, *args):
        return subprocess.run(["mount", *args, self.path], capture_output=True).returncode == 0

    def _limit(self):
        if not self.mounted:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (self.size_bytes, self.size_bytes))

    def run_while_small(self, *args):
        return subprocess.run(command(*args), env=environment(), preexec_fn=self._limit, capture_output=True, text=True)

    def grow(self):
        assert not self.mounted or self._mount("-o", "remount,size=64m")

    def close(self):
        if self.mounted:
            subprocess.run(["umount", self.path], check=True)


@pytest.fixture
def disk(tmp_path):
    disk = SmallDisk(tmp_path / "disk", 1 << 20)
    yield disk
    disk.close()


@pytest.mark.parametrize("form", ["parquet", "ndjson"])
def test_a_full_disk_fails_cleanly_and_resumes(tmp_path, disk, form):
    table = numbered_table(tmp_path / "t", files=3, rows_per_file=10)
    table.append({"id": range(30, 20_000), "text": [f"{n:0200}" for n in range(30, 20_000)]})
    out = disk.path / "out"
    args = ["scan", table, "--output", f"{out}/", "--format", form, "--compression", "none"]
    args += ["--split-files", 1, "--threads", 1]

    failed = disk.run_while_small(*args)
    assert failed.returncode == 1, failed.stderr
    assert ("Free some space" if disk.mounted else "too large") in failed.stderr
    assert "panicked" not in failed.stderr
    assert visible_files(out) == []
    assert not (out / "_SUCCESS").exists()

    disk.grow()
    run(*args, "--report", tmp_path / "report.json")
    assert_same_rows(folder_rows(out), table_rows(table))
    assert json.loads((tmp_path / "report.json").read_text())["splits_resumed"] == 3
