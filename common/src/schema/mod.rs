//! Delta's schemas: their JSON form, finding columns in them, and the Arrow types that we emit.

pub mod chars;
pub mod views;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{self as arrow_types, DataType, TimeUnit};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use crate::terms::DESCRIBE;
use crate::{Error, Result, names};

/// How many leaf columns our Delta output has statistics for. This is Delta's default.
pub const INDEXED_COLUMNS: usize = 32;

/// The Arrow metadata key that marks variants and JSON strings, so that text formats can write them as JSON.
const TYPE_KEY: &str = "delta.type";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
    #[serde(default)]
    pub nullable: bool,
    #[serde(default, deserialize_with = "null_as_default")]
    pub metadata: Map<String, Json>,
}

fn null_as_default<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Map<String, Json>, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Json", into = "Json")]
pub enum Type {
    Boolean,
    Byte,
    Short,
    Integer,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    Void,
    Variant,
    Struct(Vec<Field>),
    Array(Box<Type>),
    Map(Box<Type>, Box<Type>),
    /// A type that we cannot read. It is kept by name, so that the table's other columns stay readable.
    Unsupported(String),
}

const NAMED_TYPES: [(&str, Type); 14] = [
    ("boolean", Type::Boolean),
    ("byte", Type::Byte),
    ("short", Type::Short),
    ("integer", Type::Integer),
    ("long", Type::Long),
    ("float", Type::Float),
    ("double", Type::Double),
    ("string", Type::String),
    ("binary", Type::Binary),
    ("date", Type::Date),
    ("timestamp", Type::Timestamp),
    ("timestamp_ntz", Type::TimestampNtz),
    ("void", Type::Void),
    ("variant", Type::Variant),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnMapping {
    None,
    Name,
    Id,
}

impl ColumnMapping {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Name => "name",
            Self::Id => "id",
        }
    }
}

impl Field {
    pub fn new(name: impl Into<String>, kind: Type) -> Self {
        Self { name: name.into(), kind, nullable: true, metadata: Map::new() }
    }

    /// The name in data files, statistics and partition values.
    pub fn physical_name(&self, mapping: ColumnMapping) -> &str {
        let mapped = self.metadata.get("delta.columnMapping.physicalName").and_then(Json::as_str);
        mapped.filter(|_| mapping != ColumnMapping::None).unwrap_or(&self.name)
    }

    pub fn mapping_id(&self) -> Option<i64> {
        self.metadata.get("delta.columnMapping.id").and_then(Json::as_i64)
    }
}

impl Type {
    pub fn from_name(name: &str) -> Self {
        let decimal = || {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            ((1..=38).contains(&precision) && scale <= precision).then_some(Self::Decimal { precision, scale })
        };
        let named = NAMED_TYPES.into_iter().find(|(known, _)| *known == name).map(|(_, kind)| kind);
        named.or_else(decimal).unwrap_or_else(|| match name {
            "decimal" => Self::Decimal { precision: 10, scale: 0 },
            _ => Self::Unsupported(name.to_owned()),
        })
    }

