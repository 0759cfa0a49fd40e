"""The queries, and the tables that they read."""

import re
from pathlib import Path

# How many files each table has at scale 1.
FILES = {"lineitem": 24, "orders": 6, "partsupp": 4, "part": 1, "customer": 1, "supplier": 1, "nation": 1, "region": 1}

_SCRIPT = re.sub("--.*", "", Path(__file__).with_name("queries.sql").read_text())
QUERIES = dict(enumerate((text.strip() for text in _SCRIPT.split(";")[:-1]), start=1))


def tables_in(query: str) -> list[str]:
    return [name for name in FILES if re.search(rf"\b{name}\b", query)]


def catalog_in(folder: Path) -> Path:
    return folder / "catalog.json"
