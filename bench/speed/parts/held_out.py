"""The same kinds of work as `wide`, on tables that are never profiled or tuned on."""

from pathlib import Path

from speed.comparison import compare
from speed.settings import Settings
from speed.workloads import Rollup, Workload


def workloads(tables: Path) -> dict[str, Workload]:
    trips, logs, members = tables / "trips", tables / "logs", tables / "members"
    everything = [
        Workload("trips_full", trips),
        Workload("trips_filter", trips, ["id", "started", "fare"], [("distance", ">=", 95_000)]),
        Workload("trips_rollup", trips, rollup=Rollup("day", ["origin", "payment"], "fare", "tip")),
        Workload("trips_ndjson", trips, conditions=[("passengers", "=", 1)], format="ndjson"),
        Workload("logs_ilike", logs, conditions=[("message", "icontains", "NAÏVE")]),
        Workload("logs_in", logs, conditions=[("account", "in", tuple(range(0, 500_000, 1000)))]),
        Workload("logs_partitions", logs, format="parquet", compression="zstd", partition_by="service"),
        Workload("members_full", members),
        Workload("members_field", members, conditions=[("address.floor", "<", 2)]),
        Workload("members_parquet", members, conditions=[("score", ">=", 50_000)], format="parquet"),
    ]
    return {workload.name: workload for workload in everything}


WORKLOADS = list(workloads(Path()))
ROUNDS = 3


def run(settings: Settings) -> bool:
    return compare(settings, workloads(settings.tables), mean_at_most=0.6)
