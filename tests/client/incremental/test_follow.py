"""`--follow`: runs that wait for more commits."""

import json
import signal

import pytest

from client.incremental.copies import last_entry, show
from client.incremental.tables import append
from support.cli import start
from support.services import free_port
from support.waiting import wait_until

FOLLOW = ["--follow", "--poll-interval", "20ms"]


def next_ids(client, count):
    return sorted(json.loads(client.stdout.readline())["id"] for _ in range(count))


def wait_for_version(client, state, version):
    def reached():
        assert client.process.poll() is None, client.stderr
        return last_entry(state) and show(state)["version"] == version

    wait_until(reached, f"the state to reach version {version}")


def test_without_a_state(table, engine):
    with start("scan", table, *FOLLOW, *engine) as client:
        assert next_ids(client, 3) == [1, 2, 3]
        for number in (4, 5):
            append(table, [number])
            assert next_ids(client, 1) == [number]
        client.process.send_signal(signal.SIGINT)
        assert client.finish(code=130).stdout == b""


def test_changes_from_a_version(table):
    with start("scan", table, "--changes", "--since-version", 2, *FOLLOW) as client:
        table.remove(table.adds[1])
        row = json.loads(client.stdout.readline())
        assert (row["id"], row["_change_type"], row["_commit_version"]) == (3, "delete", 3)


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_later_run_goes_on_from_where_it_stopped(copy, table, stop, code):
    with start(*copy.command(*FOLLOW)) as client:
        wait_for_version(client, copy.state, 2)
        wait_for_version(client, copy.state, append(table, [4]))
        client.process.send_signal(stop)
        client.finish(code)
    append(table, [5])
    copy.run()
    assert copy.batches() == [[1, 2, 3], [4], [5]]


def test_a_commit_that_needs_a_decision_ends_it(table):
    with start("scan", table, *FOLLOW) as client:
        assert next_ids(client, 3) == [1, 2, 3]
        table.remove(table.adds[0])
        assert "version 3" in client.finish(code=1).stderr


def test_it_outlasts_its_coordinator(folder_copy, table, servers):
    workers, address = [servers.worker()], f"127.0.0.1:{free_port()}"
    coordinator = servers.coordinator(workers=workers, listen=address)
    connection = ["--coordinator", coordinator.url, "--reconnect-timeout", "100ms"]
    with start(*folder_copy.command(*FOLLOW, *connection)) as client:
        wait_for_version(client, folder_copy.state, 2)
        said = client.stderr
        coordinator.kill()
        wait_until(lambda: "coordinator" in client.stderr.removeprefix(said), "the run to miss its coordinator")
        append(table, [4])
        servers.coordinator(workers=workers, listen=address)
        wait_for_version(client, folder_copy.state, 3)
    assert folder_copy.batches() == [[1, 2, 3], [4]]
