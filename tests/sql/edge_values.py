"""A Parquet file with two columns of each type, whose values are the ones that engines disagree about."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 400
NAN, INF = float("nan"), float("inf")


def _integers(bits):
    return [0, 1, -1, 2, 3, 7, -5, 10, 12, 100, 2 ** (bits - 1) - 1, -(2 ** (bits - 1)), 2 ** (bits - 2)]


def _decimals(precision, scale):
    most = Decimal((0, (9,) * precision, -scale))
    return [*map(Decimal, ["0", "1", "-1", "2", "7", "-35"]), Decimal((0, (1,), -scale)), most, most.copy_negate()] + (
        [Decimal(text) for text in ["0.5", "-0.5", "2.5", "1.25", "-3.75", "99.99"]] if scale else []
    )


_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -2.5, 0.1, 3.75, 100.0, 1e7, 1e-4, 12345.678, NAN, INF, -INF, 2.0**31]
_TIMES = [
    datetime(1970, 1, 1),
    datetime(1969, 12, 31, 23, 59, 59, 999999),
    datetime(2024, 2, 29, 12, 30, 45, 123456),
    datetime(2025, 3, 30, 2, 30),
    datetime(2025, 10, 26, 1, 30),
    datetime(2021, 1, 3, 23, 0, 0, 500000),
    datetime(2026, 1, 31, 0, 0, 1),
    datetime(2000, 12, 31, 13, 5),
    datetime(1, 1, 1),
    datetime(1582, 10, 10, 1, 2, 3),
    datetime(9999, 12, 31, 23, 59, 59, 999999),
]
_TEXTS = [
    "",
    " ",
    "a",
    "abc",
    "ABC",
    " a b  ",
    "a,b,,c",
    "Straße",
    "İstanbul",
    "日本語",
    "😀x",
    "a%b_c",
    "it's",
    "a\nb",
]
_TEXTS += ["banana", "hello wORLD", "ann@example.com", "a.b.c", "\\d", "x=1,y=2"]
_NUMERALS = ["0", "1", "-7", " 42 ", "+5", "1.5", "-0.0", "1e3", ".5", "5.", "2147483648", "9223372036854775808", "128"]
_NUMERALS += ["NaN", "inf", "-Infinity", "1d", "0x1F", "", "true", "N", "1,000", "12.345", "007"]
_MOMENTS = ["2024-02-29", "2023-02-29", "2025-1-5", "2025", "2025-07", " 2025-03-04 ", "2025-03-04T05:06:07", "soon"]
_MOMENTS += ["2025-03-04 05:06:07.123456789", "2025-03-04 05:06:07+02:00", "2025-03-04 05:06:07Z", "2025-03-04 25:00"]
_MOMENTS += ["2025-03-04 05:06:07 Europe/Paris", "2025-03-04 05:06", "0001-01-01", "04/03/2025", "2025-03-04 05:06:07"]
_DOCUMENTS = [
    '{"a": 1, "b": "x"}',
    '{"a": {"b": [1, 2.50, null]}, "c": true}',
    "[1, 2, 3]",
    '"text"',
    "12",
    "null",
    "{",
]
_DOCUMENTS += [
    '{"a": null}',
    '{"a": "7", "b": 1e2}',
    '[{"a": 1}, {"a": 2}]',
    '{"b": "é\\n", "a": 12345678901234567890}',
]
_RECORD = pa.struct({"a": pa.int32(), "b": pa.string()})

# By the name that the templates of expressions use.
COLUMNS = {
    "bool": (pa.bool_(), [True, False]),
    "byte": (pa.int8(), _integers(8)),
    "short": (pa.int16(), _integers(16)),
    "int": (pa.int32(), _integers(32)),
    "long": (pa.int64(), [*_integers(64), 2**53 + 1]),
    "small": (pa.int32(), [-3, -2, -1, 0, 1, 1, 2, 2, 3, 5, 12]),
    "float": (pa.float32(), [*_FLOATS, 3.4028234e38]),
    "double": (pa.float64(), [*_FLOATS, 1.7976931348623157e308, 5e-324, 2.0**63, 1 / 3]),
    "money": (pa.decimal128(10, 2), _decimals(10, 2)),
    "wide": (pa.decimal128(38, 18), _decimals(38, 18)),
    "huge": (pa.decimal128(38, 0), _decimals(38, 0)),
    "text": (pa.string(), _TEXTS),
    "numeral": (pa.string(), _NUMERALS),
    "moment": (pa.string(), _MOMENTS),
    "json": (pa.string(), _DOCUMENTS),
    "bytes": (pa.binary(), [b"", b"a", b"abc", b"\x00\x01", "é".encode(), b"x" * 70]),
    "date": (pa.date32(), [time.date() for time in _TIMES] + [date(2023, 2, 28)]),
    "ts": (pa.timestamp("us", "UTC"), [time.replace(tzinfo=UTC) for time in _TIMES]),
    "ntz": (pa.timestamp("us"), _TIMES),
    "ints": (pa.list_(pa.int32()), [[], [1], [1, 2, 3], [3, None, 1, 1], [None], [2**31 - 1, -1, 0]]),
    "texts": (pa.list_(pa.string()), [[], ["a"], ["b", None, "a", "b"], ["", "É", "e"]]),
    "reals": (pa.list_(pa.float64()), [[], [NAN, 1.0, NAN], [0.5, None, -INF], [1.0, 2.5]]),
    "map": (pa.map_(pa.string(), pa.int32()), [[], [("a", 1)], [("b", None), ("a", 2)], [("", 0), ("abc", 7)]]),
    "struct": (_RECORD, [{"a": 1, "b": "x"}, {"a": None, "b": None}, {"a": -1, "b": ""}, {"a": 1, "b": "y"}]),
}


def write(path):
    """Beside `id`, each type has the columns `NAME1` and `NAME2`."""
    noise, columns = random.Random(0), {"id": pa.array(range(ROWS), pa.int32())}
    for name, (kind, values) in COLUMNS.items():
        for number in (1, 2):
            chosen = [None if noise.random() < 0.08 else noise.choice(values) for _ in range(ROWS)]
            columns[f"{name}{number}"] = pa.array(chosen, kind)
    pq.write_table(pa.table(columns), path, store_schema=False, row_group_size=ROWS // 2)
