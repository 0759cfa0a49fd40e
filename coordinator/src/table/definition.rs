//! A `metaData` action, and whether rows written under one can be read under the next.

use deltasplit_common::schema::{ColumnMapping, Field, Schema, Type};
use deltasplit_common::{Error, Result};
use serde_json::Value as Json;

use super::Table;
use super::features::is_widening;

pub struct Definition {
    pub id: String,
    pub has_feed: bool,
    /// Physical names.
    pub partition_keys: Vec<String>,
    schema: Schema,
    mapping: ColumnMapping,
}

impl Table {
    /// As a commit spells it.
    pub fn metadata(&self) -> Result<Json> {
        serde_json::to_value(self.snapshot.table_configuration().metadata()).map_err(Error::internal)
    }

    pub fn definition(&self) -> Result<Definition> {
        Definition::parse(&self.metadata()?)
    }
}

impl Definition {
    pub(super) fn parse(metadata: &Json) -> Result<Self> {
        let property = |key: &str| metadata["configuration"][key].as_str().unwrap_or_default().to_ascii_lowercase();
        let schema = Schema::parse(metadata["schemaString"].as_str().unwrap_or_default())?;
        let mapping =
            serde_json::from_value(property("delta.columnMapping.mode").into()).unwrap_or(ColumnMapping::None);
        let key = |name: &Json| {
            let column =
                schema.column(&[name.as_str().unwrap_or_default()]).map_err(|error| Error::table(error.message))?;
            Ok(schema.fields[column.indexes[0]].physical_name(mapping).to_owned())
        };
        Ok(Self {
            id: metadata["id"].as_str().unwrap_or_default().to_owned(),
            has_feed: property("delta.enableChangeDataFeed") == "true",
            partition_keys: metadata["partitionColumns"]
                .as_array()
                .into_iter()
                .flatten()
                .map(key)
                .collect::<Result<_>>()?,
            schema,
            mapping,
        })
    }

    /// What `later` did that rows from before it cannot be read through. `is_read` takes a column's logical and physical name.
    pub fn obstacle(&self, later: &Self, is_read: impl Fn(&str, &str) -> bool) -> Option<String> {
        if self.id != later.id {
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
