"""Corners of Druid's expressions, timestamps and filters that the random specs do not reach."""

import json

import pyarrow as pa
import pytest

from druid.model.times import iso
from druid.model.values import millis
from druid.specs import ingest, task, transforms
from support.cli import run
from support.delta import Table

UNROLLED = {"metricsSpec": [], "granularitySpec": {"rollup": False}}
NOON = iso("2024-03-30T12:00")
EXPRESSIONS = {
    "2 ^ 3 ^ 2": 512,
    "-2 ^ 2": 4,
    "1 || 0 && 0": 0,
    "1 + 2 * 3 < 8 == 1": 1,
    "0 && null": 0,
    "1 || null": 1,
    "1 && null": None,
    "'TRUE' && !-1": 1,
    "9223372036854775807 + 1": -(2**63),
    "1e3 + '1'": 1001.0,
    "UPPER('it\\'s')": "IT'S",
    "case_simple(n, 1, 'one', 7, 'seven', 'other')": "seven",
    "case_simple(n, 1, 'one')": None,
    "cast(['1', 'x'], 'ARRAY<LONG>')": [1, None],
    "format('%s %05d %.2f %s', 'a', n, 1.005, null)": "a 00007 1.01 null",
    "reverse('abc') + right('abc', 2)": "cbabc",
    "ltrim('xxaxx', 'x') + rtrim(' a ')": "axx a",
    "strpos('abab', 'a', 1)": 2,
    "lpad('ab', 5, 'xy') + rpad('abc', 2, '-')": "xyxabab",
    "like('5%', '5!%', '!')": 1,
    r"regexp_extract('a12', '([a-z])(\\d+)', 2)": "12",
    r"regexp_replace('a1b2', '(\\d)', '<$1x>')": "a<1x>b<2x>",
    "parse_long('ff', 16)": 255,
    "parse_long('1.5')": None,
    "ceil(1.5) + sqrt(4) + log(1) + pow(2, 3)": 12.0,
    "round(-2.5)": -3.0,
    "round(1.25, 1)": 1.3,
    "round(15, -1)": 20,
    "div(-7, 2)": -3,
    "safe_divide(n, 0)": None,
    "safe_divide(0.0, 0.0)": 0.0,
    "timestamp_parse('2024-03-30 12:00')": NOON,
    "timestamp_parse('30.03.2024 13', 'dd.MM.yyyy HH', 'Europe/Oslo')": NOON,
    "timestamp_parse('soon')": None,
    "unix_timestamp('2024-03-30T12:00') * 1000 - timestamp('2024-03-30T12:00')": 0,
    "timestamp_format(__time)": "2024-03-30T12:00:00.000Z",
    "timestamp_format(__time, 'EEE MMMM d yy h a ZZ', 'Europe/Oslo')": "Sat March 30 24 1 PM +01:00",
    "timestamp_ceil(__time, 'P1M')": iso("2024-04-01"),
    "timestamp_shift(__time, 'P1D', 1, 'Europe/Oslo')": iso("2024-03-31T11:00"),
    "timestamp_shift(__time, 'P1M', -1)": iso("2024-02-29T12:00"),
    "timestamp_extract(__time, 'EPOCH')": NOON // 1000,
    "json_value(parse_json(doc), '$.a[\\'b c\\'][1]', 'DOUBLE')": 2.0,
    "json_value(parse_json(doc), '$.a')": None,
    "json_query(parse_json(doc), '$.a')": {"b c": [1, 2]},
    "to_json_string(try_parse_json('[1, 2]'))": "[1,2]",
    "try_parse_json('{')": None,
    "array_contains(array(1, n), 7)": 1,
    "array_to_string(string_to_array('a,b', ','), '-')": "a-b",
    "map((x) -> x * n, filter((x) -> x > 1, [1, 2, 3]))": [14, 21],
}


@pytest.fixture(scope="module")
def one_row(tmp_path_factory):
    table = Table(tmp_path_factory.mktemp("row") / "table", {"at": pa.int64(), "n": pa.int64(), "doc": pa.string()})
    table.append([{"at": NOON, "n": 7, "doc": '{"a": {"b c": [1, 2]}}'}])
    return table


