"""Each spec in examples/specs runs as it is, and agrees with a plain scan of the same table."""

from collections import defaultdict
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from support.cli import ROOT, run, scan


@pytest.fixture(scope="module")
def orders():
    return scan(ROOT / "examples/orders").to_pylist()


def example(name, engine):
    result = run("run", f"examples/specs/{name}.json", "--format", "arrow", "--quiet", *engine, cwd=ROOT)
    assert result.stderr == ""
    return result.arrow().to_pylist()


def grouped(rows, key):
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["ordered_at"]):
        groups[key(row)].append(row)
    return groups


def midnight(moment, zone):
    return moment.astimezone(zone).replace(hour=0, minute=0, second=0).astimezone(UTC)


def test_every_example_has_a_test():
    names = [path.stem.replace("-", "_") for path in (ROOT / "examples/specs").iterdir()]
    assert sorted(f"test_{name}" for name in names) == ["test_daily_revenue", "test_flat_orders", "test_oslo_days"]


def test_daily_revenue(orders, engine):
    groups = grouped(orders, lambda row: (midnight(row["ordered_at"], UTC), row["country"]))
    found = example("daily-revenue", engine)
    assert sorted((row["__time"], row["country"]) for row in found) == sorted(groups)
    for row in found:
        amounts = [float(order["amount"]) for order in groups[row["__time"], row["country"]]]
        assert (row["orders"], row["revenue"], row["largest"]) == pytest.approx(
            (len(amounts), sum(amounts), max(amounts))
        )


def test_flat_orders(orders, engine):
    expected = [
        {
            "__time": order["ordered_at"],
            "order_id": order["order_id"],
            "place": f"{order['customer']['city']}, {order['country']}",
            "size": "large" if order["amount"] >= 100 else "small",
            "amount": float(order["amount"]),
        }
        for order in orders
        if order["status"] != "cancelled"
    ]
    by_id = lambda row: row["order_id"]  # noqa: E731
    assert sorted(example("flat-orders", engine), key=by_id) == sorted(expected, key=by_id)


def test_oslo_days(orders, engine):
    oslo = ZoneInfo("Europe/Oslo")
    wanted = [o for o in orders if o["country"] == "NO" and o["ordered_at"] < datetime(2025, 3, 3, tzinfo=oslo)]
    groups = grouped(wanted, lambda row: (midnight(row["ordered_at"], oslo), row["customer"]["city"]))
    expected = [
        (*key, len(rows), sum(row["status"] == "delivered" for row in rows), rows[-1]["order_id"])
        for key, rows in groups.items()
    ]
    assert sorted(tuple(row.values()) for row in example("oslo-days", engine)) == sorted(expected)
