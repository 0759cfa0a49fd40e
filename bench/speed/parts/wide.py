"""Many kinds of work against the peers, on tables that DuckDB, Polars, pyarrow and Spark wrote."""

from decimal import Decimal
from pathlib import Path

from speed.comparison import compare
from speed.settings import Settings
from speed.tables.keys import uuid_of
from speed.workloads import Rollup, Workload


def workloads(tables: Path) -> dict[str, Workload]:
    sales, clicks, ledger, huge_group = (tables / name for name in ["sales", "clicks", "ledger", "huge_group"])
    visits = tuple(uuid_of(row) for row in range(0, 1_000_000, 1000))
    everything = [
        Workload("many_groups", sales, rollup=Rollup("day", ["store", "brand"], "net", "gross")),
        Workload("partitions", sales, format="parquet", partition_by="store"),
        Workload("ilike", clicks, conditions=[("url", "icontains", "ZeBrA")]),
        Workload("in_uuids", clicks, conditions=[("visit", "in", visits)]),
        Workload("many_columns", tables / "features", format="parquet", compression="zstd"),
        Workload("huge_group", huge_group),
        Workload("huge_group_filter", huge_group, conditions=[("price", "<", Decimal("100.00"))]),
        Workload("embeddings", tables / "embeddings"),
        Workload("int96_decimals", ledger, ["id", "booked", "settled", "amount", "balance"]),
        Workload("struct_field", ledger, conditions=[("party.country", "=", "label-7")]),
        Workload("delta_gzip", tables / "sensors"),
    ]
    return {workload.name: workload for workload in everything}


WORKLOADS = list(workloads(Path()))
ROUNDS = 3


def run(settings: Settings) -> bool:
    return compare(settings, workloads(settings.tables), mean_at_most=0.6)
