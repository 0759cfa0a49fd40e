"""A server of the previous release is never sent what it would drop, and is named as the one to upgrade."""

from sinks.delta.tables import APPEND, live_adds
from support.delta import Table
from support.odd_logs import with_schema
from support.waiting import wait_until
from upgrade.releases import NEW, OLD
from upgrade.work import DELTA, SCHEMA


def test_a_worker_that_would_not_check_lengths_is_not_used(servers, table, out):
    def limit_teams(fields):
        fields[2]["metadata"] = {"__CHAR_VARCHAR_TYPE_STRING": "varchar(3)"}

    target = Table(out, SCHEMA)
    target.commit(with_schema(target, limit_teams))
    worker = servers.worker("--slots", 1, binary=OLD.binary)
    flags = ["--coordinator", servers.coordinator(workers=[worker], binary=NEW.binary).url]
    wait_until(lambda: any(known["slots"] for known in NEW.run("workers", "--json", *flags).json()), "the worker")

    refusal = NEW.run("scan", table, *DELTA, *APPEND, "--output", out, *flags, code=2).stderr
    assert f'the worker at {worker.url} lacks "step.constraints"' in refusal
    assert not live_adds(out)


def test_a_coordinator_that_lacks_a_call_is_named(servers, table):
    cluster = servers.cluster(workers=1, binary=OLD.binary)
    refusal = NEW.run("repair", table, *cluster.flags, code=2).stderr
    assert f'the coordinator at {cluster.coordinator.url} lacks "repair"' in refusal
