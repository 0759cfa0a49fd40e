"""A coordinator and one worker on this machine, against the embedded engine. Times are the whole client process."""

import os
import statistics
from dataclasses import replace

from scaling.cluster import cluster
from speed import ours, process, report, solo, tables
from speed.process import RunFailed, Sink
from speed.settings import Settings
from speed.workloads import Workload, tpch_workloads

# For each: the workload, and the most that the cluster may take, as a multiple of the embedded time.
THROUGHPUT = {"pipe": ("full", 2.5), "parquet": ("parquet", 1.15), "parquet_half": ("parquet_half", 1.15)}
WORKLOADS = [*THROUGHPUT, "one_row"]
ROUNDS = 15
QUERIES_PER_ROUND = 4
ONE_ROW_TARGET_MS = 20


def run(settings: Settings) -> bool:
    tables.ensure(settings, "lineitem")
    if not settings.rounds:
        return True
    workloads, rows, targets = tpch_workloads(settings.tables), [], []
    default_slots = 2 * len(os.sched_getaffinity(0))
    with process.scratch_folder() as logs, cluster(settings.binary, logs, [None, None], default_slots) as url:
        remote = ["--coordinator", url]
        for name in settings.workloads:
            if name in THROUGHPUT:
                workload, most = THROUGHPUT[name]
                alone, together = _throughput(settings, workloads[workload], remote)
                rows.append((f"`{name}`", alone, together))
                targets.append((f"`{name}`, cluster / embedded", together / alone, most, ""))
                continue
            needle = workloads["needle"]
            lookup = replace(needle, conditions=[*needle.conditions, ("l_linenumber", "=", 1)])
            for title, w, flags in [("by key", lookup, []), ("by `--limit 1`", workloads["full"], ["--limit", "1"])]:
                alone, together = _latency(settings, w, flags), _latency(settings, w, [*flags, *remote])
                rows.append((f"One row {title}", alone, together))
                targets.append((f"One row {title}, on the warm cluster", together * 1000, ONE_ROW_TARGET_MS, " ms"))
    report.markdown(
        ["Workload", "Embedded, s", "Cluster, s", "Ratio"],
        ([title, f"{alone:.3f}", f"{together:.3f}", f"{together / alone:.2f}"] for title, alone, together in rows),
    )
    for target in targets:
        report.target(*target)
    return True


def _throughput(settings: Settings, w: Workload, remote: list[str]) -> tuple[float, float]:
    alone, together = [], []
    for _ in range(1 + settings.rounds):
        (embedded, expected), (served, rows) = (solo.scan(settings.binary, w, f, Sink.PIPE) for f in ([], remote))
        if rows != expected:
            raise RunFailed(f"{w.name}: {rows:,} rows from the cluster, and {expected:,} embedded")
        alone.append(embedded.wall)
        together.append(served.wall)
    return statistics.median(alone[1:]), statistics.median(together[1:])


def _latency(settings: Settings, w: Workload, flags: list[str]) -> float:
    _, rows = solo.scan(settings.binary, w, flags)
    if rows != 1:
        raise RunFailed(f"the one-row query gave {rows:,} rows")
    with process.scratch_folder() as scratch:
        command = [*ours.command(settings.binary, w, scratch), *flags]
        queries = range(QUERIES_PER_ROUND * settings.rounds)
        return statistics.median(process.run(command, Sink.PIPE, scratch).wall for _ in queries)
