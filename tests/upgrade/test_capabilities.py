"""A server of the previous release is never sent what it would drop, and is named as the one to upgrade."""

import pytest

from sinks.delta.tables import APPEND, live_adds
from support.delta import Table
from support.fleet import Fleet
from support.odd_logs import with_schema
from support.services import Etcd
from support.waiting import wait_until
from upgrade.releases import NEW, OLD
from upgrade.work import BY_TEAM, COUNT, DELTA, SCHEMA


def with_old_worker(servers):
    """The worker, and the flags for its new coordinator."""
    worker = servers.worker("--slots", 1, binary=OLD.binary)
    flags = ["--coordinator", servers.coordinator(workers=[worker], binary=NEW.binary).url]
    wait_until(lambda: any(known["slots"] for known in NEW.run("workers", "--json", *flags).json()), "the worker")
    return worker, flags


def test_a_worker_that_would_not_check_lengths_is_not_used(servers, table, out):
    def limit_teams(fields):
        fields[2]["metadata"] = {"__CHAR_VARCHAR_TYPE_STRING": "varchar(3)"}

    target = Table(out, SCHEMA)
    target.commit(with_schema(target, limit_teams))
    worker, flags = with_old_worker(servers)
    refusal = NEW.run("scan", table, *DELTA, *APPEND, "--output", out, *flags, code=2).stderr
    assert f'the worker at {worker.url} lacks "step.constraints"' in refusal
    assert not live_adds(out)


def test_a_worker_is_not_given_options_that_it_would_drop(servers, table, out):
    worker, flags = with_old_worker(servers)
    cases = {
        "sample": ["scan", table, "--sample", 0.5],
        "csv_options": ["scan", table, "--output", f"{out}/", "--format", "csv", "--no-header"],
        "sink.profile": ["profile", table],
    }
    for capability, command in cases.items():
        assert f'the worker at {worker.url} lacks "{capability}"' in NEW.run(*command, *flags, code=2).stderr
    # Options that say what the default does ask nothing new.
    assert NEW.run("scan", table, "--format", "csv", "--delimiter", ",", *flags).text.count("\n") == COUNT + 1


def test_nor_is_a_coordinator(servers, table, out):
    cluster = servers.cluster(workers=1, binary=OLD.binary)
    sampled = NEW.run("plan", table, "--sample", 0.5).stdout
    cases = [
        ("repair", ["repair", table]),
        ("sample", ["scan", table, "--sample", 0.5]),
        ("sample", ["plan", table, "--sample", 0.5]),
        ("sample", ["read-split"]),
        ("csv_options", ["scan", table, "--format", "csv", "--delimiter", ";"]),
        ("replace_where_in_folder", ["scan", table, "--output", f"{out}/", *BY_TEAM, "--replace-where", "true"]),
        ("profile", ["profile", table]),
    ]
    for capability, command in cases:
        refusal = NEW.run(*command, *cluster.flags, stdin=sampled, code=2).stderr
        assert f'the coordinator at {cluster.coordinator.url} lacks "{capability}"' in refusal
    assert not out.exists()
    assert "format version 2" in OLD.run("read-split", stdin=sampled, code=2).stderr


def test_the_old_release_does_not_append_plain_csv_to_parts_with_options(table, out):
    command = ["scan", table, "--output", f"{out}/", "--format", "csv", "--mode", "append"]
    NEW.run(*command, "--delimiter", ";")
    assert "upgrade" in OLD.run(*command, code=1).stderr


@pytest.mark.parametrize("successor", [OLD, NEW], ids=["old", "new"])
def test_a_stored_job_is_continued_only_by_a_leader_that_understands_it(servers, gate, out, tmp_path, successor):
    with Etcd(tmp_path / "etcd") as etcd:
        fleet = Fleet(servers, etcd, gate)
        fleet.up(workers=0)
        fleet.run("submit", gate.url, "--sample", 0.5, "--output", f"{out}/", "--job-id", "half", "--detach")
        leader = fleet.add_coordinator(binary=successor.binary)
        fleet.coordinators.pop(0).terminate()
        leader.wait_for_event("became leader")
        fleet.add_worker()
        if successor is OLD:
            assert "upgrade the coordinator" in fleet.run("jobs", "wait", "half", code=2).stderr
            assert not (out / "_SUCCESS").exists()
        else:
            fleet.run("jobs", "wait", "half")
            assert fleet.status("half")["rows"] == int(NEW.run("scan", gate.table, "--sample", 0.5, "--count").text)
