//! A `metaData` action, and whether rows written under one can be read under the next.

use deltasplit_common::digest::Digest;
use deltasplit_common::schema::{ColumnMapping, Field, Schema, Type};
use deltasplit_common::{Error, Result, names};
use serde_json::Value as Json;

use super::properties::{CHANGE_DATA_FEED, Properties};

pub struct Definition {
    pub id: String,
    pub has_feed: bool,
    /// The physical names of the partition columns.
    pub partition_keys: Vec<String>,
    pub schema: Schema,
    /// The positions of the partition columns in `schema`.
    pub partition_fields: Vec<usize>,
    mapping: ColumnMapping,
}

impl Definition {
    pub(super) fn parse(metadata: &Json) -> Result<Self> {
        let properties = Properties::of(metadata);
        // Some writers create a table without a schema, and give it one in the next commit.
        let text = metadata["schemaString"].as_str().filter(|text| !text.is_empty());
        let schema = text.map(Schema::parse).transpose()?.unwrap_or_default();
        let mapping = properties.column_mapping().unwrap_or(ColumnMapping::None);
        let position = |name: &Json| {
            let name = name.as_str().unwrap_or_default();
            names::position(name, schema.fields.iter().map(|field| field.name.as_str())).ok_or_else(|| {
                Error::table(format_args!("it is partitioned by \"{name}\", which is not in its schema"))
            })
        };
        let partition_columns = metadata["partitionColumns"].as_array().filter(|_| !schema.fields.is_empty());
        let partition_fields: Vec<_> = partition_columns.into_iter().flatten().map(position).collect::<Result<_>>()?;
        Ok(Self {
            id: metadata["id"].as_str().unwrap_or_default().to_owned(),
            has_feed: properties.is_enabled(CHANGE_DATA_FEED),
            partition_keys: partition_fields
                .iter()
                .map(|at| schema.fields[*at].physical_name(mapping).to_owned())
                .collect(),
            schema,
            partition_fields,
            mapping,
        })
    }

    /// The same as long as the names, the types and the partition columns are. Targets of syncs store it.
    pub fn shape(&self) -> String {
        fn add(kind: &Type, mapping: ColumnMapping, digest: &mut Digest) {
            digest.add(&kind.to_string());
            match kind {
                Type::Struct(fields) => fields.iter().for_each(|field| {
                    add(&field.kind, mapping, digest.add(&field.physical_name(mapping).to_owned()));
                }),
                Type::Array(element) => add(element, mapping, digest),
                Type::Map(key, value) => [key, value].into_iter().for_each(|part| add(part, mapping, digest)),
                _ => {}
            }
        }
        let mut digest = Digest::default();
        add(&Type::Struct(self.schema.fields.clone()), self.mapping, &mut digest);
        digest.add(&self.partition_keys.join("\0")).finish()
    }

    /// Describes the change in `later`, if any, that keeps rows written under this definition from being read. Only
    /// columns for which `is_read` holds count; it is given a column's logical and physical name.
    pub fn obstacle(&self, later: &Self, is_read: impl Fn(&str, &str) -> bool) -> Option<String> {
        if self.schema.fields.is_empty() {
            return None;
        } else if self.id != later.id {
            return Some("replaced the table".to_owned());
        } else if self.partition_keys != later.partition_keys {
            return Some("changed the partition columns".to_owned());
        }
        let mut read =
            self.schema.fields.iter().filter(|field| is_read(&field.name, field.physical_name(self.mapping)));
        read.find_map(|field| self.field_obstacle(field, &later.schema.fields, later.mapping, ""))
    }

    fn field_obstacle(&self, field: &Field, later: &[Field], mapping: ColumnMapping, parents: &str) -> Option<String> {
        let name = format!("{parents}{}", field.name);
        match later
            .iter()
            .find(|other| other.physical_name(mapping).eq_ignore_ascii_case(field.physical_name(self.mapping)))
        {
            None => Some(format!("dropped the column \"{name}\"")),
            Some(other) if other.name != field.name => {
                Some(format!("renamed the column \"{name}\" to \"{}\"", other.name))
            }
            Some(other) => self.type_obstacle(&field.kind, &other.kind, mapping, &name),
        }
    }

    fn type_obstacle(&self, kind: &Type, later: &Type, mapping: ColumnMapping, name: &str) -> Option<String> {
        let within = |kind, later| self.type_obstacle(kind, later, mapping, name);
        match (kind, later) {
            (Type::Struct(fields), Type::Struct(later)) => {
                fields.iter().find_map(|field| self.field_obstacle(field, later, mapping, &format!("{name}.")))
            }
            (Type::Array(element), Type::Array(later)) => within(element, later),
            (Type::Map(key, value), Type::Map(later_key, later)) => {
                within(key, later_key).or_else(|| within(value, later))
            }
            _ if *kind == Type::Void || is_widening(kind, later) => None,
            _ => Some(format!("changed the column \"{name}\" from {kind} to {later}")),
        }
    }
}

pub fn is_widening(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        (Byte, Short | Integer | Long) | (Short, Integer | Long) | (Integer, Long) => true,
        (Byte | Short | Integer | Float, Double) | (Date, TimestampNtz) => true,
        (Byte | Short | Integer, Decimal { precision, scale }) => precision - scale >= 10,
        (Long, Decimal { precision, scale }) => precision - scale >= 20,
        (Decimal { precision: p, scale: s }, Decimal { precision, scale }) => scale >= s && precision - scale >= p - s,
        _ => from == to,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each column is a name, a physical name and a type.
    fn table(columns: &[(&str, &str, &str)]) -> Definition {
        let field = |(name, physical, kind): &(&str, &str, &str)| {
            let metadata = json!({"delta.columnMapping.physicalName": physical, "delta.columnMapping.id": 1});
            json!({"name": name, "type": kind, "nullable": true, "metadata": metadata})
        };
        let schema = json!({"type": "struct", "fields": columns.iter().map(field).collect::<Vec<_>>()});
        let configuration = json!({"delta.columnMapping.mode": "name"});
        Definition::parse(&json!({"id": "t", "schemaString": schema.to_string(), "configuration": configuration}))
            .unwrap()
    }

    #[test]
    fn rows_are_read_through_added_and_widened_columns_only() {
        let before = table(&[("id", "c1", "integer")]);
        let cases: [(&[_], _); 5] = [
            (&[("id", "c1", "long"), ("note", "c2", "string")], None),
            (&[("id", "c1", "decimal(12,2)")], None),
            (&[("id", "c1", "decimal(11,2)")], Some("changed the column \"id\"")),
            (&[("key", "c1", "integer")], Some("renamed the column \"id\" to \"key\"")),
            (&[("id", "c2", "integer")], Some("dropped the column \"id\"")),
        ];
        for (columns, expected) in cases {
            let found = before.obstacle(&table(columns), |_, _| true);
            assert_eq!(found.as_ref().map(|found| &found[..expected.map_or(0, str::len)]), expected, "{found:?}");
            assert_eq!(before.obstacle(&table(columns), |_, _| false), None);
        }
    }
}
