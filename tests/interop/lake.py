"""A cluster behind a token, with far fewer slots than the tests have endpoints."""

from dataclasses import dataclass

import deltasplit
from interop.stock import SECURED, TOKEN
from support.cli import run
from support.probes import metrics
from support.servers import Server
from support.waiting import wait_until


@dataclass
class Lake:
    """Each worker has one slot."""

    coordinator: Server
    workers: list

    @property
    def flags(self):
        return ["--coordinator", self.coordinator.url, "--token", TOKEN]

    def client(self, **options):
        return deltasplit.Client(self.coordinator.url, token=TOKEN, **options)

    def wait_until_ready(self):
        slots = lambda: sum(worker["slots"] for worker in run("workers", "--json", *self.flags).json())  # noqa: E731
        wait_until(lambda: slots() == len(self.workers), "the workers")
        return self

    def bytes_sent(self):
        """By all workers, over Flight."""
        return sum(metric(worker, "deltasplit_worker_flight_bytes_total") for worker in self.workers)


def metric(server, name):
    return metrics(server, TOKEN)[name]


def start_lake(servers, *coordinator_args, workers=2, gate=None):
    def start(role, name, *args, **options):
        server = role(*args, http=True, env=SECURED | (gate.env(name) if gate else {}), **options)
        server.name = name
        return server

    members = [start(servers.worker, f"worker-{number}", "--slots", 1) for number in range(workers)]
    return Lake(start(servers.coordinator, "leader", *coordinator_args, workers=members), members).wait_until_ready()
