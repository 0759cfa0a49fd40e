"""The catalog that is a JSON file, and what holds for names in any catalog."""

import json
from contextlib import ExitStack

import pyarrow as pa
import pytest

from support.cli import ids, run, start
from support.delta import Table, numbered_table

IDS = list(range(6))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "settings/catalog.json"


@pytest.fixture
def catalog(path, small):
    """The flags for a catalog in which `orders` is the small table."""
    run("catalog", "add", "orders", small, "--catalog", path)
    return ["--catalog", path]


def listing(*flags):
    return {table["name"]: table["location"].rstrip("/") for table in run("catalog", "list", "--json", *flags).json()}


def test_add_list_replace_remove(catalog, path, small, tmp_path):
    other = numbered_table(tmp_path / "an other é%20", files=1, rows_per_file=1)
    run("catalog", "add", "sales.Returns", other.path.name, *catalog, cwd=tmp_path)
    assert listing(*catalog) == {"orders": str(small), "sales.Returns": str(other)}
    assert "sales.Returns" in run("catalog", "list", *catalog).text
    assert json.loads(path.read_text())["format_version"] == 1
    assert ids("SALES.returns", *catalog) == [0]

    run("catalog", "add", "orders", small, *catalog)
    assert "--replace" in run("catalog", "add", "ORDERS", other, *catalog, code=2).stderr
    assert ids("orders", *catalog) == IDS
    run("catalog", "add", "orders", other, "--replace", *catalog)
    assert ids("orders", *catalog) == [0]

    run("catalog", "remove", "Orders", *catalog)
    run("catalog", "remove", "orders", *catalog, code=2)
    assert list(listing(*catalog)) == ["sales.Returns"]
    assert other.log.is_dir()
    assert list(path.parent.iterdir()) == [path]


def test_every_command_takes_a_name(catalog, path, small):
    env = {"DELTASPLIT_CATALOG": path}
    for command in ["describe", "files", "history", "explain"]:
        assert run(command, "orders", "--json", env=env).json() == run(command, small, "--json").json()
    plan = run("plan", "orders", env=env).stdout
    assert sorted(row["id"] for row in run("read-split", stdin=plan).rows()) == IDS
    assert ids("orders", "--since-version", 0, env=env) == IDS


def test_a_name_wins_over_a_folder_which_is_otherwise_a_path(catalog, tmp_path):
    for name in ("orders", "unlisted"):
        numbered_table(tmp_path / name, files=1, rows_per_file=1)
    assert ids("orders", *catalog, cwd=tmp_path) == IDS
    for name in ("./orders", "orders/", "unlisted"):
        assert ids(name, *catalog, cwd=tmp_path) == [0]


def test_an_unknown_name_gets_a_suggestion(catalog):
    assert 'did you mean "orders"' in run("scan", "ordres", *catalog, code=2).stderr


def test_a_client_with_a_catalog_needs_none_on_its_cluster(catalog, cluster):
    assert ids("orders", *catalog, *cluster.flags) == IDS
    assert "orders" in run("scan", "orders", *cluster.flags, code=None).stderr


def test_a_coordinator_looks_names_up_afresh_and_keeps_to_its_allowed_locations(catalog, small, servers, tmp_path):
    allowed = numbered_table(tmp_path / "allowed", files=1, rows_per_file=1)
    hidden = numbered_table(tmp_path / "hidden", files=1, rows_per_file=2)
    allow = ["--allow", small, "--allow", allowed]
    cluster = ["--coordinator", servers.coordinator(*catalog, *allow, workers=[servers.worker(*allow)]).url]
    assert ids("orders", *cluster) == IDS
    assert run("describe", "orders", "--json", *cluster).json()["version"] == 1
    assert "ordres" in run("scan", "ordres", *cluster, code=2).stderr

    run("catalog", "add", "orders", allowed, "--replace", *catalog)
    assert ids("orders", *cluster) == [0]
    run("catalog", "add", "orders", hidden, "--replace", *catalog)
    result = run("scan", "orders", *cluster, code=None)
    assert (result.code != 0, result.stdout, "allow" in result.stderr) == (True, b"", True)


