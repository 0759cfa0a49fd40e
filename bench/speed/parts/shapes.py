"""The same comparison on a wide, nested table with nulls and long strings, in zstd."""

from pathlib import Path

from speed import report, tables
from speed.contest import Contest
from speed.settings import Settings
from speed.workloads import event_workloads

WORKLOADS = list(event_workloads(Path()))
ROUNDS = 3


def run(settings: Settings) -> bool:
    # lineitem records the folder's scale.
    tables.ensure(settings, "lineitem", "events")
    workloads = event_workloads(settings.tables)
    contests = {name: Contest(settings, workloads[name]) for name in settings.workloads}
    for name, contest in contests.items():
        contest.warm_up()
        contest.time(settings.rounds)
        report.details(name, contest)
    if settings.rounds:
        report.comparison(contests, settings.peers)
        report.comparison_targets(contests, mean_at_most=1)
    return not any(contest.ours.error for contest in contests.values())
