"""Rolls up a table of many distinct keys in one process, and reports that process's peak resident memory.

Every key is in two rows that lie far apart, so partial results must be merged. The output is checked key by key.
Exits with 1 if the peak is twice --memory or more.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.flags import parse_checked, parser_for
from rollup import table

MIB = 1 << 20


def parse_arguments() -> argparse.Namespace:
    parser = parser_for("bench/rollup-memory", __doc__)
    parser.add_argument("--keys", type=int, default=20_000_000, help="default: %(default)s")
    parser.add_argument("--memory-mib", type=int, default=256, help="for --memory; default: %(default)s")
    parser.add_argument("--threads", type=int, help="default: deltasplit's own")
    return parse_checked(parser)


def peak_bytes(command: list[str]) -> int:
    """Runs the command without the variables that could send it to a cluster."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("DELTASPLIT_")}
    with subprocess.Popen(command, env=variables) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("the rollup failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak starts at its parent's size, so the table is made in another process.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(table.write, (folder / "table", args.keys))
        (folder / "spec.json").write_text(json.dumps(table.spec(folder / "table")))
        print(f"{2 * args.keys:,} rows, {args.keys:,} distinct keys, --memory {args.memory_mib}MiB", flush=True)

        command = [str(args.deltasplit), "run", f"{folder}/spec.json", "--memory", f"{args.memory_mib}MiB", "--quiet"]
        command += ["--output", f"{folder}/out/", "--report", f"{folder}/report.json"]
        command += ["--threads", str(args.threads)] if args.threads else []
        started = time.perf_counter()
        peak = peak_bytes(command) / MIB
        seconds = time.perf_counter() - started
        if not table.is_rollup(folder / "out", args.keys):
            raise SystemExit("the rollup has the wrong rows")
        spilled = json.loads((folder / "report.json").read_text())["spilled_bytes"] / MIB

    target = 2 * args.memory_mib
    print(f"{seconds:.1f} s, {spilled:.0f} MiB spilled, rows exact")
    print(f"peak resident memory: {peak:.0f} MiB (target: below {target})")
    return 0 if peak < target else 1


if __name__ == "__main__":
    raise SystemExit(main())
