"""Times jobs that strain deltasplit, each beside a baseline from the same run, and prints their ratios.

The parts are `columns` (a wide Delta output), `batches` (one-file batches of a state into Delta), `partitions` (Delta
partitions under a limit of 3 GiB on data), `neighbours` (small jobs beside a large gzip export on a cluster) and
`flushing` (writes with and without --no-fsync). Only `flushing` flushes, so that the disk decides no other ratio.

Exits with 1 if a job fails or reports the wrong number of rows.
"""

import argparse
import signal
import tempfile
from pathlib import Path

from harness.flags import parse_checked, parser_for
from straining.parts import PARTS
from straining.timing import JobFailed, Setting


def parse_arguments() -> argparse.Namespace:
    parser = parser_for("bench/strain", __doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, which only show that the parts work")
    parser.add_argument("--runs", type=int, help="of each job, whose median counts; default: 3, or 1 with --quick")
    parser.add_argument("--folder", type=Path, help="a folder on the disk to measure; default: the temporary one")
    args = parse_checked(parser)
    if unknown := [name for name in args.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    if args.runs is None:
        args.runs = 1 if args.quick else 3
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    return args


def main() -> int:
    args = parse_arguments()
    # So that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed = False
    print(f"{'part':10} {'job':44} {'seconds':>8}  {'baseline':22} {'seconds':>8} {'ratio':>7}", flush=True)
    for name in args.parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="strain-", dir=args.folder) as folder:
            try:
                for row in PARTS[name](Setting(Path(folder).resolve(), args.quick, args.runs)):
                    baseline = f"{row.baseline:22} {row.baseline_seconds:8.3f}"
                    print(f"{name:10} {row.job:44} {row.seconds:8.3f}  {baseline} {row.ratio:7.2f}", flush=True)
            except JobFailed as failure:
                print(f"{name:10} failed: {failure}", flush=True)
                failed = True
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
