"""Druid reads CSV a line at a time, so a load spec for values with line breaks comes with a warning."""

import json

import pyarrow as pa
import pytest

from druid.specs import MAY, ingest, task
from support.cli import start
from support.delta import Table
from support.folders import journalled_splits
from support.gate import Gate
from support.waiting import wait_until

PLAIN = {"dimensionsSpec": {"dimensions": ["note"]}, "metricsSpec": [], "granularitySpec": {"rollup": False}}
ROLLED_UP = {"dimensionsSpec": {"dimensions": ["note"]}}


def notes_table(path, *notes):
    """A file for each note."""
    table = Table(path, {"at": pa.timestamp("us", "UTC"), "note": pa.string()})
    table.adds = [table.write([{"at": MAY, "note": note}]) for note in notes]
    table.add(*table.adds)
    return table


def export(folder, kind="csv"):
    return ["--format", kind, "--output", f"{folder}/", "--split-files", 1]


def assert_warned_once(outcome):
    [warning] = outcome.report["warnings"]
    assert "line" in warning
    assert outcome.stderr.count(warning) == 1


@pytest.mark.parametrize("note", ["one\ntwo", "one\rtwo", "last\r\n"], ids=["LF", "CR", "CRLF"])
@pytest.mark.parametrize("schema", [PLAIN, ROLLED_UP], ids=["plain", "rolled up"])
def test_a_line_break_in_csv(tmp_path, engine, note, schema):
    table = notes_table(tmp_path / "t", "whole", note, f"again {note}")
    assert_warned_once(ingest(task(table, **schema), *export(tmp_path / "out"), *engine))


def test_a_line_break_in_compressed_csv(tmp_path):
    spec = task(notes_table(tmp_path / "t", "one\ntwo"), **PLAIN)
    assert_warned_once(ingest(spec, *export(tmp_path / "out"), "--compression", "gzip"))


@pytest.mark.parametrize(("kind", "note"), [("csv", 'a, "b" \\n'), ("ndjson", "one\ntwo"), ("parquet", "one\ntwo")])
def test_what_druid_can_read_gets_no_warning(tmp_path, kind, note):
    outcome = ingest(task(notes_table(tmp_path / "t", note), **PLAIN), *export(tmp_path / "out", kind))
    assert outcome.report["warnings"] == []
    assert (tmp_path / "out/_druid-spec.json").exists()


def test_a_line_break_that_was_written_before_the_export_resumed(tmp_path):
    folder = tmp_path / "out"
    with Gate(notes_table(tmp_path / "t", "one\ntwo", "whole")) as gate:
        spec, env = task(gate.url, **PLAIN), gate.env("reader")
        (tmp_path / "spec.json").write_text(json.dumps(spec))
        gate.hold(lambda reader, file: file == 1)
        with start("run", tmp_path / "spec.json", *export(folder), env=env):
            wait_until(lambda: journalled_splits(folder), "the first split in the journal")
        gate.open()
        outcome = ingest(spec, *export(folder), env=env)
    assert outcome.report["splits_resumed"] == 1
    assert_warned_once(outcome)
