"""Runs deltasplit where it is compared only with itself, and takes the row count from its report."""

import json
from collections.abc import Sequence
from pathlib import Path

from speed import ours, process
from speed.process import Sample, Sink
from speed.workloads import Workload


def scan(
    binary: Path, w: Workload, flags: Sequence[str] = (), sink: Sink = Sink.NULL, stream: bool = False
) -> tuple[Sample, int]:
    with process.scratch_folder() as scratch:
        report = scratch / "report.json"
        command = [*ours.command(binary, w, scratch, stream), *flags, "--report", str(report)]
        return process.run(command, sink, scratch), json.loads(report.read_text())["rows"]
