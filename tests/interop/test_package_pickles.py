"""A `Scan` that is pickled for another process: the same version, and no credentials."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest

import deltasplit
from interop.rows import assert_numbered
from interop.stock import TOKEN
from support.certificates import Authority
from support.cli import BINARY
from support.delta import numbered_table
from support.stores.gcs import Gcs


@pytest.fixture
def table(tmp_path):
    return numbered_table(tmp_path / "orders", files=3, rows_per_file=10)


def test_another_process_reads_the_same_version(client, table, monkeypatch):
    monkeypatch.setenv("DELTASPLIT_TOKEN", TOKEN)
    scans = [client.scan(table), client.scan(table, where="id < 7", timestamp="2024-01-01 00:01:00")]
    table.append({"id": [-1], "text": ["too late"]})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        whole, filtered = pool.map(deltasplit.Scan.to_table, scans)
    assert_numbered(whole, 30)
    assert_numbered(filtered, 7)


def test_a_loaded_scan_can_be_pickled_again(client, table, monkeypatch):
    monkeypatch.setenv("DELTASPLIT_TOKEN", TOKEN)
    scan = client.scan(table)
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(scan))))
    assert (loaded.version, loaded.schema) == (1, scan.schema)
    assert_numbered(loaded.to_table(), 30)


def test_a_bare_name_keeps_its_directory(local, table, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(local.scan("orders"))
    numbered_table(tmp_path / "elsewhere/orders", files=1, rows_per_file=1)
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert_numbered(pickle.loads(pickled).to_table(), 30)


def test_a_machine_with_other_paths_uses_its_own_binary(table, monkeypatch, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "deltasplit").symlink_to(BINARY)
    monkeypatch.setenv("DELTASPLIT_BIN", str(home / "deltasplit"))
    monkeypatch.chdir(home)
    pickled = pickle.dumps(deltasplit.scan(table))
    monkeypatch.chdir(tmp_path)
    (home / "deltasplit").unlink()
    home.rmdir()

    loaded = pickle.loads(pickled)
    with pytest.raises(deltasplit.Error, match="DELTASPLIT_BIN"):
        loaded.to_table()
    monkeypatch.setenv("DELTASPLIT_BIN", str(BINARY))
    assert_numbered(pickle.loads(pickled).to_table(), 30)


def test_storage_credentials_come_from_the_process_that_loads_it(local, table, monkeypatch):
    with Gcs() as gcs:
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("GOOGLE_BASE_URL", gcs.endpoint)
        monkeypatch.setenv("GOOGLE_BEARER_TOKEN", gcs.secret)
        monkeypatch.setenv("UNRELATED_PASSWORD", "hunter2")
        scan = local.scan(gcs.upload(table))
        pickled = pickle.dumps(scan)
        assert [secret for secret in (gcs.secret, "hunter2", "dummy-secret") if secret.encode() in pickled] == []
        assert_numbered(pickle.loads(pickled).to_table(), 30)

        monkeypatch.setenv("GOOGLE_BEARER_TOKEN", gcs.wrong_secret)
        with pytest.raises(deltasplit.Error, match="denied"):
            pickle.loads(pickled).to_table()
        assert_numbered(copy.deepcopy(scan).to_table(), 30)


def test_the_token_comes_from_the_process_that_loads_it(lake, table, monkeypatch):
    pickled = pickle.dumps(lake.client().scan(table))
    assert TOKEN.encode() not in pickled
    with pytest.raises(deltasplit.RequestError, match="token"):
        pickle.loads(pickled).to_table()
    monkeypatch.setenv("DELTASPLIT_TOKEN", TOKEN)
    assert_numbered(pickle.loads(pickled).to_table(), 30)


def test_a_private_key_is_read_again_from_its_file(servers, table, tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("authority"))
    certificate, key = authority.issue("both")
    tls = ["--tls-cert", certificate, "--tls-key", key]
    tls += ["--tls-ca", authority.certificate, "--tls-client-ca", authority.certificate]
    worker = servers.worker(*tls)
    coordinator = servers.coordinator("--workers", f"https://{worker.address}", *tls)
    files = {"tls_ca": authority.certificate, "tls_cert": certificate, "tls_key": key}
    pickled = pickle.dumps(deltasplit.Client(f"https://{coordinator.address}", **files).scan(table))
    assert b"PRIVATE KEY" not in pickled
    assert_numbered(pickle.loads(pickled).to_table(), 30)
