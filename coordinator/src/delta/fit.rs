//! How a job's columns fit a table's schema, or become a new table's.

use arrow::datatypes::SchemaRef;
use deltasplit_common::schema::{Field, Schema, Type};
use deltasplit_common::split::{CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION};
use deltasplit_common::{Error, Result, names};
use deltasplit_proto::{ColumnPath, Output};
use serde_json::{Value as Json, json};

use crate::table::Table;

pub struct Fit {
    pub partition_by: Vec<String>,
    /// Just the partition columns, in their order.
    pub partitions: Schema,
    pub required: Vec<ColumnPath>,
    /// The table's whole schema after the commit, if that is not what it has.
    pub new_schema: Option<Json>,
}

/// Walks the table's schema as JSON, which keeps all that our own types leave out.
struct Merger<'a> {
    table: &'a Table,
    may_add: bool,
    path: Vec<String>,
    required: Vec<ColumnPath>,
}

impl Fit {
    pub fn new(rows: &SchemaRef, table: Option<&Table>, output: &Output) -> Result<Self> {
        let rows = Schema {
            fields: rows.fields().iter().map(|field| Field::new(field.name(), Type::of_arrow(field))).collect(),
        };
        let unwritable = |kind: &Type| matches!(kind, Type::Variant | Type::Void | Type::Unsupported(_));
        if let Some(Field { name, kind, .. }) = rows.fields.iter().find(|field| field.kind.holds(&unwritable)) {
            return Err(Error::request(format_args!(
                "column \"{name}\" has the type {kind}, which deltasplit cannot write to a Delta table; leave it out with --columns"
            )));
        }
        let is_odd = |field: &Field| field.name.contains([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '=']);
        let has_odd_field = |kind: &Type| matches!(kind, Type::Struct(fields) if fields.iter().any(is_odd));
        let odd = rows.fields.iter().find(|field| is_odd(field) || field.kind.holds(&has_odd_field));
        // Other writers make such tables all the same, and those can be added to.
        if let Some(field) = odd.filter(|field| table.is_none_or(|table| table.schema.column(&[&field.name]).is_err()))
        {
            return Err(Error::request(format_args!(
                "column \"{}\" has a space or one of ,;{{}}()= in a name, which needs column mapping in a Delta table; leave it out with --columns",
                field.name
            )));
        }
        let find = |name: &String| Ok(rows.fields[rows.column(&[name])?.indexes[0]].clone());
        let given = output
            .partition_by
            .iter()
            .map(find)
            .collect::<Result<Vec<_>>>()
            .map_err(|error| error.context("--partition-by"))?;
        let (partitions, required, new_schema) = match table {
            None => (given, Vec::new(), Some(rows.to_json())),
            Some(table) => {
                let before: Json = serde_json::from_str(table.metadata()?["schemaString"].as_str().unwrap_or_default())
                    .map_err(Error::table)?;
                let (mut merger, mut after) = (
                    Merger { table, may_add: output.merge_schema, path: Vec::new(), required: Vec::new() },
                    before.clone(),
                );
                merger.fields(&rows.fields, &mut after)?;
                let own: Vec<_> = table.partition_columns().map(|field| field.name.clone()).collect();
                if !given.is_empty() && !given.iter().map(|field| &field.name).eq(&own) {
                    return Err(merger
                        .refusal(format_args!("it is partitioned by [{}]; leave out --partition-by", own.join(", "))));
                }
                let missing = |name| {
                    merger.refusal(format_args!("its partition column \"{name}\" must be among the columns read"))
                };
                let partitions = own.iter().map(|name| find(name).map_err(|_| missing(name))).collect::<Result<_>>()?;
                (partitions, merger.required, (after != before).then_some(after))
            }
        };
        if let Some(field) = partitions.iter().find(|field| field.kind == Type::Binary) {
            return Err(Error::request(format_args!(
                "\"{}\" is binary, and readers disagree on such partition values; partition by another column",
                field.name
            )));
        }
        let partition_by = partitions.iter().map(|field| field.name.clone()).collect();
        Ok(Self { partition_by, partitions: Schema { fields: partitions }, required, new_schema })
    }
}

impl Merger<'_> {
    fn refusal(&self, why: impl std::fmt::Display) -> Error {
        Error::request(format_args!("the rows do not fit {}: {why}", self.table.root))
    }

    fn label(&self, name: &str) -> String {
        self.path.iter().map(String::as_str).chain([name]).collect::<Vec<_>>().join(".")
    }

    fn fields(&mut self, ours: &[Field], theirs: &mut Json) -> Result<()> {
        let Some(theirs) = theirs["fields"].as_array_mut() else {
            return Err(Error::table("the table's schema is damaged"));
        };
        let known: Vec<_> = theirs.iter().map(|field| field["name"].as_str().unwrap_or_default().to_owned()).collect();
        let is_missing = |(name, field): &(&String, &Json)| {
            field["nullable"] == false && ours.iter().all(|field| field.name != **name)
        };
        if let Some((name, _)) = known.iter().zip(theirs.iter()).find(is_missing) {
            return Err(self.refusal(format_args!(
                "its column \"{}\" is NOT NULL, and must be among the columns read",
                self.label(name)
            )));
        }
        for field in ours {
            let label = self.label(&field.name);
            match names::position(&field.name, known.iter().map(String::as_str)) {
                Some(at) if known[at] == field.name => {
                    let nullable = theirs[at]["nullable"] != false;
                    self.within(&field.name, &field.kind, &mut theirs[at]["type"], nullable)?;
                }
                Some(at) => {
                    return Err(self
                        .refusal(format_args!("it spells \"{label}\" as \"{}\"; write to another table", known[at])));
                }
                None if !self.may_add => {
                    return Err(self.refusal(format_args!(
                        "it has no column \"{label}\"; add --merge-schema, or leave it out with --columns"
                    )));
                }
                None if field.kind.holds(&|kind| *kind == Type::TimestampNtz)
                    && !self.table.has_writer_feature("timestampNtz") =>
                {
                    return Err(self.refusal(format_args!(
                        "the new column \"{label}\" needs the feature timestampNtz; enable it first"
                    )));
                }
                None if [CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP].contains(&label.as_str())
                    && self.table.is_enabled("delta.enableChangeDataFeed") =>
                {
                    return Err(self.refusal(format_args!(
                        "its change data feed reserves the name \"{label}\"; write to another table"
                    )));
                }
                None => theirs.push(json!(field)),
            }
        }
        Ok(())
    }

    fn within(&mut self, step: &str, ours: &Type, theirs: &mut Json, nullable: bool) -> Result<()> {
        self.path.push(step.to_owned());
        if !nullable {
            self.required.push(ColumnPath { names: self.path.clone() });
        }
        let their_kind = Type::try_from(theirs.clone()).map_err(Error::table)?;
        match (ours, &their_kind) {
            (Type::Struct(fields), Type::Struct(_)) => self.fields(fields, theirs)?,
            (Type::Array(element), Type::Array(_)) => {
                let nullable = theirs["containsNull"] != false;
                self.within("element", element, &mut theirs["elementType"], nullable)?;
            }
            (Type::Map(key, value), Type::Map(their_key, _)) if key.to_string() == their_key.to_string() => {
                let nullable = theirs["valueContainsNull"] != false;
                self.within("value", value, &mut theirs["valueType"], nullable)?;
            }
            _ if *ours == their_kind => {}
            _ => {
                let name = self.path.join(".");
                return Err(self.refusal(format_args!(
                    "\"{name}\" is {their_kind} there and {ours} here; write to another table"
                )));
            }
        }
        self.path.pop();
        Ok(())
    }
}
