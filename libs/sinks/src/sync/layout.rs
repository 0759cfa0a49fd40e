//! A copy's columns as its target holds them, and which of them are its key.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field as ArrowField, Int8Type, Schema as ArrowSchema, SchemaRef};
use deltasplit_aggregate::{Aggregation, Grouping};
use deltasplit_common::schema::{Field, Schema, Type};
use deltasplit_common::{Error, Result, text};
use deltasplit_proto::{CopyLayout, Detail, RowChange, TargetKind};

/// The column after a layout's own that says what is done with each row, as a `RowChange`. Without it, all are inserts.
pub const CHANGE: &str = "_deltasplit_change";
const MAX_KEY_SHOWN_CHARS: usize = 500;

#[derive(Clone)]
pub struct Layout {
    pub fields: Vec<Field>,
    /// Places in `fields`.
    pub key: Vec<usize>,
    pub target: TargetKind,
    pub strips_null_bytes: bool,
}

impl Layout {
    pub fn of(message: Option<&CopyLayout>) -> Result<Self> {
        let message = message.ok_or_else(|| Error::request("the task has no layout"))?;
        let fields = Schema::parse(&message.schema)?.fields;
        let key = Vec::from_iter(message.key.iter().map(|at| *at as usize));
        if key.iter().any(|at| *at >= fields.len()) {
            return Err(Error::request("the task's key is not among its columns"));
        }
        Ok(Self { fields, key, target: message.target(), strips_null_bytes: message.strips_null_bytes })
    }

    pub fn to_message(&self) -> Option<CopyLayout> {
        Some(CopyLayout {
            schema: Schema { fields: self.fields.clone() }.to_json().to_string(),
            key: self.key.iter().map(|at| *at as u32).collect(),
            target: self.target.into(),
            strips_null_bytes: self.strips_null_bytes,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.fields.iter().map(|field| field.name.as_str())
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.key.iter().map(|at| self.fields[*at].name.as_str())
    }

    /// Whether the target holds values of this type as JSON.
    pub fn is_json(&self, kind: &Type) -> bool {
        self.target != TargetKind::Delta && !kind.is_primitive()
    }

    /// That of the rows once they are conformed.
    pub fn arrow_fields(&self) -> Vec<ArrowField> {
        let conformed = |Field { name, kind, .. }: &Field| match (kind, self.target) {
            (_, TargetKind::Delta) => kind.arrow_field(name),
            (Type::Byte, TargetKind::Postgres) => Type::Short.arrow_field(name),
            _ if self.is_json(kind) || *kind == Type::Void => Type::String.arrow_field(name),
            _ => kind.arrow_field(name),
        };
        self.fields.iter().map(conformed).collect()
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::new(ArrowSchema::new(self.arrow_fields()))
    }

    pub fn schema_of_changes(&self) -> SchemaRef {
        Arc::new(ArrowSchema::new([self.arrow_fields(), vec![Type::Byte.arrow_field(CHANGE)]].concat()))
    }

    /// What is left of its rows when they are compared in this detail.
    pub fn reduced(&self, detail: Detail) -> Self {
        let digest = match detail {
            Detail::Rows => return self.clone(),
            Detail::Digests => Some(Field::new("_deltasplit_digest", Type::Binary)),
            Detail::Keys => None,
        };
        let fields = self.key.iter().map(|at| self.fields[*at].clone()).chain(digest).collect();
        Self { fields, key: (0..self.key.len()).collect(), ..self.clone() }
    }

    /// The places of its columns with the key's first, which keeps a key's rows together in a sorted run.
    pub fn key_first(&self) -> Vec<usize> {
        self.key.iter().copied().chain((0..self.fields.len()).filter(|at| !self.key.contains(at))).collect()
    }

    /// Sums the weights of equal rows.
    pub fn grouping(&self) -> Grouping {
        let fields = self.arrow_fields();
        let fields = self.key_first().into_iter().map(|at| fields[at].clone());
        let fields = Vec::from_iter(fields.chain([ArrowField::new("weight", DataType::Int64, true)]));
        Grouping {
            repeats_keys: false,
            bucket_keys: Some(self.key.len()).filter(|count| *count > 0),
            ..Grouping::new(Arc::new(ArrowSchema::new(fields)), vec![Aggregation::Sum])
        }
    }

    /// What is done with a row of `rows`.
    pub fn change_of(&self, rows: &RecordBatch, row: usize) -> RowChange {
        let number = rows.columns().get(self.fields.len()).map(|all| all.as_primitive::<Int8Type>().value(row));
        number.and_then(|number| RowChange::try_from(i32::from(number)).ok()).unwrap_or(RowChange::Insert)
    }

    /// The columns by which users know a row: the key, or all of them if there is none.
    pub fn identifying(&self) -> Vec<usize> {
        if self.key.is_empty() { self.key_first() } else { self.key.clone() }
    }

    /// A row's key as JSON, for a message.
    pub fn shown_key(&self, rows: &RecordBatch, row: usize) -> String {
        let line = rows.slice(row, 1).project(&self.identifying()).ok().and_then(|key| text::json::lines(&key).ok());
        format!("{:.*}", MAX_KEY_SHOWN_CHARS, String::from_utf8_lossy(&line.unwrap_or_default()).trim_end())
    }
}
