//! What a request asks of a Delta table, checked.

use std::collections::BTreeMap;

use deltasplit_common::terms::KEEP_PARTITION_COLUMNS;
use deltasplit_common::{Error, Result};
use deltasplit_proto::{Batch, Mode, Output};

use crate::parts::FileOptions;

#[derive(Clone)]
pub struct TableOutput {
    pub url: String,
    pub files: FileOptions,
    pub mode: Mode,
    pub batch: Option<Batch>,
    /// A condition in SQL. Only the rows that match it are overwritten.
    pub replace_where: Option<String>,
    /// Whether columns that the table lacks may be added to it.
    pub merge_schema: bool,
    pub user_metadata: Option<String>,
    pub properties: BTreeMap<String, String>,
}

impl TableOutput {
    pub fn of(output: &Output) -> Result<Self> {
        let (files, mode) = (FileOptions::of(output)?, output.mode());
        if output.keep_partition_columns {
            return Err(Error::request(format_args!(
                "a Delta table keeps partition values in its log; leave out {KEEP_PARTITION_COLUMNS}"
            )));
        }
        let Output { folder: url, batch, replace_where, merge_schema, user_metadata, properties, .. } = output.clone();
        Ok(Self { url, files, mode, batch, replace_where, merge_schema, user_metadata, properties })
    }
}
