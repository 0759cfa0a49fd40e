"""Holds a contest for each chosen workload, and reports them together."""

from collections.abc import Mapping

from speed import report, tables
from speed.contest import Contest
from speed.settings import Settings
from speed.workloads import Workload


def compare(settings: Settings, workloads: Mapping[str, Workload], mean_at_most: float) -> bool:
    """Returns whether deltasplit gave the right rows every time."""
    # lineitem records the folder's scale.
    tables.ensure(settings, "lineitem", *(workloads[name].table.name for name in settings.workloads))
    contests = {name: Contest(settings, workloads[name]) for name in settings.workloads}
    for name, contest in contests.items():
        contest.warm_up()
        contest.time(settings.rounds)
        report.details(name, contest)
    if settings.rounds:
        report.comparison(contests, settings.peers)
        report.comparison_targets(contests, mean_at_most)
    return not any(contest.ours.error for contest in contests.values())
