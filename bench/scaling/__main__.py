"""Times one export from S3 to a Parquet folder, with 1 worker and with many.

Every worker reads through its own endpoint, with added latency and a bandwidth cap, as if it were a machine of
its own. That keeps this machine's cores from being the limit. The time is all of `deltasplit submit`, and the
rows of each export are checked. Exits with 1 if the speed-up is under 7/8 of the number of workers.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from harness.flags import parse_checked, parser_for
from scaling import table
from scaling.cluster import cluster, run
from scaling.storage import BUCKET, Link, endpoint

MIB = 1 << 20
TARGET_EFFICIENCY = 7 / 8


def parse_arguments() -> argparse.Namespace:
    parser = parser_for("bench/scale-out", __doc__)
    parser.add_argument("--workers", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--slots", type=int, default=2, help="of each worker; default: %(default)s")
    parser.add_argument("--files", type=int, default=160, help="of 1 MiB, and one split, each; default: %(default)s")
    parser.add_argument("--latency-ms", type=float, default=20, help="of each request; default: %(default)s")
    parser.add_argument("--mib-per-second", type=float, default=4, help="for each worker; default: %(default)s")
    return parse_checked(parser)


def measure(args: argparse.Namespace, workers: int, objects: dict[str, bytes], rows: pa.Table) -> float:
    links = [Link(args.latency_ms / 1000, args.mib_per_second * MIB) for _ in range(1 + workers)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        endpoints = [stack.enter_context(endpoint(objects, link)) for link in links]
        coordinator = stack.enter_context(cluster(args.deltasplit, folder, endpoints, args.slots))
        job = [f"s3://{BUCKET}", "--output", f"{folder}/out/", "--split-files", "1"]
        started = time.perf_counter()
        run(args.deltasplit, "submit", *job, "--coordinator", coordinator)
        seconds = time.perf_counter() - started
        if not table.is_copy(folder / "out", rows):
            raise SystemExit(f"the export with {workers} workers has the wrong rows")
    fetched = [link.bytes_sent / MIB for link in links[1:]]
    busy = sum(fetched) / (workers * args.mib_per_second * seconds)
    print(f"{workers:7} {seconds:8.2f} {sum(fetched):12.1f} {busy:11.0%}  exact", flush=True)
    return seconds


def main() -> int:
    args = parse_arguments()
    objects, rows = table.make(args.files, MIB)
    print(f"{rows.num_rows:,} rows in {args.files} files of 1 MiB")
    print(f"each worker: {args.slots} slots, {args.mib_per_second:g} MiB/s, {args.latency_ms:g} ms a request\n")
    print("workers  seconds  MiB fetched  links busy  rows", flush=True)
    ratio = measure(args, 1, objects, rows) / measure(args, args.workers, objects, rows)
    target = args.workers * TARGET_EFFICIENCY
    print(f"\n{args.workers} workers are {ratio:.2f} times as fast as 1 (target: at least {target:g})")
    return 0 if ratio >= target else 1


if __name__ == "__main__":
    raise SystemExit(main())
