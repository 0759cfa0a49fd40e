"""The syncs that a cluster keeps running."""

import json
import os
import re
import shutil
import time
import urllib.request

import pytest

from support.cli import run
from support.postgres import PASSWORD
from support.services import Etcd
from support.waiting import wait_until
from sync.targets import DeltaTarget, Source, connections_file


class Syncs:
    def __init__(self, *coordinators):
        self.flags = ["--coordinator", ",".join(coordinator.url for coordinator in coordinators)]

    def __call__(self, *args, **options):
        return run("syncs", *args, *self.flags, **options)

    def add(self, name, target, *flags, **options):
        return self("add", name, *target.command(*flags)[1:], "--every", "100ms", **options)

    def wait_for(self, name, **wanted):
        def matches():
            self.last = self("status", name, "--json").json()
            return self.last if wanted.items() <= self.last.items() else None

        try:
            return wait_until(matches, wanted, pause=0.1)
        except AssertionError as error:
            raise AssertionError(f"{error}: {self.last}") from None


def gauge(server, name, sync):
    with urllib.request.urlopen(f"{server.http}/metrics") as reply:
        found = re.search(rf'deltasplit_sync_{name}{{sync="{sync}"}} (\S+)', reply.read().decode())
    return found and float(found[1])


def test_they_survive_failover_and_one_that_fails_holds_up_no_other(
    source, in_postgres, in_clickhouse, in_delta, servers, tmp_path
):
    source.create()
    targets = {"pg": in_postgres, "ch": in_clickhouse, "lake": in_delta}
    with Etcd(tmp_path / "etcd") as etcd:
        settings = [
            "--etcd",
            etcd.url,
            "--lease-ttl",
            "2s",
            "--connections",
            connections_file(tmp_path, *targets.values()),
        ]
        leader, _ = servers.coordinator(*settings, http=True), servers.worker(*settings)
        leader.wait_for_event("became leader")
        standby = servers.coordinator(*settings, http=True)
        syncs = Syncs(leader, standby)
        for name, target in targets.items():
            syncs.add(name, target)
            syncs.wait_for(name, state="running", version=0, lag_versions=0, lag_seconds=0, warnings=[])
        syncs("pause", "lake")
        source.sql(r"INSERT INTO $t VALUES (20, 'a\0')")
        syncs.wait_for("ch", version=1)
        assert "--null-bytes" in syncs.wait_for("pg", state="failing", version=0, lag_versions=1)["error"]
        wait_until(
            lambda: gauge(leader, "lag_versions", "pg") == 1 and gauge(leader, "lag_seconds", "pg") > 0, "the lag"
        )

        leader.kill()
        source.sql("DELETE FROM $t WHERE id >= 9")
        for name in ("pg", "ch"):
            syncs.wait_for(name, state="running", version=2, error=None)
        syncs.wait_for("lake", state="paused", version=0, lag_versions=2)
        syncs("resume", "lake")
        syncs.wait_for("lake", version=2)
        for target in targets.values():
            target.assert_equals_source()
            target.verify(*syncs.flags)
        assert {job["id"] for job in run("jobs", "list", "--json", *syncs.flags).json() if "sync" in job["id"]} == {
            f"sync:{name}" for name in targets
        }

        syncs("remove", "pg")
        assert [sync["name"] for sync in syncs("list", "--json").json()] == ["ch", "lake"]
        wait_until(lambda: gauge(standby, "lag_versions", "pg") is None, "the gauge to go")
        stored = etcd.contents()
        assert [key for key in stored if b"/syncs/" in key] == [
            b"/deltasplit/syncs/%s/record" % name for name in (b"ch", b"lake")
        ]
        assert not any(b"s3cret" in value for value in stored.values())
    assert not any("s3cret" in server.log for server in servers.started)


def test_it_backs_off_and_warns_before_the_history_expires(source, in_delta, servers, tmp_path):
    source.create(properties="delta.deletedFileRetentionDuration = 'interval 10 hours'")
    cluster = servers.cluster(workers=1, http=True)
    syncs = Syncs(cluster.coordinator)
    assert "--etcd" in syncs.add("lake", in_delta).text
    syncs.wait_for("lake", version=0)
    syncs("pause", "lake")
    # The commit is made elsewhere, so that it is old from the moment that it can be seen.
    twin, six_hours_ago = Source(shutil.copytree(source.path, tmp_path / "twin")), time.time() - 6 * 3600
    twin.sql("INSERT INTO $t VALUES (1, 'again')")
    os.utime(twin.path / f"_delta_log/{1:020}.json", (six_hours_ago, six_hours_ago))
    for path in [*twin.path.glob("*.parquet"), twin.path / f"_delta_log/{1:020}.json"]:
        path.rename(source.path / path.relative_to(twin.path))
    syncs("resume", "lake")
    failures = lambda: cluster.coordinator.events("a sync's batch has failed")  # noqa: E731
    wait_until(lambda: len(failures()) >= 3, "three failures")
    status = syncs.wait_for("lake", state="failing", version=0)
    assert "6.0 hours behind" in status["warnings"][0]
    wait_until(lambda: gauge(cluster.coordinator, "retention_at_risk", "lake") == 1, "the warning")
    assert [event["delay"] for event in failures()][:3] == ["1s", "2s", "4s"]


def test_wrong_requests(source, in_postgres, in_delta, cluster, tmp_path):
    source.create()
    syncs = Syncs(cluster.coordinator)
    assert "@NAME" in syncs.add("a", in_postgres, code=2).stderr
    in_postgres.on_cluster()
    assert "--connections" in syncs.add("a", in_postgres, code=2).stderr
    assert "letters" in syncs.add("a/b", in_delta, code=2).stderr
    assert '"id"' in syncs.add("a", in_delta, "--columns", "v", code=2).stderr
    assert "syncs list" in syncs("pause", "a", code=2).stderr
    for _ in range(2):
        syncs.add("a", in_delta)
    assert "that target" in syncs.add("b", in_delta, code=2).stderr
    assert "is called a" in syncs.add("a", DeltaTarget(source, tmp_path / "other"), code=2).stderr
    syncs("remove", "a")
    assert "needs a cluster" in run("syncs", "list", code=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_connections_file_as_people_save_it(source, in_postgres, tmp_path, encoding):
    source.create()
    (tmp_path / "secret").write_text(PASSWORD + "\n", encoding=encoding, newline="\r\n")
    entries = {"shop": {"url": in_postgres.where[1], "password_file": "secret"}}
    (tmp_path / "file").write_text(json.dumps({"connections": entries}, indent=1), encoding=encoding, newline="\r\n")
    run("sync", source.path, "--to", "@shop", "--connections", tmp_path / "file")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"connections": {"shop": "postgresql://a:s3cret@b"}}', "shop needs"),
        ('{"connections": {"shop": {"url": "mysql://a:s3cret@b"}}}', "must start with"),
        ('{"connections": {"shop": {"url": "postgresql://b", "password_file": "gone"}}}', "gone"),
        ('{"connections": {"shop": s3cret', "line 1"),
        ('{"format_version": 2}', "upgrade"),
        ('{"connections": {"shops": {"url": "postgresql://a:s3cret@127.0.0.1"}}}', "did you mean @shops"),
    ],
)
def test_a_wrong_connections_file(source, tmp_path, text, named):
    (tmp_path / "file").write_text(text)
    message = run("sync", source.path, "--to", "@shop", "--connections", tmp_path / "file", code=2).stderr
    assert named in message
    assert "s3cret" not in message
