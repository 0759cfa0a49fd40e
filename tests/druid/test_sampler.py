"""The task API's sampler."""

import pyarrow as pa
import pytest

from druid.model.values import millis
from druid.specs import MAY, task, transforms
from druid.tasks import Tasks, serve_tasks
from support.delta import Table, numbered_table
from support.servers import Servers


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("logs")) as servers:
        yield Tasks(serve_tasks(servers, tmp_path_factory.mktemp("tasks")))


def test_transforms_the_filter_and_rollup_apply_and_intervals_do_not(api, tmp_path):
    table = Table(tmp_path / "table", dict.fromkeys(["at", "shop", "unused"], pa.string()))
    times = ["2025-05-01T01:00", "soon", "2025-05-01T02:00", "2025-05-01"]
    table.append({"at": times, "shop": ["north", "north", "north", "test"], "unused": list("abcd")})
    transform = transforms(shop="upper(shop)") | {"filter": {"type": "selector", "dimension": "shop", "value": "NORTH"}}
    granularity = {"queryGranularity": "day", "intervals": ["2001-01-01/P1D"]}
    sample = api.post("/sampler", task(table, transformSpec=transform, granularitySpec=granularity))

    assert (sample["numRowsRead"], sample["numRowsIndexed"]) == (4, 2)
    good, bad = sample["data"]
    assert good["input"] == {"at": times[0], "shop": "north", "unused": "a"}
    assert good["parsed"] == {"__time": millis(MAY), "shop": "NORTH", "rows": 2}
    assert (bad["input"]["at"], bad["unparseable"], "soon" in bad["error"]) == ("soon", True, True)
    assert api.get("/tasks") == []


@pytest.mark.parametrize(("config", "rows"), [({}, 200), ({"numRows": 3}, 3), ({"numRows": 5000}, 300)])
def test_it_needs_no_data_schema(api, tmp_path, config, rows):
    spec = task(numbered_table(tmp_path / "table", files=3, rows_per_file=100))
    del spec["spec"]["dataSchema"]
    sample = api.post("/sampler", spec | {"samplerConfig": config})
    assert sample["numRowsRead"] == len(sample["data"]) == rows
    assert all(int(entry["input"]["text"]) == entry["input"]["id"] for entry in sample["data"])


def test_it_reads_the_version_and_filter_of_the_source(api, sales):
    source = {"snapshotVersion": 1, "filter": {"type": "=", "column": "till", "value": "0"}}
    inputs = [entry["input"] for entry in api.post("/sampler", task(sales, source=source))["data"]]
    assert [(row["at"], row["till"]) for row in inputs] == [(millis(MAY), 0)] * 2


def test_bad_requests(api, sales, tmp_path):
    assert "5000" in api.post("/sampler", task(sales) | {"samplerConfig": {"numRows": 5001}}, 400)["error"].replace(
        ",", ""
    )
    assert "absent" in api.post("/sampler", task(tmp_path / "absent"), 400)["error"]
