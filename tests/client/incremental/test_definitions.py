"""A state records what its runs read, and warns when that changes."""

import json

import pyarrow as pa
import pytest

from client.incremental.copies import last_entry, show
from druid.specs import MAY, ingest, sales_table, task
from support.cli import run
from support.delta import Table


def above(number):
    return json.dumps({"type": ">", "column": "id", "value": str(number)})


@pytest.fixture
def table(tmp_path):
    return Table(tmp_path / "t", {"id": pa.int64(), "colour": pa.string(), "weight": pa.int64()})


@pytest.fixture
def read(table, state):
    """Appends a row, asserts that a run on the state delivers it, and returns that run's warnings."""

    def read(*flags):
        number = 1000 + table.version
        table.append([{"id": number, "colour": "red", "weight": 1}])
        result = run("scan", table, "--state", state, "--format", "ndjson", *flags)
        assert [row["id"] for row in result.rows()] == [number]
        return warnings(result.stderr)

    return read


def warnings(stderr):
    return [line for line in stderr.splitlines() if line.startswith("warning")]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (["--where", "id > 17"], ["--where", "id > 23"], ["--where", "id > 17", "id > 23"]),
        ([], ["--where", "id > 23"], ["--where", "id > 23"]),
        (["--where", "id > 17"], [], ["--where", "id > 17"]),
        (["--filter", above(717)], ["--filter", above(823)], ["--filter", "717", "823"]),
        (["--columns", "id,colour"], ["--columns", "id,weight"], ["--columns", "colour", "weight"]),
        ([], ["--changes"], ["--changes"]),
        (["--changes"], [], ["--changes"]),
    ],
    ids=["where", "new where", "no where", "filter", "columns", "changes", "no changes"],
)
def test_a_change_is_named_once(read, engine, old, new, words):
    assert read(*old, *engine) == read(*old, *engine) == []
    [warning] = read(*new, *engine)
    assert [word for word in words if word not in warning] == []
    assert read(*new, *engine) == []


def test_only_what_changed_is_named(read):
    read("--where", "id > 17", "--columns", "id")
    [warning] = read("--where", "id > 23", "--columns", "id")
    assert "--columns" not in warning


def test_other_flags_may_change(read):
    read("--where", "id > 17")
    assert read("--where", "id > 17", "--split-files", 1, "--max-files-per-trigger", 5) == []


def test_a_run_of_several_batches_warns_once(read, table, state):
    read("--where", "id > 17")
    for number in (31, 32, 33):
        table.append([{"id": number}])
    result = run("scan", table, "--state", state, "--where", "id > 23", "--max-files-per-trigger", 1)
    assert (len(result.rows()), len(warnings(result.stderr))) == (3, 1)


def test_a_filter_in_a_file_is_known_by_its_text(read, tmp_path):
    condition = tmp_path / "where.sql"
    condition.write_text("id > 17")
    read("--where", f"@{condition}")
    condition.write_text("id > 23")
    [warning] = read("--where", f"@{condition}")
    assert "id > 23" in warning


def test_show_has_the_latest_definition(read, state):
    read("--where", "id > 17", "--columns", "id,colour")
    read("--where", "id > 23", "--columns", "id,colour")
    definition = json.dumps(show(state)["definition"])
    assert ("id > 23" in definition, "colour" in definition, "id > 17" in definition) == (True, True, False)


def test_a_state_from_before_definitions_adopts_one_in_silence(read, state):
    read("--where", "id > 5")
    path = state / "_deltasplit/_state" / last_entry(state)
    entry = json.loads(path.read_text())
    del entry["change"]["definition"]
    path.write_text(json.dumps(entry))

    assert read("--where", "id > 17") == []
    [warning] = read("--where", "id > 23")
    assert "id > 17" in warning


def test_a_reset_forgets_the_definition(read, table, state):
    read("--where", "id > 17")
    run("state", "reset", state)
    assert warnings(run("scan", table, "--state", state, "--where", "id > 23").stderr) == []


def test_a_changed_spec(state, tmp_path):
    sales = sales_table(tmp_path / "sales")

    def read(spec):
        sales.append([{"at": MAY, "shop": "north"}])
        outcome = ingest(spec, "--state", state)
        assert outcome.rows
        return warnings(outcome.stderr)

    by_till = task(sales, dimensionsSpec={"dimensions": ["till"]})
    assert read(task(sales)) == []
    assert read(json.dumps(task(sales), indent=2).encode()) == []
    [warning] = read(by_till)
    assert "spec" in warning
    assert read(by_till) == []
