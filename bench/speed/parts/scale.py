"""Our time and memory on lineitem, and on lineitem at ten times the scale."""

import subprocess
from dataclasses import replace

from speed import process, report, solo, tables
from speed.environment import ENVIRONMENT, module_command
from speed.process import RunFailed, Sample
from speed.settings import Settings
from speed.workloads import Workload, literal, tpch_workloads

WORKLOADS = ["full", "project", "q6", "string", "parquet", "parquet_half", "ndjson", "rollup"]
ROUNDS = 3


def run(settings: Settings) -> bool:
    tables.ensure(settings, "lineitem", "lineitem_x10")
    if not settings.rounds:
        return True
    workloads, rows, growth = tpch_workloads(settings.tables), [], {}
    for name in settings.workloads:
        w = workloads[name]
        small, large = _measure(settings, w), _measure(settings, replace(w, table=settings.tables / "lineitem_x10"))
        growth[name] = time, memory = large.wall / small.wall, large.rss_mib / small.rss_mib
        times = [f"{small.wall:.3f}", f"{large.wall:.3f}", f"{time:.1f}"]
        rows.append([f"`{name}`", *times, f"{small.rss_mib:.0f}", f"{large.rss_mib:.0f}", f"{memory:.2f}"])
    report.markdown(["Workload", "1x, s", "10x, s", "Growth", "1x, MiB", "10x, MiB", "Growth"], rows)
    for index, (what, most) in enumerate([("time", 11), ("memory", 1.5)]):
        figure, name = max((figures[index], name) for name, figures in growth.items())
        report.target(f"Worst growth of {what}, `{name}`", figure, most)
    return True


def _measure(settings: Settings, w: Workload) -> Sample:
    query = w.sql(f"read_parquet({literal(w.table / '*.parquet')})")
    expected = int(subprocess.check_output(module_command("row_count"), input=query.encode(), env=ENVIRONMENT))
    # 22 GB of NDJSON would time the disk, so it goes to /dev/null.
    runs = [solo.scan(settings.binary, w, stream=w.format == "ndjson") for _ in range(1 + settings.rounds)]
    if wrong := {rows for _, rows in runs} - {expected}:
        raise RunFailed(f"{w.name}: {min(wrong):,} rows from {w.table.name}, where DuckDB has {expected:,}")
    return process.median(sample for sample, _ in runs[1:])
