"""Prints results: details as they come, then Markdown tables and figures against their targets."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from speed.contest import OURS, Contest, Result

MIB = 1 << 20
MEMORY_FLOOR_MIB = 100


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for row in [header, ["---", *["---:"] * (len(header) - 1)], *rows]:
        print(f"| {' | '.join(row)} |")
    print()


def target(what: str, figure: float, most: float, unit: str = "") -> None:
    print(f"- {what}: {figure:.2f}{unit} (target {most:g}{unit}: {'met' if figure <= most else 'MISSED'})")


def seconds(result: Result | None) -> str:
    if result is None:
        return "n/a"
    if result.error:
        return "failed"
    return f"> {result.wall:.1f}" if result.stopped_after else f"{result.wall:.3f}"


def details(title: str, contest: Contest) -> None:
    print(f"\n{title:<16} wall s      min-max   cpu s  rss MiB  other cpu")
    for name, result in contest.results.items():
        note = f"{result.note}; {result.files:,} files" if contest.w.partition_by else result.note
        if result.error or result.stopped_after:
            print(f"  {name:<11} {seconds(result):>9}  {result.error}")
        elif not result.samples:
            print(f"  {name:<11} {note}")
        else:
            walls, middle = [sample.wall for sample in result.samples], result.median
            print(
                f"  {name:<11} {middle.wall:9.3f} {f'{min(walls):.2f}-{max(walls):.2f}':>12} {middle.cpu:7.2f}"
                f" {middle.rss_mib:8.0f} {middle.other_cpu:10.2f}  {note}"
            )


def comparison(contests: Mapping[str, Contest], peers: Sequence[str]) -> None:
    rows = []
    for name, contest in contests.items():
        times = [seconds(contest.results.get(reader)) for reader in [OURS, *peers]]
        memory = [f"{mib:.0f}" for mib in _memory(contest)]
        rows.append([f"`{name}`", *times, f"{contest.ratio:.2f}", *memory])
    header = [f"{reader}, s" for reader in [OURS, *peers]]
    markdown(["Workload", *header, "Ours / fastest", "Our MiB", "Fastest's MiB"], rows)


def comparison_targets(contests: Mapping[str, Contest], mean_at_most: float) -> None:
    ratios = {name: contest.ratio for name, contest in contests.items()}
    worst = max(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    target(f"Ours / fastest peer, geometric mean of {len(ratios)}", mean, mean_at_most)
    print(f"- Median: {statistics.median(ratios.values()):.2f}")
    target(f"Worst, `{worst}`", ratios[worst], 1)
    shares = {}
    for name, contest in contests.items():
        used, theirs = _memory(contest)
        shares[name] = used / max(MEMORY_FLOOR_MIB, theirs / 2)
    # The worst is named even when all are within the allowance.
    for name in [name for name in shares if shares[name] > 1] or [max(shares, key=shares.__getitem__)]:
        target(f"Memory / (half the fastest peer's, or {MEMORY_FLOOR_MIB} MiB), `{name}`", shares[name], 1)


def _memory(contest: Contest) -> tuple[float, float]:
    """Our peak RSS, and the fastest peer's."""
    peer = contest.fastest_peer
    used = math.inf if contest.ours.error else contest.ours.median.rss_mib
    return used, contest.results[peer].median.rss_mib if peer else math.nan
