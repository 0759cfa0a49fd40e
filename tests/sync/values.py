"""One spelling for a value, whichever engine it was read from."""

import json
import math
import struct
from decimal import Decimal

import pyarrow as pa


def of_json(value):
    """For parsed JSON, and for a nested value of Arrow's whose maps are dictionaries."""
    if isinstance(value, dict):
        return {str(key): of_json(item) for key, item in sorted(value.items(), key=lambda pair: str(pair[0]))}
    if isinstance(value, list):
        return [of_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return ["number", *Decimal(str(value)).as_integer_ratio()]
    return value


def parsed(text):
    return of_json(json.loads(text, parse_float=Decimal))


def of_float(value):
    """Its bits as a double, so that -0.0 and NaN count."""
    return struct.pack(">d", value).hex()


def of_decimal(value):
    return of_json(Decimal(value))


def _column(values):
    kind, types = values.type, pa.types
    if types.is_date(kind):
        return values.cast(pa.int32()).to_pylist()
    if types.is_timestamp(kind):
        return values.cast(pa.int64()).to_pylist()
    if types.is_nested(kind):
        return [of_json(value) for value in values.to_pylist(maps_as_pydicts="strict")]
    spell = of_float if types.is_floating(kind) else of_decimal if types.is_decimal(kind) else _plain
    return [None if value is None else spell(value) for value in values.to_pylist()]


def _plain(value):
    return value.encode().hex() if isinstance(value, str) else value.hex() if isinstance(value, bytes) else value


def of_text(text):
    return text.encode().hex()


def rows(columns):
    """From a list of values for each name."""
    names = sorted(columns)
    found = (json.dumps(row) for row in zip(*(columns[name] for name in names), strict=True))
    return names, sorted(found)


def of_arrow(table):
    return rows({name: _column(table[name]) for name in table.column_names})
