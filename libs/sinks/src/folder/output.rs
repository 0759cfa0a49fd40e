//! What a request asks of a folder, checked.

use deltasplit_common::{Error, Result};
use deltasplit_proto::{Batch, Format, Mode, Output};
use deltasplit_storage::{self as storage, Object};

use super::replace;
use crate::committer::{FolderShape, Loader};
use crate::parts::FileOptions;

#[derive(Clone)]
pub struct FolderOutput {
    pub url: String,
    pub format: Format,
    pub files: FileOptions,
    pub keeps_partition_columns: bool,
    pub mode: Mode,
    /// If set, only the partitions for which it is true are overwritten.
    pub replace_where: Option<String>,
    pub batch: Option<Batch>,
}

impl FolderOutput {
    pub fn of(output: &Output) -> Result<Self> {
        let files = FileOptions::of(output)?;
        if output.replace_where.is_some() {
            replace::check_request(output)?;
        }
        Ok(Self {
            url: output.folder.clone(),
            format: output.format(),
            files,
            keeps_partition_columns: output.keep_partition_columns,
            // The earlier parts stay as they do for an append, but for those that the condition covers.
            mode: if output.replace_where.is_some() { Mode::Append } else { output.mode() },
            replace_where: output.replace_where.clone(),
            batch: output.batch.clone(),
        })
    }

    /// A warning, if `loader` cannot be told how to load this output.
    pub fn objection_of(&self, loader: &dyn Loader) -> Option<String> {
        loader.objection(FolderShape {
            format: self.format,
            has_csv_options: self.files.csv.is_some(),
            lacks_columns: !self.files.partition_by.is_empty() && !self.keeps_partition_columns,
            replaces_partitions: self.replace_where.is_some(),
        })
    }
}

/// Refuses to write into any of the tables that are being read.
pub fn check_apart(table_roots: &[String], folder: &Object) -> Result<()> {
    for table in table_roots {
        let table = storage::parse_folder_url(table)?;
        if storage::contains(&table, &folder.url) && storage::contains(&folder.url, &table) {
            return Err(Error::request(format_args!("{folder} is the table that is being read; write elsewhere")));
        } else if storage::contains(&table, &folder.url) {
            let table = storage::display(&table);
            return Err(Error::request(format_args!(
                "{folder} is inside the table {table}, where VACUUM would delete the output; write elsewhere"
            )));
        }
    }
    Ok(())
}
