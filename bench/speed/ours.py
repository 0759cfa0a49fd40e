"""deltasplit's command line for a workload."""

import json
from pathlib import Path
from typing import Any

from speed.workloads import Rollup, Workload


def command(binary: Path, w: Workload, scratch: Path, stream: bool = False) -> list[str]:
    """Arrow goes to standard output. So do the other formats with `stream`, and else into `scratch`/out."""
    if w.rollup:
        spec = scratch / "spec.json"
        spec.write_text(json.dumps(rollup_spec(w.table, w.rollup)))
        return [str(binary), "run", str(spec), "--format", "arrow"]
    words = [str(binary), "scan", w.location, "--format", w.format]
    if w.format == "parquet":
        words += ["--compression", w.compression]
    if w.partition_by:
        words += ["--partition-by", w.partition_by]
    if w.columns:
        words += ["--columns", ",".join(w.columns)]
    if w.where():
        words += ["--where", w.where()]
    if w.endpoint:
        words += ["--storage-option", f"aws_endpoint_url={w.endpoint}"]
    return words if stream or w.format == "arrow" else [*words, "--output", f"{scratch}/out/"]


def rollup_spec(table: Path, rollup: Rollup) -> dict[str, Any]:
    return {
        "type": "index_parallel",
        "spec": {
            "ioConfig": {
                "type": "index_parallel",
                "inputSource": {"type": "delta", "tablePath": str(table)},
            },
            "dataSchema": {
                "dataSource": table.name,
                "timestampSpec": {"column": rollup.day, "format": "posix"},
                "dimensionsSpec": {"dimensions": rollup.dimensions},
                "metricsSpec": [
                    {"type": "count", "name": "n"},
                    {"type": "doubleSum", "name": "total", "fieldName": rollup.sum_of},
                    {"type": "doubleMax", "name": "most", "fieldName": rollup.max_of},
                ],
                "granularitySpec": {"queryGranularity": "day", "rollup": True},
            },
            "tuningConfig": {"type": "index_parallel"},
        },
    }
