//! How a job's columns fit a table's schema, or become a new table's.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::SchemaRef;
use deltasplit_common::alteration::IDENTITY_ALLOWS_INSERT;
use deltasplit_common::schema::{ColumnMapping, Field, Schema, Type};
use deltasplit_common::split::{CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION};
use deltasplit_common::terms::{COLUMNS, MERGE_SCHEMA, PARTITION_BY};
use deltasplit_common::{Error, FailAs, FailureKind, Result};
use deltasplit_delta::table::Table;
use deltasplit_delta::table::properties::CHANGE_DATA_FEED;
use deltasplit_proto::{ColumnPath, Constraints};
use serde_json::{Value as Json, json};

use super::output::TableOutput;
use super::writing::is_required;

pub struct SchemaMatch {
    /// The job's columns.
    pub rows: Schema,
    pub partition_by: Vec<String>,
    /// Just the partition columns, in their order.
    pub partitions: Schema,
    pub constraints: Constraints,
    /// An existing table's whole schema after the commit, if that is not what it has.
    pub new_schema: Option<Json>,
}

/// Walks the table's schema as JSON, which keeps all that our own types leave out.
struct Merger<'a> {
    table: &'a Table,
    may_add: bool,
    path: Vec<String>,
    required: Vec<ColumnPath>,
    /// How many lists and maps the path goes through.
    collections: usize,
}

