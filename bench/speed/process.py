"""Runs one process, and measures it."""

import os
import select
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass
from enum import Enum, auto
from pathlib import Path

from speed.environment import ENVIRONMENT

LIMIT_SECONDS = 300
STALL_SECONDS = 3


class Sink(Enum):
    """Where standard output goes."""

    NULL = auto()
    FILE = auto()  # "stdout" in the scratch folder
    PIPE = auto()  # read as fast as possible
    STALLED = auto()  # a pipe that is never read; the process is killed STALL_SECONDS after its first byte


class RunFailed(Exception):
    """A process gave no result; the message says why."""


class OutOfTime(RunFailed):
    """A process was ended by its own alarm."""


@dataclass(frozen=True)
class Sample:
    wall: float
    cpu: float
    rss_mib: float
    other_cpu: float  # cores that other processes kept busy meanwhile
    requests: float = 0
    fetched_bytes: float = 0


def median(samples: Iterable[Sample]) -> Sample:
    return Sample(*map(statistics.median, zip(*map(astuple, samples), strict=True)))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        Path(folder, "out").mkdir()
        yield Path(folder)


def output_files(scratch: Path) -> list[Path]:
    """The data files of an export, without markers and logs."""
    out = scratch / "out"
    found = (path for path in out.rglob("*") if path.is_file())
    return [path for path in found if not any(part[0] in "_." for part in path.relative_to(out).parts)]


def run(command: Sequence[str], sink: Sink, scratch: Path) -> Sample:
    log = scratch / "stderr"
    with ExitStack() as stack:
        stdout = subprocess.DEVNULL if sink is Sink.NULL else subprocess.PIPE
        if sink is Sink.FILE:
            stdout = stack.enter_context((scratch / "stdout").open("wb")).fileno()
        stderr = stack.enter_context(log.open("wb"))
        busy, start = _machine_user_seconds(), time.perf_counter()
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=ENVIRONMENT)
        )
        stack.callback(process.kill)
        limit = threading.Timer(LIMIT_SECONDS, process.kill)
        limit.start()
        stack.callback(limit.cancel)
        if process.stdout and sink is Sink.PIPE:
            _drain(process.stdout.fileno())
        elif process.stdout:
            select.select([process.stdout], [], [])
            time.sleep(STALL_SECONDS)
            # Popen.kill would reap a process that has ended, and lose its usage.
            os.kill(process.pid, signal.SIGKILL)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = code = os.waitstatus_to_exitcode(status)
    if wall >= LIMIT_SECONDS:
        raise RunFailed(f"stopped after {LIMIT_SECONDS} s")
    if code == -signal.SIGALRM:
        raise OutOfTime
    if code and not (sink is Sink.STALLED and code == -signal.SIGKILL):
        lines = log.read_text(errors="replace").strip().splitlines() or [""]
        reason = next((line for line in reversed(lines) if "error:" in line.lower()), lines[-1])
        raise RunFailed(f"exit {code}: {reason[:300]}")
    other = max(_machine_user_seconds() - busy - usage.ru_utime, 0) / wall
    return Sample(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, other)


def _drain(pipe: int) -> None:
    buffers = [bytearray(1 << 20)]
    while os.readv(pipe, buffers):
        pass


def _machine_user_seconds() -> float:
    _, user, nice, *_ = Path("/proc/stat").read_text().split()
    return (int(user) + int(nice)) / os.sysconf("SC_CLK_TCK")