    /// The Delta type that we emit as this Arrow field: the inverse of `arrow_field`.
    pub fn of_arrow(field: &arrow_types::Field) -> Self {
        match field.data_type() {
            _ if is_variant(field) => Self::Variant,
            DataType::Decimal128(precision, scale) => Self::Decimal { precision: *precision, scale: *scale as u8 },
            DataType::Struct(fields) => {
                Self::Struct(fields.iter().map(|field| Field::new(field.name(), Self::of_arrow(field))).collect())
            }
            DataType::List(element) => Self::Array(Box::new(Self::of_arrow(element))),
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                Self::Map(Box::new(Self::of_arrow(&pair[0])), Box::new(Self::of_arrow(&pair[1])))
            }
            other => (NAMED_TYPES.into_iter().map(|(_, kind)| kind).find(|kind| kind.arrow_type() == *other))
                .unwrap_or_else(|| Self::Unsupported(other.to_string())),
        }
    }

    /// Whether this type, or any within it, passes `test`.
    pub fn holds(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Struct(fields) => fields.iter().any(|field| field.kind.holds(test)),
                Self::Array(element) => element.holds(test),
                Self::Map(key, value) => key.holds(test) || value.holds(test),
                _ => false,
            }
    }

    pub fn is_primitive(&self) -> bool {
        !matches!(self, Self::Struct(_) | Self::Array(_) | Self::Map(..) | Self::Variant | Self::Unsupported(_))
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// The digits after the point, for the types that hold exact numbers.
    pub fn exact_scale(&self) -> Option<u8> {
        match self {
            Self::Byte | Self::Short | Self::Integer | Self::Long => Some(0),
            Self::Decimal { scale, .. } => Some(*scale),
            _ => None,
        }
    }

    /// The name of the first type within this one that we cannot read.
    pub fn unsupported(&self) -> Option<&str> {
        match self {
            Self::Unsupported(name) => Some(name),
            Self::Struct(fields) => fields.iter().find_map(|field| field.kind.unsupported()),
            Self::Array(element) => element.unsupported(),
            Self::Map(key, value) => key.unsupported().or(value.unsupported()),
            _ => None,
        }
    }

    /// The Arrow field for this type. Everything but map keys is nullable, because older files may lack any field.
    pub fn arrow_field(&self, name: &str) -> arrow_types::Field {
        let field = arrow_types::Field::new(name, self.arrow_type(), true);
        match self {
            Self::Variant => field.with_metadata(HashMap::from([(TYPE_KEY.to_owned(), "variant".to_owned())])),
            _ => field,
        }
    }

    pub fn arrow_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Integer => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::String => DataType::Utf8View,
            Self::Binary => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Void | Self::Unsupported(_) => DataType::Null,
            Self::Variant => {
                DataType::Struct(["metadata", "value"].iter().map(|name| Self::Binary.arrow_field(name)).collect())
            }
            Self::Struct(fields) => {
                DataType::Struct(fields.iter().map(|field| field.kind.arrow_field(&field.name)).collect())
            }
            Self::Array(element) => DataType::List(Arc::new(element.arrow_field("element"))),
            Self::Map(key, value) => {
                let entry = vec![key.arrow_field("key").with_nullable(false), value.arrow_field("value")];
                DataType::Map(Arc::new(arrow_types::Field::new_struct("key_value", entry, false)), false)
            }
        }
    }
}

pub fn is_variant(field: &arrow_types::Field) -> bool {
    field.metadata().get(TYPE_KEY).is_some_and(|kind| kind == "variant")
}

/// A string column whose values are JSON, which NDJSON writes as it is.
pub fn json_field(name: &str) -> arrow_types::Field {
    Type::String.arrow_field(name).with_metadata(HashMap::from([(TYPE_KEY.to_owned(), "json".to_owned())]))
}

pub fn is_json(field: &arrow_types::Field) -> bool {
    field.metadata().get(TYPE_KEY).is_some_and(|kind| kind == "json")
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| format!("{}: {}", field.name, field.kind)).collect();
                write!(f, "struct<{}>", fields.join(", "))
            }
            Self::Array(element) => write!(f, "array<{element}>"),
            Self::Map(key, value) => write!(f, "map<{key}, {value}>"),
            Self::Unsupported(name) => f.write_str(name),
            named => f.write_str(NAMED_TYPES.iter().find(|(_, kind)| kind == named).map_or("", |(name, _)| name)),
        }
    }
}

impl TryFrom<Json> for Type {
    type Error = serde_json::Error;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        let mut object: Map<String, Json> = match json {
            Json::String(name) => return Ok(Self::from_name(&name)),
            other => serde_json::from_value(other)?,
        };
        let mut take = |key: &str| object.remove(key).unwrap_or_default();
        Ok(match serde_json::from_value::<String>(take("type"))?.as_str() {
            "struct" => Self::Struct(serde_json::from_value(take("fields"))?),
            "array" => Self::Array(Box::new(take("elementType").try_into()?)),
            "map" => Self::Map(Box::new(take("keyType").try_into()?), Box::new(take("valueType").try_into()?)),
            // A user-defined type, such as Spark ML's vector, is stored as its `sqlType`.
            "udt" => take("sqlType").try_into().unwrap_or_else(|_| Self::Unsupported("udt".to_owned())),
            other => Self::Unsupported(other.to_owned()),
        })
    }
}

