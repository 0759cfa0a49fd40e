"""Syncs TPC-H's lineitem into a PostgreSQL with its default settings.

load: the first load, beside deltalake with ADBC, Polars and psql's \\copy of a CSV file. All make the same key.
change: then a scattered 1% of the rows is updated, with the change data feed and without it.
latency: how long a commit of one row takes to be visible, under --follow --poll-interval 200ms.
memory: the peak of a load and of a 1% change, at a tenth of the rows and at all of them.

Every result is checked. Exits with 1 if a target is missed.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from adbc_driver_postgresql import dbapi

from harness.flags import parse_checked, parser_for
from speed.environment import ENVIRONMENT
from support.postgres import PASSWORD, Postgres
from syncing.peers import KEYING

PARTS = ["load", "change", "latency", "memory"]
ENV = ENVIRONMENT | {"PGPASSWORD": PASSWORD}
# Peaks differ by about this much from run to run.
NOISE = 1.25
TOTALS = "SELECT count(*), sum(l_quantity), sum(length(l_comment)) FROM {}"


def parse_arguments() -> argparse.Namespace:
    parser = parser_for("bench/sync", __doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    return parse_checked(parser)


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path, server: Postgres) -> None:
        self.args, self.folder, self.server, self.url = args, folder, server, server.url("postgres")
        self.table = folder / "lineitem"

    def sql(self, script: str, *flags: str) -> str:
        command = [self.args.deltasplit, "sql", script.replace("$t", f"delta.`{self.table}`"), "--quiet", *flags]
        return subprocess.check_output(command, env=ENV, text=True).strip()

    def fresh_table(self, scale: float, has_feed: bool = False) -> None:
        """Also drops the copy."""
        made, generator = self.folder / f"scale-{scale}", Path(sys.executable).with_name("tpchgen-cli")
        if not made.exists():
            options = [f"--scale-factor={scale}", "--tables=lineitem", f"--parts={max(1, round(24 * scale))}"]
            subprocess.run([generator, "parquet", "--quiet", *options, f"--output-dir={made}"], check=True)
        shutil.rmtree(self.table, ignore_errors=True)
        shutil.copytree(made / "lineitem", self.table, copy_function=os.link)
        self.sql(f"CONVERT TO DELTA parquet.`{self.table}`")
        self.sql(f"ALTER TABLE $t SET TBLPROPERTIES (delta.enableChangeDataFeed = {has_feed})")
        self.drop()

    def drop(self) -> None:
        self.server.sql("postgres", "DROP TABLE IF EXISTS lineitem; CHECKPOINT")

    def check(self) -> None:
        expected = self.sql(TOTALS.format("$t"), "--format", "csv", "--no-header").split(",")
        found = self.server.sql("postgres", TOTALS.format("lineitem")).split("|")
        if list(map(float, found)) != list(map(float, expected)):
            raise SystemExit(f"the copy has the totals {found}, and not {expected}")

    def command(self) -> list[str | Path]:
        return [self.args.deltasplit, "sync", self.table, "--to", self.url, "--key", "l_orderkey,l_linenumber", "-q"]

    def sync(self) -> tuple[float, float]:
        """Its seconds, and its peak in MiB."""
        # A child's own peak would start from that of this process, which has imported the peers.
        measuring = "import os, sys; print(*os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[1:2]"
        measuring += ", __import__('resource').getrusage(-1).ru_maxrss)"
        started = time.perf_counter()
        status, peak_kib = subprocess.check_output([sys.executable, "-Sc", measuring, *self.command()], env=ENV).split()
        seconds = time.perf_counter() - started
        if int(status):
            raise SystemExit("the sync failed")
        self.check()
        return seconds, int(peak_kib) / 1024

    def peer(self, name: str) -> float:
        if name == "psql":
            script = f"\\copy lineitem FROM '{self.folder}/ready.csv' CSV HEADER\n{KEYING}"
            self.server.sql("postgres", "CREATE TABLE lineitem (LIKE model)")
            started = time.perf_counter()
            self.server.sql("postgres", script)
            seconds = time.perf_counter() - started
        else:
            seconds = float(
                subprocess.check_output([sys.executable, "-m", "syncing.peers", name, self.table, self.url], env=ENV)
            )
        self.check()
        return seconds

    def load(self) -> bool:
        self.fresh_table(self.args.scale)
        self.sql("SELECT * FROM $t", "--output", f"{self.folder}/ready.csv")
        times: dict[str, list[float]] = {name: [] for name in ["deltasplit", "deltalake", "polars", "psql"]}
        for _ in range(self.args.rounds):
            for name, own in times.items():
                own.append(self.sync()[0] if name == "deltasplit" else self.peer(name))
                self.server.sql("postgres", "CREATE TABLE IF NOT EXISTS model (LIKE lineitem)")
                self.drop()
        ours, *theirs = (statistics.median(own) for own in times.values())
        print("First load:", ", ".join(f"{name} {statistics.median(own):.1f} s" for name, own in times.items()))
        print(f"  ours / fastest peer: {ours / min(theirs):.2f}")
        return ours <= 0.8 * min(theirs)

    def scatter(self, turn: int) -> None:
        self.sql(
            f"UPDATE $t SET l_quantity = l_quantity + 1 WHERE pmod(xxhash64(l_orderkey, l_linenumber), 100) = {turn}"
        )

    def change(self) -> bool:
        shares = {}
        for has_feed in (True, False):
            self.fresh_table(self.args.scale, has_feed)
            load, times = self.sync()[0], []
            for turn in range(self.args.rounds):
                self.scatter(turn)
                times.append(self.sync()[0])
            shares[has_feed] = statistics.median(times) / load
            shown = ", ".join(f"{seconds:.2f}" for seconds in times)
            print(f"1% {'with' if has_feed else 'without'} the feed: {shown} s; {shares[has_feed]:.2f} of {load:.1f} s")
        return shares[True] <= 0.1

    def latency(self) -> bool:
        self.fresh_table(self.args.scale)
        self.sync()
        delays, url = [], self.url
        os.environ["PGPASSWORD"] = PASSWORD
        with (
            subprocess.Popen([*self.command(), "--follow", "--poll-interval", "200ms"], env=ENV) as follower,
            dbapi.connect(url, autocommit=True) as connection,
            connection.cursor() as cursor,
        ):
            try:
                for key in range(-1, -31, -1):
                    time.sleep(random.random() / 5)
                    self.sql(f"INSERT INTO $t SELECT {key}, * EXCEPT (l_orderkey) FROM $t LIMIT 1")
                    committed = max(self.table.glob("_delta_log/*.json")).stat().st_mtime
                    while not cursor.execute(f"SELECT 1 FROM lineitem WHERE l_orderkey = {key}").fetchall():
                        if follower.poll() is not None:
                            raise SystemExit("the sync failed")
                        time.sleep(0.005)
                    delays.append(time.time() - committed)
            finally:
                follower.terminate()
        self.check()
        print(
            f"One row is visible after {statistics.median(delays):.2f} s at the median, and {max(delays):.2f} s at most"
        )
        return statistics.median(delays) < 1

    def memory(self) -> bool:
        peaks = []
        for scale in (self.args.scale / 10, self.args.scale):
            self.fresh_table(scale)
            load = self.sync()[1]
            self.scatter(0)
            peaks.append((load, self.sync()[1]))
            print(f"Scale {scale:g}: {load:.0f} MiB for the load, {peaks[-1][1]:.0f} MiB for 1% without the feed")
        return all(large <= NOISE * small for small, large in zip(*peaks, strict=True))


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        bench = Bench(args, Path(folder), server)
        missed = [part for part in args.parts if not getattr(bench, part)()]
    print(f"missed: {', '.join(missed)}" if missed else "all targets are met")
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
