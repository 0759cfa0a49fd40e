//! A batch's columns, and the fields of its structs at any depth.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Schema;
use deltasplit_common::schema::{Field, Type};

use crate::parts::with_nulls_of;

pub struct NestedField {
    pub name: String,
    pub kind: Type,
    /// Its position at each depth.
    path: Vec<usize>,
}

impl NestedField {
    /// Each struct is followed by its fields.
    pub fn all_of(schema: &Schema) -> Vec<Self> {
        fn collect(fields: &[Field], prefix: &str, parents: &[usize], found: &mut Vec<NestedField>) {
            for (index, field) in fields.iter().enumerate() {
                let (name, path) = (format!("{prefix}{}", field.name), [parents, &[index]].concat());
                found.push(NestedField { name: name.clone(), kind: field.kind.clone(), path: path.clone() });
                if let Type::Struct(children) = &field.kind {
                    collect(children, &format!("{name}."), &path, found);
                }
            }
        }
        let fields = schema.fields().iter().map(|field| Field::new(field.name(), Type::of_arrow(field)));
        let mut found = Vec::new();
        collect(&Vec::from_iter(fields), "", &[], &mut found);
        found
    }

    pub fn values_in(&self, batch: &RecordBatch) -> ArrayRef {
        let field = |parent: ArrayRef, index: &usize| with_nulls_of(parent.as_struct().column(*index), &parent);
        self.path[1..].iter().fold(batch.column(self.path[0]).clone(), field)
    }
}
