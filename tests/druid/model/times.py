"""Timestamp formats, granularities and intervals. A time is UTC epoch milliseconds."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from druid.model.values import NUMBER, millis, moment

JODA = {
    "yyyy-MM-dd HH:mm:ss": "%Y-%m-%d %H:%M:%S",
    "yyyy-MM-dd'T'HH:mm:ssZ": "%Y-%m-%dT%H:%M:%S%z",
    "yyyyMMddHH": "%Y%m%d%H",
    "M/d/yyyy h:mm a": "%m/%d/%Y %I:%M %p",
    "dd/MMM/yyyy:HH:mm:ss Z": "%d/%b/%Y:%H:%M:%S %z",
}
PERIODS = {
    "second": "PT1S",
    "minute": "PT1M",
    "five_minute": "PT5M",
    "ten_minute": "PT10M",
    "fifteen_minute": "PT15M",
    "thirty_minute": "PT30M",
    "hour": "PT1H",
    "six_hour": "PT6H",
    "eight_hour": "PT8H",
    "day": "P1D",
    "week": "P1W",
    "month": "P1M",
    "quarter": "P3M",
    "year": "P1Y",
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?")
_FIXED_UNITS = {"TS": 1000, "TM": 60_000, "TH": 3_600_000}


def _instant(parsed):
    return millis(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))


def iso(text):
    if not _ISO.fullmatch(text):
        raise ValueError(text)
    return _instant(datetime.fromisoformat(text))


def toward_zero(dividend, divisor):
    return abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)


def parse(value, form):
    """Raises ValueError for what is unparseable."""
    if isinstance(value, str):
        value = value.strip().strip('"')
    if form in JODA:
        return _instant(datetime.strptime(str(value), JODA[form]))
    form = form.lower()
    if form == "iso":
        if " " in value:
            raise ValueError(value)
        return iso(value)
    if form == "auto":
        return iso(value) if isinstance(value, str) and not value.isdigit() else int(value)
    if form == "ruby":
        if not NUMBER.fullmatch(str(value)):
            raise ValueError(value)
        return int(float(value) * 1000)
    if form == "posix":
        return int(value) * 1000
    return toward_zero(int(value), {"millis": 1, "micro": 1000, "nano": 1_000_000}[form])


def zone(name):
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)


def floor(time, granularity):
    if isinstance(granularity, str):
        name = granularity.lower()
        if name in ("none", "all"):
            return time if name == "none" else float("-inf")
        granularity = {"type": "period", "period": PERIODS[name]}
    origin = iso(granularity["origin"]) if "origin" in granularity else None
    if granularity["type"] == "duration":
        return time - (time - (origin or 0)) % int(granularity["duration"])
    return _floor_to_period(time, granularity["period"], origin, zone(granularity.get("timeZone", "+00:00")))


def _floor_to_period(time, period, origin, place):
    clock, count, unit = re.fullmatch(r"P(T?)(\d+)(\w)", period).groups()
    count, unit, local = int(count), clock + unit, moment(time, place)
    if count == 1 and origin is None:
        if clock:
            return time - (time + local.utcoffset() // timedelta(milliseconds=1)) % _FIXED_UNITS[unit]
        days_back = {"D": 0, "W": local.weekday(), "M": local.day - 1, "Y": local.timetuple().tm_yday - 1}[unit]
        return millis(datetime(local.year, local.month, local.day, tzinfo=place) - timedelta(days=days_back))

    start = datetime(1970, 1, 1, tzinfo=place) if origin is None else moment(origin, place)
    if clock:
        return time - (time - millis(start)) % (count * _FIXED_UNITS[unit])

    def boundary(step):
        if unit in "DW":
            return millis(start + timedelta(days=step * count * (7 if unit == "W" else 1)))
        years, month = divmod(start.month - 1 + step * count * (12 if unit == "Y" else 1), 12)
        return millis(start.replace(year=start.year + years, month=month + 1))

    step = int((local - start).days / ({"D": 1, "W": 7, "M": 30.44, "Y": 365.25}[unit] * count)) + 2
    while boundary(step) > time:
        step -= 1
    return boundary(step)


def interval(text):
    start, end = text.split("/")
    if start.startswith("P"):
        return iso(end) - int(start[1:-1]) * 86_400_000, iso(end)
    if end.startswith("P"):
        return iso(start), iso(start) + int(end[1:-1]) * 86_400_000
    return iso(start), iso(end)
