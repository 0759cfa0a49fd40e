"""TLS and mutual TLS between clients, coordinators, workers and etcd, and etcd's users."""

import base64
import socket
from contextlib import ExitStack
from http.client import HTTPException

import pytest

from support.certificates import Authority
from support.cli import ids, run
from support.delta import numbered_table
from support.probes import get
from support.services import Etcd
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]

IMPATIENT = ["--reconnect-timeout", "1s"]


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("theirs"))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbered_table(tmp_path_factory.mktemp("tls") / "t", files=2, rows_per_file=10)


def identity(files, prefix="--tls"):
    return [f"{prefix}-cert", files[0], f"{prefix}-key", files[1]]


def https(server):
    return f"https://{server.address}"


def start_cluster(servers, *flags):
    """Returns a standby and a worker, so that a call crosses every kind of link."""
    servers.coordinator(*flags).wait_for_event("became leader")
    standby, worker = servers.coordinator(*flags), servers.worker(*flags)
    standby.wait_for_event("standing by")
    worker.wait_for_event("registered")
    return standby, worker


def assert_refused(url, *flags, codes=(2, 75)):
    result = run("workers", "--coordinator", url, *IMPATIENT, *flags, code=None)
    assert result.code in codes, result.stderr
    assert result.stdout == b""
    return result.stderr


def test_tls(etcd, servers, ours, theirs, table):
    trust = ["--tls-ca", ours.certificate]
    standby, worker = start_cluster(servers, "--etcd", etcd.url, *trust, *identity(ours.issue("server")))
    flags = ["--coordinator", https(standby), *trust]
    assert ids(table, *flags) == list(range(20))
    assert [entry["address"] for entry in run("workers", "--json", *flags).json()] == [https(worker)]
    run("health", https(worker), *trust)

    assert_refused(standby.url)
    assert "--tls-ca" in assert_refused(https(standby), "--tls-ca", theirs.certificate, codes=[2])
    run("health", worker.url, code=75)


def test_a_certificate_for_another_name_is_not_trusted(etcd, servers, ours):
    coordinator = servers.coordinator("--etcd", etcd.url, *identity(ours.issue("other", "DNS:other.invalid")))
    assert "other.invalid" in assert_refused(https(coordinator), "--tls-ca", ours.certificate, codes=[2])


def test_one_bad_certificate_does_not_hide_the_other_coordinators(etcd, servers, ours):
    good = servers.coordinator("--etcd", etcd.url, *identity(ours.issue("server")))
    good.wait_for_event("became leader")
    bad = servers.coordinator("--etcd", etcd.url, *identity(ours.issue("other", "DNS:other.invalid")))
    trust = ["--tls-ca", ours.certificate]
    for _ in range(5):
        assert run("workers", "--json", "--coordinator", f"{https(bad)},{https(good)}", *trust).json() == []
    assert_refused(f"{https(bad)},{https(bad)}/", *trust, codes=[2])
    good.kill()
    assert "other.invalid" in assert_refused(f"{https(bad)},{https(good)}", *trust, codes=[75])


def test_mutual_tls(etcd, servers, ours, theirs, table):
    trust = ["--tls-ca", ours.certificate]
    flags = ["--etcd", etcd.url, *trust, "--tls-client-ca", ours.certificate, *identity(ours.issue("server"))]
    standby, worker = start_cluster(servers, *flags)
    known, stranger = identity(ours.issue("client")), identity(theirs.issue("client"))
    assert ids(table, "--coordinator", https(standby), *trust, *known) == list(range(20))
    run("health", https(worker), *trust, *known)

    for unknown in ([], stranger):
        assert_refused(https(standby), *trust, *unknown)
        run("health", https(worker), *trust, *unknown, code=75)


def test_the_http_port_has_the_same_tls(servers, ours):
    worker = servers.worker("--tls-client-ca", ours.certificate, *identity(ours.issue("server")), http=True)
    url = f"{worker.http.replace('http:', 'https:')}/metrics"
    assert get(url, tls=ours.context(ours.issue("client")))[0] == 200
    for refused in (url, f"{worker.http}/metrics"):
        with pytest.raises((OSError, HTTPException)):
            get(refused, tls=ours.context())


