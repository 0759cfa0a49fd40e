"""Times a job and its baseline in turns, so that a change in the machine's load strikes both."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support.cli import command
from support.environment import environment

HANG_SECONDS = 1800


class JobFailed(Exception):
    """A job gave no result; the message says why."""


@dataclass(frozen=True)
class Setting:
    folder: Path
    quick: bool
    runs: int


@dataclass(frozen=True)
class Job:
    """A scan that must deliver `rows`. It runs in an empty folder, to which its outputs are relative."""

    name: str
    arguments: Sequence[object]
    rows: int
    flushes: bool = False
    data_limit_kib: int | None = None


@dataclass(frozen=True)
class Row:
    job: str
    seconds: float
    baseline: str
    baseline_seconds: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.baseline_seconds


def seconds_of(job: Job, setting: Setting) -> float:
    line = command("scan", *job.arguments, "--report", "report.json")
    if job.data_limit_kib:
        line = ["sh", "-c", f'ulimit -d {job.data_limit_kib} && exec "$@"', "sh", *line]
    # The variable and not the flag, so that a release without either can be measured too.
    env = environment({"DELTASPLIT_NO_FSYNC": None if job.flushes else "true"})
    with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
        started = time.perf_counter()
        try:
            done = subprocess.run(line, cwd=folder, env=env, capture_output=True, timeout=HANG_SECONDS)
        except subprocess.TimeoutExpired:
            raise JobFailed(f"{job.name}: stopped after {HANG_SECONDS} s") from None
        seconds = time.perf_counter() - started
        if done.returncode:
            message = done.stderr.decode(errors="replace").strip()[:300]
            raise JobFailed(f"{job.name}: exit status {done.returncode}: {message}")
        if (rows := json.loads(Path(folder, "report.json").read_text())["rows"]) != job.rows:
            raise JobFailed(f"{job.name}: {rows} rows, not {job.rows}")
    return seconds


def compare(job: Job, baseline: Job, setting: Setting) -> Row:
    times: list[float] = []
    for each in [baseline, job] * setting.runs:
        if job.flushes:
            # A flush could otherwise pay for what was written before the job.
            os.sync()
        times.append(seconds_of(each, setting))
    return Row(job.name, statistics.median(times[1::2]), baseline.name, statistics.median(times[::2]))
