"""Flight SQL, with the ADBC driver."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from adbc_driver_flightsql import dbapi

from interop.adbc import connect, query
from interop.lake import start_lake
from interop.rows import assert_as_scan, assert_numbered
from support.waiting import wait_until


@pytest.fixture
def connection(lake):
    with connect(lake) as connection:
        yield connection


def test_every_type(connection, mixed):
    assert_as_scan(query(connection, "SELECT * FROM mixed"), mixed)


@pytest.mark.parametrize(
    ("sql", "flags"),
    [
        ("select text, id from sales.many where id < 9;", ["--columns", "text,id", "--where", "id < 9"]),
        ("SELECT * FROM '{path}' VERSION AS OF 1", ["--version", 1]),
        ("SELECT * FROM \"{path}\" TIMESTAMP AS OF '2024-01-01 00:01:30'", ["--version", 1]),
        ("SELECT `id` FROM `{path}` WHERE text LIKE '%77'", ["--columns", "id", "--where", "text LIKE '%77'"]),
        ("SELECT * FROM delta.`{path}` WHERE NOT (id > 5 AND text <> 'it''s')", ["--where", "id <= 5"]),
        ("SELECT * FROM sales.many VERSION AS OF 1 WHERE id > 3989 LIMIT 50", ["--where", "id BETWEEN 3990 AND 3999"]),
    ],
)
def test_a_query_means_what_the_flags_do(connection, many, sql, flags):
    assert_as_scan(query(connection, sql.format(path=many)), many, *flags)


def test_limits_and_empty_results(connection):
    assert len(set(query(connection, "SELECT id FROM sales.many LIMIT 150")["id"].to_pylist())) == 150
    for ending in ("LIMIT 0", "WHERE id < 0"):
        rows = query(connection, f"SELECT * FROM sales.many {ending}")
        assert (rows.num_rows, rows.column_names) == (0, ["id", "text"])


def test_more_endpoints_than_slots_when_the_driver_fills_its_queues(lake, connection, huge):
    """The driver opens every endpoint and reads them in order, so the later ones must not keep the slots."""
    before = lake.bytes_sent()
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM '{huge}'")
        reader = cursor.fetch_record_batch()
        first = reader.read_next_batch()
        wait_until(lambda: lake.bytes_sent() - before > 8 * 5 * first.nbytes, "five batches for each endpoint")
        assert lake.bytes_sent() - before < 480_000 * 1000
        ids = [first["id"], *(pc.add(batch["id"], 0) for batch in reader)]
    assert pa.chunked_array(ids).sort().equals(pa.chunked_array([range(480_000)]))


def test_partitions_can_be_read_elsewhere(lake, connection, huge):
    with connection.cursor() as cursor:
        partitions, _ = cursor.adbc_execute_partitions(f"SELECT id FROM '{huge}'")
    assert len(partitions) == 8
    parts = []
    with connect(lake) as other, other.cursor() as cursor:
        for partition in partitions:
            cursor.adbc_read_partition(partition)
            parts.append(cursor.fetch_arrow_table())
    assert pa.concat_tables(parts)["id"].sort().equals(pa.chunked_array([range(480_000)]))


def test_a_planned_query_outlives_its_first_worker(servers, many):
    lake = start_lake(servers)
    with connect(lake) as connection, connection.cursor() as cursor:
        [partition], _ = cursor.adbc_execute_partitions(f"SELECT * FROM '{many}'")
        first = min(lake.workers, key=lambda worker: partition.index(worker.address.encode()))
        first.kill()
        cursor.adbc_read_partition(partition)
        assert_as_scan(cursor.fetch_arrow_table(), many)


def listed(connection, **filters):
    catalogs = connection.adbc_get_objects(**filters).read_all().to_pylist()
    schemas = [schema for catalog in catalogs for schema in catalog["catalog_db_schemas"]]
    return {(schema["db_schema_name"], t["table_name"]): t for schema in schemas for t in schema["db_schema_tables"]}


def test_the_catalogs_tables_are_listed_and_can_be_queried_by_those_names(connection):
    tables = listed(connection, depth="tables")
    assert sorted(name for _, name in tables) == ["many", "mixed"]
    for schema, name in tables:
        assert query(connection, f"SELECT id FROM {'.'.join(filter(None, [schema, name]))} LIMIT 1").num_rows == 1
    assert list(listed(connection, depth="tables", table_name_filter="ma%")) == [("sales", "many")]
    assert connection.adbc_get_table_types() == ["TABLE"]
    assert connection.adbc_get_info()["vendor_name"] == "deltasplit"


def test_columns_are_listed(connection):
    columns = listed(connection, depth="columns")["sales", "many"]["table_columns"]
    assert [column["column_name"] for column in columns] == ["id", "text"]
    assert connection.adbc_get_table_schema("many", db_schema_filter="sales").names == ["id", "text"]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM sales.many",
        "SELECT id + 1 FROM sales.many",
        "SELECT id AS other FROM sales.many",
        "SELECT DISTINCT id FROM sales.many",
        "SELECT id FROM sales.many ORDER BY id",
        "SELECT id FROM sales.many GROUP BY id",
        "SELECT id FROM sales.many LIMIT 5 OFFSET 5",
        "SELECT * FROM sales.many JOIN mixed USING (id)",
        "SELECT * FROM sales.many, mixed",
        "SELECT id FROM sales.many UNION SELECT id FROM mixed",
        "SELECT * FROM sales.many; SELECT * FROM mixed",
        "SELECT * FROM (SELECT * FROM sales.many)",
        "DELETE FROM sales.many",
    ],
)
def test_more_sql_is_refused_with_a_pointer(connection, sql):
    with pytest.raises(dbapi.ProgrammingError, match="DuckDB"):
        query(connection, sql)


def test_wrong_names_and_a_wrong_token(lake, connection):
    for sql in ("SELECT nope FROM mixed", "SELECT * FROM nope", "SELECT * FROM mixed WHERE nope = 1"):
        with pytest.raises(dbapi.ProgrammingError, match="nope"):
            query(connection, sql)
    with pytest.raises(dbapi.Error, match="UNAUTHENTICATED"), connect(lake, "another-token") as stranger:
        query(stranger, "SELECT * FROM mixed")
    assert_numbered(query(connection, "SELECT * FROM sales.many"), 4100)