impl From<Type> for Json {
    fn from(kind: Type) -> Self {
        match kind {
            Type::Struct(fields) => json!({"type": "struct", "fields": fields}),
            Type::Array(element) => json!({"type": "array", "elementType": element, "containsNull": true}),
            Type::Map(key, value) => {
                json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true})
            }
            named => Json::String(named.to_string()),
        }
    }
}

/// A column, or a field reached from one through structs, spelled as the schema spells it.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub names: Vec<String>,
    /// The position at each level of the schema that the column was found in.
    pub indexes: Vec<usize>,
    pub kind: Type,
    /// For a CHAR: the length that its values are padded to.
    pub char_length: Option<u32>,
}

impl Column {
    /// The column's name in the output, with dots between the levels.
    pub fn label(&self) -> String {
        self.names.join(".")
    }

    /// The length that a CHAR is padded to when it is compared with `other`. Two CHARs use the longer length.
    pub fn padding_beside(&self, other: &Self) -> Option<u32> {
        self.char_length.map(|length| length.max(other.char_length.unwrap_or(0)))
    }
}

impl fmt::Display for Column {
    /// Writes the column's name as SQL, with backticks where they are needed.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |name: &String| {
            let plain = !name.starts_with(char::is_numeric) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            if plain { name.clone() } else { format!("`{}`", name.replace('`', "``")) }
        };
        f.write_str(&self.names.iter().map(quote).collect::<Vec<_>>().join("."))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema {
    pub fields: Vec<Field>,
}

impl Schema {
    pub fn parse(json: &str) -> Result<Self> {
        match serde_json::from_str(json) {
            Ok(Type::Struct(fields)) => Ok(Self { fields }),
            Ok(other) => Err(Error::table(format_args!("the schema is a {other}, not a struct"))),
            Err(error) => Err(Error::table(format_args!("the schema cannot be read: {error}"))),
        }
    }

    pub fn to_json(&self) -> Json {
        Type::Struct(self.fields.clone()).into()
    }

    pub fn of_arrow(schema: &arrow_types::Schema) -> Self {
        Self { fields: schema.fields().iter().map(|field| Field::new(field.name(), Type::of_arrow(field))).collect() }
    }

    pub fn to_arrow(&self) -> arrow_types::SchemaRef {
        let fields: Vec<_> = self.fields.iter().map(|field| field.kind.arrow_field(&field.name)).collect();
        Arc::new(arrow_types::Schema::new(fields))
    }

    pub fn column_at(&self, index: usize) -> Column {
        let field = &self.fields[index];
        let names = vec![field.name.clone()];
        let char_length = self.char_length(index, &names).filter(|_| field.kind == Type::String);
        Column { char_length, names, indexes: vec![index], kind: field.kind.clone() }
    }

    fn char_length(&self, field: usize, path: &[String]) -> Option<u32> {
        let lengths = self.fields[field].text_lengths();
        lengths.iter().find(|text| text.is_padded && text.path == path).map(|text| text.length)
    }

    /// Returns a faster form of `column` for many lookups, which finds exact top-level names in a hash map.
    pub fn finder(&self) -> impl Fn(&[String]) -> Result<Column> {
        let exact: HashMap<_, _> =
            self.fields.iter().enumerate().rev().map(|(index, field)| (&field.name, index)).collect();
        move |path| match path {
            [name] if let Some(index) = exact.get(name) => Ok(self.column_at(*index)),
            _ => self.column(path),
        }
    }

