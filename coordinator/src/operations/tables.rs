//! How operations get at a table: by its name, with its credentials, and away from the async threads.

use std::sync::Arc;

use deltasplit_catalog::Catalog;
use deltasplit_common::terms::CATALOG;
use deltasplit_common::{Error, Result, names};
use deltasplit_delta::LogPool;
use deltasplit_proto::Read;
use deltasplit_storage::{self as storage, Object, Storage};

#[derive(Clone)]
pub struct Tables {
    pub(super) storage: Arc<Storage>,
    pub catalog: Option<Catalog>,
    pub log_pool: LogPool,
}

impl Tables {
    pub fn new(storage: Arc<Storage>, catalog: Option<Catalog>) -> Self {
        Self { storage, catalog, log_pool: LogPool::default() }
    }

    /// Gives the root of the read's table to `work`, which may block.
    pub async fn on_table<T: Send + 'static>(
        &self,
        read: &Arc<Read>,
        work: impl Fn(Object, &Read) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let url = storage::parse_folder_url(&read.table)?;
        self.storage.use_vended_credentials(&read.table_name, &url).await?;
        let (root, read) = (self.storage.open(&url).await?, read.clone());
        self.log_pool.run(move || work(root.clone(), &read)).await
    }

    /// Finds a table that the request gives only by name.
    pub async fn locate(&self, read: &mut Read) -> Result<()> {
        let name = &read.table_name;
        if !read.table.is_empty() || name.is_empty() {
            return Ok(());
        }
        let catalog = self.catalog.as_ref().ok_or_else(|| {
            Error::request(format_args!(
                "there is no Delta table at {}: it does not exist as a folder, and the coordinator has no {CATALOG} to look it up in",
                names::excerpt(name)
            ))
        })?;
        read.table = catalog.find(name).await?.ok_or_else(|| catalog.unknown(name))?.into();
        if catalog.vendor().is_none() {
            read.table_name.clear();
        }
        Ok(())
    }
}
