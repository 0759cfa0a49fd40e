"""A proxy in front of the object store: always a little slow, and faulty on demand."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from support.stores.proxy import Proxy
from support.stores.web import Reply, Request, error

# Jobs spend their time waiting, which gives faults something to strike at little cost in CPU.
LATENCY_SECONDS = 0.02
FAULTS = ("slow", "throttle", "truncate", "lose replies")


class Storage(Proxy):  # type: ignore[misc]
    def __init__(self, upstream: str, seed: int) -> None:
        super().__init__(upstream)
        self.spoiled: Counter[str] = Counter()
        self._fault = ("", 0.0)
        self._chance = random.Random(seed)

    @contextmanager
    def faulty(self, fault: str, share: float) -> Iterator[None]:
        """Spoils that share of the requests."""
        self._fault = (fault, share)
        try:
            yield
        finally:
            self._fault = ("", 0.0)

    def handle(self, request: Request) -> Reply:
        # A record of every request would grow without end.
        self.requests.clear()
        time.sleep(LATENCY_SECONDS)
        fault, share = self._fault
        if self._chance.random() >= share:
            fault = ""
        if fault == "slow":
            time.sleep(self._chance.uniform(0.2, 2))
        reply: Reply = error(503, "SlowDown") if fault == "throttle" else super().handle(request)
        if fault == "truncate" and reply.body:
            reply.cut_at = self._chance.randrange(len(reply.body))
        elif fault == "lose replies":
            reply = error(500, "InternalError")
        if fault and (reply.body or fault != "truncate"):
            self.spoiled[fault] += 1
        return reply