def test_adds_at_the_same_time_are_all_kept(path, small):
    names = [f"t{n}" for n in range(8)]
    with ExitStack() as stack:
        for client in [stack.enter_context(start("catalog", "add", n, small, "--catalog", path)) for n in names]:
            client.finish()
    assert list(listing("--catalog", path)) == names


def test_a_change_keeps_a_link_and_the_files_permissions(catalog, path, small, tmp_path):
    path.chmod(0o640)
    link = tmp_path / "link.json"
    link.symlink_to(path)
    run("catalog", "add", "more", small, "--catalog", link)
    assert list(listing(*catalog)) == ["more", "orders"]
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, small, encoding):
    path = tmp_path / "catalog.json"
    path.write_text(json.dumps({"tables": {"é": str(small)}}, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    assert ids("é", "--catalog", path) == IDS


@pytest.mark.parametrize(
    ("content", "naming"),
    [
        ('{"tables": {"orders": "a", "Orders": "b"}}', "twice"),
        ('{"tabels": {}}', "tabels"),
        ('{"tables": {"orders": 7}}', "line 1"),
        ('{"tables": {"orders": "a"', "line 1"),
    ],
    ids=["repeated name", "unknown key", "wrong type", "cut short"],
)
def test_a_damaged_file_is_named_and_left_alone(tmp_path, small, content, naming):
    path = tmp_path / "catalog.json"
    path.write_text(content)
    for command in (["scan", "orders"], ["catalog", "add", "more", small]):
        errors = run(*command, "--catalog", path, code=2).stderr
        assert str(path) in errors
        assert naming in errors
    assert path.read_text() == content


@pytest.mark.parametrize("name", ["", "a/b", ".hidden", "~me", " padded"])
def test_names_that_could_never_be_looked_up_are_refused(path, small, name):
    run("catalog", "add", name, small, "--catalog", path, code=2)
    assert not path.exists()


def test_a_location_with_a_secret_is_not_stored(path):
    result = run("catalog", "add", "orders", "az://lake/orders?sig=hunter2", "--catalog", path, code=2)
    assert "hunter2" not in result.stderr
    assert not path.exists()


def test_a_missing_catalog_says_what_to_do(path, small):
    assert "--catalog" in run("catalog", "list", code=2).stderr
    assert "catalog add" in run("scan", "orders", "--catalog", path, code=2).stderr
    assert ids(small, "--catalog", path) == IDS


def test_a_catalog_managed_table_is_never_read_from_storage_alone(catalog, tmp_path):
    table = Table(tmp_path / "managed", {"id": pa.int64()}, features=["catalogManaged"])
    table.append({"id": [1]})
    run("catalog", "add", "orders", table, "--replace", *catalog, code=None)
    for name in ("orders", table):
        result = run("scan", name, *catalog, code=1)
        assert ("catalogManaged" in result.stderr, result.stdout) == (True, b"")


def test_delta_output_goes_to_the_table_that_a_name_stands_for(catalog, tmp_path, engine):
    copy = numbered_table(tmp_path / "copy", files=1, rows_per_file=1)
    run("catalog", "add", "sales.copy", copy, *catalog)
    append = ["scan", "orders", "--format", "delta", "--mode", "append", *catalog, *engine, "--output"]
    run(*append, "sales.copy", cwd=tmp_path)
    assert ids(copy) == [0, *IDS]
    assert "sales.cpoy" in run(*append, "sales.cpoy", cwd=tmp_path, code=2).stderr
    assert list(tmp_path.glob("sales.*")) == []
    run(*append, "./sales.copy", cwd=tmp_path)
    assert (ids(tmp_path / "sales.copy"), ids(copy)) == (IDS, [0, *IDS])
