"""What the readers are asked to do."""

import json
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

BUCKET = "bench"

# A column or `struct.field`; one of OPERATORS, "in", "contains" or "icontains" (in any letter case); and a value.
Condition = tuple[str, str, Any]
OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">=": operator.ge}


@dataclass(frozen=True)
class Rollup:
    """A count, a sum and a maximum for each day and set of dimensions."""

    day: str
    dimensions: Sequence[str]
    sum_of: str
    max_of: str

    @property
    def keys(self) -> list[str]:
        return [self.day, *self.dimensions]


@dataclass(frozen=True)
class Workload:
    name: str
    table: Path
    columns: Sequence[str] = ()
    conditions: Sequence[Condition] = ()
    partition: Condition | None = None
    format: str = "arrow"
    compression: str = "snappy"  # of a Parquet export
    partition_by: str = ""  # a text column, by which a Parquet export is cut into folders
    rollup: Rollup | None = None
    endpoint: str = ""  # of the S3 server that holds a copy of the table, to read that instead

    @property
    def location(self) -> str:
        return f"s3://{BUCKET}/{self.table.name}" if self.endpoint else str(self.table)

    def all_conditions(self) -> list[Condition]:
        return [*self.conditions, *([self.partition] if self.partition else [])]

    def where(self) -> str:
        return " AND ".join(condition_sql(*condition) for condition in self.all_conditions())

    def sql(self, source: str) -> str:
        if self.rollup:
            keys = ", ".join(self.rollup.keys)
            metrics = f"count(*) AS n, sum({self.rollup.sum_of}) AS total, max({self.rollup.max_of}) AS most"
            return f"SELECT {keys}, {metrics} FROM {source} GROUP BY {keys}"
        where = f" WHERE {self.where()}" if self.where() else ""
        return f"SELECT {', '.join(self.columns) or '*'} FROM {source}{where}"

    def live_files(self) -> list[str]:
        """The files to read, for readers that skip the log (no table has dead files)."""
        folder = f"{self.partition[0]}={self.partition[2]}" if self.partition else ""
        return sorted(str(path) for path in (self.table / folder).glob("*.parquet"))


def literal(value: Any) -> str:
    if isinstance(value, date):
        return f"DATE '{value}'"
    if isinstance(value, str | Path):
        return "'" + str(value).replace("'", "''") + "'"
    return str(value)


def condition_sql(column: str, op: str, value: Any) -> str:
    if op == "in":
        return f"{column} IN ({', '.join(map(literal, value))})"
    if like := {"contains": "LIKE", "icontains": "ILIKE"}.get(op):
        return f"{column} {like} '%{value}%'"
    return f"{column} {op} {literal(value)}"


def tpch_workloads(tables: Path) -> dict[str, Workload]:
    facts = json.loads((tables / "tables.json").read_text())
    lineitem = tables / "lineitem"
    q6: list[Condition] = [
        ("l_shipdate", ">=", date(1994, 1, 1)),
        ("l_shipdate", "<", date(1995, 1, 1)),
        ("l_discount", ">=", Decimal("0.05")),
        ("l_discount", "<=", Decimal("0.07")),
        ("l_quantity", "<", Decimal("24.00")),
    ]
    strings: list[Condition] = [("l_shipmode", "=", "AIR"), ("l_comment", "contains", "special")]
    half: list[Condition] = [("l_quantity", "<=", Decimal("25.00"))]  # forces re-encoding
    by_day = Rollup("l_shipdate", ["l_returnflag", "l_shipmode"], "l_quantity", "l_extendedprice")
    everything = [
        Workload("full", lineitem),
        Workload("project", lineitem, ["l_orderkey", "l_extendedprice", "l_shipdate"]),
        Workload("q6", lineitem, ["l_shipdate", "l_discount", "l_quantity", "l_extendedprice"], q6),
        Workload("needle", lineitem, conditions=[("l_orderkey", "=", facts["needle"])]),
        Workload("string", lineitem, conditions=strings),
        Workload("month", tables / "lineitem_by_month", partition=("ship_month", "=", "1995-06")),
        Workload("dv", tables / "lineitem_dv"),
        Workload("one_file", tables / "one_file"),
        Workload("small_files", tables / "small_files"),
        Workload("big_log", tables / "big_log", partition=("bucket", "=", facts["bucket"])),
        Workload("parquet", lineitem, format="parquet"),
        Workload("parquet_half", lineitem, conditions=half, format="parquet"),
        Workload("ndjson", lineitem, format="ndjson"),
        Workload("rollup", lineitem, rollup=by_day),
    ]
    return {workload.name: workload for workload in everything}


def event_workloads(tables: Path) -> dict[str, Workload]:
    events = tables / "events"
    everything = [
        Workload("events_full", events),
        Workload("events_nested", events, ["id", "device", "tags", "attributes"]),
        Workload("events_text", events, conditions=[("body", "contains", "zebra")]),
        Workload("events_parquet", events, conditions=[("count_0", "<", 700)], format="parquet"),
        Workload("events_ndjson", events, format="ndjson"),
    ]
    return {workload.name: workload for workload in everything}
