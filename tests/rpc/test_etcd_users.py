"""Changes to etcd's users and roles, each of which voids every JSON Web Token that it has given out."""

import http.client
import json
from contextlib import closing

import pytest

from support.cli import run
from support.delta import numbered_table
from support.folders import assert_same_rows, folder_rows, table_rows
from support.services import Etcd
from support.waiting import wait_until

ROOT = {"name": "root", "password": "root-password"}


@pytest.fixture
def etcd(tmp_path):
    (tmp_path / "key").write_text("a-dummy-signing-key")
    tokens = f"--auth-token=jwt,priv-key={tmp_path / 'key'},sign-method=HS256,ttl=1h"
    with Etcd(tmp_path / "etcd", tokens, "--bcrypt-cost=4") as etcd:
        etcd.call("auth/user/add", **ROOT)
        etcd.call("auth/role/add", name="root")
        etcd.call("auth/user/grant", user="root", role="root")
        etcd.call("auth/enable")
        yield etcd


def administer(etcd, method, **request):
    token = etcd.call("auth/authenticate", **ROOT)["token"]
    with closing(http.client.HTTPConnection(etcd.address)) as connection:
        connection.request("POST", f"/v3/auth/{method}", json.dumps(request), {"Authorization": token})
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()


def login(etcd):
    return ["--etcd", etcd.url, "--etcd-user", ROOT["name"], "--etcd-password", ROOT["password"]]


def assert_exports(table, folder, coordinator):
    run("submit", table, "--output", f"{folder}/", "--coordinator", coordinator.url, timeout=40)
    assert_same_rows(folder_rows(folder), table_rows(table))


@pytest.fixture
def table(tmp_path):
    return numbered_table(tmp_path / "t", files=2, rows_per_file=10)


def test_jobs_run_after_each_change(etcd, servers, table, tmp_path):
    servers.worker(*login(etcd)).wait_for_event("registered")
    coordinator = servers.coordinator(*login(etcd))
    assert_exports(table, tmp_path / "before", coordinator)
    for method, request in [
        ("user/add", {"name": "other", "password": "first"}),
        ("role/add", {"name": "readers"}),
        ("user/changepw", {"name": "other", "password": "second"}),
        ("user/delete", {"name": "other"}),
    ]:
        administer(etcd, method, **request)
        assert_exports(table, tmp_path / method, coordinator)
    assert not any(ROOT["password"] in server.log for server in servers.started)


def test_a_standby_takes_over_and_sees_new_workers_after_a_change(etcd, servers, table, tmp_path):
    leader = servers.coordinator(*login(etcd), "--lease-ttl", "3s")
    leader.wait_for_event("became leader")
    standby = servers.coordinator(*login(etcd))
    standby.wait_for_event("standing by")
    administer(etcd, "role/add", name="readers")
    leader.kill()
    wait_until(lambda: standby.events("became leader"), "the standby to lead", timeout=40)
    servers.worker(*login(etcd))
    assert_exports(table, tmp_path / "out", standby)
