"""A dataSchema applied to rows: timestamp, transforms, filter, intervals, dimensions, metrics, rollup."""

import re
from collections import Counter

from druid.model import filters, times, values
from druid.model.values import ConversionError


class Ingestion:
    """`files` are lists of Delta rows. Gives `names`, `rows` in that order, and `counters` for each file."""

    def __init__(self, schema, columns, files):
        self.schema = schema
        self.granularity = schema.get("granularitySpec", {})
        self.metrics = schema.get("metricsSpec", [])
        self.dimensions = self._dimensions(columns)
        self.names = ["__time", *(dimension["name"] for dimension in self.dimensions), *map(_name, self.metrics)]
        self._groups = {}
        self.counters = [Counter(map(self._add, rows)) for rows in files]
        self.rows = [[*key, *map(_aggregate, self.metrics, inputs)] for key, inputs in self._groups.values()]

    def _dimensions(self, columns):
        spec = self.schema["dimensionsSpec"]
        listed = [{"name": entry} if isinstance(entry, str) else entry for entry in spec.get("dimensions", [])]
        if listed and not spec.get("includeAllDimensions") and not spec.get("useSchemaDiscovery"):
            return listed
        taken = {self.schema["timestampSpec"]["column"], *spec.get("dimensionExclusions", [])}
        taken = taken.union((entry["name"] for entry in listed), map(_name, self.metrics), *map(_inputs, self.metrics))
        kind = "auto" if spec.get("useSchemaDiscovery") else "string"
        return listed + [{"name": name, "type": kind} for name in columns if name not in taken]

    def _add(self, delta_row):
        """Returns the row's counter."""
        source = {name: values.from_delta(value) for name, value in delta_row.items()}
        source["__time"] = self._timestamp(source)
        if source["__time"] is None:
            return "unparseable"
        transform = self.schema.get("transformSpec", {})
        row = source | {entry["name"]: entry["expression"].value(source) for entry in transform.get("transforms", [])}
        if row["__time"] is None:
            return "unparseable"
        if not filters.matches(transform.get("filter", {"type": "true"}), row) or not self._admits(row["__time"]):
            return "thrown_away"

        errors = []

        def converted(convert, spec, fallback):
            try:
                return convert(spec, row)
            except ConversionError:
                errors.append(spec)
                return fallback

        floored = times.floor(row["__time"], self.granularity.get("queryGranularity", "none"))
        key = [max(floored, self._chunk(row["__time"]))]
        key += [converted(_dimension, dimension, None) for dimension in self.dimensions]
        group = repr(key) if self.granularity.get("rollup", True) else len(self._groups)
        _, inputs = self._groups.setdefault(group, (key, [[] for _ in self.metrics]))
        for metric, seen in zip(self.metrics, inputs, strict=True):
            seen += converted(_contribution, metric, [])
        return "processed_with_error" if errors else "processed"

    def _timestamp(self, row):
        spec = self.schema["timestampSpec"]
        value = row.get(spec["column"])
        if value is None:
            return times.iso(spec["missingValue"]) if "missingValue" in spec else None
        try:
            return times.parse(value, spec.get("format", "auto"))
        except ValueError:
            return None

    def _chunk(self, time):
        if self.granularity.get("type") == "arbitrary":
            return time
        return times.floor(time, self.granularity.get("segmentGranularity", "day"))

    def _admits(self, time):
        intervals = [times.interval(text) for text in self.granularity.get("intervals", [])]
        return not intervals or any(self._chunk(start) <= self._chunk(time) < end for start, end in intervals)


def _dimension(spec, row):
    value, kind = row.get(spec["name"]), spec.get("type", "string")
    if kind == "string":
        return values.as_strings(value, spec.get("multiValueHandling", "SORTED_ARRAY").upper())
    return values.as_auto(value) if kind == "auto" else values.as_number(value, kind)


def _name(metric):
    return metric.get("name") or metric["aggregator"]["name"]


def _inputs(metric):
    if metric["type"] == "filtered":
        return filters.columns(metric["filter"]) | _inputs(metric["aggregator"])
    if "expression" in metric:
        return metric["expression"].columns
    return {metric[key] for key in ("fieldName", "timeColumn") if key in metric}


def _parts(metric):
    return re.fullmatch(r"([a-z]+)(.*)", metric["type"]).groups()


def _contribution(metric, row):
    """What a row gives an aggregator: one input, or none."""
    kind, operation = _parts(metric)
    if kind == "filtered":
        return _contribution(metric["aggregator"], row) if filters.matches(metric["filter"], row) else []
    if kind == "count":
        return [1]
    value = metric["expression"].value(row) if "expression" in metric else row.get(metric["fieldName"])
    if kind != "string":
        value = values.as_metric(value, kind)
    elif value is not None:
        value = value.encode()[: metric.get("maxStringBytes", 1024)].decode(errors="ignore")
    if operation in ("First", "Last"):
        return [(row[metric.get("timeColumn", "__time")], value)]
    return [] if value is None else [value]


def _aggregate(metric, inputs):
    kind, operation = _parts(metric)
    if kind == "filtered":
        return _aggregate(metric["aggregator"], inputs)
    if kind == "count":
        return len(inputs)
    if not inputs:
        return None
    if operation in ("First", "Last"):
        # The sort is stable, so ties go by file and row.
        return sorted(inputs, key=lambda pair: pair[0])[0 if operation == "First" else -1][1]
    result = {"Sum": sum, "Min": min, "Max": max}[operation](inputs)
    return {"long": values.wrap, "double": float, "float": values.single}[kind](result)
