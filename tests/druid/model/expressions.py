"""Druid's expressions, built together with their meaning so that the model needs no parser."""

import math
import operator
import re
from decimal import ROUND_HALF_UP, Decimal

from druid.model import times
from druid.model.values import NUMBER, as_auto, java_text, moment, utf16, wrap


class Expression(str):
    """The text for a spec. `value(row)` evaluates it, and `columns` are those that it names."""

    def __new__(cls, text, value, columns=()):
        self = super().__new__(cls, text)
        self.value, self.columns = value, set(columns)
        return self


def column(name):
    return Expression(f'"{name}"', lambda row: as_auto(row.get(name)), [name])


def literal(value):
    text = "'" + value.replace("\\", "\\\\") + "'" if isinstance(value, str) else f"({java_text(value)})"
    return Expression(text, lambda row: value)


def _apply(text, function, arguments):
    columns = (name for argument in arguments for name in argument.columns)
    return Expression(text, lambda row: function(*(argument.value(row) for argument in arguments)), columns)


def call(name, *arguments):
    arguments = [given if isinstance(given, Expression) else literal(given) for given in arguments]
    return _apply(f"{name}({', '.join(arguments)})", _FUNCTIONS[name], arguments)


def binary(left, sign, right):
    function = {"&&": _and, "||": _or}.get(sign) or _strict(lambda a, b: _operate(a, sign, b))
    return _apply(f"({left} {sign} {right})", function, [left, right])


def negation(operand):
    return _apply(f"(!{operand})", _strict(lambda value: int(not truth(value))), [operand])


def truth(value):
    """True, False, or None for unknown."""
    if value is None:
        return None
    return value.lower() == "true" if isinstance(value, str) else value > 0


def like(text, pattern):
    return bool(re.fullmatch("".join({"%": ".*", "_": "."}.get(c) or re.escape(c) for c in pattern), text))


def _and(*values):
    truths = [truth(value) for value in values]
    return 0 if False in truths else None if None in truths else 1


def _or(*values):
    truths = [truth(value) for value in values]
    return 1 if True in truths else None if None in truths else 0


def _strict(function):
    return lambda *values: None if None in values else function(*values)


COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def _operate(left, sign, right):
    kinds = {type(left), type(right)}
    if kinds == {str}:
        return left + right if sign == "+" else int(COMPARISONS[sign](utf16(left), utf16(right)))
    if kinds != {int}:
        left, right = _cast(left, "DOUBLE"), _cast(right, "DOUBLE")
        if None in (left, right):
            return None
    if sign in COMPARISONS:
        return int(COMPARISONS[sign](left, right))
    if kinds != {int}:
        return _ARITHMETIC[sign](left, right)
    if sign in "/%":
        quotient = times.toward_zero(left, right)
        return quotient if sign == "/" else left - quotient * right
    return wrap(_ARITHMETIC[sign](left, right))


def _cast(value, kind):
    if kind == "STRING":
        return java_text(value)
    if isinstance(value, str):
        if not NUMBER.fullmatch(value):
            return None
        value = Decimal(value)
    return int(value) if kind == "LONG" else float(value)


def _extract(time, unit, zone):
    local = moment(time, times.zone(zone))
    return {
        "EPOCH": time // 1000,
        "MINUTE": local.minute,
        "HOUR": local.hour,
        "DAY": local.day,
        "DOW": local.isoweekday(),
        "DOY": local.timetuple().tm_yday,
        "WEEK": local.isocalendar().week,
        "MONTH": local.month,
        "QUARTER": (local.month + 2) // 3,
        "YEAR": local.year,
    }[unit]


def _floor(time, period, _origin, zone):
    return times.floor(time, {"type": "period", "period": period, "timeZone": zone})


def _first(values):
    return next((value for value in values if value is not None), None)


_FUNCTIONS = {
    "if": lambda condition, a, b: a if truth(condition) else b,
    "case_searched": lambda c1, r1, c2, r2: r1 if truth(c1) else r2 if truth(c2) else None,
    "nvl": lambda *values: _first(values),
    "coalesce": lambda *values: _first(values),
    "isnull": lambda value: int(value is None),
    "notnull": lambda value: int(value is not None),
    "greatest": lambda *values: max((value for value in values if value is not None), default=None),
    "least": lambda *values: min((value for value in values if value is not None), default=None),
    "timestamp_floor": _floor,
} | {
    name: _strict(function)
    for name, function in {
        "cast": _cast,
        "concat": lambda *values: "".join(map(java_text, values)),
        "lower": str.lower,
        "upper": str.upper,
        "trim": lambda text: text.strip(" "),
        "strlen": lambda text: len(utf16(text)) // 2,
        "substring": lambda text, start, length: (text[start:][:length] if length >= 0 else text[start:]) or None,
        "left": lambda text, length: text[:length],
        "strpos": str.find,
        "replace": str.replace,
        "like": lambda text, pattern: int(like(text, pattern)),
        "regexp_like": lambda text, pattern: int(bool(re.search(pattern, text))),
        "regexp_extract": lambda text, pattern: _first(re.findall(pattern, text)),
        "contains_string": lambda text, part: int(part in text),
        "abs": abs,
        "floor": lambda number: float(math.floor(number)),
        # Adding zero drops the sign of a zero, as Java's BigDecimal does.
        "round": lambda number: float(Decimal(number).quantize(1, ROUND_HALF_UP)) + 0.0,
        "timestamp_extract": _extract,
        "timestamp_format": lambda time, form, zone: moment(time, times.zone(zone)).strftime(times.JODA[form]),
        "json_value": lambda record, path: record[path.removeprefix("$.")],
        "array_length": len,
        "array_offset": lambda items, offset: items[offset] if offset < len(items) else None,
    }.items()
}
