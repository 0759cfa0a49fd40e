"""The parts of the benchmark. Each yields rows of its table."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from straining import tables
from straining.timing import Job, Row, Setting, compare, seconds_of
from support.servers import Servers

TO_DELTA = ["--format", "delta", "--output", "out"]
FEW_ROWS = 10


def _batches_job(setting: Setting, count: int) -> Job:
    table = tables.noisy(setting.folder / f"batches-{count}", rows_per_file=FEW_ROWS, files=count)
    arguments = [table, "--state", "state", "--max-files-per-trigger", 1, *TO_DELTA]
    return Job(f"{count:,} batches into Delta", arguments, count * FEW_ROWS)


def _partitions_job(setting: Setting, count: int, rows: int) -> Job:
    table = tables.noisy(setting.folder / f"partitions-{count}", rows_per_file=rows, partitions=count)
    return Job(f"{count:,} Delta partitions", [table, "--partition-by", "p", *TO_DELTA], rows)


def columns(setting: Setting) -> Iterator[Row]:
    def job(count: int) -> Job:
        table = tables.wide(setting.folder / f"columns-{count}", columns=count, rows=FEW_ROWS)
        return Job(f"{count:,} Delta columns", [table, *TO_DELTA], FEW_ROWS)

    count = 500 if setting.quick else 20_000
    yield compare(job(count), job(count // 10), setting)


def batches(setting: Setting) -> Iterator[Row]:
    count = 20 if setting.quick else 1000
    yield compare(_batches_job(setting, count), _batches_job(setting, count // 10), setting)


def partitions(setting: Setting) -> Iterator[Row]:
    count = 200 if setting.quick else 10_000
    job = _partitions_job(setting, count, rows=count)
    limited = replace(job, name=f"{job.name} under ulimit -d 3 GiB", data_limit_kib=3 << 20)
    yield compare(limited, _partitions_job(setting, count // 10, rows=count // 10), setting)


def neighbours(setting: Setting) -> Iterator[Row]:
    rows_per_file, files = (10_000, 4) if setting.quick else (450_000, 16)
    large = tables.noisy(setting.folder / "large", rows_per_file=rows_per_file, files=files)
    small = tables.noisy(setting.folder / "small", rows_per_file=FEW_ROWS)
    with Servers(setting.folder / "logs") as servers:
        flags = servers.cluster(workers=2, slots=1, env={"DELTASPLIT_NO_FSYNC": "true"}).flags
        probe = Job("a small job", [small, *flags], FEW_ROWS)
        alone = [seconds_of(probe, setting) for _ in range(5 * setting.runs)]

        # Splits as large as a table of 8 GiB gets by default, and more of them than there are slots.
        output = ["--output", "out/", "--format", "csv", "--compression", "gzip", "--split-size", "128MiB"]
        export = Job("the gzip export", [large, *output, *flags], rows_per_file * files)
        beside: list[float] = []
        for _ in range(setting.runs):
            pool = ThreadPoolExecutor(1)
            exporting = pool.submit(seconds_of, export, setting)
            # Not joined here: after Ctrl-C, the export ends only once the servers have been killed.
            pool.shutdown(wait=False)
            while not beside or not exporting.done():
                # So that the small jobs are not themselves the load.
                time.sleep(0.1)
                beside.append(seconds_of(probe, setting))
            exporting.result()

    usual = statistics.median(alone)
    yield Row(f"a small job beside gzip, median of {len(beside)}", statistics.median(beside), "alone, median", usual)
    yield Row("a small job beside gzip, worst", max(beside), "alone, median", usual)


def flushing(setting: Setting) -> Iterator[Row]:
    rows_per_file, files, partition_count, batch_count = (2000, 2, 10, 3) if setting.quick else (450_000, 8, 200, 100)
    table = tables.noisy(setting.folder / "large", rows_per_file=rows_per_file, files=files)
    rows = rows_per_file * files
    for job in [
        Job(f"a Parquet file of {rows:,} rows", [table, "--output", "out.parquet"], rows),
        Job(f"a Parquet folder of {rows:,} rows", [table, "--output", "out/"], rows),
        _partitions_job(setting, partition_count, rows=rows_per_file),
        _batches_job(setting, batch_count),
    ]:
        yield compare(replace(job, flushes=True), replace(job, name="with --no-fsync"), setting)


PARTS: dict[str, Callable[[Setting], Iterator[Row]]] = {
    part.__name__: part for part in (columns, batches, partitions, neighbours, flushing)
}
