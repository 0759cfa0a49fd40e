"""A remedy is worded for the front that the user came through."""

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

import deltasplit
from interop.adbc import connect, query
from interop.stock import plan
from support.cli import run

# Before the table's first commit, so the remedy is to choose another time.
TOO_EARLY = "2001-01-01 00:00:00"


def test_the_command_line_names_its_flag(many):
    assert "choose a --timestamp of" in run("scan", many, "--timestamp", TOO_EARLY, code=2).stderr


def test_a_flight_command_names_its_member(lake, many):
    with pytest.raises(pa.ArrowInvalid, match='choose a "timestamp" of'):
        plan(lake.coordinator, many, timestamp=TOO_EARLY)


def test_flight_sql_names_its_clause(lake, many):
    with connect(lake) as connection, pytest.raises(dbapi.Error, match="choose a TIMESTAMP AS OF of"):
        query(connection, f"SELECT * FROM '{many}' TIMESTAMP AS OF '{TOO_EARLY}'")


def test_python_names_its_argument(client, many):
    with pytest.raises(deltasplit.Error, match=r'choose a "timestamp"|\(in Python: timestamp=\.\.\.\)'):
        pa.table(client.scan(str(many), timestamp=TOO_EARLY))
