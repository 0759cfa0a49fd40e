//! Delta's types as ClickHouse's, and back.

use deltasplit_common::schema::{Field, Type};

use crate::sync::fitting::TargetColumn;
use crate::sync::layout::Layout;

const NAMES: [(&str, Type); 10] = [
    ("Bool", Type::Boolean),
    ("Int8", Type::Byte),
    ("Int16", Type::Short),
    ("Int32", Type::Integer),
    ("Int64", Type::Long),
    ("Float32", Type::Float),
    ("Float64", Type::Double),
    ("String", Type::String),
    ("Date32", Type::Date),
    ("DateTime64(6, 'UTC')", Type::Timestamp),
];

pub fn name_of(kind: &Type, nullable: bool) -> String {
    match kind {
        _ if nullable => format!("Nullable({})", name_of(kind, false)),
        Type::Decimal { precision, scale } => format!("Decimal({precision}, {scale})"),
        Type::TimestampNtz => name_of(&Type::Timestamp, false),
        _ => NAMES.iter().find(|(_, known)| known == kind).map_or("String", |(name, _)| name).to_owned(),
    }
}

/// A key is never null.
pub fn is_nullable(layout: &Layout, column: usize) -> bool {
    layout.fields.get(column).is_some_and(|field| field.nullable) && !layout.key.contains(&column)
}

pub fn column(name: String, declared: String) -> TargetColumn {
    fn within<'a>(text: &'a str, wrapper: &str) -> Option<&'a str> {
        text.strip_prefix(wrapper)?.strip_prefix('(')?.strip_suffix(')')
    }
    let stored = within(&declared, "LowCardinality").unwrap_or(&declared);
    let (plain, nullable) = within(stored, "Nullable").map_or((stored, false), |plain| (plain, true));
    let kind = match NAMES.into_iter().find(|(known, _)| *known == plain) {
        Some((_, kind)) => kind,
        None if plain.starts_with("DateTime64(6") => Type::Timestamp,
        None if plain.starts_with("Decimal(") => Type::from_name(&plain.to_lowercase()),
        None => Type::Unsupported(declared.clone()),
    };
    let also_holds: fn(&Type) -> bool = match kind {
        Type::String => |kind| *kind == Type::Binary || !kind.is_primitive(),
        Type::Timestamp => |kind| *kind == Type::TimestampNtz,
        _ => |_| false,
    };
    TargetColumn { field: Field { nullable, ..Field::new(name, kind) }, declared, also_holds }
}
