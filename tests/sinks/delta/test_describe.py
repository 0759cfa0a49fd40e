"""What `describe` says of retention, history and statistics, from the log alone."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from sinks.delta.tables import DAYS, days
from support.cli import ids, run
from support.delta import Table


def describe(table, *flags):
    return run("describe", table, "--json", *flags).json()


def columns(table, *flags):
    return {c["name"]: (c["min"], c["max"], c["nulls"]) for c in describe(table, *flags)["statistics"]["columns"]}


def test_statistics_cover_the_live_files_of_a_version(out, engine):
    box = pa.struct({"price": pa.decimal128(38, 2)})
    table = Table(out, {"id": pa.int64(), "born": pa.date32(), "box": box, "n": pa.int32()}, partition_by=["n"])
    price = Decimal("123456789012345678901234567890.01")
    adds = table.append(
        [
            {"id": 9, "born": date(2020, 1, 2), "box": {"price": price}, "n": 9},
            {"id": 10, "born": None, "box": {"price": Decimal("2.50")}, "n": 10},
            {"id": 2**53 + 1, "born": date(1999, 12, 31), "box": None, "n": None},
        ]
    )
    table.remove(*table.append([{"id": -1, "n": 0}]))
    for add in adds:
        table.file_path(add).unlink()

    statistics = describe(out, *engine)["statistics"]
    assert (statistics["files"], statistics["rows"], statistics["bytes"]) == (3, 3, sum(add["size"] for add in adds))
    assert columns(out, *engine) == {
        "id": ("9", str(2**53 + 1), 0),
        "born": ("1999-12-31", "2020-01-02", 1),
        "box.price": ("2.50", str(price), 1),
        "n": ("9", "10", 1),
    }
    assert columns(out, "--version", 2, *engine)["id"][0] == "-1"


def test_one_file_without_statistics_makes_them_unknown(out):
    table = Table(out, DAYS)
    table.append(days(mon=[1]))
    table.append(days(tue=[2]), statistics=None)
    statistics = describe(out)["statistics"]
    assert (statistics["files"], statistics["rows"]) == (2, None)
    assert columns(out) == {"id": (None, None, None), "day": (None, None, None)}


def test_deletion_vectors_lower_the_rows_and_make_null_counts_unknown(out):
    table = Table(out, DAYS, features=["deletionVectors"], mapping="name")
    [add] = table.append({"id": [1, 2, 3], "day": ["mon", None, "tue"]})
    table.delete(add, [1])
    assert describe(out)["statistics"]["rows"] == 2
    assert columns(out) == {"id": ("1", "3", 0), "day": ("mon", "tue", None)}


def test_an_empty_table(out):
    report = describe(Table(out, DAYS))
    assert [report["statistics"][key] for key in ("files", "bytes", "rows")] == [0, 0, 0]
    assert report["oldest_version"] == 0


def test_the_oldest_version_is_the_first_that_can_be_read(out):
    for n in range(5):
        write_deltalake(out, days(mon=[n]), mode="append")
        if n == 3:
            DeltaTable(out).create_checkpoint()
    assert describe(out)["oldest_version"] == 0
    # Commits 1 and 2 remain, but nothing says what came before them.
    (out / f"_delta_log/{0:020}.json").unlink()

    assert describe(out)["oldest_version"] == 3
    assert ids(out, "--version", 3) == [0, 1, 2, 3]
    assert run("scan", out, "--version", 2, code=None).code != 0
    assert columns(out)["id"] == ("0", "4", 0)


def test_retention(tmp_path):
    defaults = describe(Table(tmp_path / "plain", DAYS))["retention"]
    assert defaults == {
        "deleted_files": "interval 1 week",
        "log": "interval 30 days",
        "transactions": None,
        "log_cleanup": True,
        "checkpoint_interval": 10,
    }
    properties = {
        "delta.deletedFileRetentionDuration": "interval 2 days",
        "delta.logRetentionDuration": "interval 90 days",
        "delta.setTransactionRetentionDuration": "interval 3 hours",
        "delta.enableExpiredLogCleanup": "false",
        "delta.checkpointInterval": "25",
    }
    table = Table(tmp_path / "set", DAYS, properties=properties)
    assert describe(table)["retention"] == {
        "deleted_files": "interval 2 days",
        "log": "interval 90 days",
        "transactions": "interval 3 hours",
        "log_cleanup": False,
        "checkpoint_interval": 25,
    }


def test_the_text_shows_the_same(out):
    table = Table(out, DAYS, properties={"delta.checkpointInterval": "25"})
    table.append(days(friday=[4711], monday=[4712]))
    text = run("describe", out).text
    assert all(word in text for word in ["4711", "4712", "friday", "monday", "30 days", "ldest"])
