"""Random expressions of a chosen type. None of them throws, or makes a negative zero."""

from druid.model import times
from druid.model.expressions import COMPARISONS, binary, call, column, literal, negation
from druid.random_rows import WORDS

ZONES = ["UTC", "Europe/Oslo", "America/New_York", "Asia/Kolkata", "-03:30"]
UNITS = ["MINUTE", "HOUR", "DAY", "DOW", "DOY", "WEEK", "MONTH", "QUARTER", "YEAR"]


class RandomExpressions:
    def __init__(self, chance):
        self.pick = chance.choice

    def _one_of(self, kind, depth, leaves, branches):
        if depth <= 0:
            return self.pick(leaves)
        inner = depth - 1
        choices = [
            lambda: call("if", self.condition(inner), kind(inner), kind(inner)),
            lambda: call("case_searched", self.condition(0), kind(inner), self.condition(0), kind(0)),
            lambda: call(self.pick(["nvl", "coalesce"]), kind(inner), kind(inner)),
        ]
        return self.pick(choices + branches)()

    def long(self, depth):
        pick, inner = self.pick, depth - 1
        leaves = [column("small"), column("serial"), column("flag"), literal(pick([-2, 0, 7]))]
        branches = [
            lambda: binary(self.long(inner), pick("+-*"), self.long(inner)),
            lambda: binary(self.long(inner), pick("/%"), literal(pick([-2, 3]))),
            lambda: binary(binary(column("big"), pick("+*"), self.long(inner)), "%", literal(1000)),
            lambda: call(pick(["greatest", "least"]), self.long(inner), self.long(inner)),
            lambda: call("abs", self.long(inner)),
            lambda: call("cast", pick([self.double(inner), column("digits")]), "LONG"),
            lambda: call("strlen", self.string(inner)),
            lambda: call("strpos", column("digits"), pick("2.")),
            lambda: call("array_length", column(pick(["tags", "codes"]))),
            lambda: call("timestamp_extract", column("__time"), pick(UNITS), pick(ZONES)),
            lambda: self.condition(inner),
        ]
        return self._one_of(self.long, depth, leaves, branches)

    def double(self, depth):
        pick, inner = self.pick, depth - 1
        leaves = [column("price"), column("ratio"), column("amount"), literal(pick([-1.5, 0.25]))]
        branches = [
            lambda: binary(self.double(inner), pick("+-"), pick([self.long, self.double])(inner)),
            lambda: binary(self.double(inner), pick("*/"), literal(pick([2, 0.5]))),
            lambda: binary(column("digits"), "+", self.double(inner)),
            lambda: call(pick(["abs", "floor", "round"]), self.double(inner)),
            lambda: call("cast", pick([self.long(inner), column("digits")]), "DOUBLE"),
        ]
        return self._one_of(self.double, depth, leaves, branches)

    def string(self, depth):
        pick, inner = self.pick, depth - 1
        leaves = [column("word"), column("shop"), column("digits"), literal(pick(WORDS))]
        branches = [
            lambda: binary(self.string(inner), "+", self.string(inner)),
            lambda: call("concat", self.string(inner), "-", pick([self.long, self.double])(inner)),
            lambda: call(pick(["lower", "upper", "trim"]), self.string(inner)),
            lambda: call("substring", column(pick(["shop", "digits"])), pick([0, 1, 3]), pick([-1, 2])),
            lambda: call("left", column("shop"), pick([1, 9])),
            lambda: call("replace", self.string(inner), pick("a2"), pick(["", "$1"])),
            lambda: call("regexp_extract", self.string(inner), pick(["[a-o]+", r"\d\d"])),
            lambda: call("cast", pick([self.long(inner), column("odd")]), "STRING"),
            lambda: call("json_value", column("place"), "$.city"),
            lambda: call("array_offset", column("tags"), pick([0, 1])),
            lambda: call("timestamp_format", column("__time"), pick(list(times.JODA)[:3:2]), pick(ZONES)),
        ]
        return self._one_of(self.string, depth, leaves, branches)

    def condition(self, depth):
        pick, inner = self.pick, depth - 1
        left, right = pick([(self.long, self.long), (self.long, self.double), (self.string, self.string)])
        choices = [
            lambda: binary(left(inner), pick(list(COMPARISONS)), right(inner)),
            lambda: binary(left(0), pick(list(COMPARISONS)), right(0)),
            lambda: call(pick(["isnull", "notnull"]), left(inner)),
            lambda: call(pick(["like", "regexp_like", "contains_string"]), self.string(inner), pick(["a%", "o", "4_"])),
        ]
        if depth > 0:
            choices += [
                lambda: binary(self.condition(inner), pick(["&&", "||"]), self.condition(inner)),
                lambda: binary(self.long(inner), pick(["&&", "||"]), self.long(inner)),
                lambda: negation(self.condition(inner)),
            ]
        return pick(choices)()

    def time(self):
        """For a transform named `__time`."""
        pick, time = self.pick, column("__time")
        shifted = binary(time, "+", binary(column("small"), "*", literal(21_600_000)))
        return pick([shifted, call("timestamp_floor", time, pick(["PT1H", "P1D", "P1M"]), None, pick(ZONES))])
