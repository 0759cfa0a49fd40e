//! Keeps the files of other partitions out of the replay of a checkpoint, and counts them.
//!
//! A file is held back only if its partition cannot match and no later commit names it, which means
//! that it is live and pruned.

use std::sync::{Arc, Mutex};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use deltasplit_storage::canonical_path;
use foldhash::HashSet;
use url::Url;

use crate::table::per_partition::{PartitionValues, PerPartition};

type Verdict = Box<dyn Fn(&[&str]) -> bool + Send + Sync>;

pub struct CheckpointPruner {
    root: Url,
    /// The physical names of the partition columns that are tested.
    keys: Vec<String>,
    may_match: Verdict,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    named_later: HashSet<Box<[u8]>>,
    verdicts: PerPartition<bool>,
    /// The number of files that were held back, and their total bytes.
    held_back: (u64, u64),
}

impl CheckpointPruner {
    /// `may_match` gets a value for each of `keys`.
    pub fn new(root: Url, keys: Vec<String>, may_match: impl Fn(&[&str]) -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { root, keys, may_match: Box::new(may_match), state: Mutex::default() })
    }

    /// The number of files that were held back so far, and their total bytes.
    pub fn held_back(&self) -> (u64, u64) {
        self.state.lock().expect("not poisoned").held_back
    }

    /// Notes the files that a commit names. Every commit must be passed here before the checkpoint is read.
    pub fn see_commit(&self, batch: &RecordBatch) {
        let paths =
            |action| batch.column_by_name(action)?.as_struct_opt()?.column_by_name("path")?.as_string_opt::<i32>();
        let named = ["add", "remove"].into_iter().filter_map(paths).flatten().flatten();
        let named = named.map(|path| canonical_path(&self.root, path).into());
        self.state.lock().expect("not poisoned").named_later.extend(named);
    }

    /// The fields of `add` that `rows_to_keep` needs.
    pub(super) fn fields(&self) -> &'static [&'static str] {
        let needs_path = !self.state.lock().expect("not poisoned").named_later.is_empty();
        &["partitionValues", "size", "path"][..if needs_path { 3 } else { 2 }]
    }

    /// Returns a mask of the rows to pass on. Returns `None` if the batch lacks the protocol's shape, which later code
    /// deals with.
    pub(super) fn rows_to_keep(&self, batch: &RecordBatch) -> Option<BooleanBuffer> {
        let add = batch.column_by_name("add")?.as_struct_opt()?;
        let partitions = PartitionValues::of(add.column_by_name("partitionValues")?)?;
        let sizes = add.column_by_name("size")?.as_primitive_opt::<Int64Type>()?;
        let State { named_later, verdicts, held_back: (files, bytes) } = &mut *self.state.lock().expect("not poisoned");
        let paths =
            if named_later.is_empty() { None } else { Some(add.column_by_name("path")?.as_string_opt::<i32>()?) };
        Some(BooleanBuffer::collect_bool(add.len(), |row| {
            if add.is_null(row) {
                return true;
            }
            let values = || self.keys.iter().map(|name| partitions.get(row, name));
            let may_match = verdicts.get(values(), || (self.may_match)(&values().collect::<Vec<_>>()));
            let passes = may_match
                || paths.is_some_and(|paths| named_later.contains(&*canonical_path(&self.root, paths.value(row))));
            if !passes {
                (*files, *bytes) = (*files + 1, bytes.saturating_add(sizes.value(row).max(0) as u64));
            }
            passes
        }))
    }
}