def test_expressions(one_row):
    made = {f"e{number}": text for number, text in enumerate(EXPRESSIONS)}
    dimensions = {"dimensions": [{"type": "auto", "name": name} for name in made]}
    spec = task(one_row, transformSpec=transforms(**made), dimensionsSpec=dimensions, **UNROLLED)
    row = run("run", "-", stdin=json.dumps(spec).encode()).json()
    assert {text: row[name] for name, text in made.items()} == EXPRESSIONS


@pytest.mark.parametrize("text", ["n % 0", "doc * doc", "left(doc, -n)", "timestamp(doc)", "parse_json(doc + '}')"])
def test_expressions_that_throw(one_row, text):
    spec = task(one_row, transformSpec=transforms(shop=text))
    assert ingest(spec, code=1).report["state"] == "failed"


def texts(path, values):
    table = Table(path / "table", {"text": pa.string()})
    table.append({"text": list(values)})
    return table


TIMESTAMPS = {
    "auto": {
        "20240310": "1970-01-01T05:37:20.310",
        "2024-03": "2024-03-01",
        "2024-W10-7": "2024-03-10",
        "2024-070T08": "2024-03-10T08:00",
        "2024-03-10 08:15:30.1239+0530": "2024-03-10T02:45:30.123",
        "2024-03-10T08:15-07": "2024-03-10T15:15",
        "17.5": None,
        "20240310T081530Z": None,
        "2024-03-10T24:00": None,
        "2024-03-10  08:15": None,
    },
    "iso": {"2024": "2024-01-01", "1710058530000": "2024-03-10T08:15:30", "2024-03-10 08:15": None},
    "posix": {'"-1"': "1969-12-31T23:59:59", "1.5": None},
    "yyyy-MM-dd HH:mm:ss.SSS": {"2024-3-1 8:05:3.5": "2024-03-01T08:05:03.500", "2024-03-01 08:05:03.5000": None},
    "EEE, d MMMM YYYY ZZZ": {"Mon, 30 December 2024 Europe/Oslo": "2024-12-29T23:00", "Mon, 30 December 2024": None},
    "yyyy-D ZZ": {"2024-70 Z": "2024-03-10", "2024-70 -0700": "2024-03-10T07:00", "2023-366 Z": None},
}


@pytest.mark.parametrize("form", TIMESTAMPS)
def test_timestamps(tmp_path, form):
    schema = {"timestampSpec": {"column": "text", "format": form}, "dimensionsSpec": {"dimensions": ["text"]}}
    rows = ingest(task(texts(tmp_path, TIMESTAMPS[form]), **schema, **UNROLLED)).rows
    expected = {text: iso(time) for text, time in TIMESTAMPS[form].items() if time}
    assert {text: millis(time) for time, text in rows} == expected


VALUES = ["1.10", "1.9", "A_b", "a10", "a9"]


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        ({"type": "bound", "lower": "a9", "upper": "a11", "ordering": "alphanumeric"}, ["a10", "a9"]),
        ({"type": "bound", "lower": "1.9", "upper": "2", "lowerStrict": True, "ordering": "version"}, ["1.10"]),
        ({"type": "like", "pattern": "%!_%", "escape": "!"}, ["A_b"]),
        ({"type": "search", "query": {"type": "contains", "value": "A", "caseSensitive": True}}, ["A_b"]),
        ({"type": "search", "query": {"type": "fragment", "values": ["A", "1"]}}, ["a10"]),
        ({"type": "columnComparison", "dimensions": ["text", "lower"]}, ["1.10", "1.9", "a10", "a9"]),
        ({"type": "equals", "column": "parts", "matchValueType": "ARRAY<STRING>", "matchValue": ["A", "b"]}, ["A_b"]),
    ],
)
def test_filters(tmp_path, kept, expected):
    made = transforms(lower="lower(text)", parts="string_to_array(text, '_')")
    schema = {
        "timestampSpec": {"missingValue": "2025-05-01"},
        "transformSpec": made | {"filter": kept | {"dimension": "text"}},
        "dimensionsSpec": {"dimensions": ["text"]},
    }
    assert [text for _, text in ingest(task(texts(tmp_path, VALUES), **schema, **UNROLLED)).rows] == expected
