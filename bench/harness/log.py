"""The log of a Delta table with one commit and no partitions."""

import json
import uuid

FIRST_COMMIT = f"_delta_log/{0:020}.json"


def first_commit(types: dict[str, str], sizes: dict[str, int]) -> bytes:
    """Takes Delta's types by column, and the data files' sizes by path."""
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in types.items()]
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": [],
        "configuration": {},
    }
    actions: list[object] = [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, {"metaData": metadata}]
    for path, size in sizes.items():
        add = {"path": path, "size": size, "partitionValues": {}, "modificationTime": 0, "dataChange": True}
        actions.append({"add": add})
    return "".join(json.dumps(action) + "\n" for action in actions).encode()
