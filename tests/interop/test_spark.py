"""The Spark data source, with PySpark in local mode."""

import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import datasource as filters
from pyspark.sql import functions as sql

import deltasplit.spark
from deltasplit._spark_filters import condition
from interop.rows import assert_as_scan, assert_numbered
from interop.stock import TOKEN
from support.cli import ROOT, ids
from support.delta import Table, numbered_table
from support.random_tables import VALUES
from support.spark import spark_session

PUSHDOWN = "spark.sql.python.filterPushdown.enabled"


@pytest.fixture(scope="module")
def spark(lake, tmp_path_factory):
    variables = {
        "PYTHONPATH": ROOT / "python",
        "DELTASPLIT_COORDINATOR": lake.coordinator.url,
        "DELTASPLIT_TOKEN": TOKEN,
    }
    settings = {"spark.sql.session.timeZone": "America/New_York", "spark.sql.shuffle.partitions": "2"}
    # Three tasks at once for two slots, and two attempts for each.
    with spark_session(tmp_path_factory.mktemp("spark"), "local[3,2]", settings, variables) as session:
        yield session


def test_the_format_reads_every_type_without_the_pushdown_setting(spark, mixed):
    spark.conf.set(PUSHDOWN, "false")
    spark.dataSource.register(deltasplit.spark.DeltaSplitDataSource)
    reader = spark.read.format("deltasplit").option("where", "id > 3")
    assert_as_scan(
        reader.load("mixed").filter("id <> 5").toArrow().cast(plain(mixed)), mixed, "--where", "id > 3 AND id <> 5"
    )
    with pytest.raises(PySparkException, match="unknown option 'versionasof'"):
        reader.option("versionAsOf", 1).load("mixed")


def plain(table):
    """Spark gives times in the session's zone."""
    return pa.schema(field.with_nullable(True) for field in table.schema)


def test_a_retried_task_reads_the_same_rows_of_the_pinned_version(spark, tmp_path):
    def fail_once(batches):
        context = TaskContext.get()
        for batch in batches:
            yield batch.append_column("attempt", pa.repeat(context.attemptNumber(), len(batch)))
            if (context.partitionId(), context.attemptNumber()) == (3, 0):
                raise RuntimeError("a fault that the test asked for")

    table = numbered_table(tmp_path / "t", files=12, rows_per_file=100)
    frame = deltasplit.spark.read(spark, table, split_files=1)
    table.remove(*table.adds[:6])
    assert frame.columns == ["id", "text"]
    assert frame.rdd.getNumPartitions() == 12
    rows = frame.mapInArrow(fail_once, "id long, text string, attempt long").toArrow()
    assert_numbered(rows, 1200)
    assert rows["attempt"].to_pylist().count(1) == 100


def test_filters_are_pushed_down_and_never_leak_into_another_scan(spark, many):
    frame = deltasplit.spark.read(spark, many, columns=["id"], where="id <> 7 -- a comment", split_files=10)
    low, high = frame.filter("id < 10"), frame.filter("id >= 4095")
    collected = lambda frame: sorted(frame.toArrow()["id"].to_pylist())  # noqa: E731
    assert low.rdd.getNumPartitions() == 1
    assert collected(low.union(high)) == ids(many, "--where", "id <> 7 AND (id < 10 OR id >= 4095)")
    assert collected(frame.union(high)) == sorted([*range(7), *range(8, 4100), *range(4095, 4100)])


def test_literals_of_every_type_survive_the_way_from_spark(spark, tmp_path):
    """Each column's values are spread over the rows, so one literal that changes on its way loses a row."""
    columns = {f"c.{n}`": (kind, values) for n, (kind, values) in enumerate(VALUES.items())}
    count = max(map(len, VALUES.values()))
    data = {name: pa.array((values * count)[:count], kind) for name, (kind, values) in columns.items()}
    table = Table(tmp_path / "t", {"id": pa.int64()} | {name: array.type for name, array in data.items()})
    table.append(pa.table({"id": range(count)} | data))
    table.append([{"id": -1}])

    frame = deltasplit.spark.read(spark, table, split_files=1)
    for name, (kind, values) in columns.items():
        spark_type = frame.schema[name].dataType
        if pa.types.is_temporal(kind):
            values = [value.isoformat() for value in values]
        literals = [sql.lit(value).cast(spark_type) for value in values]
        frame = frame.filter(sql.col("`" + name.replace("`", "``") + "`").isin(literals))
    assert frame.rdd.getNumPartitions() == 1
    assert sorted(row.id for row in frame.select("id").collect()) == list(range(count))


def test_each_kind_of_filter_becomes_the_same_condition(tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64(), "s": pa.struct({"it's": pa.string()})})
    table.append([{"id": n, "s": {"it's": text}} for n, text in enumerate([None, "a%", "a'b", "ab", "b\\"])])
    column = ("s", "it's")
    for given, passing, failing in [
        (filters.EqualTo(column, "a'b"), [2], [1, 3, 4]),
        (filters.EqualNullSafe(column, "ab"), [3], [0, 1, 2, 4]),
        (filters.GreaterThan(column, "ab"), [4], [1, 2, 3]),
        (filters.GreaterThanOrEqual(column, "ab"), [3, 4], [1, 2]),
        (filters.LessThan(column, "a'b"), [1], [2, 3, 4]),
        (filters.LessThanOrEqual(column, "a'b"), [1, 2], [3, 4]),
        (filters.In(column, ["ab", None]), [3], []),
        (filters.IsNull(column), [0], [1, 2, 3, 4]),
        (filters.IsNotNull(column), [1, 2, 3, 4], [0]),
        (filters.StringStartsWith(column, "a%"), [1], [2, 3, 4]),
        (filters.StringEndsWith(column, "\\"), [4], [1, 2, 3]),
        (filters.StringContains(column, "'"), [2], [1, 3, 4]),
    ]:
        assert ids(table, "--where", condition(given)) == passing, given
        assert ids(table, "--where", condition(filters.Not(given))) == failing, given
    assert condition(filters.Not(filters.EqualTo(("id",), [1, 2]))) is None
