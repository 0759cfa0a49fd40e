"""A worker or the leader dies in either stage of a rollup, which changes neither the rows nor the counters.

One gate holds the first stage at the table's files. Another holds the second at the partial results, which a
small `--memory` sends to a stand-in for GCS.
"""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow as pa
import pytest

from druid.model.ingestion import Ingestion
from druid.model.values import millis
from druid.specs import COUNT, task
from support.cli import start
from support.delta import Table
from support.fleet import EARLY_SPLITS, FILES_PER_SPLIT, SPLITS, SPLITTING, Fleet, early_reads, half_way
from support.gate import Gate
from support.stores.gcs import Gcs
from support.stores.proxy import Gate as StoreGate
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]

BUCKETS = SPLITS // 4
SPEC = task(
    Gate.url,
    dimensionsSpec={"dimensions": [{"type": "long", "name": "key"}]},
    transformSpec={"filter": {"type": "regex", "dimension": "amount", "pattern": "^[^0]"}},
    metricsSpec=[
        COUNT,
        {"type": "longSum", "name": "total", "fieldName": "amount"},
        {"type": "longFirst", "name": "first", "fieldName": "file"},
        {"type": "longLast", "name": "last", "fieldName": "file"},
    ],
)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Every key is in many files, and every file has rows for each counter. `model` is what the spec makes of it."""
    types = {"at": pa.int64(), "key": pa.int64(), "amount": pa.string(), "file": pa.int64()}
    table, chance = Table(tmp_path_factory.mktemp("rollup") / "table", types), random.Random(0)

    def row(file):
        at, amount = chance.choice([None, 1, 2, 3]), chance.choice(["0", "1", "20", "300", "many"])
        return {"at": at, "key": chance.randrange(3000), "amount": amount, "file": file}

    files = [[row(file) for _ in range(500)] for file in range(SPLITS * FILES_PER_SPLIT)]
    table.adds = [table.write(rows) for rows in files]
    table.add(*table.adds)
    table.model = Ingestion(SPEC["spec"]["dataSchema"], list(types), files)
    return table


class Stores(Gate):
    """The table's gate, with the variables that also lead to the partial results."""

    def __init__(self, table, options):
        super().__init__(table)
        self._variables = {name.upper(): value for name, value in options.items()}

    def env(self, reader):
        return super().env(reader) | self._variables | {"GOOGLE_SERVICE_ACCOUNT_KEY": None}


class Rollup:
    """A cluster of two coordinators and two workers, and one rollup on it."""

    def __init__(self, stack, servers, etcd, table, folder, streams):
        self._stack, self._table, self._streams = stack, table, streams
        self._spec = folder / "spec.json"
        self._spec.write_text(json.dumps(SPEC))
        self._held_buckets = []
        self.store = stack.enter_context(Gcs())
        self._partials = stack.enter_context(StoreGate(self.store.endpoint, self._is_later_bucket))
        self.gate = stack.enter_context(Stores(table, self.store.options(self._partials.url)))
        self.fleet = Fleet(servers, etcd, self.gate)
        self.fleet.up("--scratch", f"{self.store.root}/scratch", coordinators=2)

    def _is_later_bucket(self, request):
        """The first bucket starts each file of partial results, and its share is small enough for one request."""
        later = request.method == "GET" and not request.headers.get("Range", "bytes=0-").startswith("bytes=0-")
        if later:
            self._held_buckets.append(request)
        return later

    def run_into(self, stage):
        """Returns when some of that stage is done, and both workers are in the middle of more of it."""
        if stage == "scan":
            self._partials.open()
            self.gate.hold(half_way)
        output = ["--format", "arrow"] if self._streams else ["--output", f"{self.store.root}/out/"]
        flags = ["--job-id", "held", "--memory", "1MiB", *SPLITTING, *output, *self.fleet.flags]
        # The pool outlives the client, whose end is what frees its thread.
        pool = self._stack.enter_context(ThreadPoolExecutor(1))
        self._client = self._stack.enter_context(start("submit", self._spec, *flags))
        self._stdout = pool.submit(self._client.stdout.read)

        def reached():
            assert self._client.process.poll() is None, self._client.stderr
            if not (len(self.gate.waiting()) >= 2 if stage == "scan" else self._held_buckets):
                return False
            done = self.status()["splits_done"] == (EARLY_SPLITS if stage == "scan" else SPLITS + 1)
            return done and [worker["running"] for worker in self.fleet.load().values()] == [1, 1]

        wait_until(reached, f"both workers to be held in the {stage}")
        assert self.status()["splits_total"] == SPLITS + BUCKETS

    def status(self):
        return self.fleet.status("held")

    def finish(self):
        """Asserts the model's rows and counters, and returns the last status."""
        self.gate.open()
        self._partials.open()
        stdout = self._stdout.result()
        self._client.finish()
        rows = pa.ipc.open_stream(stdout).read_all() if self._streams else self.store.output("out")
        model, status = self._table.model, self.status()
        found = [[millis(time), *rest] for time, *rest in (row.values() for row in rows.to_pylist())]
        assert sorted(found) == sorted(model.rows)
        assert status["counters"] == sum(model.counters, Counter())
        assert (status["rows"], status["splits_done"]) == (len(model.rows), SPLITS + BUCKETS)
        return status


@pytest.fixture(params=["stream", "folder"])
def rollup(request, servers, etcd, table, tmp_path):
    with ExitStack() as stack:
        yield Rollup(stack, servers, etcd, table, tmp_path, streams=request.param == "stream")


@pytest.mark.parametrize("stage", ["scan", "merge"])
def test_a_killed_worker(rollup, stage):
    rollup.run_into(stage)
    rollup.fleet.workers[0].kill()

    assert rollup.finish()["retries"] >= 1
    # What the dead worker had finished is not read again.
    assert set(early_reads(rollup.gate)) == {1}


@pytest.mark.parametrize("stage", ["scan", "merge"])
def test_a_killed_leader(rollup, stage):
    rollup.run_into(stage)
    leader, standby = rollup.fleet.coordinators
    leader.kill()
    standby.wait_for_event("became leader")

    rollup.finish()
    assert min(early_reads(rollup.gate)) > 1
