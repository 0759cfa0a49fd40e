"""Changes a table with random keys in one process, and reports that process's peak resident memory.

merge: upserts half as many rows as the table has, scattered over every file.
zorder: sorts the whole table by two columns.
upsert: upserts one row, into the table and into one a tenth of its size.

The rows are checked after each. Exits with 1 if a peak is three times --memory or more, or if the upsert's grows.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness.flags import parse_checked, parser_for
from speed.environment import ENVIRONMENT

PARTS = ["merge", "zorder", "upsert"]
UPSERT = "MERGE INTO {} t USING {} s ON t.k = s.k WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
# Peaks differ by about this much from run to run.
NOISE = 1.15


def parse_arguments() -> argparse.Namespace:
    parser = parser_for("bench/statement-memory", __doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rows", type=int, default=60_000_000, help="default: %(default)s")
    parser.add_argument("--memory-mib", type=int, default=256, help="for --memory; default: %(default)s")
    return parse_checked(parser)


def rows_of(numbers: str, is_new: bool) -> str:
    """A row for each `n` of that query. Its key is as good as random."""
    columns = "xxhash64(n) AS k, n, pmod(hash(n), 100000) AS a, pmod(hash(n, 1), 100000) / 100 AS b"
    return f"SELECT {columns}, concat('customer-', n % 1000003) AS name, {is_new} AS is_new FROM ({numbers})"


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder

    def command(self, text: str) -> list[str]:
        return [str(self.args.deltasplit), "sql", text, "--format", "ndjson", "--quiet"]

    def table(self, name: str, query: str) -> str:
        if not (self.folder / name).exists():
            create = f"CREATE TABLE delta.`{self.folder / name}` AS {query}"
            subprocess.run(self.command(create), check=True, env=ENVIRONMENT)
        return f"delta.`{self.folder / name}`"

    def fresh_copy(self, rows: int) -> str:
        self.table(str(rows), rows_of(f"SELECT id AS n FROM range({rows})", is_new=False))
        shutil.rmtree(self.folder / "copy", ignore_errors=True)
        return f"delta.`{shutil.copytree(self.folder / str(rows), self.folder / 'copy', copy_function=os.link)}`"

    def peak_mib(self, title: str, statement: str, table: str, expected: tuple[int, int, int]) -> float:
        """`expected` is the number of rows afterwards, the sum of their `n`, and how many are new."""
        command, started = [*self.command(statement), "--memory", f"{self.args.memory_mib}MiB"], time.perf_counter()
        with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds, peak = time.perf_counter() - started, usage.ru_maxrss / 1024
        if status:
            raise SystemExit(f"{title} failed")
        totals = f"SELECT count(*), sum(n), count_if(is_new) FROM {table} WHERE k = xxhash64(n)"
        found = tuple(json.loads(subprocess.check_output(self.command(totals), env=ENVIRONMENT)).values())
        if found != expected:
            raise SystemExit(f"{title} left the totals {found}, and not {expected}")
        print(f"{title}: {seconds:.2f} s, {peak:.0f} MiB")
        return peak

    def merge(self) -> bool:
        rows, table = self.args.rows, self.fresh_copy(self.args.rows)
        source = self.table("source", rows_of(f"SELECT id * 11 DIV 5 AS n FROM range({rows // 2})", is_new=True))
        added = range(-(-rows * 5 // 11), rows // 2)
        expected = (rows + len(added), rows * (rows - 1) // 2 + sum(n * 11 // 5 for n in added), rows // 2)
        title = f"MERGE of {rows // 2:,} rows into {rows:,}"
        return self.peak_mib(title, UPSERT.format(table, source), table, expected) < 3 * int(self.args.memory_mib)

    def zorder(self) -> bool:
        rows, table = self.args.rows, self.fresh_copy(self.args.rows)
        statement, expected = f"OPTIMIZE {table} ZORDER BY (a, b)", (rows, rows * (rows - 1) // 2, 0)
        return self.peak_mib(f"Z-order of {rows:,} rows", statement, table, expected) < 3 * int(self.args.memory_mib)

    def upsert(self) -> bool:
        peaks = []
        for rows in (self.args.rows // 10, self.args.rows):
            table = self.fresh_copy(rows)
            statement = UPSERT.format(table, f"({rows_of('SELECT 7L AS n', is_new=True)})")
            peaks.append(self.peak_mib(f"One row into {rows:,}", statement, table, (rows, rows * (rows - 1) // 2, 1)))
        return peaks[1] <= NOISE * peaks[0]


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        missed = [part for part in args.parts if not getattr(bench, part)()]
    print(f"missed: {', '.join(missed)}" if missed else "all targets are met")
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
