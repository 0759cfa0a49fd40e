"""`repair` beside a release that lacks it, and that wrote unsafe paths. These tests go when that release does."""

import pytest
from deltalake import DeltaTable

from sinks.delta.readers import delta_rs
from sinks.delta.spelling import assert_safe
from sinks.delta.tables import APPEND, actions, assert_rows, contents, live_adds
from upgrade.releases import NEW, OLD
from upgrade.work import BY_TEAM, COUNT, DELTA, ROWS, assert_table, rows_of

FEATURES = ["enableChangeDataFeed", "enableDeletionVectors", "enableInCommitTimestamps", "enableRowTracking"]


def write_with_old(table, out, *flags):
    OLD.run("scan", table, *DELTA, *BY_TEAM, *APPEND, "--output", out, *flags)


def without_research(rows):
    return rows_of(row["id"] for row in rows.to_pylist() if row["team"] != "R&D")


@pytest.mark.parametrize("features", [[], FEATURES], ids=["plain", "with features"])
def test_a_table_that_the_old_release_wrote(table, out, tmp_path, features):
    properties = ["delta.checkpointInterval=1", *(f"delta.{name}=true" for name in features)]
    write_with_old(table, out, "--where", "id < 100", *(f"--property={text}" for text in properties))
    write_with_old(table, out, "--where", "id >= 100")
    follow = ["scan", out, "--state", tmp_path / "state"]
    assert len(OLD.run(*follow).rows()) == COUNT
    before = live_adds(out)
    assert "deltasplit repair" in NEW.run("describe", out).stderr

    report = NEW.run("repair", out, "--json").json()
    assert (report["committed_version"], report["removed"]) == (2, [])
    unsafe = [add["path"] for add in before if add["partitionValues"]["team"] in ("R&D", "C++", "São Paulo")]
    assert sorted(entry["path"] for entry in report["renamed"]) == sorted(unsafe)
    assert_safe(out, live_adds(out))
    assert kept(live_adds(out)) == kept(before)
    assert "deltasplit repair" not in NEW.run("describe", out).stderr
    assert_table(out, ROWS)
    assert_rows(OLD.scan(out, "--version", 1), ROWS)
    assert OLD.run(*follow).rows() == []


def kept(adds):
    keys = ("partitionValues", "size", "baseRowId", "defaultRowCommitVersion")
    return sorted(repr([add.get(key) for key in keys]) for add in adds)


def test_delta_rs_deletes_from_a_repaired_table(table, out):
    write_with_old(table, out)
    NEW.run("repair", out)
    DeltaTable(out).delete("team = 'R&D'")
    assert_table(out, without_research(ROWS))


def test_rows_that_delta_rs_failed_to_delete(table, out):
    write_with_old(table, out)
    DeltaTable(out).delete("team = 'R&D'")
    missed = sorted(remove["path"] for remove in actions(out, "remove"))
    assert_rows(delta_rs(out), ROWS)
    assert_rows(NEW.scan(out), without_research(ROWS))

    report = NEW.run("repair", out, "--json").json()
    assert sorted(entry["removed_as"] for entry in report["removed"]) == missed
    assert_table(out, without_research(ROWS))


def test_an_old_cluster_refuses_it(servers, table, out):
    write_with_old(table, out)
    before = contents(out)
    cluster = servers.cluster(workers=1, binary=OLD.binary)
    for flags in ([], ["--dry-run"]):
        result = NEW.run("repair", out, *flags, *cluster.flags, code=None)
        assert result.code in (1, 2)
        assert "upgrade" in result.stderr
    assert contents(out) == before
