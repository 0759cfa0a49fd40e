"""Arrow schemas as Delta schemas, with column mapping."""

import json

import pyarrow as pa

VARIANT = pa.struct([pa.field("metadata", pa.binary(), False), pa.field("value", pa.binary(), False)])
TIMESTAMP = pa.timestamp("us", "UTC")
TIMESTAMP_NTZ = pa.timestamp("us")

_NAMES = {
    pa.bool_(): "boolean",
    pa.int8(): "byte",
    pa.int16(): "short",
    pa.int32(): "integer",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.large_string(): "string",
    pa.binary(): "binary",
    pa.date32(): "date",
    pa.null(): "void",
    TIMESTAMP: "timestamp",
    TIMESTAMP_NTZ: "timestamp_ntz",
    VARIANT: "variant",
}


def widened(name, before, after):
    """A field whose older files hold a narrower type."""
    changes = [{"fromType": _type_name(before), "toType": _type_name(after)}]
    return pa.field(name, after, metadata={"delta.typeChanges": json.dumps(changes)})


def _type_name(kind):
    return f"decimal({kind.precision},{kind.scale})" if pa.types.is_decimal(kind) else _NAMES[kind]


class Mapping:
    """Gives each field, known by its path of logical names, an id and a physical name."""

    def __init__(self, mode):
        self.mode = mode
        self.ids = {}
        self.highest_id = 0

    def id(self, path):
        if path not in self.ids:
            self.highest_id += 1
            self.ids[path] = self.highest_id
        return self.ids[path]

    def name(self, path):
        return f"col-{self.id(path)}" if self.mode else path[-1]

    def delta_schema(self, schema):
        return {"type": "struct", "fields": [self._delta_field(field, ()) for field in schema]}

    def _delta_field(self, field, parent):
        path = (*parent, field.name)
        metadata = {key.decode(): json.loads(value) for key, value in (field.metadata or {}).items()}
        if self.mode:
            metadata |= {"delta.columnMapping.id": self.id(path), "delta.columnMapping.physicalName": self.name(path)}
        kind = self._delta_type(field.type, path)
        return {"name": field.name, "type": kind, "nullable": field.nullable, "metadata": metadata}

    def _delta_type(self, kind, path):
        if pa.types.is_struct(kind) and kind != VARIANT:
            return {"type": "struct", "fields": [self._delta_field(field, path) for field in kind]}
        if pa.types.is_map(kind):
            key = self._delta_type(kind.key_type, (*path, "key"))
            value = self._delta_type(kind.item_type, (*path, "value"))
            return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
        if pa.types.is_list(kind):
            return {"type": "array", "elementType": self._delta_type(kind.value_type, path), "containsNull": True}
        return _type_name(kind)

    def physical(self, data):
        """The same rows under their physical names and field ids."""
        if not self.mode:
            return data
        fields = [self._physical_field(field, ()) for field in data.schema]
        columns = [column.combine_chunks().view(field.type) for column, field in zip(data.columns, fields, strict=True)]
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def _physical_field(self, field, parent):
        path = (*parent, field.name)
        kind = self._physical_type(field.type, path)
        return pa.field(self.name(path), kind, field.nullable, {"PARQUET:field_id": str(self.id(path))})

    def _physical_type(self, kind, path):
        if pa.types.is_struct(kind) and kind != VARIANT:
            return pa.struct([self._physical_field(field, path) for field in kind])
        if pa.types.is_map(kind):
            key = self._physical_type(kind.key_type, (*path, "key"))
            return pa.map_(key, self._physical_type(kind.item_type, (*path, "value")))
        if pa.types.is_list(kind):
            return pa.list_(self._physical_type(kind.value_type, path))
        return kind
