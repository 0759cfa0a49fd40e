//! The columns of a Parquet file that no table describes, with the types that Spark gives them.

use arrow::datatypes::{DataType, Field as ArrowField};
use deltasplit_common::schema::{Field, Type};
use deltasplit_common::{FailureKind, Result};
use deltasplit_storage::Object;
use object_store::ObjectStoreExt;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as Physical;

use crate::decode::footer;

pub async fn fields_of(file: &Object, size_bytes: u64) -> Result<Vec<Field>> {
    let read = async |range| {
        file.store.get_range(&file.path, range).await.map_err(|error| file.failure(error, FailureKind::Table))
    };
    let tail = read(size_bytes.checked_sub(footer::TAIL_BYTES).ok_or_else(footer::not_parquet)?..size_bytes).await?;
    let metadata = footer::decode(&read(footer::locate(&tail, size_bytes)?).await?, false)?;
    let stored = metadata.file_metadata().schema_descr();
    let mut leaves = stored.columns().iter().map(|leaf| leaf.physical_type());
    Ok(parquet_to_arrow_schema(stored, None)?
        .fields()
        .iter()
        .map(|field| Field::new(field.name(), type_of(field, &mut leaves)))
        .collect())
}

/// `leaves` gives how each primitive column is stored, in order.
fn type_of(field: &ArrowField, leaves: &mut dyn Iterator<Item = Physical>) -> Type {
    let stored = if field.data_type().is_nested() { None } else { leaves.next() };
    match field.data_type() {
        DataType::Struct(fields) => {
            Type::Struct(fields.iter().map(|field| Field::new(field.name(), type_of(field, leaves))).collect())
        }
        DataType::List(element) => Type::Array(Box::new(type_of(element, leaves))),
        DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
            Type::Map(Box::new(type_of(&pair[0], leaves)), Box::new(type_of(&pair[1], leaves)))
        }
        DataType::UInt8 => Type::Short,
        DataType::UInt16 => Type::Integer,
        DataType::UInt32 => Type::Long,
        DataType::UInt64 => Type::Decimal { precision: 20, scale: 0 },
        DataType::Utf8 => Type::String,
        DataType::Binary | DataType::FixedSizeBinary(_) => Type::Binary,
        DataType::Timestamp(_, None) if stored != Some(Physical::INT96) => Type::TimestampNtz,
        DataType::Timestamp(..) => Type::Timestamp,
        _ => Type::of_arrow(field),
    }
}
