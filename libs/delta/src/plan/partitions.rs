//! Works out what is left of a predicate once for each partition, not for each file.

use std::rc::Rc;
use std::sync::Arc;

use deltasplit_common::Result;
use deltasplit_common::predicate::{Known, Predicate};
use deltasplit_common::schema::Column;
use deltasplit_common::value::Value;
use foldhash::HashMap;

use super::listing::Listed;
use crate::table::{CheckpointPruner, PerPartition, Table};

pub struct PartitionPruner<'a> {
    predicate: &'a Predicate,
    /// The partition columns that the predicate tests, and their physical names.
    columns: Vec<Column>,
    keys: Vec<String>,
    remembered: PerPartition<Result<Rc<Predicate>>>,
}

impl<'a> PartitionPruner<'a> {
    pub fn new(table: &Table, predicate: &'a Predicate) -> Self {
        let mut columns: Vec<_> =
            predicate.columns().into_iter().filter(|column| table.is_partition(column)).cloned().collect();
        columns.sort_unstable_by_key(|column| column.indexes[0]);
        columns.dedup();
        let key = |column: &Column| table.schema.fields[column.indexes[0]].physical_name(table.mapping).to_owned();
        Self { predicate, keys: columns.iter().map(key).collect(), columns, remembered: PerPartition::default() }
    }

    /// Nothing if no partition column is tested. A value that cannot be read passes, for `apply` to report.
    pub fn pruner(&self, table: &Table) -> Option<Arc<CheckpointPruner>> {
        (!self.columns.is_empty()).then(|| {
            let (predicate, columns) = (self.predicate.clone(), self.columns.clone());
            CheckpointPruner::new(table.root.url.clone(), self.keys.clone(), move |values| {
                !left_of(&predicate, &columns, values.iter().copied()).is_ok_and(|left| left.is_false())
            })
        })
    }

    pub fn apply(&mut self, file: &Listed) -> Result<Rc<Predicate>> {
        let values = || self.keys.iter().map(|name| file.partition_value(name));
        self.remembered.get(values(), || left_of(self.predicate, &self.columns, values()).map(Rc::new))
    }
}

fn left_of<'a>(predicate: &Predicate, columns: &[Column], values: impl Iterator<Item = &'a str>) -> Result<Predicate> {
    let known = |(column, text): (&Column, _)| {
        Ok((column.indexes[0], Known::Constant(Value::from_partition(text, &column.kind)?)))
    };
    let (known, nothing) = (columns.iter().zip(values).map(known).collect::<Result<HashMap<_, _>>>()?, Known::NOTHING);
    Ok(predicate.simplify(&mut |column| known.get(&column.indexes[0]).unwrap_or(&nothing)))
}
