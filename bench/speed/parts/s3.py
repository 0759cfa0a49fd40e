"""Reads from MinIO with 30 ms added to each request. Bytes fetched include the replies' headers."""

import subprocess
from dataclasses import replace

from speed import report, tables
from speed.contest import Contest
from speed.delay import delayed
from speed.environment import ENVIRONMENT, module_command
from speed.minio import minio
from speed.report import MIB
from speed.settings import Settings
from speed.workloads import Workload, tpch_workloads

WORKLOADS = ["full", "small_files", "project"]
ROUNDS = 1
DELAY_SECONDS = 0.03
# A peer that opens 5,000 files a few at a time would take minutes.
PATIENCE_SECONDS = 10


def run(settings: Settings) -> bool:
    tables.ensure(settings, "lineitem")
    workloads = [tpch_workloads(settings.tables)[name] for name in settings.workloads]
    tables.ensure(settings, *(w.table.name for w in workloads))
    contests = {}
    with minio(settings.tables / "minio") as port, delayed(port, DELAY_SECONDS) as delay:
        upload = module_command("upload", f"http://127.0.0.1:{port}", *{w.table for w in workloads})
        subprocess.run(upload, env=ENVIRONMENT, check=True)
        for w in workloads:
            entrants = replace(settings, peers=[]) if w.name == "project" else settings
            contest = Contest(entrants, replace(w, endpoint=delay.url), delay=delay, patience=PATIENCE_SECONDS)
            contest.warm_up()
            contest.time(settings.rounds)
            report.details(w.name, contest)
            contests[w.name] = contest
    if settings.rounds:
        _summarize(contests)
    return not any(contest.ours.error for contest in contests.values())


def _summarize(contests: dict[str, Contest]) -> None:
    rows = []
    for name, contest in contests.items():
        for reader, result in contest.results.items():
            figures = ["", "", ""]
            if not result.error and not result.stopped_after:
                middle = result.median
                figures = [f"{middle.requests:,.0f}", f"{middle.fetched_bytes / MIB:.1f}", f"{middle.rss_mib:.0f}"]
            rows.append([f"`{name}`, {reader}", report.seconds(result), *figures])
    report.markdown(["Workload and reader", "Seconds", "Requests", "MiB fetched", "Peak MiB"], rows)
    for name, contest in contests.items():
        if name != "project":
            peer = contest.fastest_peer
            bound = ", at most" if peer and contest.results[peer].stopped_after else ""
            report.target(f"`{name}`, ours / fastest peer{bound}", contest.ratio, 1)
        elif not contest.ours.error:
            needed = _column_bytes(contest.w)
            ratio = contest.ours.median.fetched_bytes / needed
            report.target(f"`project`, bytes fetched / its columns' {needed / MIB:.1f} MiB", ratio, 1.2)


def _column_bytes(w: Workload) -> int:
    return int(subprocess.check_output(module_command("column_bytes", w.table, *w.columns), env=ENVIRONMENT))
