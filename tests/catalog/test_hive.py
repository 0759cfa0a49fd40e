"""Names from a real Hive metastore, with tables registered as Spark, Trino and Hive register them."""

import pytest

from catalog.metastore import Metastore
from catalog.spark_entries import SparkEntries
from support.cli import ids, run
from support.delta import numbered_table
from support.servers import dead_url
from support.spark import spark_session

IDS = list(range(6))
EXTERNAL = {"EXTERNAL": "TRUE"}
PROVIDER = "spark.sql.sources.provider"


@pytest.fixture(scope="module")
def metastores(tmp_path_factory):
    """One for each transport, started side by side."""
    with (
        Metastore(tmp_path_factory.mktemp("hive")) as plain,
        Metastore(tmp_path_factory.mktemp("hive"), True) as framed,
    ):
        plain.wait_until_ready()
        framed.wait_until_ready()
        yield plain, framed


@pytest.fixture(scope="module")
def hive(metastores, small, tmp_path_factory):
    """The flags for a metastore in which every Delta table has the small table's rows."""
    metastore, folder = metastores[0], tmp_path_factory.mktemp("tables")
    here, placeholder = f"file:{small}", f"file:{folder}/orders-__PLACEHOLDER__"
    awkward = f"file:{numbered_table(folder / 'a b é', files=1, rows_per_file=6)}"
    metastore.create_database("sales")
    metastore.create_database("empty")
    metastore.create_table("sales.orders", placeholder, EXTERNAL | {PROVIDER: "DELTA"}, {"path": here})
    metastore.create_table("default.plain", here, EXTERNAL | {PROVIDER: "delta"})
    metastore.create_table("sales.awkward", placeholder, EXTERNAL | {PROVIDER: "delta"}, {"path": awkward})
    metastore.create_table("sales.handled", here, EXTERNAL | {"storage_handler": "io.delta.hive.DeltaStorageHandler"})
    metastore.create_table("sales.parquet", here, EXTERNAL | {PROVIDER: "parquet"})
    metastore.create_table("sales.iceberg", here, EXTERNAL | {"table_type": "ICEBERG"})
    metastore.create_table("sales.recent", None, {}, kind="VIRTUAL_VIEW")
    return ["--catalog", metastore.url]


@pytest.mark.parametrize(
    "name", ["sales.orders", "Sales.ORDERS", "plain", "default.plain", "sales.awkward", "sales.handled"]
)
def test_a_name_is_read(hive, name):
    assert ids(name, *hive) == IDS


def test_the_listing_has_only_delta_tables(hive, small):
    listed = {table["name"]: table["location"] for table in run("catalog", "list", "--json", *hive).json()}
    assert list(listed) == ["default.plain", "sales.awkward", "sales.handled", "sales.orders"]
    assert listed["sales.orders"].rstrip("/").endswith(str(small))


@pytest.mark.parametrize(("name", "naming"), [("parquet", "as parquet"), ("iceberg", "ICEBERG"), ("recent", "VIEW")])
def test_what_is_not_a_delta_table_is_refused_by_name(hive, name, naming):
    assert naming in run("scan", f"sales.{name}", *hive, code=2).stderr


@pytest.mark.parametrize("name", ["orders", "sales.missing", "missing.orders", "main.sales.orders"])
def test_an_unknown_name(hive, name):
    assert "DATABASE.TABLE" in run("scan", name, *hive, code=2).stderr


def test_a_coordinator_asks_for_its_client(hive, servers):
    coordinator = servers.coordinator(*hive, workers=[servers.worker()])
    assert ids("sales.orders", "--coordinator", coordinator.url) == IDS


def test_the_framed_transport(metastores, small):
    plain, framed = metastores
    framed.create_table("default.orders", f"file:{small}", EXTERNAL | {PROVIDER: "delta"})
    assert ids("orders", "--catalog", framed.url) == IDS
    for mistaken in (framed.url.partition("?")[0], f"{plain.url}?transport=framed"):
        assert "transport" in run("scan", "orders", "--catalog", mistaken, code=None).stderr


def test_a_metastore_that_is_down():
    with dead_url() as url:
        result = run("scan", "orders", "--catalog", url.replace("http", "thrift"), code=None)
    assert result.code in (1, 75)
    assert url.removeprefix("http://") in result.stderr


def test_a_new_table_has_the_fields_that_spark_writes(metastores, tmp_path):
    url = metastores[0].url
    script = f"""CREATE DATABASE Made LOCATION '{tmp_path}/made'; CREATE TABLE made.Managed AS SELECT 1 AS id;
                 CREATE TABLE made.outside LOCATION '{tmp_path}/a b é' PARTITIONED BY (p) AS SELECT 2 AS id, 0 AS p"""
    run("sql", script, "--catalog", url)
    assert [ids(name, "--catalog", url) for name in ("made.managed", "made.outside")] == [[1], [2]]
    assert [path.name for path in (tmp_path / "made").iterdir()] == ["managed"]

    settings = {"spark.sql.catalogImplementation": "hive", "spark.hadoop.hive.metastore.uris": url}
    with spark_session(tmp_path, "local[1]", settings) as spark:
        entries = SparkEntries(spark, url)
        for name, location in [("managed", tmp_path / "made/managed"), ("outside", tmp_path / "a b é")]:
            ours = entries.stored("made", name)
            assert entries.seen_by_spark("made", name) == ("delta", str(location))
            run("sql", f"DROP TABLE made.{name}", "--catalog", url)
            entries.register("made", name, location, is_external=name == "outside")
            assert ours == entries.stored("made", name)
    run("sql", "DROP DATABASE made CASCADE", "--catalog", url)
    assert ids(tmp_path / "made/managed") == [1]


def test_what_the_metastore_would_refuse_makes_no_table(metastores, small, tmp_path):
    catalog = ["--catalog", metastores[1].url]
    run("sql", f"CREATE DATABASE mixed LOCATION '{tmp_path}/mixed'", *catalog)
    metastores[1].create_table("mixed.other", f"file:{small}", EXTERNAL | {PROVIDER: "parquet"})
    run("scan", small, "--format", "delta", "--output", "mixed.copy", *catalog)
    refusals = {
        f"CREATE TABLE missing.t (n INT) LOCATION '{tmp_path}/t'": "CREATE DATABASE",
        f"CREATE TABLE mixed.`a-b` (n INT) LOCATION '{tmp_path}/t'": "underscores",
        f"CREATE TABLE mixed.other (n INT) LOCATION '{tmp_path}/t'": "as parquet",
        "CREATE DATABASE mixed": "IF NOT EXISTS",
        "DROP DATABASE mixed CASCADE": "as parquet",
        "DROP DATABASE missing": "IF EXISTS",
    }
    for statement, naming in refusals.items():
        assert naming in run("sql", statement, *catalog, code=2).stderr
    assert not (tmp_path / "t").exists()
    assert ids("mixed.copy", *catalog) == IDS
