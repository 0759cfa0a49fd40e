"""Jobs stay within --memory and the system's limits on a process, or else fail and say why.

Memory is always compared with a control in the same test, since a process's own size depends on the build.
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pytest

from sinks.delta.readers import delta_rs
from support.cli import command, run, scan
from support.delta import Table, numbered_table
from support.environment import environment
from support.folders import folder_rows, manifest
from support.services import unavailable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems count and enforce limits differently")

MIB = 1 << 20

# A child's peak memory starts at its parent's size, so this small process stands between the test and the command.
_LAUNCHER = """
import json, os, resource, signal, sys

limits, user, seconds, line = json.loads(sys.argv[1])
child = os.fork()
if not child:
    # Opened first, because the other user may not be able to reach it.
    program = os.open(line[0], os.O_RDONLY)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    # Python ignores these, and the command would inherit that.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if user:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    for kind, soft, hard in limits:
        resource.setrlimit(kind, (soft, hard))
    os.execve(program, line, os.environ)
signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
signal.alarm(seconds)
_, status, usage = os.wait4(child, 0)
print(json.dumps([os.waitstatus_to_exitcode(status), usage.ru_maxrss >> 10, signal.alarm(0) == 0]))
"""


@dataclass
class Outcome:
    code: int
    peak_mib: int
    stderr: str


def launch(line, *, limits=(), user=None, seconds=120, code=0, env=None):
    """Runs a program under limits, each a kind with its soft and hard values, and discards its standard output."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, json.dumps([limits, user, seconds, line])]
    done = subprocess.run(launcher, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment(env))
    assert done.returncode == 0, done.stderr
    status, peak_mib, hung = json.loads(done.stdout)
    assert not hung, f"it was still running after {seconds} s\n{done.stderr}"
    assert "panicked" not in done.stderr, done.stderr
    assert code is None or status == code, f"exit status {status}, not {code}\n{done.stderr}"
    return Outcome(status, peak_mib, done.stderr)


def hard_limit(kind, value):
    return [(kind, value, value)]


def table_of(path, columns, **parquet):
    rows = pa.table(columns)
    table = Table(path, rows.schema)
    table.append(rows, statistics=None, **parquet)
    table.rows = rows.num_rows
    return table


# Rows that are stored in far less than they take in memory

# Each of these tables decodes to about 200 MB, which is many times --memory and twice the margin.
ROWS, ROW_BYTES = 8192, 24_000
MARGIN_MIB = 90
PLAIN = {"use_dictionary": False, "write_batch_size": 16}


