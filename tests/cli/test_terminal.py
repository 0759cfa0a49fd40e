"""What a person at a terminal sees."""

import re
import subprocess
import unicodedata

import pyarrow as pa
import pytest

from support.delta import Table, numbered_table
from support.terminal import on_terminal
from support.waiting import wait_until


def cells(line):
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in line)


def test_a_terminal_gets_a_table(tmp_path):
    table = Table(tmp_path / "t", {"city": pa.string(), "people": pa.int64()})
    table.append({"city": ["Oslo", "Tromsø"], "people": [717, 78]})
    with on_terminal("scan", table) as terminal:
        assert terminal.wait() == 0
    words = [re.findall(r"\w+", line) for line in terminal.lines]
    assert all(row in words for row in (["city", "people"], ["Oslo", "717"], ["Tromsø", "78"])), terminal.lines


@pytest.mark.parametrize(("columns", "width"), [(3, 40), (30, 80)])
def test_the_table_fits_the_terminal(tmp_path, columns, width):
    table = Table(tmp_path / "t", {f"column_{n}": pa.string() for n in range(columns)})
    table.append({name: ["wide " * 50, "東京" * 50] for name in table.schema.names})
    with on_terminal("scan", table, width=width, stderr=subprocess.DEVNULL) as terminal:
        assert terminal.wait() == 0
    assert any("wide" in line for line in terminal.lines)
    assert max(map(cells, terminal.lines)) <= width, terminal.lines


def test_the_table_escapes_control_characters(tmp_path):
    table = Table(tmp_path / "t", {"name\x07": pa.string()})
    table.append({"name\x07": ["before\x1b]0;title\x07\n\x9bafter"]})
    with on_terminal("scan", table) as terminal:
        assert terminal.wait() == 0
    assert not any(control in terminal.raw for control in ("\x1b]", "\x07", "\x9b"))
    assert any("before" in line and "after" in line for line in terminal.lines)


def test_the_table_shows_the_first_rows_and_says_so(tmp_path):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=5000)
    with on_terminal("scan", table) as terminal:
        assert terminal.wait() == 0
    shown = [line for line in terminal.lines if re.search(r"\d{20}", line)]
    assert 0 < len(shown) < 1000
    assert f"first {len(shown)} rows" in terminal.raw


def test_progress_and_then_a_summary(tmp_path, engine):
    table = numbered_table(tmp_path / "t", files=4, rows_per_file=10_000, width=100)
    with on_terminal("scan", table, "--split-files", 1, *engine, stdout=subprocess.PIPE) as terminal:
        # Nothing reads the rows yet, so the scan lasts until the bar has been drawn.
        bar = re.compile(r"\d/4 splits.* rows.*B.*/s.*ETA")
        wait_until(lambda: any(map(bar.search, terminal.lines)), "a progress bar")
        rows = terminal.process.stdout.read().splitlines()
        assert terminal.wait() == 0
    assert len(rows) == 40_000
    assert re.search(r"\b40,?000 rows", terminal.lines[-1])
    assert not bar.search(terminal.lines[-1])
