"""Seeded random filters, each with a naive model of what it means.

The model looks at one row at a time and knows nothing of statistics. It answers True, False or None (unknown).
"""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa

from support.random_tables import VALUES
from support.schema import TIMESTAMP, TIMESTAMP_NTZ

_DRUID_OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SQL_OPERATORS = _DRUID_OPERATORS | {"!=": operator.ne, "<>": operator.ne}


@dataclass
class Term:
    """SQL text or Druid's JSON, and its value for a row."""

    source: str | dict
    value: Callable


def lookup(row, dotted_name):
    for name in dotted_name.split("."):
        row = None if row is None else row[name]
    return row


def _rank(value):
    """Orders values as Spark does: NaN last and equal to itself, text by its bytes, a date as its midnight."""
    if isinstance(value, float):
        return (1, 0) if math.isnan(value) else (0, value)
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)
    if isinstance(value, date):
        return datetime.combine(value, time())
    return value


def _compare(test, left, right):
    return None if left is None or right is None else test(_rank(left), _rank(right))


def _all(answers):
    answers = list(answers)
    return False if False in answers else None if None in answers else True


def _any(answers):
    answers = list(answers)
    return True if True in answers else None if None in answers else False


def _not(answer):
    return None if answer is None else not answer


def _strict(function, term):
    return lambda row: None if (value := term.value(row)) is None else function(value)


def _constant(source, value):
    return Term(source, lambda _: value)


def _quoted(text):
    return "'" + text.replace("'", "''") + "'"


