//! The distinct counts that `ANALYZE TABLE` stores beside a table's log, as sketches that later rows can be merged into.
//!
//! Delta's log has no place for them that every engine accepts, so they are one file in our own folder. Nothing but
//! `describe` depends on it, and a file that cannot be used counts as none.

use deltasplit_common::schema::{Field, Type};
use deltasplit_common::{FailAs, FailureKind, Result};
use deltasplit_storage::Object;
use deltasplit_storage::folder::PRIVATE;
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};

use super::{Table, block_on};

const FORMAT_VERSION: u32 = 1;
const INDEX_BITS: u32 = 12;

/// Counts distinct hashes with a standard error of 1.6%.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct HyperLogLog(Vec<u8>);

impl Default for HyperLogLog {
    fn default() -> Self {
        Self(vec![0; Self::BYTES])
    }
}

impl From<HyperLogLog> for String {
    fn from(sketch: HyperLogLog) -> Self {
        z85::encode(sketch.0)
    }
}

impl TryFrom<String> for HyperLogLog {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        z85::decode(text).ok().filter(|registers| registers.len() == Self::BYTES).map(Self).ok_or("not a sketch")
    }
}

impl HyperLogLog {
    pub const BYTES: usize = 1 << INDEX_BITS;

    #[inline]
    pub fn add(&mut self, hash: u64) {
        let register = &mut self.0[hash as usize % Self::BYTES];
        *register = (*register).max((hash | (Self::BYTES as u64 - 1)).leading_zeros() as u8 + 1);
    }

    pub fn registers(&self) -> &[u8] {
        &self.0
    }

    pub fn merge(&mut self, registers: &[u8]) {
        self.0.iter_mut().zip(registers).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
    }

    /// Ertl's estimator (arXiv:1702.01284), which needs no table of corrections for small counts.
    pub fn count(&self) -> u64 {
        let size = Self::BYTES as f64;
        let filled = self.0.iter().filter(|rank| **rank > 0);
        let empty_share = 1.0 - filled.clone().count() as f64 / size;
        let sigma = empty_share + (1..64).map(|k| empty_share.powf(2f64.powi(k)) * 2f64.powi(k - 1)).sum::<f64>();
        let sum = size * sigma + filled.map(|rank| 0.5f64.powi((*rank).into())).sum::<f64>();
        (size * size / (2.0 * std::f64::consts::LN_2 * sum)).round() as u64
    }
}

#[derive(Serialize, Deserialize)]
pub struct DistinctCounts {
    format_version: u32,
    table_id: String,
    /// The version whose rows were counted.
    pub version: u64,
    /// The primitive columns and fields, in the schema's order.
    pub columns: Vec<ColumnCount>,
}

#[derive(Serialize, Deserialize)]
pub struct ColumnCount {
    /// The physical names that lead to the column.
    path: Vec<String>,
    #[serde(rename = "type")]
    kind: String,
    pub sketch: HyperLogLog,
}

fn file_in(root: &Object) -> Result<Object> {
    root.child(&format!("{PRIVATE}/_distinct-counts.json"))
}

impl DistinctCounts {
    /// Of no rows yet.
    pub fn new(table: &Table) -> Self {
        fn collect(table: &Table, fields: &[Field], parents: &[String], found: &mut Vec<ColumnCount>) {
            for field in fields {
                let path = [parents, &[field.physical_name(table.mapping).to_owned()]].concat();
                match &field.kind {
                    Type::Struct(children) => collect(table, children, &path, found),
                    kind if kind.is_primitive() => {
                        found.push(ColumnCount { path, kind: kind.to_string(), sketch: HyperLogLog::default() })
                    }
                    _ => {}
                }
            }
        }
        let (table_id, mut columns) = (table.metadata["id"].as_str().unwrap_or_default().to_owned(), Vec::new());
        collect(table, &table.schema.fields, &[], &mut columns);
        Self { format_version: FORMAT_VERSION, table_id, version: table.version(), columns }
    }

    /// Those of this version of the table, or of an earlier one.
    pub fn stored(table: &Table) -> Option<Self> {
        let file = file_in(&table.root).ok()?;
        let bytes = block_on(async { file.store.get(&file.path).await?.bytes().await }).ok()?;
        serde_json::from_slice::<Self>(&bytes).ok().filter(|counts| {
            counts.format_version == FORMAT_VERSION
                && table.metadata["id"] == counts.table_id
                && counts.version <= table.version()
        })
    }

    pub fn store(&self, root: &Object) -> Result<()> {
        let (file, bytes) = (file_in(root)?, serde_json::to_vec(self).fail_as(FailureKind::Internal)?);
        block_on(file.store.put(&file.path, bytes.into()))
            .map(drop)
            .map_err(|error| file.failure(error, FailureKind::Output).context(format_args!("cannot write {file}")))
    }

    pub fn has_same_columns(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|counts| counts.columns.iter().map(|column| (&column.path, &column.kind)));
        ours.eq(theirs)
    }

    pub(super) fn of_column(&self, path: &[&str]) -> Option<u64> {
        self.columns.iter().find(|column| column.path == path).map(|column| column.sketch.count())
    }
}

#[cfg(test)]
mod tests {
    use deltasplit_common::sample::random_at;

    use super::*;

    fn sketch_of(values: std::ops::Range<u64>) -> HyperLogLog {
        let mut sketch = HyperLogLog::default();
        values.for_each(|value| sketch.add(random_at(7, value)));
        sketch
    }

    #[test]
    fn counts_are_close_at_every_size() {
        assert_eq!([0, 1, 7].map(|count| sketch_of(0..count).count()), [0, 1, 7]);
        for count in [300, 4000, 12_000, 500_000] {
            assert!(sketch_of(0..count).count().abs_diff(count) <= count / 20, "{count}");
        }
    }

    #[test]
    fn merging_is_like_counting_all_at_once() {
        let mut merged = HyperLogLog::try_from(String::from(sketch_of(0..9000))).unwrap();
        merged.merge(sketch_of(5000..20_000).registers());
        assert_eq!(merged, sketch_of(0..20_000));
    }
}
