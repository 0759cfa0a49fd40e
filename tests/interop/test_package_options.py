"""Samples, CSV's options and replaced partitions, from Python and from plain Flight."""

import pyarrow as pa
import pytest

import deltasplit
from interop.rows import assert_as_scan
from interop.stock import fetch_all, plan
from support.folders import manifest


def test_a_sample(client, many):
    assert_as_scan(pa.table(client.scan(many.path, sample=0.25, seed=3)), many, "--sample", 0.25, "--seed", 3)
    with pytest.raises(deltasplit.RequestError, match="from 0 to 1"):
        client.scan(many.path, sample=25)


def test_a_sample_in_a_flight_command(lake, many):
    assert_as_scan(fetch_all(lake.coordinator, plan(lake.coordinator, many, sample=0.25)), many, "--sample", 0.25)
    with pytest.raises(pa.ArrowInvalid, match='give "sample" too'):
        plan(lake.coordinator, many, seed=3)


def test_csv_and_replaced_partitions(client, many, tmp_path):
    style = {"format": "csv", "partition_by": ["id"], "delimiter": "\t", "header": False, "null_text": "-"}
    client.submit(many.path, tmp_path, where="id < 3", **style).wait()
    client.submit(many.path, tmp_path, where="id = 2", replace_where="id > 0", **style).wait()
    listed = manifest(tmp_path)
    assert listed["csv"] == {"delimiter": "\t", "has_header": False, "null_text": "-"}
    assert sorted((tmp_path / part["path"]).read_bytes() for part in listed["parts"]) == [
        b"%020d\r\n" % n for n in (0, 2)
    ]
