"""Druid's row filters, in three-valued logic: True, False, or None for unknown."""

import re

from druid.model import times
from druid.model.expressions import like, truth
from druid.model.values import java_text, utf16


def columns(spec):
    """Those that a filter names."""
    if spec["type"] == "expression":
        return spec["expression"].columns
    inner = spec.get("fields") or ([spec["field"]] if "field" in spec else [])
    return {spec[key] for key in ("dimension", "column") if key in spec}.union(*map(columns, inner))


def matches(spec, row):
    match spec["type"]:
        case "true" | "false":
            return spec["type"] == "true"
        case "and":
            return _not(_any([_not(matches(field, row)) for field in spec["fields"]]))
        case "or":
            return _any([matches(field, row) for field in spec["fields"]])
        case "not":
            return _not(matches(spec["field"], row))
        case "istrue" | "isfalse":
            return matches(spec["field"], row) is (spec["type"] == "istrue")
        case "expression":
            return truth(spec["expression"].value(row))
    value = row.get(spec.get("dimension") or spec["column"])
    return _any([_test(spec, item) for item in ((value or [None]) if isinstance(value, list) else [value])])


def _not(answer):
    return None if answer is None else not answer


def _any(answers):
    return True if True in answers else None if None in answers else False


def _test(spec, value):
    kind = spec["type"]
    if kind == "null":
        return value is None
    if kind in ("selector", "in"):
        wanted = spec["values"] if kind == "in" else [spec["value"]]
        if value is None:
            return None in wanted or None
        return value in [text if isinstance(value, str) else float(text) for text in wanted if text is not None]
    if value is None:
        return None
    match kind:
        case "equals":
            return value == spec["matchValue"]
        case "range":
            order = utf16 if spec["matchValueType"] == "STRING" else float
            return _between(value, spec, order, "Open")
        case "bound":
            order = {
                "lexicographic": lambda value: utf16(java_text(value)),
                "numeric": float,
                "strlen": lambda text: (len(utf16(text)), utf16(text)),
            }[spec.get("ordering", "lexicographic")]
            return _between(value, spec, order, "Strict")
        case "like":
            return like(java_text(value), spec["pattern"])
        case "regex":
            return bool(re.search(spec["pattern"], java_text(value)))
        case "search":
            return spec["query"]["value"].lower() in java_text(value).lower()
        case "interval":
            return any(start <= value < end for start, end in map(times.interval, spec["intervals"]))
    raise AssertionError(kind)


def _between(value, spec, order, strict):
    def ordered(low, high, end):
        return order(low) < order(high) if spec.get(end + strict) else order(low) <= order(high)

    above = "lower" not in spec or ordered(spec["lower"], value, "lower")
    return above and ("upper" not in spec or ordered(value, spec["upper"], "upper"))
