"""Checkpoints of a hand-built table, in each layout that the protocol has."""

import json
import uuid

import pyarrow as pa
import pyarrow.parquet as pq

# Those that start with "v2" need the feature v2Checkpoint.
LAYOUTS = ["classic", "multi-part", "v2 parquet", "v2 json", "v2 parquet with sidecars", "v2 json with sidecars"]

_TEXT, _INT, _LONG = pa.string(), pa.int32(), pa.int64()
_TEXTS, _MAP = pa.list_(_TEXT), pa.map_(_TEXT, _TEXT)
_VECTOR = {"storageType": _TEXT, "pathOrInlineDv": _TEXT, "offset": _INT, "sizeInBytes": _INT, "cardinality": _LONG}
_FILE = {
    "path": _TEXT,
    "partitionValues": _MAP,
    "size": _LONG,
    "dataChange": pa.bool_(),
    "deletionVector": pa.struct(_VECTOR),
}
_FILE_ACTIONS = {
    "add": _FILE | {"modificationTime": _LONG, "stats": _TEXT},
    "remove": _FILE | {"deletionTimestamp": _LONG},
}
_V1_ACTIONS = _FILE_ACTIONS | {
    "protocol": {
        "minReaderVersion": _INT,
        "minWriterVersion": _INT,
        "readerFeatures": _TEXTS,
        "writerFeatures": _TEXTS,
    },
    "metaData": {
        "id": _TEXT,
        "format": pa.struct({"provider": _TEXT, "options": _MAP}),
        "schemaString": _TEXT,
        "partitionColumns": _TEXTS,
        "configuration": _MAP,
        "createdTime": _LONG,
    },
}
_V2_ACTIONS = _V1_ACTIONS | {
    "checkpointMetadata": {"version": _LONG},
    "sidecar": {"path": _TEXT, "sizeInBytes": _LONG, "modificationTime": _LONG},
}


def write_checkpoint(table, layout):
    """Of the latest version, whose commits must all be there. Row groups have five actions."""
    files, others = _replay(table)
    stem, thirds = f"{table.version:020}.checkpoint", [files[start::3] for start in range(3)]
    if layout == "classic":
        _write(table.log / f"{stem}.parquet", files + others, _V1_ACTIONS)
        return
    if layout == "multi-part":
        for number, actions in enumerate([*thirds, others], 1):
            _write(table.log / f"{stem}.{number:010}.{4:010}.parquet", actions, _V1_ACTIONS)
        return
    if layout.endswith("sidecars"):
        files = [_sidecar(table, number, actions) for number, actions in enumerate(thirds)]
    actions = [{"checkpointMetadata": {"version": table.version}}, *others, *files]
    stem += f".{uuid.UUID(int=table.version, version=4)}"
    if "json" in layout:
        (table.log / f"{stem}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))
    else:
        _write(table.log / f"{stem}.parquet", actions, _V2_ACTIONS)


def _replay(table):
    """The last action on each file, tombstones included, and the last protocol and metadata."""
    files, others = {}, {}
    for version in range(table.version + 1):
        for action in map(json.loads, table.commit_path(version).read_text().splitlines()):
            [(kind, fields)] = action.items()
            if kind in _FILE_ACTIONS:
                files[fields["path"], repr(fields.get("deletionVector"))] = {kind: fields | {"dataChange": False}}
            elif kind in _V1_ACTIONS:
                others[kind] = action
    return list(files.values()), list(others.values())


def _sidecar(table, number, actions):
    path = table.log / "_sidecars" / f"{table.version}-{number}.parquet"
    path.parent.mkdir(exist_ok=True)
    _write(path, actions, _FILE_ACTIONS)
    return {"sidecar": {"path": path.name, "sizeInBytes": path.stat().st_size, "modificationTime": 0}}


def _write(path, actions, kinds):
    schema = pa.schema({kind: pa.struct(fields) for kind, fields in kinds.items()})
    pq.write_table(pa.Table.from_pylist(actions, schema), path, row_group_size=5, store_schema=False)