impl SchemaMatch {
    pub fn new(rows: &SchemaRef, table: Option<&Table>, output: &TableOutput) -> Result<Self> {
        let rows = Schema {
            fields: rows.fields().iter().map(|field| Field::new(field.name(), Type::of_arrow(field))).collect(),
        };
        let unwritable = |kind: &Type| matches!(kind, Type::Void | Type::Unsupported(_));
        if let Some(Field { name, kind, .. }) = rows.fields.iter().find(|field| field.kind.holds(&unwritable)) {
            return Err(Error::request(format_args!(
                "column \"{name}\" has the type {kind}, which deltasplit cannot write to a Delta table; CAST it, or leave it out with {COLUMNS}"
            )));
        }
        let is_odd = |field: &Field| field.name.contains([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '=']);
        let has_odd_field = |kind: &Type| matches!(kind, Type::Struct(fields) if fields.iter().any(is_odd));
        let odd = rows.fields.iter().find(|field| is_odd(field) || field.kind.holds(&has_odd_field));
        // Other writers make such tables all the same, and those can be added to.
        let lacks = |table: &Table, field: &Field| {
            table.mapping == ColumnMapping::None && table.schema.column(&[&field.name]).is_err()
        };
        if let Some(field) = odd.filter(|field| table.is_none_or(|table| lacks(table, field))) {
            return Err(Error::request(format_args!(
                "column \"{}\" has a space or one of ,;{{}}()= in a name, which needs column mapping in a Delta table; name it with AS, or leave it out with {COLUMNS}",
                field.name
            )));
        }
        if let Some(name) = repeated_name(&rows.fields) {
            return Err(Error::request(format_args!(
                "two columns are called \"{name}\", and a Delta table cannot tell them apart by case; leave one out"
            )));
        }
        let find = |name: &String| Ok(rows.fields[rows.column(&[name])?.indexes[0]].clone());
        let given = output
            .files
            .partition_by
            .iter()
            .map(find)
            .collect::<Result<Vec<_>>>()
            .map_err(|error| error.context(PARTITION_BY))?;
        let (partitions, required, new_schema) = match table {
            None => (given, Vec::new(), None),
            Some(table) => {
                let before = match table.metadata["schemaString"].as_str().unwrap_or_default() {
                    "" => Schema::default().to_json(),
                    text => serde_json::from_str(text).fail_as(FailureKind::Table)?,
                };
                let (mut merger, mut after) = (
                    Merger {
                        table,
                        may_add: output.merge_schema,
                        path: Vec::new(),
                        required: Vec::new(),
                        collections: 0,
                    },
                    before.clone(),
                );
                merger.fields(&rows.fields, &mut after)?;
                let own: Vec<_> = table.partition_columns().map(|field| field.name.clone()).collect();
                if !given.is_empty() && !given.iter().map(|field| &field.name).eq(&own) {
                    return Err(merger
                        .refusal(format_args!("it is partitioned by [{}]; leave out {PARTITION_BY}", own.join(", "))));
                }
                let missing = |name| {
                    merger.refusal(format_args!("its partition column \"{name}\" must be among the columns read"))
                };
                let mut needed = table.partition_columns().filter(|field| !field.fills_itself());
                needed.try_for_each(|Field { name, .. }| find(name).map(drop).map_err(|_| missing(name)))?;
                let is_closed =
                    |field: &&Field| field.metadata.get(IDENTITY_ALLOWS_INSERT).is_some_and(|allows| allows == false);
                if let Some(Field { name, .. }) =
                    table.schema.fields.iter().filter(is_closed).find(|field| find(&field.name).is_ok())
                {
                    return Err(merger
                        .refusal(format_args!("it gives \"{name}\" its values itself; leave it out with {COLUMNS}")));
                }
                let partitions = table.partition_columns().cloned().collect();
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
        let text_lengths = table.iter().flat_map(|table| &table.schema.fields).flat_map(Field::text_lengths).collect();
        Ok(Self {
            rows,
            partition_by,
            partitions: Schema { fields: partitions },
            constraints: Constraints { required, text_lengths },
            new_schema,
        })
    }
}

fn repeated_name(fields: &[Field]) -> Option<&str> {
    let mut seen = HashSet::new();
    fields.iter().map(|field| field.name.as_str()).find(|name| !seen.insert(name.to_lowercase()))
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
        let places: HashMap<_, _> = known.iter().enumerate().map(|(at, name)| (name.to_lowercase(), at)).collect();
        let given: HashSet<_> = ours.iter().map(|field| &field.name).collect();
        // Spark enforces nothing within lists and maps, so there only a field's own word counts.
        let counts_fields = self.collections == 0;
        let is_missing = |(name, field): &(&String, &Json)| {
            let fills_itself = || {
                self.path.is_empty()
                    && self.table.schema.fields.iter().any(|own| own.name == **name && own.fills_itself())
            };
            is_required(field, counts_fields) && !given.contains(name) && !fills_itself()
        };
        if let Some((name, _)) = known.iter().zip(theirs.iter()).find(is_missing) {
            return Err(self.refusal(format_args!(
                "its column \"{}\" is NOT NULL or has a field that is, and must be among the columns read",
                self.label(name)
            )));
        }
        for field in ours {
            let label = self.label(&field.name);
            match places.get(&field.name.to_lowercase()).copied() {
                Some(at) if known[at] == field.name => {
                    let nullable = !is_required(&theirs[at], counts_fields);
                    self.within(&field.name, &field.kind, &mut theirs[at]["type"], nullable)?;
                }
                Some(at) => {
                    return Err(self
                        .refusal(format_args!("it spells \"{label}\" as \"{}\"; write to another table", known[at])));
                }
                None if !self.may_add => {
                    return Err(self.refusal(format_args!(
                        "it has no column \"{label}\"; add {MERGE_SCHEMA}, or leave it out with {COLUMNS}"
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
                    && self.table.properties.is_enabled(CHANGE_DATA_FEED) =>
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
        let their_kind = Type::try_from(theirs.clone()).fail_as(FailureKind::Table)?;
        let theirs = if theirs["type"] == "udt" { &mut theirs["sqlType"] } else { theirs };
        let is_collection = usize::from(matches!(ours, Type::Array(_) | Type::Map(..)));
        self.collections += is_collection;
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
        self.collections -= is_collection;
        self.path.pop();
        Ok(())
    }
}
