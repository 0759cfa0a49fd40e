"""Keys that both a table's rows and a workload's filter can name, with no large import."""

import hashlib
import uuid


def stable_uuid(seed: str) -> uuid.UUID:
    return uuid.UUID(bytes=hashlib.sha256(seed.encode()).digest()[:16], version=4)


def uuid_of(row: int) -> str:
    return str(stable_uuid(f"row {row}"))
