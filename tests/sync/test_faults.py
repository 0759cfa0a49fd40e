"""Kills, lost replies and rivals. The target ends equal to the source, and nothing is left beside it.

With SYNC_KILLS, every pair of victim and target gets that many kills.
"""

import itertools
import os
import random
import shutil
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest

from support.cli import run, start
from support.clickhouse import ClickHouse
from support.postgres import Postgres
from support.services import Etcd
from support.stores.bucket import flags
from support.stores.proxy import FaultProxy, Gate
from support.waiting import wait_until
from sync.targets import ENV, ClickHouseTarget, DeltaTarget, PostgresTarget, connections_file
from sync.wire import Relay

KILLS = int(os.environ.get("SYNC_KILLS", 1))
ROWS = 6000
SPLITS = ["--split-files", 1]


class Accounts:
    """A source whose every version has the same number of rows and the same total."""

    def __init__(self, source, seed=0):
        self.source, self.random = source, random.Random(seed)
        source.sql(f"CREATE TABLE $t PARTITIONED BY (p) AS SELECT id, 0L AS balance, id % 4 AS p FROM range({ROWS})")

    def change(self):
        amount, rest = self.random.randint(1, 99), self.random.randrange(3)
        self.source.sql(
            f"UPDATE $t SET id = id + {ROWS} * if(id % 50 < 2, 1, 0), "
            f"balance = balance + if(p < 2, {amount}, -{amount}) "
            f"WHERE id % 3 = {rest}"
        )

    def assert_whole(self, target):
        if not isinstance(target, ClickHouseTarget):
            assert target.query("SELECT count(*), sum(balance) AS total FROM $t") == [[ROWS, 0]]


CASES = [
    pair
    for pair in itertools.product(["client", "worker", "leader", "database"], ["postgres", "clickhouse", "delta"])
    if pair != ("database", "delta")
]
FEW_CASES = [("client", "delta"), ("worker", "clickhouse"), ("leader", "postgres"), ("database", "postgres")]


@pytest.mark.timeout(60 * KILLS + 120)
@pytest.mark.parametrize(("victim", "kind"), CASES if "SYNC_KILLS" in os.environ else FEW_CASES)
def test_kills_at_random_points(request, source, servers, tmp_path, victim, kind):
    accounts, where = Accounts(source, seed=CASES.index((victim, kind))), []
    with ExitStack() as stack:
        if victim != "database":
            target = request.getfixturevalue(f"in_{kind}")
        elif kind == "postgres":
            target = PostgresTarget(source, stack.enter_context(Postgres("fsync=off")))
        else:
            target = ClickHouseTarget(source, stack.enter_context(ClickHouse(tmp_path)))
        if victim in ("worker", "leader"):
            settings = ["--etcd", stack.enter_context(Etcd(tmp_path / "etcd")).url, "--lease-ttl", "2s"]
            settings += ["--connections", connections_file(tmp_path, target)]
            leader, workers = servers.coordinator(*settings), [servers.worker(*settings) for _ in range(2)]
            leader.wait_for_event("became leader")
            standby = servers.coordinator(*settings)

        kills, seconds = 0, {}
        for round_number in itertools.count():
            if victim in ("worker", "leader"):
                where = ["--coordinator", f"{leader.url},{standby.url}"]
            work = ["load", "changes", "changes", "resync"][round_number % 4]
            if work == "load":
                target.drop()
            accounts.change()
            command, began = target.command(*SPLITS, *where, *["--resync"] * (work == "resync")), time.monotonic()
            with start(*command, env=ENV) as client:
                # The first of each kind of work only shows how long that takes.
                with suppress(subprocess.TimeoutExpired):
                    client.process.wait(accounts.random.random() * seconds[work] if work in seconds else 120)
                if client.process.poll() is not None:
                    client.finish()
                    seconds[work] = time.monotonic() - began
                    continue
                kills += 1
                if victim == "client":
                    client.process.kill()
                elif victim == "database":
                    target.server.kill()
                    target.server.start()
                elif victim == "worker":
                    workers.pop(0).kill()
                    workers.append(servers.worker(*settings))
                else:
                    leader.kill()
                    leader, standby = standby, servers.coordinator(*settings)
                client.finish(code=0 if victim in ("worker", "leader") else None)
            if work != "load":
                accounts.assert_whole(target)
            # What was cut short must also be right when the source has moved on.
            if accounts.random.random() < 0.5:
                accounts.change()
            run(*target.command(*SPLITS, *where), env=ENV)
            target.assert_equals_source()
            if kills == KILLS:
                break
        accounts.change()
        run(*target.command(*where), env=ENV)
        assert target.leftovers() == set()


