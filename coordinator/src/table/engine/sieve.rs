//! Keeps the files of other partitions out of the kernel's replay of a checkpoint, and counts them.
//!
//! The kernel still decides which of the remaining files are live. A file is held back only if its
//! partition cannot match and no later commit names it, which means that it is live and pruned.

use std::sync::{Arc, Mutex};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use delta_kernel::EngineData;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use foldhash::{HashMap, HashSet};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicate, ArrowPredicateFn};
use parquet::schema::types::SchemaDescriptor;

use crate::table::PerPartition;
use crate::table::listing::PartitionValues;

type Verdict = Box<dyn Fn(&[&str]) -> bool + Send + Sync>;

pub struct Sieve {
    /// The physical names of the partition columns that are tested.
    keys: Vec<String>,
    may_match: Verdict,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    named_later: HashSet<Box<str>>,
    verdicts: PerPartition<bool>,
    /// Files and bytes, for each part of the checkpoint.
    held_back: HashMap<String, (u64, u64)>,
}

impl Sieve {
    /// `may_match` gets a value for each of `keys`.
    pub fn new(keys: Vec<String>, may_match: impl Fn(&[&str]) -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { keys, may_match: Box::new(may_match), state: Mutex::default() })
    }

    /// Files, and their bytes.
    pub fn held_back(&self) -> Vec<(u64, u64)> {
        self.state.lock().expect("not poisoned").held_back.values().copied().collect()
    }

    /// The kernel reads every commit before the checkpoint.
    pub(super) fn see_commit(&self, data: &dyn EngineData) {
        let Some(batch) = data.any_ref().downcast_ref::<ArrowEngineData>().map(ArrowEngineData::record_batch) else {
            return;
        };
        let paths =
            |action| batch.column_by_name(action)?.as_struct_opt()?.column_by_name("path")?.as_string_opt::<i32>();
        let named = ["add", "remove"].into_iter().filter_map(paths).flatten().flatten();
        self.state.lock().expect("not poisoned").named_later.extend(named.map(Box::from));
    }

    /// Nothing if the file has no partition values.
    pub(super) fn predicate(
        self: &Arc<Self>,
        stored: &SchemaDescriptor,
        file: &str,
    ) -> Option<Box<dyn ArrowPredicate>> {
        let mut state = self.state.lock().expect("not poisoned");
        state.held_back.insert(file.to_owned(), (0, 0));
        let wanted = &["partitionValues", "size", "path"][..if state.named_later.is_empty() { 2 } else { 3 }];
        let is_wanted = |leaf: &usize| matches!(stored.column(*leaf).path().parts(), [action, field, ..] if action == "add" && wanted.contains(&field.as_str()));
        let leaves: Vec<_> = (0..stored.num_columns()).filter(is_wanted).collect();
        let (sieve, file) = (self.clone(), file.to_owned());
        let sift = move |batch: RecordBatch| {
            Ok(BooleanArray::from(
                sieve.sift(&batch, &file).unwrap_or_else(|| BooleanBuffer::new_set(batch.num_rows())),
            ))
        };
        (!leaves.is_empty()).then(|| Box::new(ArrowPredicateFn::new(ProjectionMask::leaves(stored, leaves), sift)) as _)
    }

    /// The rows to pass on. Nothing if the batch is not as the protocol has it, which is for the kernel to judge.
    fn sift(&self, batch: &RecordBatch, file: &str) -> Option<BooleanBuffer> {
        let add = batch.column_by_name("add")?.as_struct_opt()?;
        let partitions = PartitionValues::of(add.column_by_name("partitionValues")?)?;
        let sizes = add.column_by_name("size")?.as_primitive_opt::<Int64Type>()?;
        let State { named_later, verdicts, held_back } = &mut *self.state.lock().expect("not poisoned");
        let paths =
            if named_later.is_empty() { None } else { Some(add.column_by_name("path")?.as_string_opt::<i32>()?) };
        let (files, bytes) = held_back.get_mut(file)?;
        Some(BooleanBuffer::collect_bool(add.len(), |row| {
            if add.is_null(row) {
                return true;
            }
            let values = || self.keys.iter().map(|name| partitions.get(row, name));
            let may_match = verdicts.get(values(), || (self.may_match)(&values().collect::<Vec<_>>()));
            let passes = may_match || paths.is_some_and(|paths| named_later.contains(paths.value(row)));
            if !passes {
                (*files, *bytes) = (*files + 1, bytes.saturating_add(sizes.value(row).max(0) as u64));
            }
            passes
        }))
    }
}
