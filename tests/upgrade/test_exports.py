"""Exports that the previous release began or finished, and the same command from this one."""

import pyarrow as pa
import pytest

from sinks.delta.readers import delta_rs
from sinks.delta.spelling import assert_safe
from sinks.delta.tables import APPEND, OVERWRITE, assert_no_stray_files, assert_rows, live_adds, versions
from support.delta import Table
from support.folders import manifest, staged_files, visible_files
from upgrade.releases import NEW, OLD
from upgrade.work import (
    BY_TEAM,
    COUNT,
    DELTA,
    ROWS,
    SCHEMA,
    SPLITTING,
    assert_resumed,
    assert_rolled_up,
    assert_table,
    exported,
    finish,
    half_way,
    kill_half_way,
    rollup_spec,
)

JOB = ("--job-id", "nightly")
LAYOUTS = pytest.mark.parametrize("layout", [(), BY_TEAM], ids=["plain", "partitioned"])


@LAYOUTS
def test_a_half_finished_folder(gate, out, layout):
    command = ["scan", gate.url, *SPLITTING, "--output", f"{out}/", *layout]
    kill_half_way(OLD, gate, out, *command)
    assert visible_files(out) == []
    # The job stays at the version that it began with.
    gate.table.remove(gate.table.adds[0], gate.table.adds[-1])

    assert_resumed(gate, finish(NEW, gate, out, *command))
    assert_rows(exported(out), ROWS)
    assert staged_files(out) == []
    if layout:
        folders = {path.split("/")[0] for path in visible_files(out)}
        assert folders == {"team=plain", "team=R&D", "team=C++", "team=São Paulo", "team=a%3Ab"}


def test_a_folder_whose_commit_was_cut_short(gate, out):
    command = ["scan", gate.url, *SPLITTING, "--output", f"{out}/", *BY_TEAM]
    with half_way(OLD, gate, out, *command) as client:
        # A file in the place of a partition's folder stops the commit among its parts.
        (out / "team=plain").touch()
        gate.open()
        client.finish(1)
    (out / "team=plain").unlink()

    finish(NEW, gate, out, *command)
    assert_rows(exported(out), ROWS)
    assert not gate.reads("later")


def test_a_folder_that_one_is_writing_is_closed_to_the_other(releases, gate, out):
    first, second = releases
    command = ["scan", gate.url, *SPLITTING, "--output", f"{out}/"]
    with half_way(first, gate, out, *command) as client:
        second.run(*command, env=gate.env("later"), code=75)
        gate.open()
        client.finish()
    assert_rows(exported(out), ROWS)


def test_appending_to_and_overwriting_the_others_folder(releases, table, out):
    first, second = releases
    command = ["scan", table, "--output", f"{out}/", *BY_TEAM]
    first.run(*command, "--where", "id < 100")
    second.run(*command, "--where", "id >= 100", *APPEND)
    assert_rows(exported(out), ROWS)
    assert len(manifest(out)["runs"]) == 2
    first.run(*command, "--where", "id < 3", *OVERWRITE)
    assert_rows(exported(out), ROWS[:3])


def test_a_rollup_that_was_killed_while_it_read(gate, out, tmp_path):
    command = ["run", rollup_spec(tmp_path, gate.url), *SPLITTING, "--output", f"{out}/"]
    kill_half_way(OLD, gate, out, *command, journalled=0)
    assert finish(NEW, gate, out, *command)["counters"]["processed"] == COUNT
    assert_rolled_up(exported(out))
    assert staged_files(out) == []


def test_a_rollup_whose_commit_was_cut_short(gate, out, tmp_path):
    command = ["run", rollup_spec(tmp_path, gate.url), *SPLITTING, "--output", f"{out}/", *BY_TEAM]
    with half_way(OLD, gate, out, *command, journalled=0) as client:
        (out / "team=plain").touch()
        gate.open()
        client.finish(1)
    (out / "team=plain").unlink()

    finish(NEW, gate, out, *command)
    assert_rolled_up(exported(out))
    assert not gate.reads("later")


