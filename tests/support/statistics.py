"""File statistics for the log: true ones, or ones as loose as real writers make them."""

import json
import math
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from support.schema import VARIANT


@dataclass(frozen=True)
class Statistics:
    """How a writer records bounds. Like every real one, it cuts timestamps to milliseconds."""

    string_length: int = 32
    # Decimal bounds pass through a double.
    round_decimals: bool = False
    # Spark writes NaN as the maximum; writers that copy Parquet's bounds leave it out.
    nan_is_maximum: bool = False
    # Any of "numRecords", "minValues", "maxValues" and "nullCount".
    omit: tuple = ()
    # Only this many top-level columns have statistics.
    columns: int | None = None

    def of(self, data):
        """The `stats` text for rows that already have their physical names."""
        parts = {"minValues": {}, "maxValues": {}, "nullCount": {}}
        for name in data.column_names[: self.columns]:
            for part, value in self._column(data[name].combine_chunks()).items():
                parts[part][name] = value
        whole = {"numRecords": data.num_rows} | parts
        return _dumps({part: value for part, value in whole.items() if part not in self.omit})

    def _column(self, values):
        kind = values.type
        if pa.types.is_struct(kind) and kind != VARIANT:
            parts = {}
            for field, child in zip(kind, values.flatten(), strict=True):
                for part, value in self._column(child).items():
                    parts.setdefault(part, {})[field.name] = value
            return parts
        parts = {"nullCount": values.null_count}
        if pa.types.is_nested(kind) or kind in (pa.binary(), pa.bool_(), pa.null()):
            return parts
        low, high = (bound.as_py() for bound in pc.min_max(values).values())
        if low is None:
            return parts
        if isinstance(low, str):
            low = low[: self.string_length]
            high = high if len(high) <= self.string_length else high[: self.string_length] + "\x7f"
        elif isinstance(low, Decimal) and self.round_decimals:
            low, high = (Decimal(repr(float(bound))) for bound in (low, high))
        elif isinstance(low, float):
            if self.nan_is_maximum and pc.any(pc.is_nan(values)).as_py():
                high = math.nan
            elif math.isnan(low):
                return parts
        return parts | {"minValues": low, "maxValues": high}


def _dumps(value):
    """JSON in which decimals keep every digit."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_dumps(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime):
        return json.dumps(value.isoformat(timespec="milliseconds").replace("+00:00", "Z"))
    if isinstance(value, date):
        return json.dumps(value.isoformat())
    if isinstance(value, float) and not math.isfinite(value):
        return f'"{json.dumps(value)}"'
    return json.dumps(value)
