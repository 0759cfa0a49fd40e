"""What Druid makes of Delta's values, and how it converts them for dimensions and metrics."""

import re
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


class ConversionError(Exception):
    pass


def millis(moment):
    return (moment - EPOCH) // timedelta(milliseconds=1)


def moment(time, zone=UTC):
    return (EPOCH + timedelta(milliseconds=time)).astimezone(zone)


def from_delta(value):
    if isinstance(value, datetime):
        return millis(value)
    if isinstance(value, date):
        return (value - EPOCH.date()).days * 86_400
    return value


def wrap(number):
    return (number + 2**63) % 2**64 - 2**63


def single(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def utf16(text):
    """Java's order for strings."""
    return text.encode("utf-16-be")


def java_text(value):
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}={java_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float) and value != 0 and not 1e-3 <= abs(value) < 1e7:
        digits, exponent = f"{Decimal(repr(value)).normalize():E}".split("E")
        return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}"
    return str(value)


def as_strings(value, handling):
    items = [None if item is None else java_text(item) for item in (value if isinstance(value, list) else [value])]
    if handling == "SORTED_SET":
        items = list(set(items))
    if handling != "ARRAY":
        items.sort(key=lambda item: (item is not None, utf16(item or "")))
    return collapse(items)


def collapse(items):
    """One element is a scalar, and none is null."""
    return items if len(items) > 1 else next(iter(items), None)


def as_number(value, kind):
    if value is None:
        return None
    if isinstance(value, list | dict) or (isinstance(value, bool) and kind != "long"):
        raise ConversionError
    if isinstance(value, str):
        if not NUMBER.fullmatch(value) or (kind == "long" and Decimal(value) % 1):
            raise ConversionError
        value = Decimal(value)
    return {"long": int, "double": float, "float": lambda number: single(float(number))}[kind](value)


def as_auto(value):
    if isinstance(value, bool):
        return int(value)
    return float(value) if isinstance(value, Decimal) else value


def as_metric(value, kind):
    if isinstance(value, bool):
        raise ConversionError
    if isinstance(value, str):
        value = as_number(value.strip().replace(",", ""), "double")
    return as_number(value, kind)
