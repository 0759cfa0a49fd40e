"""A table to copy, ways to stop a copy half-way, and what the copy must hold in the end."""

import json
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import unquote

import pyarrow as pa

from druid.specs import MAY, task
from sinks.delta.readers import delta_rs
from sinks.delta.tables import assert_rows
from support.delta import Table
from support.folders import journalled_splits, read_parts
from support.waiting import wait_until
from upgrade.releases import NEW, OLD

FILES, ROWS_PER_FILE = 12, 20
# These files, each a split, are finished before a job is stopped.
EARLY = 4
SPLITTING = ("--split-files", 1)
BY_TEAM = ("--partition-by", "team")
DELTA = ("--format", "delta")
TEAMS = ["plain", "R&D", "C++", "São Paulo", "a:b"]
SCHEMA = pa.schema({"id": pa.int64(), "at": pa.timestamp("us", "UTC"), "team": pa.string()})


def rows_of(ids):
    """Every file has every team, and every pair of a day and a team is in several files."""
    rows = [{"id": n, "at": MAY + timedelta(days=n % 7, seconds=n), "team": TEAMS[n % len(TEAMS)]} for n in ids]
    return pa.Table.from_pylist(rows, SCHEMA)


COUNT = FILES * ROWS_PER_FILE
ROWS = rows_of(range(COUNT))


def team_table(path):
    """Version 1 has `ROWS`. `adds` lists its files."""
    table = Table(path, SCHEMA)
    table.adds = [table.write(ROWS.slice(start, ROWS_PER_FILE)) for start in range(0, COUNT, ROWS_PER_FILE)]
    table.add(*table.adds)
    return table


def rollup_spec(folder, table):
    """Writes a spec that counts rows by day and team, and returns its path."""
    path = folder / "spec.json"
    path.write_text(json.dumps(task(table, dimensionsSpec={"dimensions": ["team"]})))
    return path


def assert_rolled_up(rows):
    counts = Counter((MAY + timedelta(days=row["id"] % 7), row["team"]) for row in ROWS.to_pylist())
    found = [(row["__time"], row["team"], row["rows"]) for row in rows.to_pylist()]
    assert sorted(found) == sorted((*key, count) for key, count in counts.items())


def exported(folder):
    """The rows of a finished folder, with the `team` that a partition's name holds."""
    parts = []
    for path, rows in read_parts(folder).items():
        if path.startswith("team="):
            team = unquote(path.split("/")[0].removeprefix("team="))
            rows = rows.append_column("team", pa.array([team] * rows.num_rows, pa.string()))
        parts.append(rows)
    return pa.concat_tables(parts)


def assert_table(table, expected):
    """Both releases and delta-rs read these rows."""
    for read in (OLD.scan, NEW.scan, delta_rs):
        assert_rows(read(table), expected)


def finished_splits(out):
    """Of the one unfinished job below `out`, be that a folder, a state's batch or a Delta table."""
    return {split for journal in out.rglob("_journal") for split in journalled_splits(journal.parent.parent)}


def wait_while_running(client, condition, what):
    def check():
        assert client.process.poll() is None, client.stderr
        return condition()

    wait_until(check, what)


@contextmanager
def half_way(release, gate, out, *command, journalled=EARLY):
    """A job that has read the early files and waits for others. Leaving the block kills its client."""
    gate.hold(lambda reader, file: reader != "later" and file >= EARLY)
    with release.start(*command, env=gate.env("first")) as client:
        held = lambda: gate.waiting() and len(finished_splits(out)) == journalled  # noqa: E731
        wait_while_running(client, held, "the job to be half-way")
        yield client


def kill_half_way(release, gate, out, *command, **options):
    with half_way(release, gate, out, *command, **options):
        pass


def finish(release, gate, out, *command):
    """Runs the command again as the reader "later", and returns its last status."""
    report = out.with_name("report.json")
    release.run(*command, "--report", report, env=gate.env("later"))
    return json.loads(report.read_text())


def assert_resumed(gate, status):
    assert (status["state"], status["splits_resumed"], status["rows"]) == ("succeeded", EARLY, COUNT)
    assert set(gate.reads("later")) == set(range(EARLY, FILES))