def test_a_client_that_never_shakes_hands_is_disconnected(servers, ours):
    worker = servers.worker(*identity(ours.issue("server")), http=True)
    with ExitStack() as stack:
        addresses = [("127.0.0.1", int(url.rsplit(":", 1)[1])) for url in (worker.url, worker.http)]
        silent = [stack.enter_context(socket.create_connection(address, timeout=60)) for address in addresses]
        run("health", https(worker), "--tls-ca", ours.certificate)
        assert [connection.recv(1) for connection in silent] == [b"", b""]


def test_the_size_of_a_pem_file(servers, ours, tmp_path):
    worker, padded = servers.worker(*identity(ours.issue("server"))), tmp_path / "padded.pem"
    command = ["health", https(worker), "--tls-ca", padded]
    # Text before a certificate is a comment.
    padded.write_text(f"\n{ours.certificate.read_text()}".rjust(16 << 20, "#"))
    run(*command)
    padded.write_text(f"#{padded.read_text()}")
    assert "16 MiB" in run(*command, code=2).stderr


def test_wrong_tls_settings_stop_a_server_at_once(ours, tmp_path):
    certificate, key = ours.issue("server")
    (tmp_path / "garbage").write_text("not PEM")
    cases = [
        (["--tls-cert", certificate], "--tls-key"),
        (["--tls-client-ca", ours.certificate], "--tls-cert"),
        (identity([tmp_path / "absent", key]), "absent"),
        (identity([certificate, tmp_path / "garbage"]), "PEM"),
    ]
    for flags, remedy in cases:
        assert remedy in run("worker", "--listen", "127.0.0.1:0", *flags, code=2).stderr


def test_mutual_tls_to_etcd(tmp_path, servers, ours, table):
    certificate, key = ours.issue("etcd")
    client = ours.issue("etcd-client")
    demands = [f"--cert-file={certificate}", f"--key-file={key}", f"--trusted-ca-file={ours.certificate}"]
    with Etcd(tmp_path / "etcd", *demands, "--client-cert-auth", tls=ours.context(client)) as etcd:
        flags = ["--etcd", etcd.url, "--etcd-ca", ours.certificate]
        stranger = servers.worker(*flags)
        standby, worker = start_cluster(servers, *flags, *identity(client, "--etcd"))
        assert ids(table, "--coordinator", standby.url) == list(range(20))

        wait_until(lambda: not stranger.running or "cannot reach etcd" in stranger.log, "the stranger to be refused")
        listed = run("workers", "--json", "--coordinator", standby.url).json()
        assert [entry["address"] for entry in listed] == [worker.url]


@pytest.fixture
def etcd_with_users(etcd):
    """The user `app` may touch only the keys under /app/."""
    for name in ("root", "app"):
        etcd.call("auth/user/add", name=name, password=f"{name}-password")
        etcd.call("auth/role/add", name=name)
        etcd.call("auth/user/grant", user=name, role=name)
    keys = {"key": base64.b64encode(b"/app/").decode(), "range_end": base64.b64encode(b"/app0").decode()}
    etcd.call("auth/role/grant", name="app", perm={"permType": "READWRITE", **keys})
    etcd.call("auth/enable")
    return etcd


def test_an_etcd_user_signs_in_again_after_a_restart(etcd_with_users, servers, table, tmp_path):
    etcd = etcd_with_users
    user = ["--etcd-prefix", "/app", "--etcd-user", "app", "--etcd-password", "app-password"]
    standby, _ = start_cluster(servers, "--etcd", etcd.url, *user)
    assert ids(table, "--coordinator", standby.url) == list(range(20))

    # This forgets every token that it gave out.
    etcd.kill()
    etcd.start()
    run("submit", table, "--output", f"{tmp_path}/out/", "--coordinator", standby.url)
    assert (tmp_path / "out/_SUCCESS").exists()
    assert not any("app-password" in server.log for server in servers.started)


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_a_server_that_etcd_refuses_stops_and_says_why(etcd_with_users, role):
    cases = [
        ["--etcd-prefix", "/app"],
        ["--etcd-prefix", "/app", "--etcd-user", "app", "--etcd-password", "wrong"],
        ["--etcd-prefix", "/other", "--etcd-user", "app", "--etcd-password", "app-password"],
    ]
    for flags in cases:
        result = run(role, "--listen", "127.0.0.1:0", "--etcd", etcd_with_users.url, *flags, code=2, timeout=60)
        assert "--etcd-user" in result.stderr
