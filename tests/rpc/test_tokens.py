"""The bearer token, and the secrets that must stay where they were given."""

import socket

import pytest

from support.cli import ids, run
from support.delta import numbered_table
from support.folders import assert_same_rows, folder_rows, table_rows
from support.probes import get, grpc_answers
from support.servers import Cluster, Servers
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]

TOKEN = "a-token-for-tests"
WRONG_TOKENS = [None, "wrong", TOKEN[:-1], TOKEN + "s", TOKEN.upper()]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbered_table(tmp_path_factory.mktemp("tokens") / "t", files=2, rows_per_file=10)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "token").write_text(f"{TOKEN}\n")
    with Servers(folder) as servers:
        worker = servers.worker("--token-file", folder / "token", http=True)
        yield Cluster(servers.coordinator(workers=[worker], http=True, env={"DELTASPLIT_TOKEN": TOKEN}), [worker])


def test_the_token_comes_from_a_flag_a_file_or_the_environment(guarded, table, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    assert ids(table, *guarded.flags, "--token", TOKEN) == list(range(20))
    assert ids(table, *guarded.flags, "--token-file", tmp_path / "token") == list(range(20))
    assert ids(table, *guarded.flags, env={"DELTASPLIT_TOKEN": TOKEN}) == list(range(20))


@pytest.mark.parametrize("token", [[], ["--token", "wrong"]], ids=["missing", "wrong"])
def test_every_command_needs_it(guarded, table, tmp_path, token):
    commands = [[name, table] for name in ("scan", "plan", "explain", "describe", "files", "history")]
    commands += [["jobs", action, "a"] for action in ("status", "wait", "cancel", "retry")]
    commands += [["jobs", "list"], ["workers"], ["submit", table, "--output", f"{tmp_path}/out/"]]
    for command in commands:
        result = run(*command, *guarded.flags, *token, code=2)
        assert "--token" in result.stderr, command
        assert result.stdout == b"", command
    assert not (tmp_path / "out").exists()


def test_every_port_checks_all_of_it(guarded):
    methods = {
        guarded.coordinator: "/deltasplit.v1.Coordinator/ListWorkers",
        guarded.workers[0]: "/deltasplit.v1.Worker/Describe",
    }
    for server, method in methods.items():
        assert grpc_answers(server, method, TOKEN)
        assert get(f"{server.http}/metrics", TOKEN)[0] == 200
        for token in WRONG_TOKENS:
            assert not grpc_answers(server, method, token), token
            assert get(f"{server.http}/metrics", token)[0] == 401, token


def test_health_checks_need_no_token(guarded):
    for server in (guarded.coordinator, *guarded.workers):
        assert get(f"{server.http}/healthz")[0] == 200
        wait_until(lambda server=server: get(f"{server.http}/readyz")[0] == 200, "it to be ready")
        assert grpc_answers(server, "/grpc.health.v1.Health/Check")


def test_a_standby_does_not_lend_its_token(fleet):
    fleet.up("--token", TOKEN, coordinators=2, workers=0)
    standby = ["--coordinator", fleet.coordinators[1].url]
    assert run("jobs", "list", "--json", *standby, "--token", TOKEN).json() == []
    assert "--token" in run("jobs", "list", *standby, code=2).stderr


def test_a_worker_with_another_token_reads_nothing(etcd, servers, table):
    servers.worker("--etcd", etcd.url, "--token", "another").wait_for_event("registered")
    coordinator = servers.coordinator("--etcd", etcd.url, "--token", TOKEN, "--worker-wait", "2s")
    coordinator.wait_for_event("became leader")
    result = run("scan", table, "--coordinator", coordinator.url, "--token", TOKEN, code=None)
    assert result.code in (1, 2)
    assert result.stdout == b""
    assert "token" in result.stderr + coordinator.log


def test_secrets_reach_no_log_record_plan_or_folder(fleet, servers, tmp_path):
    secrets = [TOKEN, "secret-of-the-tables", "secret-of-the-output"]
    flags = ["--etcd", fleet.etcd.url, "--token", TOKEN, "--log-level", "debug"]
    flags += ["--storage-option", f"aws_secret_access_key={secrets[1]}"]
    flags += ["--output-option", f"aws_secret_access_key={secrets[2]}"]
    worker = servers.worker(*flags, env=fleet.gate.env("worker"))
    coordinator = servers.coordinator(*flags, env=fleet.gate.env("coordinator"))
    coordinator.wait_for_event("became leader")
    client = ["--coordinator", coordinator.url, "--token", TOKEN]
    out = tmp_path / "out"
    results = [
        run("submit", fleet.gate.url, "--output", f"{out}/", *client),
        run("plan", fleet.gate.url, *client),
        run("jobs", "list", "--json", *client),
        run("worker", "--help", env={"DELTASPLIT_TOKEN": TOKEN, "DELTASPLIT_ETCD_PASSWORD": TOKEN}),
    ]
    assert_same_rows(folder_rows(out), table_rows(fleet.gate.table))

    places = [worker.log.encode(), coordinator.log.encode(), *fleet.etcd.contents().values()]
    places += [result.stdout + result.stderr.encode() for result in results]
    places += [path.read_bytes() for path in out.rglob("_*") if path.is_file()]
    assert [secret for secret in secrets for place in places if secret.encode() in place] == []


@pytest.mark.parametrize("flag", ["--storage-option", "--output-option"])
def test_a_job_cannot_choose_the_servers_endpoint(cluster, gate, tmp_path, flag):
    endpoint = gate.env("nobody")["AWS_ENDPOINT_URL"]
    args = ["--output", f"{tmp_path}/out/", flag, f"aws_endpoint={endpoint}", *cluster.flags]
    assert flag in run("submit", gate.table, *args, code=2).stderr


@pytest.mark.parametrize("role", ["coordinator", "worker"])
@pytest.mark.parametrize("port", ["--listen", "--http"])
@pytest.mark.parametrize(("given", "missing"), [(None, "--token"), ("--token", "--allow"), ("--allow", "--token")])
def test_listening_beyond_loopback_needs_a_token_and_allowed_locations(guarded, tmp_path, role, port, given, missing):
    flags = {None: [], "--token": ["--token", TOKEN], "--allow": ["--allow", tmp_path]}[given]
    flags += ["--workers", guarded.workers[0].url] if role == "coordinator" else []
    flags += ["--listen", "127.0.0.1:0"] if port == "--http" else []
    # The port is taken, so that even a server that forgot to refuse opens nothing.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert missing in run(role, port, f"0.0.0.0:{taken.getsockname()[1]}", *flags, code=2).stderr


def test_an_empty_token_file_does_not_mean_no_token(tmp_path):
    (tmp_path / "token").write_text("\n")
    assert "token" in run("worker", "--listen", "127.0.0.1:0", "--token-file", tmp_path / "token", code=2).stderr
