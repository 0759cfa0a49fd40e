"""Seeded random tables, with the rows that they should give kept beside them as plain Python values."""

import math
import struct
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

from support.delta import Table
from support.schema import TIMESTAMP, TIMESTAMP_NTZ
from support.statistics import Statistics


def float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def _integers(bits):
    edge = 2 ** (bits - 1)
    return [-edge, -edge + 1, -100, -3, -1, 0, 1, 2, 3, 7, 42, 100, edge - 2, edge - 1]


def _decimals(text):
    return [Decimal(word) for word in text.split()]


_FRACTIONS = [-math.inf, -1e30, -2.5, -0.1, -0.0, 0.0, 1e-30, 0.1, 0.3, 1.0, 2.5, 16777217.0, 1e30, math.inf, math.nan]
_LONG_PREFIX = "a-prefix-that-outlasts-any-bound-"
_MOMENTS = [
    datetime.fromisoformat(text)
    for text in [
        "1500-06-01 12:00:00",
        "1969-12-31 23:59:59.998500",
        "1969-12-31 23:59:59.999999",
        "1970-01-01 00:00:00",
        "2023-12-31 23:59:59.999999",
        "2024-01-01 00:00:00",
        "2024-02-29 08:30:00.250",
        "2024-02-29 08:30:00.250001",
        "2024-02-29 08:30:00.250999",
        "2024-02-29 08:30:00.251",
        "2024-03-01 00:00:00",
        "2300-01-01 00:00:00.000001",
        "9999-12-31 23:59:59.999999",
    ]
]

# Each type's values in order, few enough that literals hit them, and crowded where bounds get cut or rounded.
VALUES = {
    pa.bool_(): [False, True],
    pa.int8(): _integers(8),
    pa.int16(): _integers(16),
    pa.int32(): _integers(32),
    pa.int64(): sorted([*_integers(64), 2**53, 2**53 + 1]),
    pa.float32(): [float32(value) for value in _FRACTIONS],
    pa.float64(): _FRACTIONS,
    pa.decimal128(5, 2): _decimals("-999.99 -3.00 -0.01 0.00 0.01 0.10 1.00 2.50 7.00 42.00 999.99"),
    pa.decimal128(18, 4): _decimals("-99999999999999.9999 -1.0000 0.0000 0.0001 2.5000 12345678901234.5677")
    + _decimals("12345678901234.5678 12345678901234.5679 99999999999999.9901"),
    pa.decimal128(38, 10): _decimals("-7000000000000000000000000000.0000000001 -0.0000000001 0.0000000000 3.0000000000")
    + _decimals("6999999999999999999999999999.9999999999 7000000000000000000000000000.0000000001")
    + _decimals("7000000000000000000000000000.0000000002"),
    pa.string(): sorted(
        ["", " ", "10", "9", "A", "Ab", "a", "a%", "a_b", "a\\b", "ab", "abc", "it's", "x\ny", "é", "É", "\uffee", "🦀"]
        + [_LONG_PREFIX + tail for tail in ("", "1", "2", "é", "🦀")]
    ),
    pa.binary(): [b"", b"\x00", b"\x00\x01", b"a", b"ab", b"b" * 70, b"\x7f", b"\x80", b"\xff", b"\xff\xff"],
    pa.date32(): sorted({date(1, 1, 1), *(moment.date() for moment in _MOMENTS)}),
    TIMESTAMP: [moment.replace(tzinfo=UTC) for moment in _MOMENTS],
    TIMESTAMP_NTZ: _MOMENTS,
}
_NAMES = "flag tiny small medium big single wide cents rate huge word bytes born seen wall"
_PRIMITIVES = dict(zip(_NAMES.split(), VALUES, strict=True))
_NESTED = {
    "box": pa.struct({"size": pa.int32(), "lid": pa.struct({"label": pa.string(), "weight": pa.float64()})}),
    "items": pa.list_(pa.int16()),
    "tags": pa.map_(pa.string(), pa.int64()),
}


@dataclass
class RandomTable:
    table: Table
    rows: list
    live_files: int
    # The type of every primitive field outside lists and maps, by dotted name.
    leaves: dict


