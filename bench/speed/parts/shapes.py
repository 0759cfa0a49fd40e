"""The same comparison on a wide, nested table with nulls and long strings, in zstd."""

from pathlib import Path

from speed.comparison import compare
from speed.settings import Settings
from speed.workloads import event_workloads

WORKLOADS = list(event_workloads(Path()))
ROUNDS = 3


def run(settings: Settings) -> bool:
    return compare(settings, event_workloads(settings.tables), mean_at_most=1)
