"""What this release stores of a sync, which every later one must go on from."""

import shutil

import pytest

from support.cli import ROOT, run
from support.services import Etcd

SAMPLES = ROOT / "tests/samples/sync-1"


def put_position(target, edit=lambda text: text):
    if hasattr(target, "path"):
        shutil.copytree(SAMPLES / "delta", target.path)
        commit = target.path / f"_delta_log/{0:020}.json"
        commit.write_text(edit(commit.read_text()))
        return
    target.sync(key="order_id")
    if target.name == "copy":
        target.sql(f"UPDATE _deltasplit_sync SET position = '{edit((SAMPLES / 'postgres.json').read_text())}'")
    else:
        state, log = edit((SAMPLES / "clickhouse.json").read_text()), f"{target.database}._deltasplit_sync"
        target.sql(f"INSERT INTO {log} SELECT target, 9, version, '{state}' FROM {log} WHERE state != '' LIMIT 1")


@pytest.fixture
def orders(source):
    shutil.copytree(ROOT / "examples/orders", source.path)
    return source


def test_a_stored_position_is_continued(orders, target):
    put_position(target)
    orders.sql("DELETE FROM $t WHERE order_id = 1001")
    report = target.sync(key="order_id")
    assert (report["since_version"], report["work"], report["deleted"]) == (4, "changes", 1)
    target.assert_equals_source()


def test_a_newer_position_is_left_alone(orders, target):
    put_position(
        target,
        lambda text: text.replace('format_version":1', 'format_version":2').replace(
            'format_version\\":1', 'format_version\\":2'
        ),
    )
    assert "upgrade" in target.refusal("--resync", key="order_id", code=2)


def test_a_leader_takes_up_a_stored_sync_and_leaves_a_newer_one(servers, tmp_path):
    record = (SAMPLES / "record").read_bytes()
    # Field 1 of the message is its format version.
    assert record.startswith(b"\x08\x01")
    with Etcd(tmp_path / "etcd") as etcd:
        etcd.put({"/deltasplit/syncs/orders/record": record, "/deltasplit/syncs/new/record": b"\x08\x02" + record[2:]})
        flags = ["--coordinator", servers.coordinator("--etcd", etcd.url).url]
        [found] = run("syncs", "list", "--json", *flags).json()
        assert [found[key] for key in ("name", "state", "version", "target")] == [
            "orders",
            "paused",
            4,
            "copy in @shop",
        ]
        assert "upgrade" in run("syncs", "remove", "new", *flags, code=2).stderr
