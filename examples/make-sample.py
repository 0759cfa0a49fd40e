#!/usr/bin/env python3
"""Writes examples/orders, a small Delta table of invented orders.

    pip install -r tests/requirements.txt
    examples/make-sample.py [FOLDER]

The same version of pyarrow always gives the same bytes. The log is written by hand, because a Delta
library would put random names and the current time into it.
"""

import argparse
import base64
import json
import random
import shutil
import string
import struct
import uuid
import zlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

Json = dict[str, Any]

CITIES = {
    "DE": ["Berlin", "Köln", "München"],
    "JP": ["Kyoto", "Osaka", "Sapporo"],
    "NO": ["Bergen", "Oslo", "Tromsø"],
    "US": ["Austin", "Boston", "Seattle"],
}
NAMES = ["Aiko", "Astrid", "Emil", "Hana", "Ingrid", "Jonas", "Maya", "Noah", "Omar", "Sofia"]
STATUSES = {"delivered": 6, "shipped": 3, "placed": 2, "cancelled": 1}
FIRST_DAY = datetime(2025, 3, 1, tzinfo=UTC)
DAYS = 3
ORDERS_PER_DAY = 40
TABLE_ID = uuid.uuid5(uuid.NAMESPACE_URL, "deltasplit/examples/orders")

# `country` is the partition column, so the files do not hold it.
FILE_SCHEMA = pa.schema(
    {
        "order_id": pa.int64(),
        "ordered_at": pa.timestamp("us", "UTC"),
        "status": pa.string(),
        "amount": pa.decimal128(10, 2),
        "customer": pa.struct({"name": pa.string(), "city": pa.string()}),
    }
)


def delta_struct(**fields: str | Json) -> Json:
    described = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in fields.items()]
    return {"type": "struct", "fields": described}


def millis(moment: datetime) -> int:
    return int(moment.timestamp()) * 1000


def creation() -> list[Json]:
    schema = delta_struct(
        order_id="long",
        ordered_at="timestamp",
        country="string",
        status="string",
        amount="decimal(10,2)",
        customer=delta_struct(name="string", city="string"),
    )
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": ["deletionVectors"],
        "writerFeatures": ["deletionVectors", "inCommitTimestamp"],
    }
    metadata = {
        "id": str(TABLE_ID),
        "name": "orders",
        "description": "Invented orders, to try deltasplit on",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(schema),
        "partitionColumns": ["country"],
        # Git keeps no file times, so time travel needs them inside the commits.
        "configuration": {"delta.enableDeletionVectors": "true", "delta.enableInCommitTimestamps": "true"},
        "createdTime": millis(FIRST_DAY),
    }
    return [{"protocol": protocol}, {"metaData": metadata}]


def orders_of(day: int) -> list[Json]:
    chance = random.Random(day)
    orders = []
    for number, second in enumerate(sorted(chance.sample(range(86_400), ORDERS_PER_DAY))):
        country = chance.choice(list(CITIES))
        orders.append(
            {
                "order_id": 1001 + day * ORDERS_PER_DAY + number,
                "ordered_at": FIRST_DAY + timedelta(days=day, seconds=second),
                "country": country,
                "status": chance.choices(list(STATUSES), list(STATUSES.values()))[0],
                "amount": Decimal(chance.randrange(500, 18_000)).scaleb(-2),
                "customer": {"name": chance.choice(NAMES), "city": chance.choice(CITIES[country])},
            }
        )
    return orders


def statistics(orders: list[Json]) -> str:
    columns = {
        "order_id": [order["order_id"] for order in orders],
        "ordered_at": [f"{order['ordered_at']:%Y-%m-%dT%H:%M:%S}.000Z" for order in orders],
        "status": [order["status"] for order in orders],
        "amount": [float(order["amount"]) for order in orders],
    }
    return json.dumps(
        {
            "numRecords": len(orders),
            "minValues": {name: min(values) for name, values in columns.items()},
            "maxValues": {name: max(values) for name, values in columns.items()},
            "nullCount": dict.fromkeys(columns, 0),
        }
    )


