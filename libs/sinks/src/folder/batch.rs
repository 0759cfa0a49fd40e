//! Where the batches of an incremental read go: each into a subfolder that never changes again.

use deltasplit_common::terms::{FORMAT_DELTA, MODE_APPEND, MODE_OVERWRITE};
use deltasplit_common::{Error, Result};
use deltasplit_proto::Mode;
use deltasplit_storage::Object;
use deltasplit_storage::folder::Folder;

use super::output::FolderOutput;

/// The folder that `output` writes: `root`, or for a batch its subfolder.
pub async fn folder_of(root: Object, output: &FolderOutput) -> Result<Object> {
    let Some(batch) = &output.batch else { return Ok(root) };
    if batch.state_id.is_empty() || !batch.state_id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::request("a state's id is letters and digits"));
    } else if output.mode == Mode::Overwrite {
        return Err(Error::request(format_args!(
            "each batch gets a subfolder that never changes, so {MODE_OVERWRITE} has no meaning; empty the folder yourself"
        )));
    }
    let name = format!("batch-{:08}-{}", batch.number, batch.state_id);
    if batch.number == 1 {
        let names = Folder::new(root.clone()).top_level().await?;
        let other = names.iter().find(|other| !other.starts_with(['_', '.']) && **other != name);
        if names.iter().any(|name| name == "_delta_log") {
            return Err(Error::request(format_args!(
                "{root} is a Delta table; add {FORMAT_DELTA} to commit to it, or write to another folder"
            )));
        } else if let Some(other) = other.filter(|_| output.mode == Mode::Error) {
            return Err(Error::request(format_args!(
                "{root} is not empty (it holds {other}), and a new state's first batch could repeat its rows; use another folder, or {MODE_APPEND}"
            )));
        }
    }
    root.child(&format!("{name}/"))
}
