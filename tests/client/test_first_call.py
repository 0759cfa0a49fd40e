"""A leader that is lost during a command's first call, when the client has heard from no other coordinator."""

import pytest

from support.cli import start
from support.delta import numbered_table
from support.folders import assert_same_rows, folder_rows, table_rows
from support.services import free_port
from support.stores.trap import Trap, reads_a_commit
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]


@pytest.mark.parametrize(
    ("command", "fault"),
    [("submit", "freeze"), ("submit", "kill"), ("scan", "freeze"), ("describe", "freeze"), ("describe", "kill")],
)
def test_the_client_waits_for_the_next_leader(etcd, servers, tmp_path, command, fault):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=10)
    flags = {"submit": ["--output", f"{tmp_path}/out/"], "scan": ["--format", "arrow"], "describe": ["--json"]}[command]
    member, standby = ["--etcd", etcd.url, "--lease-ttl", "3s"], f"127.0.0.1:{free_port()}"
    with Trap() as trap:
        servers.worker(*member, env=trap.env("worker"))
        leader = servers.coordinator(*member, env=trap.env("leader"))
        leader.wait_for_event("became leader")
        struck = []
        trap.arm(
            lambda request: request.bearer == "leader" and reads_a_commit(request),
            lambda name: struck.append(getattr(leader, fault)()),
        )
        with start(command, trap.upload(table), *flags, "--coordinator", f"{leader.url},http://{standby}") as client:
            wait_until(lambda: struck, "the leader to read the log")
            # Until its lease has run out, which takes longer than a client waits for a first contact.
            wait_until(lambda: not any(leader.address.encode() in value for value in etcd.contents().values()), "etcd")
            servers.coordinator(*member, listen=standby, env=trap.env("standby"))
            result = client.finish()
    if command == "describe":
        assert result.json()["version"] == 1
    else:
        assert_same_rows(result.arrow() if command == "scan" else folder_rows(tmp_path / "out"), table_rows(table))
