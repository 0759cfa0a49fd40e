"""A state goes on from one release to the other, with no row lost or repeated."""

import pyarrow as pa
import pytest

from client.incremental.copies import Copy
from sinks.delta.readers import delta_rs
from sinks.delta.spelling import assert_safe
from sinks.delta.tables import actions, assert_rows, versions
from upgrade.releases import NEW, OLD
from upgrade.work import BY_TEAM, COUNT, EARLY, FILES, ROWS, SPLITTING, exported, finish, kill_half_way, rows_of

KINDS = pytest.mark.parametrize("kind", ["folder", "delta"])


def show(release, copy, **options):
    return release.run("state", "show", copy.state, "--json", **options).json()


def assert_copied(copy, expected, batches):
    if copy.kind == "delta":
        assert versions(copy.out) == list(range(batches))
        assert_rows(delta_rs(copy.out), expected)
    else:
        assert len(copy.folders()) == batches
        assert_rows(pa.concat_tables(map(exported, copy.folders())), expected)


@KINDS
def test_an_idle_state_goes_back_and_forth(releases, table, tmp_path, kind):
    first, second = releases
    copy = Copy(table, tmp_path, kind, ["--where", "id >= 10", "--columns", "id,at,team"])
    first.run(*copy.command())
    ours, theirs = show(first, copy), show(second, copy)
    assert all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys() - {"format_version"})
    second.run(*copy.command())
    assert_copied(copy, ROWS[10:], batches=1)

    for n, release in enumerate([second, first, second]):
        table.append(rows_of([COUNT + n]))
        # The options are the same throughout, so there is no change to warn of.
        assert "warning" not in release.run(*copy.command()).stderr
    assert_copied(copy, rows_of(range(10, COUNT + 3)), batches=4)
    for release in releases:
        status = show(release, copy)
        assert (status["id"], status["version"], status["pending"]) == (ours["id"], 4, None)


@KINDS
@pytest.mark.parametrize("layout", [(), BY_TEAM], ids=["plain", "partitioned"])
def test_a_pending_batch(gate, tmp_path, kind, layout):
    copy = Copy(gate.url, tmp_path, kind, [*SPLITTING, *layout])
    kill_half_way(OLD, gate, copy.out, *copy.command())
    gate.table.append(rows_of([COUNT]))
    assert show(NEW, copy, env=gate.env("later"))["pending"]["version"] == 1

    finish(NEW, gate, copy.out, *copy.command())
    assert_copied(copy, rows_of(range(COUNT + 1)), batches=2)
    assert set(gate.reads("later")) == set(range(EARLY, FILES))
    if kind == "delta":
        assert_safe(copy.out, actions(copy.out, "add", 0))


@KINDS
def test_the_old_release_finishes_a_batch_that_the_new_one_began(gate, tmp_path, kind):
    copy = Copy(gate.url, tmp_path, kind, SPLITTING)
    kill_half_way(NEW, gate, copy.out, *copy.command())
    finish(OLD, gate, copy.out, *copy.command())
    assert_copied(copy, ROWS, batches=1)


@KINDS
def test_a_batch_that_was_delivered_but_not_recorded_is_not_delivered_again(gate, tmp_path, kind):
    copy = Copy(gate.url, tmp_path, kind, SPLITTING)
    kill_half_way(OLD, gate, copy.out, *copy.command())
    pending = {path: path.read_bytes() for path in copy.state.rglob("_state/*")}
    finish(OLD, gate, copy.out, *copy.command())
    for path in list(copy.state.rglob("_state/*")):
        path.unlink()
    for path, content in pending.items():
        path.write_bytes(content)
    assert show(NEW, copy, env=gate.env("later"))["pending"]

    NEW.run(*copy.command(), env=gate.env("later"))
    assert_copied(copy, ROWS, batches=1)
    assert show(NEW, copy, env=gate.env("later"))["pending"] is None


def test_a_state_in_the_middle_of_a_version(releases, table, tmp_path):
    first, second = releases
    copy = Copy(table, tmp_path, flags=["--max-files-per-trigger", 5])
    # A missing file stops the run at its second batch.
    file = table.file_path(table.adds[7])
    moved = file.rename(tmp_path / "moved")
    first.run(*copy.command(), code=1)
    moved.rename(file)
    assert show(second, copy)["partial"]

    second.run(*copy.command())
    assert_copied(copy, ROWS, batches=3)


def test_a_state_of_changes_to_standard_output(releases, table, tmp_path):
    first, second = releases
    command = ["scan", table, "--changes", "--state", tmp_path / "state"]
    assert sorted(row["id"] for row in first.run(*command).rows()) == list(range(COUNT))
    table.remove(table.adds[0])
    changes = [(row["id"], row["_change_type"]) for row in second.run(*command).rows()]
    assert sorted(changes) == [(n, "delete") for n in range(COUNT // FILES)]
    assert first.run(*command).rows() == []


def test_one_moves_the_others_state(releases, table, tmp_path):
    first, second = releases
    state = tmp_path / "state"
    table.append(rows_of([COUNT]))
    first.scan(table, "--state", state)
    second.run("state", "set", state, "--version", 1)
    assert_rows(first.scan(table, "--state", state), rows_of([COUNT]))
    second.run("state", "reset", state)
    assert_rows(first.scan(table, "--state", state), rows_of(range(COUNT + 1)))
