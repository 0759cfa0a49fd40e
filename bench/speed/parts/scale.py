"""Our time and memory on lineitem, and on a table that lists each of its files ten times."""

from dataclasses import replace

from speed import process, report, solo, tables
from speed.process import RunFailed, Sample
from speed.settings import Settings
from speed.workloads import Workload, tpch_workloads

WORKLOADS = ["full", "q6", "parquet", "parquet_half", "ndjson"]
ROUNDS = 1


def run(settings: Settings) -> bool:
    tables.ensure(settings, "lineitem", "lineitem_x10")
    if not settings.rounds:
        return True
    workloads, rows, growth = tpch_workloads(settings.tables), [], {}
    for name in settings.workloads:
        small, large = _measure(settings, workloads[name])
        growth[name] = time, memory = large.wall / small.wall, large.rss_mib / small.rss_mib
        times = [f"{small.wall:.3f}", f"{large.wall:.3f}", f"{time:.1f}"]
        rows.append([f"`{name}`", *times, f"{small.rss_mib:.0f}", f"{large.rss_mib:.0f}", f"{memory:.2f}"])
    report.markdown(["Workload", "1x, s", "10x, s", "Growth", "1x, MiB", "10x, MiB", "Growth"], rows)
    for index, (what, most) in enumerate([("time", 11), ("memory", 1.5)]):
        figure, name = max((figures[index], name) for name, figures in growth.items())
        report.target(f"Worst growth of {what}, `{name}`", figure, most)
    return True


def _measure(settings: Settings, w: Workload) -> tuple[Sample, Sample]:
    # 22 GB of NDJSON would time the disk, so it goes to /dev/null.
    stream = w.format == "ndjson"
    # The median of three discards a cold first run, which also warms the large table: it has the same files.
    small = [solo.scan(settings.binary, w, stream=stream) for _ in range(max(3, settings.rounds))]
    tenfold = replace(w, table=settings.tables / "lineitem_x10")
    large = [solo.scan(settings.binary, tenfold, stream=stream) for _ in range(settings.rounds)]
    if {10 * rows for _, rows in small} != {rows for _, rows in large}:
        raise RunFailed(f"{w.name}: ten times the files did not give ten times the rows")
    return process.median(sample for sample, _ in small), process.median(sample for sample, _ in large)
