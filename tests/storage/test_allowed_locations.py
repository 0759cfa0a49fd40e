"""`--allow` binds every path that a job, a log or a split can name."""

import json
from types import SimpleNamespace

import pytest

from support.cli import ids, run
from support.delta import Table, numbered_table
from support.folders import assert_same_rows, folder_rows, table_rows
from support.servers import Servers


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Servers that may use `data` and `exports`, beside a table in `data-private` that they may not."""
    root = tmp_path_factory.mktemp("site")
    table = numbered_table(root / "data/t", files=1, rows_per_file=10)
    private = numbered_table(root / "data-private/t", files=1, rows_per_file=10, features=["deletionVectors"])
    (root / "exports").mkdir()
    (root / "data/link").symlink_to(root / "data-private")
    allow = ["--allow", root / "data", "--allow", root / "exports"]
    with Servers(root / "logs") as servers:
        worker = servers.worker(*allow)
        yield SimpleNamespace(
            root=root,
            table=table,
            private=private,
            flags=["--coordinator", servers.coordinator(*allow, workers=[worker]).url],
            # A worker must not rely on its coordinator to check.
            lax_flags=["--coordinator", servers.coordinator(workers=[worker]).url],
        )


def assert_refused(*args, **options):
    result = run(*args, code=2, **options)
    assert "--allow" in result.stderr
    return result


def assert_no_rows(*args, **options):
    assert assert_refused(*args, **options).stdout == b""


def test_allowed_locations_work(site):
    run("scan", site.table, "--output", f"{site.root}/exports/new/out/", *site.flags)
    assert_same_rows(folder_rows(site.root / "exports/new/out"), table_rows(site.table))
    (site.root / "data/alias").symlink_to(site.table.path)
    assert ids(site.root / "data/alias", *site.flags) == list(range(10))


@pytest.mark.parametrize(
    "spelling",
    [
        "{root}/data-private/t",
        "{root}/data/../data-private/t",
        "{root}/data/link/t",
        "file://{root}/data/../data-private/t",
        "file://{root}/data/%2e%2e/data-private/t",
        "{root}/data-private/absent",
    ],
)
def test_a_table_outside_is_refused(site, spelling):
    for command in ("scan", "plan", "explain", "describe", "files", "history"):
        assert_no_rows(command, spelling.format(root=site.root), *site.flags)


@pytest.mark.parametrize("place", ["exports-2", "exports/../elsewhere", "data/link/out", "data/link/new/out"])
def test_output_outside_is_refused(site, place):
    assert_refused("scan", site.table, "--output", f"{site.root}/{place}/", *site.flags)
    assert not (site.root / place).exists()


def test_a_link_inside_an_output_folder_leads_nowhere(site, tmp_path):
    out = site.root / "exports/linked"
    out.mkdir()
    (out / "id=0").symlink_to(tmp_path)
    assert_refused("scan", site.table, "--output", f"{out}/", "--partition-by", "id", "--mode", "append", *site.flags)
    assert list(tmp_path.iterdir()) == []


def test_a_worker_checks_for_itself(site):
    assert ids(site.table, *site.lax_flags) == list(range(10))
    assert_no_rows("scan", site.private, *site.lax_flags)
    assert_refused("scan", site.table, "--output", f"{site.root}/unlisted/", *site.lax_flags)
    assert not list((site.root / "unlisted").rglob("part-*"))


@pytest.mark.parametrize("how", ["url", "absolute", "dots", "link"])
def test_a_data_file_outside_is_refused(site, how):
    [add] = site.private.adds
    file = site.private.file_path(add)
    table = Table(site.root / "data" / f"file-{how}", site.private.schema)
    (table.path / "link.parquet").symlink_to(file)
    paths = {
        "url": file.as_uri(),
        "absolute": str(file),
        "dots": f"../../data-private/t/{add['path']}",
        "link": "link.parquet",
    }
    table.add(add | {"path": paths[how]})
    assert ids(table) == list(range(10))
    assert_no_rows("scan", table, *site.flags)


def test_a_deletion_vector_outside_is_refused(site):
    table = numbered_table(site.root / "data/vector", files=1, rows_per_file=10, features=["deletionVectors"])
    vector = site.private.delete(site.private.adds[0], [3], storage="absolute")["deletionVector"]
    table.add(table.write({"id": range(10, 20), "text": [""] * 10}) | {"deletionVector": vector})
    assert len(ids(table)) == 19
    assert_refused("scan", table, *site.flags)


@pytest.mark.parametrize("linked", ["_delta_log", "_delta_log/00000000000000000001.json"])
def test_a_log_that_is_a_link_to_the_outside_is_refused(site, linked):
    table = site.root / "data" / f"log-{len(linked)}"
    (table / linked).parent.mkdir(parents=True)
    (table / linked).symlink_to(site.private.path / linked)
    if linked.endswith(".json"):
        (table / "_delta_log" / site.private.commit_path(0).name).write_bytes(site.private.commit_path(0).read_bytes())
    for command in ("files", "history"):
        assert_no_rows(command, table, *site.flags)


def test_a_split_cannot_name_what_lies_outside(site):
    inside = run("plan", site.table).stdout
    assert len(run("read-split", *site.flags, stdin=inside).rows()) == 10
    assert_no_rows("read-split", *site.flags, stdin=run("plan", site.private).stdout)

    split = json.loads(inside)
    split["files"][0]["path"] = site.private.file_path(site.private.adds[0]).as_uri()
    edited = json.dumps(split).encode()
    assert len(run("read-split", stdin=edited).rows()) == 10
    assert_no_rows("read-split", *site.flags, stdin=edited)
