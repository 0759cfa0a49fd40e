"""Random dataSchemas over a table of `random_rows`."""

from druid.model import times
from druid.model.values import moment
from druid.random_expressions import ZONES, RandomExpressions
from druid.random_rows import CLOCK_NAMES, SHOPS, VALUES, WORDS


class RandomSpec:
    def __init__(self, chance, sample):
        self.chance, self.pick, self.sample = chance, chance.choice, sample
        self.expressions = RandomExpressions(chance)
        # The columns that hold each type, to which transforms add.
        self.typed = {"long": ["small", "serial"], "double": ["price", "ratio"], "string": ["shop", "word"]}

    def maybe(self, odds, **members):
        return members if self.chance.random() < odds else {}

    def data_schema(self):
        clock = self.pick([*CLOCK_NAMES * 4, "absent"])
        timestamp = {"column": clock, "format": self.pick(self.sample.formats.get(clock, ["auto"]))}
        timestamp |= self.maybe(1 if clock == "absent" else 0.3, missingValue=f"{self.sample.days[0]}T05:00:00+02:00")
        transform = {"transforms": self.transforms()} | self.maybe(0.5, filter=self.filter(self.pick([0, 0, 1, 2])))
        return {
            "dataSource": "random",
            "timestampSpec": timestamp,
            "transformSpec": transform,
            "dimensionsSpec": self.dimensions(),
            "metricsSpec": [self.metric(f"m{number}") for number in range(self.chance.randint(0, 6))],
        } | self.maybe(0.9, granularitySpec=self.granularities())

    def transforms(self):
        made = self.maybe(0.15, __time=self.expressions.time())
        for number in range(self.chance.randint(0, 3)):
            kind = self.pick(list(self.typed))
            name = self.pick([f"t{number}", f"t{number}", self.pick(self.typed[kind])])
            # `serial` stays as it is, because it is what gives a rollup many keys and a metric its own time.
            if name != "serial":
                made[name] = getattr(self.expressions, kind)(self.chance.randint(1, 3))
                self.typed[kind].append(name)
        return [{"type": "expression", "name": name, "expression": text} for name, text in made.items()]

    def dimensions(self):
        made = [name for names in self.typed.values() for name in names if name[0] == "t"]
        names = list(dict.fromkeys([*made, "shop", "absent", *VALUES]))
        listed = list(dict.fromkeys([*made[:2], *self.chance.sample(names, self.chance.randint(1, 3))]))
        dimensions = [self.dimension(name) for name in listed]
        discovery = self.pick([None] * 5 + ["empty", "includeAllDimensions", "useSchemaDiscovery"])
        if not discovery:
            return {"dimensions": dimensions}
        others = [name for name in ["serial", *CLOCK_NAMES, *VALUES] if name not in listed]
        spec = {"dimensionExclusions": self.chance.sample(others, len(others) - self.pick([1, 3, 8]))}
        return spec | ({"dimensions": []} if discovery == "empty" else {"dimensions": dimensions, discovery: True})

    def dimension(self, name):
        kind = self.pick([None, "string", "string", "long", "float", "double", "auto"])
        if kind == "string":
            handling = self.pick(["SORTED_ARRAY", "sorted_set", "ARRAY"])
            return {"type": kind, "name": name, "multiValueHandling": handling}
        return {"type": kind, "name": name} if kind else name

    def metric(self, name):
        pick, kind = self.pick, self.pick(["long", "double", "float"])
        numbers = [*self.typed["long"], *self.typed["double"], "amount", "absent", *(["big"] if kind == "long" else [])]
        match pick(["count", "filtered", "ends", "ends", "field", "field", "field", "expression"]):
            case "count":
                return {"type": "count", "name": name}
            case "filtered":
                inner = self.metric(name)
                outer = {"type": "filtered", "filter": self.filter(1), "aggregator": inner}
                return outer | self.maybe(1 if inner["type"] == "filtered" else 0.5, name=f"{name}f")
            case "ends":
                end = {"type": kind + pick(["First", "Last"]), "fieldName": pick(numbers)}
                text = {"type": pick(["stringFirst", "stringLast"]), "fieldName": pick(self.typed["string"])}
                text |= self.maybe(0.3, maxStringBytes=2)
                return pick([end, text]) | {"name": name} | self.maybe(0.2, timeColumn="serial")
            case "field":
                source = {"fieldName": pick([*numbers, "digits", "digits", pick(["word", "flag", "place"])])}
            case _:
                source = {"expression": pick([self.expressions.long, self.expressions.double])(2)}
        return {"type": kind + pick(["Sum", "Sum", "Min", "Max"]), "name": name} | source

    def filter(self, depth):
        pick = self.pick
        if depth:
            kind = pick(["and", "or", "or", "not", "not", "istrue", "isfalse"])
            if kind in ("and", "or"):
                return {"type": kind, "fields": [self.filter(depth - 1) for _ in range(self.chance.randint(1, 3))]}
            return {"type": kind, "field": self.filter(depth - 1)}
        kind = pick(["string", "string", "long", "double"])
        name = pick(self.typed[kind])
        pool = {"string": [*SHOPS[:3], *WORDS[1:]], "long": [-1, 0, 2, 9, 10], "double": [-0.25, 0.5, 3.0]}[kind]
        pool = SHOPS[:3] if name == "shop" else pool
        listed = pick([name, name, "tags"]) if kind == "string" else name
        typed = {"column": name, "matchValueType": kind.upper()}
        orderings = {"string": ["lexicographic", "strlen"], "long": ["lexicographic", "numeric"]}.get(kind, ["numeric"])
        texts = [str(value) for value in pool]
        return pick(
            [
                {"type": "selector", "dimension": listed, "value": pick([*texts, None])},
                {"type": "in", "dimension": listed, "values": self.chance.sample([*texts, None], 3)},
                {"type": "bound", "dimension": listed, "ordering": pick(orderings)} | self.ends(texts, "Strict"),
                {"type": "equals", "matchValue": pick(pool)} | typed,
                {"type": "range"} | typed | self.ends(pool, "Open"),
                {"type": "null", "column": pick([name, "absent"])},
                {"type": "like", "dimension": listed, "pattern": pick(["%th", "a%", "_", "1%"])},
                {"type": "regex", "dimension": listed, "pattern": pick(["^[a-n]", "b|0"])},
                {"type": "search", "dimension": listed, "query": {"type": "insensitive_contains", "value": pick("Az")}},
                {"type": "interval", "dimension": "__time", "intervals": self.intervals()},
                {"type": "expression", "expression": self.expressions.condition(2)},
                {"type": "expression", "expression": self.expressions.condition(0)},
                {"type": pick(["true", "true", "false"])},
            ]
        )

    def ends(self, pool, strict):
        ends = {}
        for end in self.pick([["lower"], ["upper"], ["lower", "upper"]]):
            ends |= {end: self.pick(pool)} | self.maybe(0.5, **{end + strict: True})
        return ends

    def intervals(self):
        made = []
        for day in self.chance.sample(self.sample.days, self.chance.randint(1, 2)):
            start = times.iso(day) + self.pick([-6, 0, 3]) * 3_600_000
            start, end = (moment(time).isoformat() for time in (start, start + self.pick([2, 9, 24]) * 3_600_000))
            made.append(self.pick([f"{start}/{end}", f"{start}/{end}", f"{start}/P1D", f"P2D/{end}"]))
        return made

    def granularity(self, simple):
        pick, origin = self.pick, self.maybe(0.4, origin="2024-06-05T00:10:00Z")
        period = pick(["PT15M", "PT1H", "PT6H", "P1D", "P1D", "P3D", "P1W", "P2W", "P1M", "P3M", "P1Y"])
        zoned = {"type": "period", "period": period, "timeZone": pick(ZONES)}
        # Elsewhere the origin's time of day is one that daylight saving skips or repeats.
        zoned |= {} if zoned["timeZone"] == "Europe/Oslo" else origin
        return pick([pick(simple), zoned, {"type": "duration", "duration": pick([5_400_000, "86400000"])} | origin])

    def granularities(self):
        spec = self.maybe(0.7, rollup=self.chance.random() < 0.6)
        if self.chance.random() < 0.1:
            return spec | {"type": "arbitrary", "intervals": self.intervals()}
        spec |= self.maybe(0.9, queryGranularity=self.granularity([*times.PERIODS, "none", "ALL", "all"]))
        spec |= self.maybe(0.6, segmentGranularity=self.granularity(["HOUR", "six_hour", "week", "month", "year"]))
        return spec | self.maybe(0.35, intervals=self.intervals())
