"""The 14 workloads against the peers, and the full scan into a drained pipe and behind a stalled reader."""

from speed import report, tables
from speed.contest import Contest
from speed.process import STALL_SECONDS, Sink
from speed.settings import Settings
from speed.workloads import tpch_workloads

SCANS = ["full", "project", "q6", "needle", "string", "month", "dv", "one_file", "small_files", "big_log"]
PIPES = {"pipe": Sink.PIPE, "stalled": Sink.STALLED}
WORKLOADS = [*SCANS, "parquet", "parquet_half", "ndjson", "rollup", *PIPES]
ROUNDS = 3


def run(settings: Settings) -> bool:
    tables.ensure(settings, "lineitem")
    workloads, contests = tpch_workloads(settings.tables), {}
    tables.ensure(settings, *(workloads[name].table.name for name in settings.workloads if name not in PIPES))
    for name in settings.workloads:
        if name not in PIPES:
            contest = Contest(settings, workloads[name])
            contest.warm_up()
        elif settings.rounds:
            contest = Contest(settings, workloads["full"], PIPES[name])
        else:
            continue
        contest.time(1 if name == "stalled" else settings.rounds)
        report.details(name, contest)
        contests[name] = contest
    if settings.rounds:
        _summarize(contests, settings)
    return not any(contest.ours.error for contest in contests.values())


def _summarize(contests: dict[str, Contest], settings: Settings) -> None:
    if timed := {name: contest for name, contest in contests.items() if name != "stalled"}:
        report.comparison(timed, settings.peers)
    if counted := {name: contest for name, contest in contests.items() if name not in PIPES}:
        report.comparison_targets(counted, mean_at_most=0.5)
    if "pipe" in contests:
        report.target("Into a drained pipe, which is not in the mean", contests["pipe"].ratio, 1)
    if "stalled" in contests:
        results = contests["stalled"].results
        peaks = ["failed" if result.error else f"{result.median.rss_mib:.0f}" for result in results.values()]
        report.markdown(["Peak MiB", *results], [[f"`full`, with a reader that stalls for {STALL_SECONDS} s", *peaks]])
