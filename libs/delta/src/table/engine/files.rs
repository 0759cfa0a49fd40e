//! The log's folder: listing it, and reading and writing its small files. The functions here block.

use std::io::{self, ErrorKind};
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_storage::Object;
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};

pub struct LogFile {
    pub name: String,
    pub size_bytes: u64,
    pub modified_ms: i64,
}

/// Waits for `future`. Call it only on one of the runtime's blocking threads: the log is parsed on those, which leaves
/// the async threads free for I/O.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}

pub fn store_error(file: &Object, error: object_store::Error) -> Error {
    file.failure(error, FailureKind::Table)
}

pub fn local_error(error: io::Error) -> Error {
    if error.kind() == ErrorKind::NotFound { Error::table("it does not exist") } else { Error::table(error) }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory)
}

/// The files directly in the log whose names sort after `after`, in order.
pub fn list_log(root: &Object, after: &str) -> Result<Vec<LogFile>> {
    let log = root.child("_delta_log")?;
    let listed = match log.local_path() {
        Some(folder) => list_local(&folder, after).map_err(local_error),
        None => list_remote(&log, after).map_err(|error| store_error(&log, error)),
    };
    let mut files = listed.map_err(|error| error.context(format_args!("cannot list {log}")))?;
    files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

/// Lists a local log. Files up to `after` are skipped by name, without a `stat`, since they are most of a long log.
fn list_local(folder: &std::path::Path, after: &str) -> io::Result<Vec<LogFile>> {
    let entries = match std::fs::read_dir(folder) {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let entry = entry?;
        // A name with `#` is that of a file which is still being written.
        let name = entry.file_name().into_string().ok().filter(|name| name.as_str() > after && !name.contains('#'));
        let Some(name) = name else { continue };
        match std::fs::metadata(entry.path()) {
            Ok(found) if found.is_file() => {
                let modified_ms = found.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
                files.push(LogFile { name, size_bytes: found.len(), modified_ms });
            }
            Err(error) if !is_absent(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(files)
}

fn list_remote(log: &Object, after: &str) -> object_store::Result<Vec<LogFile>> {
    let found: Vec<ObjectMeta> = block_on(async {
        log.store.list_with_offset(Some(&log.path), &log.path.clone().join(after)).try_collect().await
    })?;
    let file = |meta: ObjectMeta| {
        let name = meta.location.filename().filter(|_| meta.location.parent().as_ref() == Some(&log.path))?.to_owned();
        Some(LogFile { name, size_bytes: meta.size, modified_ms: meta.last_modified.timestamp_millis() })
    };
    Ok(found.into_iter().filter_map(file).collect())
}

/// Reads a whole file. Returns `None` if it does not exist.
pub fn read_whole(file: &Object) -> Result<Option<Bytes>> {
    let read = match file.local_path().map(std::fs::read) {
        Some(Err(error)) if is_absent(&error) => Ok(None),
        Some(read) => read.map(|bytes| Some(bytes.into())).map_err(local_error),
        None => match block_on(async { file.store.get(&file.path).await?.bytes().await }) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => read.map(Some).map_err(|error| store_error(file, error)),
        },
    };
    read.map_err(|error| error.context(format_args!("cannot read {file}")))
}

/// Replaces the file whole, or not at all.
pub fn write_whole(file: &Object, bytes: Bytes) -> Result<()> {
    let written = block_on(file.store.put(&file.path, bytes.into())).map(drop);
    written.map_err(|error| file.failure(error, FailureKind::Output).context(format_args!("cannot write {file}")))
}
