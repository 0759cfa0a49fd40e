"""The Flight SQL commands that database tools send while they browse. Names and fields are from FlightSql.proto."""

import pyarrow as pa
import pytest
from pyarrow import flight

from interop.stock import connect, fetch_all, options

FOREIGN_KEYS = [
    *("pk_catalog_name", "pk_db_schema_name", "pk_table_name", "pk_column_name"),
    *("fk_catalog_name", "fk_db_schema_name", "fk_table_name", "fk_column_name"),
    *("key_sequence", "fk_key_name", "pk_key_name", "update_rule", "delete_rule"),
]
PRIMARY_KEYS = ["catalog_name", "db_schema_name", "table_name", "column_name", "key_name", "key_sequence"]
XDBC_BIGINT, XDBC_VARCHAR = -5, 12


def message(fields):
    """A Protobuf message of short texts, bytes and small numbers, by field number."""
    encoded = b""
    for number, value in fields.items():
        if isinstance(value, int):
            encoded += bytes([number << 3, value])
        else:
            data = value.encode() if isinstance(value, str) else value
            assert len(data) < 128
            encoded += bytes([number << 3 | 2, len(data)]) + data
    return encoded


def command(name, fields):
    packed = message({1: f"type.googleapis.com/arrow.flight.protocol.sql.{name}", 2: message(fields)})
    return flight.FlightDescriptor.for_command(packed)


def ask(lake, name, fields, **call):
    with connect(lake.coordinator) as client:
        return fetch_all(lake.coordinator, client.get_flight_info(command(name, fields), options(**call)))


@pytest.mark.parametrize(
    ("name", "fields", "columns"),
    [
        ("CommandGetPrimaryKeys", {3: "mixed"}, PRIMARY_KEYS),
        ("CommandGetPrimaryKeys", {2: "sales", 3: "many"}, PRIMARY_KEYS),
        ("CommandGetImportedKeys", {3: "mixed"}, FOREIGN_KEYS),
        ("CommandGetExportedKeys", {2: "sales", 3: "many"}, FOREIGN_KEYS),
        ("CommandGetCrossReference", {3: "mixed", 5: "sales", 6: "many"}, FOREIGN_KEYS),
    ],
)
def test_no_table_has_keys(lake, name, fields, columns):
    keys = ask(lake, name, fields)
    assert (keys.num_rows, keys.column_names) == (0, columns)
    assert keys.schema.field("key_sequence").type == pa.int32()


def test_the_types_are_listed_in_the_order_of_their_codes(lake):
    types = ask(lake, "CommandGetXdbcTypeInfo", {})
    assert (types.num_columns, types.column_names[:3]) == (19, ["type_name", "data_type", "column_size"])
    codes = types["data_type"].to_pylist()
    assert {XDBC_BIGINT, XDBC_VARCHAR} <= set(codes)
    assert codes == sorted(codes)


def test_one_type_can_be_asked_for(lake):
    assert set(ask(lake, "CommandGetXdbcTypeInfo", {1: XDBC_VARCHAR})["data_type"].to_pylist()) == {XDBC_VARCHAR}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("CommandStatementSubstraitPlan", {1: message({1: b"plan", 2: "0.1.0"})}),
        ("CommandStatementUpdate", {1: "DELETE FROM mixed"}),
    ],
)
def test_other_commands_of_the_protocol_are_unimplemented(lake, name, fields):
    with pytest.raises(pa.ArrowNotImplementedError):
        ask(lake, name, fields)


def test_the_token_is_needed(lake):
    with pytest.raises(flight.FlightUnauthenticatedError):
        ask(lake, "CommandGetXdbcTypeInfo", {}, token=None)
