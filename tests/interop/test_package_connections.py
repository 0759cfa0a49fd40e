"""How the Python package finds a cluster, and proves who it is."""

import pytest

import deltasplit
from interop.rows import assert_numbered
from interop.stock import TOKEN
from support.certificates import Authority
from support.servers import dead_url
from support.services import Etcd


def test_the_environment_names_the_coordinators_and_the_token(lake, monkeypatch, tmp_path):
    with dead_url() as dead:
        monkeypatch.setenv("DELTASPLIT_COORDINATOR", f"{dead}, {lake.coordinator.url}/")
        with pytest.raises(deltasplit.RequestError, match="token"):
            deltasplit.scan("sales.many")
        (tmp_path / "token").write_text(f"{TOKEN}\n")
        monkeypatch.setenv("DELTASPLIT_TOKEN_FILE", str(tmp_path / "token"))
        assert_numbered(deltasplit.scan("sales.many").to_table(), 4100)
        monkeypatch.setenv("DELTASPLIT_TOKEN", "another-token")
        with pytest.raises(deltasplit.RequestError, match="token"):
            deltasplit.scan("sales.many")
        assert deltasplit.Client(token=TOKEN).scan("sales.many").version == 2


def test_wrong_addresses(many):
    with dead_url() as dead, pytest.raises(deltasplit.UnavailableError, match=dead.removeprefix("http://")):
        deltasplit.Client(dead, reconnect_timeout=0).scan(many)
    with pytest.raises(deltasplit.RequestError, match="URL"):
        deltasplit.Client("ftp://127.0.0.1:1")


def test_mutual_tls_through_a_standby(servers, many, tmp_path, tmp_path_factory):
    ours, theirs = (Authority(tmp_path_factory.mktemp(name)) for name in ("ours", "theirs"))
    certificate, key = ours.issue("both")
    with Etcd(tmp_path / "etcd") as etcd:
        flags = ["--etcd", etcd.url, "--token", TOKEN, "--tls-cert", certificate, "--tls-key", key]
        flags += ["--tls-ca", ours.certificate, "--tls-client-ca", ours.certificate]
        servers.worker(*flags).wait_for_event("registered")
        leader = servers.coordinator(*flags)
        leader.wait_for_event("became leader")
        standby = servers.coordinator(*flags)
        standby.wait_for_event("standing by")

        def client(**changes):
            settings = {"token": TOKEN, "tls_ca": ours.certificate, "tls_cert": certificate, "tls_key": key}
            return deltasplit.Client(f"https://{standby.address}", **(settings | changes))

        assert_numbered(client(via="coordinator").scan(many).to_table(), 4100)
        assert client().submit(many, tmp_path / "out").wait()["rows"] == 4100
        for wrong in ({"tls_ca": theirs.certificate}, {"tls_cert": None, "tls_key": None}):
            with pytest.raises(deltasplit.UnavailableError):
                client(reconnect_timeout=0, **wrong).scan(many)
        planned = client().scan(many)
        leader.kill()
        standby.kill()
        assert_numbered(planned.to_table(), 4100)
