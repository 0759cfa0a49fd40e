"""A small job, timed from the start of its command to its end."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.cli import Result, run
from support.delta import numbered_table

ROWS = 10
HANG_SECONDS = 600


class Probe:
    def __init__(self, folder: Path, flags: list[str]) -> None:
        self.problems: list[str] = []
        self.refusal = ""
        self._command = ["scan", numbered_table(folder / "small", files=1, rows_per_file=ROWS), *flags]

    def during(self, work: Callable[[], object]) -> list[float]:
        """The seconds that each small job took. They run one after another until `work` is done."""
        pool, times = ThreadPoolExecutor(1), list[float]()
        task = pool.submit(work)
        # Not joined here: after Ctrl-C, `work` ends only once its clients have been killed.
        pool.shutdown(wait=False)
        deadline = time.monotonic() + HANG_SECONDS
        while not times or not task.done():
            if time.monotonic() > deadline:
                raise SystemExit(f"the large jobs hang: this stage has taken {HANG_SECONDS} s")
            result, seconds = self._run()
            times.append(seconds)
            if result.code != 0 or sorted(row["id"] for row in result.rows()) != list(range(ROWS)):
                self.problems.append(f"a small job failed or has the wrong rows: {result.stderr.strip()}")
            # So that the probe is not itself the load.
            time.sleep(0.1)
        task.result()
        return times

    def refusals(self, tries: int) -> list[float]:
        """The seconds that each small job took to be refused."""
        times = []
        for _ in range(tries):
            result, seconds = self._run()
            times.append(seconds)
            self.refusal = f"exit status {result.code}, {result.stderr.strip()}"
            if result.code != 75 or "--max-jobs" not in result.stderr or result.stdout:
                self.problems.append(f"a job past --max-jobs was not refused clearly: {self.refusal}")
        return times

    def _run(self) -> tuple[Result, float]:
        started = time.perf_counter()
        result = run(*self._command, code=None)
        return result, time.perf_counter() - started