def random_table(path, chance):
    columns = [("id", pa.int64()), *_PRIMITIVES.items(), *_NESTED.items()]
    partitions = {f"part{n}": chance.choice(list(VALUES)) for n in range(chance.choice([0, 1, 1, 2]))}
    columns += partitions.items()
    chance.shuffle(columns)
    mapping = chance.choice([None, None, "name", "id"])
    table = Table(path, columns, partition_by=partitions, mapping=mapping, features=["deletionVectors"])

    rows, live_files, next_id = [], 0, 0
    files = chance.randint(4, 9)
    for number in range(files):
        if number == files // 2:
            table.alter([*columns, ("late", pa.int32())])
        partition = {name: _partition_value(chance, kind) for name, kind in partitions.items()}
        count = chance.choice([0, 1, 3, 10, 30, 100, 200, 300])
        values = {field.name: _column(chance, field.type, count) for field in table.schema}
        values["id"] = range(next_id, next_id + count)
        next_id += count
        written = [{name: column[n] for name, column in values.items()} | partition for n in range(count)]
        add = table.write(written, partition=partition, statistics=_statistics(chance), **_layout(chance, count))
        table.add(add)

        fate = chance.random()
        if fate < 0.1 and number > 1:
            table.remove(add)
            continue
        if fate < 0.5 and count:
            deleted = _deleted_positions(chance, count)
            table.delete(add, deleted, chance.choice(["inline", "relative", "absolute"]))
            written = [row for position, row in enumerate(written) if position not in deleted]
        rows += [{"late": None} | row for row in written]
        live_files += 1
    return RandomTable(table, rows, live_files, dict(_leaves(table.schema)))


def _leaves(fields, prefix=""):
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        elif field.type in VALUES:
            yield prefix + field.name, field.type


def _partition_value(chance, kind):
    # The log cannot hold an empty value, which means null, or bytes that are not text.
    values = [b"a", b"ab"] if kind == pa.binary() else [value for value in VALUES[kind] if value != ""]
    return chance.choice([None, *values])


def _column(chance, kind, count):
    """Runs of neighbouring values, so that files, row groups and pages have bounds worth pruning by."""
    values = []
    while len(values) < count:
        length = chance.choice([5, 20, 60, count])
        nulls = chance.choice([0, 0, 0, 0.2, 0.2, 1])
        values += [None if chance.random() < nulls else value for value in _run(chance, kind, length)]
    return values[:count]


def _run(chance, kind, length):
    if pa.types.is_struct(kind):
        children = {field.name: _column(chance, field.type, length) for field in kind}
        return [{name: child[n] for name, child in children.items()} for n in range(length)]
    if pa.types.is_map(kind):
        return [list(zip("abc", _column(chance, kind.item_type, n % 4), strict=False)) for n in range(length)]
    if pa.types.is_list(kind):
        return [_column(chance, kind.value_type, n % 5) for n in range(length)]
    start = chance.randrange(len(VALUES[kind]))
    window = VALUES[kind][start : start + chance.choice([1, 2, 4])]
    # NaN hides from bounds, so it matters most among ordinary numbers.
    if pa.types.is_floating(kind) and chance.random() < 0.3:
        window.append(math.nan)
    return chance.choices(window, k=length)


def _statistics(chance):
    if chance.random() < 0.1:
        return None
    return Statistics(
        string_length=chance.choice([32, 32, 1000]),
        round_decimals=chance.random() < 0.5,
        nan_is_maximum=chance.random() < 0.5,
        omit=tuple(part for part in ("numRecords", "minValues", "maxValues", "nullCount") if chance.random() < 0.07),
        columns=chance.choice([None, None, None, 8]),
    )


def _layout(chance, count):
    return {
        "row_group_size": max(1, count // chance.choice([1, 2, 3, 7])),
        "max_rows_per_page": chance.choice([3, 10, 1000]),
        "write_page_index": chance.random() < 0.7,
        "write_statistics": chance.random() < 0.85,
        "use_dictionary": chance.random() < 0.5,
        "data_page_version": chance.choice(["1.0", "2.0"]),
        "compression": chance.choice(["none", "snappy", "gzip", "lz4", "zstd"]),
        "store_decimal_as_integer": chance.random() < 0.5,
        "store_schema": chance.random() < 0.5,
    }


def _deleted_positions(chance, count):
    start = chance.randrange(count)
    stretch = range(start, chance.randint(start + 1, count))
    scattered = chance.sample(range(count), chance.randint(1, count))
    return set(chance.choice([stretch, stretch, scattered, scattered, range(count)]))