def test_a_rollup_with_some_buckets_from_each_release(gate, out, tmp_path):
    """A group would be lost or doubled if the releases put it in different buckets."""
    command = ["run", rollup_spec(tmp_path, gate.url), *SPLITTING, *DELTA, "--output", out, *APPEND, *JOB]
    Table(out, {"__time": SCHEMA.field("at").type, "team": pa.string(), "rows": pa.int64()}, partition_by=["team"])
    blockers = [out / f"team={name}" for name in ("plain", "R&D", "C++", "São Paulo", "a%3Ab")]
    with half_way(OLD, gate, out, *command, journalled=0) as client:
        for blocker in blockers:
            blocker.touch()
        gate.open()
        client.finish(1)
    for blocker in blockers:
        blocker.unlink()
    min(path for path in out.glob("_deltasplit/**/_staged/*") if path.read_bytes().startswith(b"PAR1")).unlink()

    assert finish(NEW, gate, out, *command)["splits_resumed"] > 0
    assert gate.reads("later")
    assert_rolled_up(delta_rs(out))


@LAYOUTS
@pytest.mark.parametrize("mode", [(), APPEND, OVERWRITE], ids=["create", "append", "overwrite"])
def test_half_finished_delta_output(gate, table, out, layout, mode):
    if mode:
        OLD.run("scan", table, "--where", "id = 0", *DELTA, "--output", out, *layout)
    command = ["scan", gate.url, *SPLITTING, *DELTA, "--output", out, *layout, *mode, *JOB]
    kill_half_way(OLD, gate, out, *command)

    assert_resumed(gate, finish(NEW, gate, out, *command))
    assert_table(out, pa.concat_tables([ROWS, ROWS[:1]]) if mode == APPEND else ROWS)
    assert versions(out) == ([0, 1] if mode else [0])
    assert_no_stray_files(out)
    assert_safe(out, live_adds(out))


def test_delta_output_that_stopped_with_some_files_in_place(gate, out):
    Table(out, SCHEMA, partition_by=["team"])
    command = ["scan", gate.url, *SPLITTING, *DELTA, "--output", out, *APPEND, *JOB]
    with half_way(OLD, gate, out, *command) as client:
        (out / "team=plain").touch()
        gate.open()
        client.finish(1)
    (out / "team=plain").unlink()

    finish(NEW, gate, out, *command)
    assert_table(out, ROWS)
    assert_safe(out, live_adds(out))


@LAYOUTS
def test_a_job_id_that_one_committed_is_not_committed_by_the_other(releases, table, out, layout):
    first, second = releases
    command = ["scan", table, "--where", "id < 50", *DELTA, "--output", out, *layout, *APPEND, *JOB]
    first.run(*command)
    second.run(*command)
    assert versions(out) == [0]
    assert_table(out, ROWS[:50])
    assert_no_stray_files(out)


def test_a_spec_that_one_committed_is_not_committed_by_the_other(releases, table, out, tmp_path):
    for release in releases:
        release.run("run", rollup_spec(tmp_path, table), *DELTA, "--output", out, *APPEND, *JOB)
    assert versions(out) == [0]
    assert_rolled_up(delta_rs(out))


def test_a_job_id_that_one_appended_to_a_folder_is_not_appended_by_the_other(releases, table, out):
    for release in releases:
        release.run("scan", table, "--output", f"{out}/", *APPEND, *JOB)
    assert_rows(exported(out), ROWS)


def test_the_releases_take_turns_at_a_table_and_its_checkpoints(releases, table, out):
    for n, release in enumerate(releases * 3):
        options = [*DELTA, *BY_TEAM, *APPEND, "--property", "delta.checkpointInterval=1"]
        release.run("scan", table, "--where", f"id = {n}", "--output", out, *options)
        assert_table(out, ROWS[: n + 1])
    releases[0].run("scan", table, "--where", "id >= 200", "--output", out, *DELTA, *OVERWRITE)
    assert_table(out, ROWS[200:])
