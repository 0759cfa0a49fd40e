"""Random tables for specs to ingest. Fractions that get summed are binary ones, so that sums are exact in any order."""

from datetime import UTC, timedelta, timezone
from decimal import Decimal

import pyarrow as pa

from druid.model import times
from druid.model.values import moment
from support.delta import Table

# Daylight saving starts or ends on the first three; the others end a year, and the last is before the epoch.
DAYS = ["2024-03-10", "2024-03-31", "2024-10-27", "2024-12-31", "1969-12-31"]
SHOPS = ["north", "south", "Zed", None]
# The last two sort one way in UTF-8 and the other in UTF-16.
WORDS = ["", "a", "ab", "Ab", " pad ", "true", "b%", "é", "\uff5e", "\U0001f600"]
DIGITS = ["42", "42.0", "42.5", "-7", "0", "2e3", "1,000", "", "x"]

VALUES = {
    "word": (pa.string(), WORDS),
    "digits": (pa.string(), DIGITS),
    "small": (pa.int32(), [-3, -1, 0, 1, 2, 9, 10]),
    "big": (pa.int64(), [2**63 - 1, -(2**63) + 1, 2**53 + 1, 5]),
    "price": (pa.float64(), [-2.5, -0.25, 0.0, 0.5, 5.0, 1234.75]),
    "odd": (pa.float64(), [1e7, 9999999.0, 1e-4, 0.001, 0.1, -1.5e12]),
    "ratio": (pa.float32(), [-1.5, 0.125, 3.0]),
    "amount": (pa.decimal128(10, 2), [Decimal("-3.75"), Decimal("0.50"), Decimal("12.00")]),
    "flag": (pa.bool_(), [True, False]),
    "tags": (pa.list_(pa.string()), [[], [None], ["a"], ["b", "a"], ["a", "b"], ["a", None, "a"], WORDS[-2:]]),
    "codes": (pa.list_(pa.int64()), [[], [2], [10, 9], [9, 10, 9]]),
    "place": (
        pa.struct({"city": pa.string(), "floor": pa.int64()}),
        [{"city": "Oslo", "floor": 3}, {"city": None, "floor": -1}, {"city": "Köln", "floor": None}],
    ),
}


def _local(time, chance):
    return moment(time, timezone(timedelta(minutes=chance.choice([0, -420, 330]))))


def _loose_text(time, chance):
    text = _local(time, chance).isoformat(chance.choice("T "), chance.choice(["minutes", "milliseconds"]))
    return chance.choice([text, f" {text} ", f'"{text}"', text[:10], str(abs(time))])


def _joda(pattern):
    form = times.JODA[pattern]
    return lambda time, chance: (_local(time, chance) if "%z" in form else moment(time)).strftime(form)


# The column's type, the formats that read it, and how it writes a time.
CLOCKS = [
    (
        pa.timestamp("us", "UTC"),
        ["auto", "millis"],
        lambda t, c: moment(t, UTC) + timedelta(microseconds=c.randrange(2)),
    ),
    (pa.timestamp("us", "UTC"), ["auto", "MILLIS"], lambda t, c: moment(t, UTC)),
    (pa.date32(), ["posix"], lambda t, c: moment(t).date()),
    (pa.int64(), ["auto", "millis"], lambda t, c: t),
    (pa.int64(), ["posix"], lambda t, c: t // 1000),
    (pa.int64(), ["micro"], lambda t, c: t * 1000 + c.randrange(1000)),
    (pa.int64(), ["nano"], lambda t, c: t * 1_000_000 + c.randrange(1_000_000)),
    (pa.float64(), ["ruby", "posix"], lambda t, c: t // 125 / 8),
    (pa.string(), ["posix", "ruby"], lambda t, c: str(t // 1000)),
    (pa.string(), ["iso", "auto"], lambda t, c: _local(t, c).isoformat()),
    (pa.string(), ["auto"], _loose_text),
    *((pa.string(), [pattern], _joda(pattern)) for pattern in times.JODA),
]
CLOCK_NAMES = ["at", "at2", "at3"]


class Sample:
    """`files` holds each file's live rows, in the order of their paths. `formats` are by time column."""

    def __init__(self, path, chance, rows_per_file):
        self._chance = chance
        self._clocks = dict(zip(CLOCK_NAMES, [chance.choice(CLOCKS[:5]), *chance.sample(CLOCKS, 2)], strict=True))
        self.formats = {name: formats for name, (_, formats, _) in self._clocks.items()}
        self.days = chance.sample(DAYS, 2)
        types = {"serial": pa.int64(), "shop": pa.string()}
        types |= {name: column[0] for name, column in (self._clocks | VALUES).items()}
        partitioned = chance.random() < 0.5
        self.table = Table(path, types, partition_by=["shop"] if partitioned else [], features=["deletionVectors"])
        self.files = [self._file(number, rows_per_file) for number in range(chance.randint(5, 9))]

    def _file(self, number, most_rows):
        chance = self._chance
        shops = [chance.choice(SHOPS)] if self.table.partition_by else chance.sample(SHOPS, 2)
        # Narrow ranges give statistics something to prune, and few instants give first and last their ties.
        start = times.iso(chance.choice(self.days)) + chance.choice([-12, 0, 0, 18]) * 3_600_000
        instants = [start + chance.randrange(24) * 1_800_000 + chance.choice([0, 0, -1, 61_250]) for _ in range(12)]
        pools = {name: chance.sample([*pool, None], min(len(pool), 4)) for name, (_, pool) in VALUES.items()}
        spoiled = chance.choice([0, 0.1])
        rows = []
        for _ in range(chance.randint(most_rows // 2, most_rows)):
            row = {"serial": chance.randrange(2 * most_rows), "shop": chance.choice(shops)}
            for name, (kind, _, write) in self._clocks.items():
                bad = [None, "", "soon", "2024-02-30T00:00"] if kind == pa.string() else [None]
                row[name] = chance.choice(bad) if chance.random() < spoiled else write(chance.choice(instants), chance)
            rows.append(row | {name: chance.choice(pool) for name, pool in pools.items()})
        name, group = f"part-{number}.parquet", chance.choice([most_rows // 3, most_rows])
        add = self.table.write(rows, partition={"shop": shops[0]}, name=name, row_group_size=group)
        self.table.add(add)
        deleted = chance.sample(range(len(rows)), 3) if chance.random() < 0.2 else []
        if deleted:
            self.table.delete(add, sorted(deleted))
        return [row for position, row in enumerate(rows) if position not in deleted]