    /// Finds a column by its names, in any case.
    pub fn column(&self, path: &[impl AsRef<str>]) -> Result<Column> {
        let mut found = Column { names: Vec::new(), indexes: Vec::new(), kind: Type::Void, char_length: None };
        let mut kind: Option<&Type> = None;
        for name in path.iter().map(AsRef::as_ref) {
            let fields = match kind {
                None => &self.fields,
                Some(Type::Struct(fields)) => fields,
                Some(other) => {
                    return Err(Error::request(format_args!(
                        "{found} has no field \"{}\": its type is {other}, and only structs have fields",
                        names::excerpt(name)
                    )));
                }
            };
            let index = names::position(name, fields.iter().map(|field| field.name.as_str()))
                .ok_or_else(|| unknown_column(&found.names, name, fields))?;
            found.names.push(fields[index].name.clone());
            found.indexes.push(index);
            kind = Some(&fields[index].kind);
        }
        found.kind = kind.ok_or_else(|| Error::request("a column name is empty"))?.clone();
        found.char_length = self.char_length(found.indexes[0], &found.names).filter(|_| found.kind == Type::String);
        Ok(found)
    }

    /// The fields that lead to a column of this schema, outermost first.
    pub fn fields_to<'a>(&'a self, column: &'a Column) -> impl Iterator<Item = &'a Field> {
        column.indexes.iter().scan(self.fields.as_slice(), |fields, index| {
            let field = fields.get(*index)?;
            *fields = if let Type::Struct(children) = &field.kind { children } else { &[] };
            Some(field)
        })
    }

    /// Keeps the given columns whole, and the structs that lead to them.
    pub fn pruned_to<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> Self {
        let paths: Vec<_> = columns.into_iter().map(|column| column.indexes.as_slice()).collect();
        Self { fields: prune(&self.fields, paths) }
    }
}

fn prune(fields: &[Field], mut paths: Vec<&[usize]>) -> Vec<Field> {
    paths.sort_unstable();
    let mut kept = Vec::new();
    for group in paths.chunk_by(|a, b| a[0] == b[0]) {
        let mut field = fields[group[0][0]].clone();
        // A shorter path sorts first, so the first one says whether the field is wanted whole.
        if let (Type::Struct(children), 2..) = (&field.kind, group[0].len()) {
            field.kind = Type::Struct(prune(children, group.iter().map(|path| &path[1..]).collect()));
        }
        kept.push(field);
    }
    kept
}

fn unknown_column(parents: &[String], name: &str, fields: &[Field]) -> Error {
    let prefix: String = parents.iter().map(|parent| format!("{parent}.")).collect();
    let known = || fields.iter().map(|field| field.name.as_str());
    let remedy = match names::nearest(name, known()) {
        Some(near) => format!("did you mean \"{prefix}{near}\"?"),
        None if fields.len() <= 12 => format!("there are: {}", known().collect::<Vec<_>>().join(", ")),
        None => format!("{DESCRIBE} lists the columns"),
    };
    Error::request(format_args!("unknown column \"{prefix}{}\"; {remedy}", names::excerpt(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema() -> Schema {
        let inner = vec![Field::new("x", Type::Long), Field::new("Y", Type::Array(Box::new(Type::Date)))];
        Schema {
            fields: vec![Field::new("price", Type::from_name("decimal(9, 2)")), Field::new("s", Type::Struct(inner))],
        }
    }

    #[test]
    fn json_round_trips() {
        assert_eq!(Schema::parse(&schema().to_json().to_string()).unwrap(), schema());
    }

    #[test]
    fn a_struct_wanted_whole_stays_whole() {
        let schema = schema();
        let (part, whole) = (schema.column(&["S", "y"]).unwrap(), schema.column(&["s"]).unwrap());
        assert_eq!(schema.pruned_to([&part]).fields[0].kind.to_string(), "struct<Y: array<date>>");
        assert_eq!(schema.pruned_to([&part, &whole]).fields, schema.fields[1..]);
    }

    #[test]
    fn a_slip_gets_a_suggestion() {
        assert!(schema().column(&["pirce"]).unwrap_err().to_string().contains("did you mean \"price\""));
    }
}
