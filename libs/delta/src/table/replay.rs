//! Decides which of a log's `add`s and `remove`s still count.
//!
//! The replay is given the actions from the newest to the oldest, and the first on each file wins. A path is one file
//! however it is spelt, although other engines compare the spellings.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int32Array, RecordBatch, StringArray, StructArray};
use deltasplit_common::Result;
use foldhash::{HashMap, HashSet};
use url::Url;

use super::paths::{self, FileKey};

/// Gives the paths of the checkpoint's tombstones.
pub type Tombstones = Arc<dyn Fn() -> Result<HashMap<FileKey, String>> + Send + Sync>;

pub enum Verdict {
    Counts,
    Replaced,
    /// An `add` of ours, replaced by an action with this other spelling. It still counts for other engines.
    Missed(String),
}

pub struct Replay {
    root: Url,
    seen: HashSet<FileKey>,
    /// For our unsafely named files, every spelling that has been seen.
    spellings: HashMap<FileKey, Vec<String>>,
    /// The checkpoint's tombstones. They are read only if it adds an unsafely named file.
    tombstones: Option<HashMap<FileKey, String>>,
    read_tombstones: Tombstones,
}

/// The fields that identify a file, in a batch's column of `add`s or of `remove`s.
pub struct Actions<'a> {
    pub all: &'a StructArray,
    pub path: &'a StringArray,
    pub vector: &'a StructArray,
    pub vector_type: &'a StringArray,
    pub vector_path: &'a StringArray,
    pub vector_offset: &'a Int32Array,
}

impl<'a> Actions<'a> {
    pub fn of(batch: &'a RecordBatch, action: &str) -> Option<Self> {
        let all = batch.column_by_name(action)?.as_struct_opt()?;
        let vector = all.column_by_name("deletionVector")?.as_struct_opt()?;
        Some(Self {
            all,
            path: all.column_by_name("path")?.as_string_opt()?,
            vector,
            vector_type: vector.column_by_name("storageType")?.as_string_opt()?,
            vector_path: vector.column_by_name("pathOrInlineDv")?.as_string_opt()?,
            vector_offset: vector.column_by_name("offset")?.as_primitive_opt()?,
        })
    }

    pub fn offset(&self, row: usize) -> Option<u64> {
        self.vector_offset.is_valid(row).then(|| self.vector_offset.value(row) as u64)
    }

    pub fn key(&self, root: &Url, row: usize) -> FileKey {
        let vector = || (self.vector_type.value(row), self.vector_path.value(row), self.offset(row));
        FileKey::new(root, self.path.value(row), self.vector.is_valid(row).then(vector))
    }
}

impl Replay {
    pub fn new(root: Url, read_tombstones: Tombstones) -> Self {
        Self { root, seen: HashSet::default(), spellings: HashMap::default(), tombstones: None, read_tombstones }
    }

    /// Decides whether the action in `row` still counts. It is an `add` if `is_add` is set, and otherwise a `remove`.
    pub fn judge(&mut self, actions: &Actions, row: usize, is_add: bool, is_commit: bool) -> Result<Verdict> {
        let path = actions.path.value(row);
        let is_unsafe = paths::is_unsafe(path);
        // Another engine's checkpoint can add a file under two spellings. Plain paths are not remembered, to
        // keep a large checkpoint out of memory.
        let may_repeat = !is_commit && is_add && !paths::is_plain(path);
        if !is_commit && !may_repeat && !is_unsafe && self.seen.is_empty() {
            return Ok(Verdict::Counts);
        }
        let key = actions.key(&self.root, row);
        let later = is_unsafe.then(|| self.spellings.get(&key)).flatten().map_or(&[][..], Vec::as_slice);
        let verdict = match later.first() {
            Some(other) if is_add && later.iter().all(|spelling| spelling != path) => Verdict::Missed(other.clone()),
            _ if self.seen.contains(&key) => Verdict::Replaced,
            // An engine that missed our `add` puts both it and the `remove` into its checkpoint. An `add` in
            // another spelling is that engine's own, from a RESTORE, and so the later of the two.
            _ if is_add && !is_commit && is_unsafe && paths::is_spelt_by_first_release(path) => {
                let tombstones = self.tombstones.take().map_or_else(|| (self.read_tombstones)(), Ok)?;
                let tombstone = self.tombstones.insert(tombstones).get(&key).filter(|spelling| *spelling != path);
                tombstone.map_or(Verdict::Counts, |spelling| Verdict::Missed(spelling.clone()))
            }
            _ => Verdict::Counts,
        };
        if is_commit || may_repeat && matches!(verdict, Verdict::Counts) {
            self.seen.insert(key);
            if is_unsafe {
                self.spellings.entry(key).or_default().push(path.to_owned());
            }
        }
        Ok(verdict)
    }
}
