//! What a request asks of a folder, checked.

use deltasplit_common::{Error, Result};
use deltasplit_formats::encode;
use deltasplit_proto::{Batch, Format, Mode, Output};
use deltasplit_storage::{self as storage, Object};

use crate::parts::FileOptions;

#[derive(Clone)]
pub struct FolderOutput {
    pub url: String,
    pub format: Format,
    pub files: FileOptions,
    pub keeps_partition_columns: bool,
    pub mode: Mode,
    pub batch: Option<Batch>,
}

impl FolderOutput {
    pub fn of(output: &Output) -> Result<Self> {
        let files = FileOptions::of(output)?;
        encode::validate(output.format(), output.compression())?;
        Ok(Self {
            url: output.folder.clone(),
            format: output.format(),
            files,
            keeps_partition_columns: output.keep_partition_columns,
            mode: output.mode(),
            batch: output.batch.clone(),
        })
    }

    /// Whether some columns are only in the names of the subfolders.
    pub fn lacks_columns(&self) -> bool {
        !self.files.partition_by.is_empty() && !self.keeps_partition_columns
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
