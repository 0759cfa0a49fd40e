"""Measures deltasplit's speed and memory, and prints Markdown tables and the figures against their targets.

Every run is a fresh process. After a warm-up each, the readers take turns, and figures are medians. A peer's
time runs from opening the table to the last byte written, without interpreter start, imports or engine start;
deltasplit's is its whole process. Peak RSS is the whole process's for all. DuckDB is handed the live files, and
reads no log. Arrow goes to /dev/null unless a pipe is named, and exports to TMPDIR. Above about 0.1, `other cpu`
means that the machine was busy (or, from S3, that MinIO was).

Our warm-up's per-column checksums must equal those of most peers. Theirs are kept with the tables.
Exits with 1 if deltasplit fails or gives other rows; a missed target is only reported.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from importlib.metadata import version
from pathlib import Path

from speed.environment import TARGET
from speed.parts import cluster, held_out, incremental, peers, s3, scale, shapes, wide
from speed.peers import PEERS
from speed.process import RunFailed
from speed.settings import Settings

# s3 is last, since its proxy raises this process's peak RSS, which is the floor of every child's.
PARTS = {
    "held-out": held_out,
    "wide": wide,
    "peers": peers,
    "shapes": shapes,
    "cluster": cluster,
    "scale": scale,
    "incremental": incremental,
    "s3": s3,
}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"{name}: {part.__doc__}\n  {', '.join(part.WORKLOADS)}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "bench/run",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    add("--deltasplit", type=Path, metavar="BIN", help="default: the release build, which is made first")
    add("--python", metavar="BIN", help="one that has bench/requirements.txt; default: a venv under target/")
    add("--tables", type=Path, metavar="DIR", help="missing ones are made; default: under target/")
    add("--scale", type=float, metavar="N", help="TPC-H scale factor; default: that of --tables, or 1")
    add("--only", type=lambda text: text.split(","), metavar="A,B", help="only these workloads")
    add("--peers", type=lambda text: text.split(","), metavar="A,B", default=list(PEERS), help="only these peers")
    add("--rounds", type=int, metavar="N", help="default: 3, 15 for cluster, 1 for s3; 0 only makes tables and checks")
    args = parser.parse_args()

    def check(what: str, chosen: Sequence[str], known: Collection[str]) -> None:
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"no such {what}: {', '.join(unknown)} (choose from {', '.join(known)})")

    args.parts = args.parts or list(PARTS)
    check("part", args.parts, PARTS)
    check("peer", args.peers, PEERS)
    check("workload", args.only or [], dict.fromkeys(name for part in args.parts for name in PARTS[part].WORKLOADS))
    if args.scale is not None and args.scale < 0.01:
        parser.error("--scale must be at least 0.01")
    if args.rounds is not None and args.rounds < 0:
        parser.error("--rounds must be at least 0")
    args.deltasplit = (args.deltasplit or TARGET / "release" / "deltasplit").resolve()
    if not args.deltasplit.is_file():
        parser.error(f"{args.deltasplit} does not exist")
    args.tables = (args.tables or TARGET / "bench-tables" / f"{args.scale or 1:g}").resolve()
    facts = args.tables / "tables.json"
    made_at = json.loads(facts.read_text())["scale"] if facts.exists() else args.scale or 1
    if args.scale not in (None, made_at):
        parser.error(f"{args.tables} holds tables of scale {made_at:g}")
    args.scale = made_at
    return args


def describe(args: argparse.Namespace) -> None:
    ours = subprocess.check_output([args.deltasplit, "--version"], text=True).strip()
    print(", ".join([ours, *(f"{peer} {version(peer)}" for peer in args.peers)]))
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"
    print(f"{cores}, {memory_gib:.0f} GiB, scale {args.scale:g}, load average {os.getloadavg()[0]:.2f}")


def main() -> int:
    args, sound = parse_arguments(), True
    describe(args)
    for name in args.parts:
        part, started = PARTS[name], time.monotonic()
        if workloads := [workload for workload in part.WORKLOADS if not args.only or workload in args.only]:
            rounds = part.ROUNDS if args.rounds is None else args.rounds
            print(f"\n## {name} (rounds: {rounds})")
            try:
                sound &= part.run(Settings(args.deltasplit, args.tables, args.scale, args.peers, workloads, rounds))
            except (RunFailed, subprocess.CalledProcessError) as failure:
                print(f"{name} failed: {failure}", file=sys.stderr)
                sound = False
            print(f"\n{name} took {time.monotonic() - started:.0f} s")
    return 0 if sound else 1


if __name__ == "__main__":
    raise SystemExit(main())