def _text(value):
    """A value as it would be typed into a string."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(repr(value), repr(value))
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat(" ")
    return value.decode() if isinstance(value, bytes) else str(value)


def _family(kind):
    """Columns of one family can be compared with each other."""
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return "exact"
    if pa.types.is_floating(kind):
        return "float"
    return "time" if pa.types.is_temporal(kind) else str(kind)


class RandomFilters:
    def __init__(self, chance, leaves):
        self.chance = chance
        self.leaves = leaves

    def druid(self, depth):
        chance = self.chance
        if depth == 0:
            name = self._name(lambda name: "." not in name)
            symbol, test = chance.choice(list(_DRUID_OPERATORS.items()))
            value = chance.choice([v for v in VALUES[self.leaves[name]] if not isinstance(v, bytes) or v.isalpha()])
            source = {"type": symbol, "column": name, "value": _text(value)}
            return Term(source, lambda row: _compare(test, row[name], value))
        if chance.random() < 0.3:
            inner = self.druid(depth - 1)
            return Term({"type": "not", "filter": inner.source}, lambda row: _not(inner.value(row)))
        word, combine = chance.choice([("and", _all), ("or", _any)])
        parts = [self.druid(chance.randrange(depth)) for _ in range(chance.randint(1, 4))]
        source = {"type": word, "filters": [part.source for part in parts]}
        return Term(source, lambda row: combine(part.value(row) for part in parts))

    def sql(self, depth):
        chance = self.chance
        if depth == 0:
            shapes = [self._comparison] * 6 + [self._in, self._between, self._like] * 2
            shapes += [self._is_null, self._is_null, self._null_safe, self._two_columns, self._function]
            return chance.choice(shapes)()
        shape = chance.random()
        if shape < 0.25:
            inner = self.sql(depth - 1)
            return Term(f"NOT ({inner.source})", lambda row: _not(inner.value(row)))
        if shape < 0.35:
            inner, truth = self.sql(depth - 1), chance.choice([True, False])
            return self._maybe_not(f"({inner.source}) IS", _text(truth), lambda row: inner.value(row) is truth)
        word, combine = chance.choice([(" AND ", _all), (" OR ", _any)])
        parts = [self.sql(chance.randrange(depth)) for _ in range(chance.randint(2, 3))]
        source = word.join(f"({part.source})" for part in parts)
        return Term(source, lambda row: combine(part.value(row) for part in parts))

    def _name(self, suitable):
        names = [name for name in self.leaves if suitable(name)]
        return self.chance.choices(names, [6 if name.startswith("part") else 1 for name in names])[0]

    def _column(self, suitable=lambda kind: True):
        name = self._name(lambda name: suitable(self.leaves[name]))
        spell = self.chance.choice([str, str, str, str.upper, "`{}`".format, '"{}"'.format])
        return Term(".".join(map(spell, name.split("."))), lambda row: lookup(row, name)), self.leaves[name]

    def _literal(self, kind, may_quote=True):
        chance, family = self.chance, _family(kind)
        value = chance.choice(VALUES[kind])
        if chance.random() < 0.04:
            return _constant("NULL", None)
        if isinstance(value, bytes):
            return _constant(f"X'{value.hex()}'", value)
        if isinstance(value, str) or (may_quote and chance.random() < 0.25):
            return _constant(_quoted(_text(value)), value)
        if family == "float":
            # A bare number is a double, so 0.1 is not the float nearest to it.
            value = chance.choice([v for v in [*VALUES[kind], *VALUES[pa.float64()]] if math.isfinite(v)])
        elif family == "exact" and chance.random() < 0.3:
            # Between two of the column's values, or beyond its range.
            text = chance.choice(["2.5", "-0.5", "0.005", "2.99999", "1000", "-40000", "9223372036854775808"])
            return _constant(text, Fraction(text))
        elif family == "time":
            keyword, other = chance.choice([("DATE", pa.date32()), ("TIMESTAMP", TIMESTAMP)])
            value = chance.choice(VALUES[other])
            return _constant(f"{keyword} '{_text(value)}'", value)
        return _constant(_text(value), value)

    def _maybe_not(self, before, after, value):
        if self.chance.random() < 0.4:
            return Term(f"{before} NOT {after}", lambda row: _not(value(row)))
        return Term(f"{before} {after}", value)

    def _compared(self, left, right):
        if self.chance.random() < 0.2:
            left, right = right, left
        symbol, test = self.chance.choice(list(_SQL_OPERATORS.items()))
        source = f"{left.source} {symbol} {right.source}"
        return Term(source, lambda row: _compare(test, left.value(row), right.value(row)))

    def _comparison(self):
        column, kind = self._column()
        return self._compared(column, self._literal(kind))

    def _two_columns(self):
        left, kind = self._column()
        right, _ = self._column(lambda other: _family(other) == _family(kind))
        return self._compared(left, right)

    def _null_safe(self):
        column, kind = self._column()
        literal = self._literal(kind)

        def same(row):
            left, right = column.value(row), literal.value(row)
            return (left is None and right is None) or bool(_compare(operator.eq, left, right))

        if self.chance.random() < 0.5:
            return Term(f"{column.source} <=> {literal.source}", same)
        return self._maybe_not(f"{column.source} IS", f"DISTINCT FROM {literal.source}", lambda row: not same(row))

    def _is_null(self):
        column, _ = self._column()
        if self.chance.random() < 0.3:
            name = self.chance.choice(["box", "box.lid", "items", "tags"])
            column = Term(name, lambda row: lookup(row, name))
        return self._maybe_not(f"{column.source} IS", "NULL", lambda row: column.value(row) is None)

    def _in(self):
        column, kind = self._column()
        members = [self._literal(kind, may_quote=False) for _ in range(self.chance.choice([1, 2, 3, 12]))]
        return self._maybe_not(
            column.source,
            f"IN ({', '.join(member.source for member in members)})",
            lambda row: _any(_compare(operator.eq, column.value(row), member.value(row)) for member in members),
        )

    def _between(self):
        column, kind = self._column()
        low, high = self._literal(kind), self._literal(kind)
        tests = [(operator.ge, low), (operator.le, high)]
        return self._maybe_not(
            column.source,
            f"BETWEEN {low.source} AND {high.source}",
            lambda row: _all(_compare(test, column.value(row), bound.value(row)) for test, bound in tests),
        )

    def _like(self):
        chance = self.chance
        column, kind = self._column(pa.types.is_string)
        text = chance.choice(VALUES[kind])
        escape, clause = chance.choice([("\\", ""), ("\\", ""), ("!", " ESCAPE '!'")])
        # Each piece is spelled twice: for LIKE, and as a regular expression.
        pieces = [(escape + c if c in f"%_{escape}" else c, re.escape(c)) for c in text]
        for _ in range(chance.randint(0, 2)):
            start = chance.randint(0, len(pieces))
            end, wildcard = chance.choice([(start + 1, ("_", ".")), (start + 2, ("%", ".*")), (99, ("%", ".*"))])
            pieces[start:end] = [wildcard]
        word, case = chance.choice([("LIKE", 0), ("LIKE", 0), ("ILIKE", re.IGNORECASE)])
        pattern = re.compile("".join(piece for _, piece in pieces), re.DOTALL | case)
        source = f"{word} {_quoted(''.join(piece for piece, _ in pieces))}{clause}"
        return self._maybe_not(column.source, source, _strict(lambda value: bool(pattern.fullmatch(value)), column))

    def _function(self):
        chance = self.chance
        name = chance.choice(["isnan", "date", "year", "startswith", "endswith", "contains", "bare boolean"])
        if name == "bare boolean":
            return self._column(pa.types.is_boolean)[0]
        if name == "isnan":
            column, _ = self._column(pa.types.is_floating)
            return Term(f"isnan({column.source})", lambda row: math.isnan(column.value(row) or 0))
        if name == "date":
            column, _ = self._column(lambda kind: kind in (TIMESTAMP, TIMESTAMP_NTZ))
            day = chance.choice(VALUES[pa.date32()])
            left = Term(f"date({column.source})", _strict(datetime.date, column))
            return self._compared(left, _constant(f"DATE '{day}'", day))
        if name == "year":
            column, _ = self._column(pa.types.is_temporal)
            year = chance.choice(VALUES[pa.date32()]).year
            left = Term(f"year({column.source})", _strict(lambda value: value.year, column))
            return self._compared(left, _constant(str(year), year))
        column, kind = self._column(pa.types.is_string)
        part = chance.choice(VALUES[kind])[chance.choice([slice(None), slice(1), slice(-1, None)])]
        test = {"startswith": str.startswith, "endswith": str.endswith, "contains": operator.contains}[name]
        return Term(f"{name}({column.source}, {_quoted(part)})", _strict(lambda value: test(value, part), column))
