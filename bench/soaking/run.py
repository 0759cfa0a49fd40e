"""One soak: jobs and faults, a rest and a sample, more jobs and faults, and another sample."""

import signal
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from soaking import faults, growth
from soaking.clients import Clients, Job
from soaking.cluster import Cluster
from soaking.jobs import Jobs
from soaking.tally import Tally

# Pools and caches fill during this share of the time, before the early sample.
WARM_UP = 0.25


@dataclass
class Outcome:
    tally: Tally
    early: growth.Sample
    late: growth.Sample
    # Signs that the faults were felt.
    effects: dict[str, int]


def soak(folder: Path, seconds: float, seed: int, retention_seconds: int, judge_memory: bool = True) -> Outcome:
    tally = Tally(folder / "timeline.log")
    with ExitStack() as stack:
        cluster = Cluster(stack, folder, seed, retention_seconds)
        clients = Clients(cluster, tally)
        series, lanes = Jobs(folder, cluster.bucket).series(seed), faults.lanes(cluster, clients, seed)

        def grown(late: growth.Sample) -> list[growth.Measure]:
            return [measure for measure in growth.grown(early, late) if judge_memory or "memory" not in measure.name]

        stored = _storm(seconds * WARM_UP, series, lanes, clients, tally)
        early = growth.at_rest(cluster)
        tally.note("at rest")
        stored += _storm(seconds * (1 - WARM_UP), series, lanes, clients, tally)
        late = growth.at_rest(cluster, lambda sample: not grown(sample))
        tally.note("at rest")

        for measure in grown(late):
            tally.problem(f"{measure.name} grew from {early[measure]} to {late[measure]}")
        if late[growth.ETCD_KEYS] != growth.idle_keys(cluster):
            tally.problem(f"the idle cluster's keys include {sorted(cluster.etcd[0].contents())[:10]}")
        # A server that woke from a freeze must not have changed a result that was already checked.
        for job in stored:
            clients.is_exact(job, b"")
        for server in cluster.servers.started:
            if server.process.poll() not in (None, -signal.SIGKILL) or server.events("a bug in deltasplit"):
                tally.problem(f"a server panicked or exited by itself; see {server.log_path}")
        effects = {"elections": cluster.logged("became leader"), "spoiled requests": cluster.storage.spoiled.total()}
        return Outcome(tally, early, late, effects)


def _storm(
    seconds: float, series: list[Iterator[Job]], lanes: list[faults.Lane], clients: Clients, tally: Tally
) -> list[Job]:
    """Returns, with the jobs whose results are stored, when all faults have healed and all jobs have ended."""
    stop, stored = threading.Event(), dict[str, Job]()

    def work(jobs: Iterator[Job]) -> None:
        for job in jobs:
            # The runs of a copy have one command and one result.
            stored.pop(repr(job.command), None)
            if clients.finish(job) and job.is_stored:
                stored[repr(job.command)] = job
            if stop.is_set():
                return

    with ThreadPoolExecutor(len(series) + len(lanes)) as pool:
        tasks = [pool.submit(work, jobs) for jobs in series]
        tasks += [pool.submit(lane.run, stop, clients, tally) for lane in lanes]
        try:
            wait(tasks, seconds, FIRST_EXCEPTION)
            stop.set()
            for task in wait(tasks, None, FIRST_EXCEPTION).done:
                task.result()
        except BaseException:
            stop.set()
            clients.abandon()
            raise
    return list(stored.values())
