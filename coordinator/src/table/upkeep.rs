//! What a table asks of its writers besides the commit itself.

use deltasplit_common::Result;
use deltasplit_common::schema::{Field, INDEXED_COLUMNS, Type};

use super::{Table, engine};

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;

impl Table {
    /// The version that an application last recorded here.
    pub fn transaction_version(&self, application: &str) -> Result<Option<i64>> {
        self.snapshot.get_app_id_version(application, &*self.engine).map_err(|error| engine::failure(&self.root, error))
    }

    pub(super) fn may_index_later_columns(&self) -> bool {
        fn leaves(field: &Field) -> usize {
            if let Type::Struct(fields) = &field.kind { fields.iter().map(leaves).sum() } else { 1 }
        }
        let count = self.properties().get("delta.dataSkippingNumIndexedCols").map(|count| count.parse::<usize>());
        let is_set = count.is_some_and(|count| !count.is_ok_and(|count| count <= INDEXED_COLUMNS))
            || self.properties().contains_key("delta.dataSkippingStatsColumns");
        is_set && self.schema.fields.iter().map(leaves).sum::<usize>() > INDEXED_COLUMNS
    }

    pub fn checkpoint_interval(&self) -> u64 {
        self.snapshot.table_properties().checkpoint_interval.map_or(DEFAULT_CHECKPOINT_INTERVAL, u64::from)
    }

    pub fn checkpoint_if_due(&self) -> Result<()> {
        if self.version() == 0 || !self.version().is_multiple_of(self.checkpoint_interval()) {
            return Ok(());
        }
        self.snapshot.checkpoint(&*self.engine, None).map(drop).map_err(|error| engine::failure(&self.root, error))
    }
}
