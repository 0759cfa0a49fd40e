"""Writes tables with the binary, and inspects them without it."""

import json
import math
from datetime import date, datetime, timedelta
from decimal import Decimal
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from sinks.delta.readers import delta_rs
from support.cli import run, scan
from support.delta import Table

APPEND = ("--mode", "append")
OVERWRITE = ("--mode", "overwrite")
DAYS = pa.schema({"id": pa.int64(), "day": pa.string()})


class Sources:
    """Makes tables to copy from."""

    def __init__(self, folder):
        self._folder = folder
        self._made = 0

    def __call__(self, *files, **options):
        """One data file for each Arrow table. `adds` lists them."""
        self._made += 1
        table = Table(self._folder / f"source-{self._made}", files[0].schema)
        table.adds = [table.write(rows, **options) for rows in files]
        table.add(*table.adds)
        return table


def days(**ids):
    """`days(mon=[1, 2], tue=[3])` is three rows of `id` and `day`."""
    return pa.Table.from_pylist([{"id": n, "day": day} for day, numbers in ids.items() for n in numbers], DAYS)


def write_command(source, target, *flags):
    return ["scan", source, "--format", "delta", "--output", target, *flags]


def write(source, target, *flags, **options):
    return run(*write_command(source, target, *flags), **options)


def properties(values):
    return [f"--property={key}={value}" for key, value in values.items()]


def versions(table):
    return sorted(int(path.stem) for path in (table / "_delta_log").glob("?" * 20 + ".json"))


def actions(table, kind, version=None):
    """The actions of one kind in a commit, by default the latest."""
    version = versions(table)[-1] if version is None else version
    lines = (table / f"_delta_log/{version:020}.json").read_bytes().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def live_adds(table):
    live = {}
    for version in versions(table):
        for remove in actions(table, "remove", version):
            del live[remove["path"]]
        live |= {add["path"]: add for add in actions(table, "add", version)}
    return list(live.values())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_no_stray_files(table):
    """Every Parquet file outside the log, staged ones too, belongs to some version."""
    logged = {unquote(add["path"]) for version in versions(table) for add in actions(table, "add", version)}
    found = {str(path.relative_to(table)) for path in table.rglob("*.parquet") if "_delta_log" not in path.parts}
    assert found == logged


def assert_refused(source, target, *flags, naming, code=None):
    """The write fails, says `naming`, and leaves every file as it was."""
    before = contents(target)
    result = write(source, target, *flags, code=code)
    assert result.code in (1, 2)
    assert naming in result.stderr
    assert contents(target) == before
    return result


def assert_fails(source, target, *flags, naming):
    """The job fails part of the way through, says `naming`, and commits nothing."""
    before = contents(target / "_delta_log")
    assert naming in write(source, target, *flags, code=1).stderr
    assert contents(target / "_delta_log") == before


def assert_rows(found, expected):
    """Compares in any order. NaN equals NaN, and zero's sign counts."""

    def spelled(rows):
        return sorted(map(repr, rows.to_pylist()))

    assert found.column_names == expected.column_names
    assert spelled(found.cast(expected.schema)) == spelled(expected)


def assert_reads_back(table, expected, clickhouse=None):
    assert_rows(delta_rs(table), expected)
    assert_rows(scan(table), expected)
    if clickhouse:
        assert_rows(clickhouse.read(table), expected)
    assert_true_adds(table)


def assert_true_adds(table):
    """Each add of the latest commit states its file's size, its counts, and bounds that hold for every value."""
    for add in actions(table, "add"):
        path = table / unquote(add["path"])
        rows = pq.ParquetFile(path).read()
        assert (add["size"], add["dataChange"]) == (path.stat().st_size, True)
        statistics = json.loads(add["stats"], parse_float=Decimal)
        assert statistics["numRecords"] == rows.num_rows
        for name, nulls in leaves(statistics.get("nullCount", {})):
            assert nulls == _column(rows, name).null_count, name
        for name, bound in leaves(statistics.get("minValues", {})):
            column = _column(rows, name)
            assert all(_rank(_parsed(bound, column.type)) <= _rank(v) for v in column.drop_null().to_pylist()), name
        for name, bound in leaves(statistics.get("maxValues", {})):
            column = _column(rows, name)
            highest = _rank(_parsed(bound, column.type))
            assert all(_rank(_cut(value)) <= highest for value in column.drop_null().to_pylist()), name


def leaves(values, parent=()):
    for name, value in values.items():
        if isinstance(value, dict):
            yield from leaves(value, (*parent, name))
        elif value is not None:
            yield (*parent, name), value


def _column(rows, path):
    column = rows[path[0]].combine_chunks()
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    return column


def _parsed(bound, kind):
    if pa.types.is_timestamp(kind):
        return datetime.fromisoformat(bound)
    if pa.types.is_date(kind):
        return date.fromisoformat(bound)
    if pa.types.is_floating(kind):
        return pa.scalar(float(bound), kind).as_py()
    return bound


def _cut(value):
    """The protocol lets a timestamp's maximum be cut to milliseconds."""
    return value - timedelta(microseconds=value.microsecond % 1000) if isinstance(value, datetime) else value


def _rank(value):
    """NaN is the greatest number, as in Spark."""
    return (True, 0) if isinstance(value, float) and math.isnan(value) else (False, value)