def long_values():
    return pa.repeat(random.Random(0).randbytes(50).hex() * (ROW_BYTES // 100), ROWS)


def short_values():
    return pa.repeat("x", 300_000)


def offsets(width):
    return pa.array(range(0, ROWS * width + 1, width), pa.int32())


def lists_of(value, value_bytes):
    width = ROW_BYTES // value_bytes
    return pa.ListArray.from_arrays(offsets(width), pa.repeat(value, ROWS * width))


def null_columns():
    # A null string takes the 16 bytes of a view.
    return {f"c{number}": pa.nulls(ROWS, pa.string()) for number in range(ROW_BYTES // 16)}


def struct_of(columns):
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def maps():
    width = ROW_BYTES // 32
    keys = pa.concat_arrays([pa.array(map(str, range(width)))] * ROWS)
    return pa.MapArray.from_arrays(offsets(width), keys, pa.nulls(ROWS * width, pa.string()))


STORED_SMALL = {
    "null columns": lambda: (null_columns(), {}),
    "null fields in a struct": lambda: ({"v": struct_of({"inner": struct_of(null_columns())})}, {}),
    "null structs": lambda: ({"v": pa.nulls(ROWS, struct_of(null_columns()).type)}, {}),
    "lists of nulls": lambda: ({"v": lists_of(pa.scalar(None, pa.string()), 16)}, {}),
    "lists of zeros in a struct": lambda: ({"v": struct_of({"zeros": lists_of(0.0, 8)})}, {}),
    "maps": lambda: ({"v": maps()}, {}),
    "long values first": lambda: ({"v": pa.chunked_array([long_values(), short_values()])}, PLAIN),
    "long values last": lambda: ({"v": pa.chunked_array([short_values(), long_values()])}, PLAIN),
    "long values that share a prefix": lambda: ({"v": long_values()}, PLAIN | {"column_encoding": "DELTA_BYTE_ARRAY"}),
    "one long value in a dictionary": lambda: ({"v": long_values()}, {}),
}

OUTPUTS = {
    "arrow": lambda _: ["--format", "arrow"],
    "ndjson": lambda _: ["--format", "ndjson"],
    "csv": lambda _: ["--format", "csv"],
    "file": lambda out: ["--output", f"{out}.parquet"],
    # Another codec, or the row groups would be copied and never decoded.
    "folder": lambda out: ["--output", f"{out}/", "--compression", "zstd"],
    "delta": lambda out: ["--output", out, "--format", "delta"],
}


@pytest.fixture(scope="module")
def even_table(tmp_path_factory):
    """Rows that are just as wide, and whose stored size says so."""
    return table_of(tmp_path_factory.mktemp("even") / "t", {"v": long_values()}, **PLAIN)


def scan_peak_mib(table, output, out):
    report = out.with_suffix(".json")
    flags = [*OUTPUTS[output](out), "--memory", "16MiB", "--threads", 1, "--report", report]
    peak_mib = launch(command("scan", table, *flags)).peak_mib
    assert json.loads(report.read_text())["rows"] == table.rows
    return peak_mib


@pytest.mark.parametrize(
    ("shape", "output"),
    [
        *((shape, "arrow") for shape in STORED_SMALL),
        ("null columns", "csv"),
        ("null columns", "file"),
        ("null columns", "delta"),
        ("long values first", "folder"),
        ("lists of nulls", "ndjson"),
    ],
)
def test_memory_follows_what_is_decoded_and_not_what_is_stored(shape, output, even_table, tmp_path):
    columns, parquet = STORED_SMALL[shape]()
    table = table_of(tmp_path / "t", columns, **parquet)
    # Text takes no more memory than Arrow, and a debug build would be slow to spell the control's values.
    control_mib = scan_peak_mib(even_table, "arrow" if output in ("csv", "ndjson") else output, tmp_path / "control")
    assert scan_peak_mib(table, output, tmp_path / "out") < control_mib + MARGIN_MIB


def test_skipped_lists_do_not_shrink_the_batches(tmp_path):
    rows, wanted = 500_000, 40_000
    lists = pa.ListArray.from_arrays(pa.array(range(0, 10 * rows + 1, 10), pa.int32()), pa.array(range(10 * rows)))
    table = table_of(tmp_path / "t", {"id": range(rows), "v": lists}, write_page_index=False)
    sizes = [len(batch) for batch in scan(table, "--where", f"id >= {rows - wanted}").to_batches()]
    assert (sum(sizes), max(sizes)) == (wanted, 8192)


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_a_wide_partitioned_export_needs_no_more_memory_for_more_rows(format, tmp_path):
    def peak_mib(rows):
        columns = dict.fromkeys((f"c{number}" for number in range(400)), pa.array(range(rows)))
        table = table_of(tmp_path / f"t{rows}", columns | {"p": [row % 30 for row in range(rows)]}, **PLAIN)
        out, report = tmp_path / f"out{rows}", tmp_path / f"{rows}.json"
        flags = ["--format", format, "--partition-by", "p", "--memory", "2MiB", "--threads", 1, "--report", report]
        outcome = launch(command("scan", table, "--output", f"{out}/", *flags))
        assert json.loads(report.read_text())["rows"] == rows
        return outcome.peak_mib

    control_mib = peak_mib(600)
    assert peak_mib(12_000) < control_mib + 64


# Limits that the system sets


def spread_table(path, *, files, partitions):
    """Each file has one row for each value of `p`. Returns the table and its ids."""
    table = Table(path, {"id": pa.int64(), "p": pa.int64()})
    starts = range(0, files * partitions, partitions)
    table.add(*(table.write({"id": range(start, start + partitions), "p": range(partitions)}) for start in starts))
    return table, list(range(files * partitions))


def written_ids(out, format):
    return sorted((delta_rs(out) if format == "delta" else folder_rows(out))["id"].to_pylist())


@pytest.mark.parametrize("format", ["parquet", "csv", "delta"])
def test_many_partitions_under_a_low_hard_limit_on_open_files(format, tmp_path):
    table, expected = spread_table(tmp_path / "t", files=4, partitions=200)
    flags = ["--format", format, "--partition-by", "p", "--threads", 4, "--split-files", 1]
    line = command("scan", table, "--output", f"{tmp_path}/out/", *flags)
    launch(line, limits=hard_limit(resource.RLIMIT_NOFILE, 48))
    assert written_ids(tmp_path / "out", format) == expected


def test_a_low_soft_limit_on_open_files_makes_no_extra_parts(tmp_path):
    table, expected = spread_table(tmp_path / "t", files=3, partitions=30)
    line = command("scan", table, "--output", f"{tmp_path}/out/", "--partition-by", "p", "--threads", 1)
    launch(line, limits=[(resource.RLIMIT_NOFILE, 32, resource.getrlimit(resource.RLIMIT_NOFILE)[1])])
    assert written_ids(tmp_path / "out", "parquet") == expected
    assert len(manifest(tmp_path / "out")["parts"]) == 30


def test_thousands_of_delta_partitions_under_a_limit_on_data(tmp_path):
    table, expected = spread_table(tmp_path / "t", files=1, partitions=3000)
    flags = ["--format", "delta", "--partition-by", "p", "--threads", 2]
    line = command("scan", table, "--output", tmp_path / "out", *flags)
    # The limit counts the stacks of threads, however little of them is used.
    launch(line, limits=hard_limit(resource.RLIMIT_DATA, 1024 * MIB))
    assert written_ids(tmp_path / "out", "delta") == expected


@pytest.fixture
def public_folder():
    """A folder that any user can reach and write to, unlike `tmp_path`."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)
    os.umask(umask)


@pytest.mark.parametrize("output", ["csv", "folder", "delta"])
@pytest.mark.parametrize("tasks", [1, 2, 3, 4, 6, 9])
def test_a_process_that_may_start_few_threads_succeeds_or_says_so(tasks, output, public_folder):
    # The limit does not bind root, and counts all of a user's threads. So root becomes a user who has none, and for
    # anyone else each of these limits is already used up.
    user = 60_000 + os.getpid() % 5000 if os.getuid() == 0 else None
    forked = launch(["/bin/sh", "-c", "true & wait"], limits=hard_limit(resource.RLIMIT_NPROC, 1), user=user, code=None)
    if "fork" not in forked.stderr:
        unavailable(f"the limit on threads cannot be tried here: {forked.stderr}")

    table = numbered_table(public_folder / "t", files=4, rows_per_file=5)
    out, report = public_folder / "out", public_folder / "report.json"
    line = command("scan", table, *OUTPUTS[output](out), "--split-files", 1, "--threads", 2, "--report", report)
    limits, env = hard_limit(resource.RLIMIT_NPROC, tasks), {"XDG_STATE_HOME": public_folder}
    outcome = launch(line, limits=limits, user=user, seconds=30, code=None, env=env)
    if outcome.code == 0:
        assert json.loads(report.read_text())["rows"] == 20
        assert output == "csv" or written_ids(out, output) == list(range(20))
    else:
        assert outcome.code > 0, outcome.stderr
        assert "thread" in outcome.stderr


@pytest.mark.parametrize(
    "flags",
    [["out.csv"], ["out.parquet"], ["out/"], ["out/", "--format", "csv"], ["out/", "--format", "delta"]],
    ids=" ".join,
)
def test_a_limit_on_file_size_is_an_error_that_leaves_nothing_half_written(flags, tmp_path):
    noise = random.Random(0)
    table = table_of(tmp_path / "t", {"id": range(4000), "text": [noise.randbytes(100).hex() for _ in range(4000)]})
    place = tmp_path / "place"
    place.mkdir()
    args = ["scan", table, "--output", f"{place}/{flags[0]}", *flags[1:]]
    message = launch(command(*args), limits=hard_limit(resource.RLIMIT_FSIZE, 64 << 10), code=1).stderr.lower()
    assert "file size" in message or "too large" in message
    left = [path.relative_to(place) for path in place.rglob("*") if path.is_file()]
    assert not [path for path in left if "_deltasplit" not in path.parts or "_staged" in path.parts]
    run(*args)
