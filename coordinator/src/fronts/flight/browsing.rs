//! What database tools ask Flight SQL while they browse: the keys of a table, and the types that exist.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{CommandGetXdbcTypeInfo, Nullable, Searchable, XdbcDataType};

/// Delta tables have no keys. The columns are those of FlightSql.proto.
pub fn primary_keys() -> RecordBatch {
    let text = |name, nullable| Field::new(name, DataType::Utf8, nullable);
    let fields = table_columns("").chain([text("key_name", true), Field::new("key_sequence", DataType::Int32, false)]);
    RecordBatch::new_empty(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}

pub fn foreign_keys() -> RecordBatch {
    let rest = [
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ];
    let fields = table_columns("pk_").chain(table_columns("fk_")).chain(rest);
    RecordBatch::new_empty(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}

fn table_columns(prefix: &str) -> impl Iterator<Item = Field> {
    let columns = [("catalog", true), ("db_schema", true), ("table", false), ("column", false)];
    columns
        .into_iter()
        .map(move |(what, nullable)| Field::new(format!("{prefix}{what}_name"), DataType::Utf8, nullable))
}

/// Delta's primitive types, under Spark's names.
pub fn types(command: CommandGetXdbcTypeInfo) -> Result<RecordBatch, FlightError> {
    use XdbcDataType::*;
    let types = [
        ("BOOLEAN", XdbcBit, Some(1), None),
        ("TINYINT", XdbcTinyint, Some(3), None),
        ("SMALLINT", XdbcSmallint, Some(5), None),
        ("INT", XdbcInteger, Some(10), None),
        ("BIGINT", XdbcBigint, Some(19), None),
        ("FLOAT", XdbcReal, Some(7), None),
        ("DOUBLE", XdbcDouble, Some(15), None),
        ("DECIMAL", XdbcDecimal, Some(38), None),
        ("STRING", XdbcVarchar, None, Some("'")),
        ("BINARY", XdbcVarbinary, None, Some("X'")),
        ("DATE", XdbcDate, Some(10), Some("DATE '")),
        ("TIMESTAMP", XdbcTimestamp, Some(26), Some("TIMESTAMP '")),
        ("TIMESTAMP_NTZ", XdbcTimestamp, Some(26), Some("TIMESTAMP '")),
    ];
    let mut all = XdbcTypeInfoDataBuilder::new();
    for (name, data_type, column_size, prefix) in types {
        all.append(XdbcTypeInfo {
            type_name: name.to_owned(),
            data_type,
            column_size,
            literal_prefix: prefix.map(str::to_owned),
            literal_suffix: prefix.map(|_| "'".to_owned()),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: data_type == XdbcVarchar,
            searchable: if data_type == XdbcVarchar { Searchable::Full } else { Searchable::Basic },
            sql_data_type: data_type,
            ..XdbcTypeInfo::default()
        });
    }
    all.build()?.record_batch(command.data_type)
}