def write_file(root: Path, country: str, orders: list[Json], moment: datetime) -> Json:
    name = f"country={country}/part-{orders[0]['ordered_at']:%Y-%m-%d}.parquet"
    path = root / name
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(orders, FILE_SCHEMA), path, store_schema=False)
    return {
        "path": name,
        "partitionValues": {"country": country},
        "size": path.stat().st_size,
        "modificationTime": millis(moment),
        "dataChange": True,
        "stats": statistics(orders),
    }


def z85(data: bytes) -> str:
    base85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
    alphabet = string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"
    return base64.b85encode(data).decode().translate(str.maketrans(base85, alphabet))


def delete_rows(root: Path, add: Json, positions: list[int], moment: datetime) -> list[Json]:
    """Writes a deletion vector, and returns the actions that attach it to the file."""
    bitmap = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
    name = uuid.uuid5(TABLE_ID, add["path"])
    framed = b"\x01" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (root / f"deletion_vector_{name}.bin").write_bytes(framed)
    vector = {
        "storageType": "u",
        "pathOrInlineDv": z85(name.bytes),
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": len(positions),
    }
    loose = json.dumps(json.loads(add["stats"]) | {"tightBounds": False})
    remove = {key: add[key] for key in ("path", "partitionValues", "size", "dataChange")}
    remove |= {"deletionTimestamp": millis(moment), "extendedFileMetadata": True}
    return [{"remove": remove}, {"add": add | {"deletionVector": vector, "stats": loose}}]


def commit(root: Path, version: int, moment: datetime, actions: list[Json], **info: Any) -> None:
    times = {"inCommitTimestamp": millis(moment), "timestamp": millis(moment), "engineInfo": "make-sample.py"}
    lines = [json.dumps(action, separators=(",", ":")) + "\n" for action in [{"commitInfo": times | info}, *actions]]
    (root / "_delta_log" / f"{version:020}.json").write_text("".join(lines))


def make_table(root: Path) -> None:
    (root / "_delta_log").mkdir(parents=True)
    commit(root, 0, FIRST_DAY, creation(), operation="CREATE TABLE", operationParameters={"partitionBy": '["country"]'})

    files: dict[tuple[str, int], tuple[Json, list[Json]]] = {}
    for day in range(DAYS):
        moment = FIRST_DAY + timedelta(days=day + 1, hours=2)
        adds = []
        for country in CITIES:
            orders = [order for order in orders_of(day) if order["country"] == country]
            adds.append(write_file(root, country, orders, moment))
            files[country, day] = adds[-1], orders
        commit(
            root,
            day + 1,
            moment,
            [{"add": add} for add in adds],
            operation="WRITE",
            operationParameters={"mode": "Append"},
            operationMetrics={
                "numFiles": str(len(adds)),
                "numOutputRows": str(ORDERS_PER_DAY),
                "numOutputBytes": str(sum(add["size"] for add in adds)),
            },
            userMetadata=f"nightly load of {FIRST_DAY + timedelta(days=day):%Y-%m-%d}",
        )

    add, orders = files["NO", 0]
    withdrawn = {position: orders[position]["order_id"] for position in (1, 2)}
    moment = FIRST_DAY + timedelta(days=DAYS, hours=9)
    commit(
        root,
        DAYS + 1,
        moment,
        delete_rows(root, add, list(withdrawn), moment),
        operation="DELETE",
        operationParameters={"predicate": json.dumps([f"order_id IN {tuple(withdrawn.values())}"])},
        operationMetrics={"numDeletedRows": str(len(withdrawn)), "numDeletionVectorsAdded": "1"},
        userMetadata="orders entered by mistake",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the sample table.")
    parser.add_argument("folder", nargs="?", type=Path, help="a folder to create (default: replace examples/orders)")
    root = parser.parse_args().folder
    if root is None:
        root = Path(__file__).parent / "orders"
        shutil.rmtree(root, ignore_errors=True)
    elif root.exists():
        parser.error(f"{root} already exists")
    make_table(root)


if __name__ == "__main__":
    main()
