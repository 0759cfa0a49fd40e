"""Reading one new commit of big_log, against planning the whole table."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from speed import process, report, tables
from speed.process import RunFailed, Sample, Sink
from speed.settings import Settings

WORKLOADS = ["since_version", "state"]
ROUNDS = 3


def run(settings: Settings) -> bool:
    tables.ensure(settings, "lineitem", "big_log")
    if not settings.rounds:
        return True
    samples: dict[str, list[Sample]] = {name: [] for name in ["plan", *settings.workloads]}
    # Beside the tables, because hard links cannot leave their file system.
    with tempfile.TemporaryDirectory(dir=settings.tables, prefix=".incremental-") as folder:
        table = GrowingTable(settings.tables, Path(folder, "big_log"))
        state = Path(folder, "state")
        _time(settings, "state", "set", state, "--version", table.version, "--table", table.path)
        for _ in range(1 + settings.rounds):
            rows = table.append()
            starts = {"since_version": ("--since-version", table.version - 1), "state": ("--state", state)}
            samples["plan"].append(_time(settings, "plan", table.path))
            for name in settings.workloads:
                samples[name].append(_read(settings, table.path, rows, *starts[name]))
    # The first round is the warm-up.
    medians = {name: process.median(taken[1:]) for name, taken in samples.items()}
    shares = {name: median.wall / medians["plan"].wall for name, median in medians.items()}
    report.markdown(
        ["Workload", "Wall, s", "CPU, s", "MiB", "Share of `plan`"],
        (
            [f"`{name}`", f"{median.wall:.3f}", f"{median.cpu:.2f}", f"{median.rss_mib:.0f}", f"{shares[name]:.2f}"]
            for name, median in medians.items()
        ),
    )
    for name in settings.workloads:
        report.target(f"One new commit / planning the table, `{name}`", shares[name], 0.25)
    return True


class GrowingTable:
    """A linked copy of big_log, which takes new commits while the original stays as it is."""

    def __init__(self, tables: Path, path: Path) -> None:
        self.path = Path(shutil.copytree(tables / "big_log", path, copy_function=os.link))
        last = max((path / "_delta_log").glob("*.json"))
        self.version = int(last.stem)
        adds = [action["add"] for action in map(json.loads, last.read_text().splitlines()) if "add" in action]
        # Only one partition's files exist.
        self._add = next(add for add in adds if (path / add["path"]).exists())

    def append(self) -> int:
        """Commits one more file, and returns its number of rows."""
        self.version += 1
        name = str(Path(self._add["path"]).with_name(f"new-{self.version}.parquet"))
        os.link(self.path / self._add["path"], self.path / name)
        commit = self.path / "_delta_log" / f"{self.version:020}.json"
        commit.write_text(json.dumps({"add": self._add | {"path": name}}) + "\n")
        return int(json.loads(self._add["stats"])["numRecords"])


def _time(settings: Settings, *words: object) -> Sample:
    with process.scratch_folder() as scratch:
        return process.run([str(settings.binary), *map(str, words)], Sink.NULL, scratch)


def _read(settings: Settings, table: Path, rows: int, *start: object) -> Sample:
    with process.scratch_folder() as scratch:
        status = scratch / "report.json"
        sample = _time(settings, "scan", table, *start, "--output", f"{scratch}/out/", "--report", status)
        if (found := json.loads(status.read_text())["rows"]) != rows:
            raise RunFailed(f"{start[0]} gave {found} rows of a commit that has {rows}")
    return sample
