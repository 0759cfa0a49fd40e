"""Asks Spark and deltasplit the same query, and puts their answers into one form."""

import math
import re
from dataclasses import dataclass

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from support.cli import run

SPARK_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    # Compiling each query would take longer than running it.
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.log.level": "OFF",
}


@dataclass
class Failure:
    message: str


def _plain(kind):
    """Python's dates end with the year 9999, so times become numbers."""
    if pa.types.is_timestamp(kind):
        return pa.int64()
    if pa.types.is_date(kind):
        return pa.int32()
    if pa.types.is_map(kind):
        return pa.map_(_plain(kind.key_type), _plain(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(_plain(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _plain(field.type) for field in kind})
    return kind


def _rows(table, is_ordered):
    columns = [column.cast(_plain(column.type)).to_pylist() for column in table.columns]
    rows = list(zip(*columns, strict=True))
    return rows if is_ordered else sorted(rows, key=repr)


def of_spark(spark, query, is_ordered=False):
    try:
        # Spark gives nulls in some columns that it calls not nullable, which `toArrow` would refuse.
        batches = spark.sql(query)._collect_as_arrow()
        return _rows(pa.Table.from_batches(batches), is_ordered) if batches else []
    # A task that fails while its rows are fetched comes as Java's own exception.
    except (PySparkException, Py4JJavaError) as error:
        return Failure(str(error)[:300])


def of_ours(query, *flags, is_ordered=False):
    result = run("sql", query, "--format", "arrow", *flags, code=None)
    assert not re.search("internal error|Usage:", result.stderr), f"{query}\n{result.stderr}"
    return Failure(result.stderr) if result.code else _rows(result.arrow(), is_ordered)


def agree(ours, sparks, tolerance=0):
    """Unless there is a tolerance, even the two zeros differ."""
    if isinstance(ours, Failure) or isinstance(sparks, Failure):
        return isinstance(ours, Failure) and isinstance(sparks, Failure)
    if isinstance(ours, list | tuple) and isinstance(sparks, list | tuple):
        return len(ours) == len(sparks) and all(agree(a, b, tolerance) for a, b in zip(ours, sparks, strict=True))
    if tolerance and isinstance(ours, float) and isinstance(sparks, float) and math.isfinite(sparks):
        return math.isclose(ours, sparks, rel_tol=tolerance)
    return repr(ours) == repr(sparks)