def test_every_lost_reply_to_commit(source, in_postgres, postgres):
    accounts = Accounts(source)
    for is_load in (True, False):
        for nth in itertools.count(1):
            in_postgres.drop() if is_load else accounts.change()
            with Relay(postgres.port, b"COMMIT\0", nth) as relay:
                in_postgres.where[1] = postgres.url(in_postgres.database, relay.port)
                in_postgres.sync(*SPLITS)
            in_postgres.assert_equals_source()
            assert in_postgres.leftovers() == set()
            if not relay.has_fired:
                break
        assert nth > 4


def test_every_lost_reply_to_an_insert(source, in_clickhouse, clickhouse):
    accounts = Accounts(source)
    for is_load, nth in itertools.product((True, False), range(1, 7)):
        in_clickhouse.drop() if is_load else accounts.change()
        clickhouse.sql("", path=f"/lose/{nth}")
        in_clickhouse.sync(*SPLITS)
        in_clickhouse.assert_equals_source()


def test_two_runners_at_once(source, target):
    accounts = Accounts(source)
    for round_number in range(3 * KILLS):
        if round_number % 3 == 0:
            target.drop()
        with ExitStack() as stack:
            clients = []
            for extra in ([], ["--resync"] * (round_number % 3 == 2)):
                accounts.change()
                clients.append(stack.enter_context(start(*target.command(*SPLITS, *extra), env=ENV)))
            clients.append(stack.enter_context(start(*target.command(*SPLITS), env=ENV)))
            for client in clients:
                client.finish()
        target.assert_equals_source()
        assert target.leftovers() == set()


def test_a_load_into_postgres_resumes_and_then_catches_up(source, in_postgres, postgres):
    accounts, direct = Accounts(source), in_postgres.where[1]
    with Relay(postgres.port, b'_tasks" VALUES', 4, holds=True) as relay:
        in_postgres.where[1] = postgres.url(in_postgres.database, relay.port)
        with start(*in_postgres.command(*SPLITS, "--threads", 1), env=ENV):
            wait_until(lambda: relay.has_fired, "the last task")
    wait_until(lambda: in_postgres.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0", "its end")
    assert in_postgres.sql("SELECT to_regclass('copy')") == ""
    [staged] = [name for name in in_postgres.leftovers() if not name.endswith("_tasks")]
    identity = in_postgres.sql(f"SELECT '{staged}'::regclass::oid")
    accounts.change()
    in_postgres.where[1] = direct
    assert in_postgres.sync(*SPLITS)["version"] == 1
    assert in_postgres.sql("SELECT 'copy'::regclass::oid") == identity
    in_postgres.assert_equals_source()


def test_a_load_into_delta_resumes(source, s3):
    Accounts(source)
    target, direct = DeltaTarget(source, f"{s3.root}/copy"), flags("--storage-option", s3.options())
    with (
        Gate(s3.endpoint, lambda request: request.method == "PUT" and request.path.endswith(".parquet")) as gate,
        start(*target.command(*SPLITS, *flags("--storage-option", s3.options(gate.url)))),
    ):
        wait_until(lambda: gate.reached, "the files to be published")
    assert "had finished 4 of the tasks" in run(*target.command(*SPLITS, *direct)).stderr
    target.verify(*direct)


def test_a_rival_clears_our_staged_files_as_we_publish_them(source, s3):
    Accounts(source)
    target, direct = DeltaTarget(source, f"{s3.root}/copy"), flags("--storage-option", s3.options())
    with (
        Gate(s3.endpoint, lambda request: "x-amz-copy-source" in request.headers) as gate,
        start(*target.command(*flags("--storage-option", s3.options(gate.url)))) as overtaken,
    ):
        wait_until(lambda: gate.reached, "the files to be published")
        target.sync(*direct)
        gate.open()
        overtaken.finish()
    target.verify(*direct)


def test_our_staging_folder_is_cleared_while_the_target_stands_still(source, s3, tmp_path):
    Accounts(source)
    target, url = DeltaTarget(source, tmp_path / "copy"), s3.upload(source.path)
    with Gate(s3.endpoint, lambda request: request.method == "GET" and "/p=3/" in request.path) as gate:
        options = flags("--storage-option", s3.options(gate.url))
        with start("sync", url, *target.where, "--key", "id", *SPLITS, "--threads", 1, *options) as client:
            wait_until(lambda: gate.reached, "a file of the source")
            shutil.rmtree(target.path / "_deltasplit")
            gate.open()
            client.finish()
    target.assert_equals_source()
    assert target.leftovers() == set()


def test_the_reply_to_a_commit_of_delta_is_lost(source, s3):
    accounts = Accounts(source)
    target, direct = DeltaTarget(source, f"{s3.root}/copy"), flags("--storage-option", s3.options())
    with FaultProxy(s3.endpoint, "lost", lambda request: request.method == "PUT" and ".json" in request.path) as proxy:
        for _ in range(2):
            accounts.change()
            target.sync(*flags("--storage-option", s3.options(proxy.url)))
            target.verify(*direct)
    assert len(proxy.spoiled) == 2
    assert sum(path.endswith(".json") for path in s3.files("copy")) == 2
