"""`state show`, `set` and `reset`."""

import shutil
from datetime import datetime

import pytest

from client.incremental.copies import last_entry, show
from client.incremental.tables import append, id_table
from support.cli import ids, run


def test_show(table, state, engine):
    ids(table, "--state", state)
    append(table, [4])
    append(table, [5])
    shown = show(state, *engine)
    assert datetime.fromisoformat(shown.pop("updated")).tzinfo
    name = shown.pop("id")
    shown.pop("definition")
    assert shown.pop("table") == str(table)
    assert shown == {
        "format_version": 1,
        "table_id": table.metadata()["metaData"]["id"],
        "version": 2,
        "partial": None,
        "batches": 1,
        "pending": None,
        "latest_version": 4,
        "lag_versions": 2,
    }
    assert name in run("state", "show", state, *engine).text


def test_show_without_the_table(table, state):
    ids(table, "--state", state)
    shutil.rmtree(table.path)
    assert [show(state)[key] for key in ("version", "latest_version", "lag_versions")] == [2, None, None]


@pytest.mark.parametrize("command", [["show"], ["set", "--version", 1], ["reset"]], ids=lambda words: words[0])
def test_a_location_without_a_state(state, command):
    assert str(state) in run("state", command[0], state, *command[1:], code=2).stderr
    assert not last_entry(state)


def test_set_starts_a_state(table, state):
    assert "--table" in run("state", "set", state, "--version", 1, code=2).stderr
    run("state", "set", state, "--version", 1, "--table", table)
    assert ids(table, "--state", state) == [3]


def test_set_skips_and_repeats(copy, table):
    copy.run()
    append(table, [4])
    append(table, [5])
    run("state", "set", copy.state, "--version", 3)
    copy.run()
    run("state", "set", copy.state, "--version", 2)
    copy.run()
    assert copy.batches() == [[1, 2, 3], [5], [4, 5]]


def test_set_refuses_a_version_that_the_table_has_not_reached(table, state):
    ids(table, "--state", state)
    run("state", "set", state, "--version", 3, code=2)
    assert show(state)["version"] == 2


def test_set_drops_a_pending_batch_and_never_reuses_its_name(table, state):
    load = ["scan", table, "--state", state, "--exec"]
    dropped = run(*load, "echo $DELTASPLIT_BATCH_ID; exit 1", code=1).text
    run("state", "set", state, "--version", 1)
    assert not show(state)["pending"]
    name, rows = run(*load, "echo $DELTASPLIT_BATCH_ID; cat").text.split()
    assert (name != dropped.strip(), rows) == (True, '{"id":3}')


def test_set_accepts_a_replaced_table_only_by_name(table, state, tmp_path):
    ids(table, "--state", state)
    other = id_table(tmp_path / "other", [7], [8], [9])
    shutil.rmtree(table.path)
    other.path.rename(table.path)
    run("state", "set", state, "--version", 2, code=None)
    run("scan", table, "--state", state, code=1)
    run("state", "set", state, "--version", 2, "--table", table)
    assert ids(table, "--state", state) == [9]


def test_reset_starts_over_under_a_new_id(copy):
    copy.run()
    before = copy.status()
    run("state", "reset", copy.state)
    after = copy.status()
    assert (after["id"] != before["id"], after["version"], after["batches"]) == (True, None, 0)
    assert "--mode" in copy.run(code=2).stderr
    copy.run("--mode", "append")
    assert copy.ids() == [1, 1, 2, 2, 3, 3]


def test_a_state_does_not_grow_with_its_batches(table, state):
    append(table, *([number] for number in range(4, 31)))
    assert ids(table, "--state", state, "--max-files-per-trigger", 1) == list(range(1, 31))
    assert len(list((state / "_deltasplit/_state").iterdir())) < 29


@pytest.mark.parametrize("content", ["", "{", "{}"])
def test_a_damaged_state_is_not_taken_for_an_older_or_a_new_one(table, state, content):
    ids(table, "--state", state)
    (state / "_deltasplit/_state" / last_entry(state)).write_text(content)
    refused = run("scan", table, "--state", state, code=1)
    assert (refused.stdout, str(state) in refused.stderr) == (b"", True)
