//! The files that one attempt creates. They are deleted again unless the coordinator has been told of them.

use deltasplit_common::{Error, Result};
use object_store::ObjectStoreExt;
use tokio::runtime::Handle;

use crate::{Object, Storage};

pub struct AttemptFiles {
    folder: Object,
    name_prefix: String,
    created: Vec<Object>,
}

impl AttemptFiles {
    /// Prepares to create files under `prefix`, which is a folder's URL followed by the start of a name.
    pub fn open(storage: &Storage, prefix: &str) -> Result<Self> {
        let (folder, name_prefix) = (prefix.rsplit_once('/').filter(|(_, name)| name.starts_with('_')))
            .ok_or_else(|| Error::request("the names of staged files must start with an underscore"))?;
        let folder = Handle::current().block_on(storage.open(&crate::parse_folder_url(folder)?))?;
        Ok(Self { folder, name_prefix: name_prefix.to_owned(), created: Vec::new() })
    }

    /// Reserves the next unused name, and returns it with its object.
    pub fn new_file(&mut self) -> Result<(String, Object)> {
        let name = format!("{}{}", self.name_prefix, self.created.len());
        let object = self.folder.child(&name)?;
        self.created.push(object.clone());
        Ok((name, object))
    }

    pub fn folder(&self) -> &Object {
        &self.folder
    }

    /// Keeps the files that were created so far, since the coordinator is now responsible for them.
    pub fn hand_over(&mut self) {
        self.created.clear();
    }
}

impl Drop for AttemptFiles {
    /// Deletes the files at once, which matters most when the disk is full. The coordinator later removes any that this
    /// misses.
    fn drop(&mut self) {
        for object in &self.created {
            match Handle::current().block_on(object.store.delete(&object.path)) {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(_) => break,
            }
        }
    }
}
