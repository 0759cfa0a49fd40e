"""A catalog's names as the `tablePath` of tasks and samples."""

import pytest

from druid.specs import daily_counts, task, tuples
from druid.tasks import Tasks, serve_tasks
from support.cli import run
from support.folders import folder_rows


@pytest.fixture
def catalog(sales, tmp_path):
    flags = ["--catalog", tmp_path / "catalog.json"]
    for name in ("receipts", "shop.receipts"):
        run("catalog", "add", name, sales, *flags)
    return flags


@pytest.fixture
def api(servers, catalog, tmp_path):
    return Tasks(serve_tasks(servers, tmp_path / "tasks", *catalog))


@pytest.mark.parametrize("name", ["receipts", "shop.receipts"])
def test_a_task_reads_a_name(api, tmp_path, name):
    submitted = api.submit(task(name))
    assert api.wait(submitted)["status"] == "SUCCESS"
    assert tuples(folder_rows(tmp_path / "tasks/sales" / submitted)) == daily_counts()
    assert api.get(f"/task/{submitted}")["payload"] == task(name)


@pytest.mark.parametrize("name", ["receipts", "shop.receipts"])
def test_the_sampler_reads_a_name(api, name):
    assert api.post("/sampler", task(name, source={"snapshotVersion": 2}))["numRowsRead"] == 20


@pytest.mark.parametrize("route", ["/task", "/sampler"])
def test_an_unknown_name_is_refused(api, route):
    assert "shop.absent" in api.post(route, task("shop.absent"), 400)["error"]


@pytest.mark.parametrize("route", ["/task", "/sampler"])
def test_a_name_does_not_get_round_the_allowed_locations(servers, sales, catalog, tmp_path, route):
    (tmp_path / "tasks").mkdir()
    api = Tasks(serve_tasks(servers, tmp_path / "tasks", *catalog, "--allow", tmp_path / "tasks"))
    assert str(sales) in api.post(route, task("receipts"), 403)["error"]
