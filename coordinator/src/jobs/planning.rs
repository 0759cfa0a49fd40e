//! Runs the blocking work on a table's log, a few at a time, away from the async threads.

use std::sync::Arc;
use std::time::Duration;

use deltasplit_catalog::Catalog;
use deltasplit_common::panics::{self, catch_bug};
use deltasplit_common::terms::CATALOG;
use deltasplit_common::{Error, Result, names};
use deltasplit_proto::Read;
use deltasplit_storage::retry::while_transient;
use deltasplit_storage::{self as storage, Object, Storage};
use tokio::sync::Semaphore;

use crate::plan::{LimitBy, Plan, Scan};

/// Each may hold a checkpoint in memory.
const CONCURRENT_PLANS: usize = 8;

pub struct Planner {
    storage: Arc<Storage>,
    catalog: Option<Catalog>,
    turns: Arc<Semaphore>,
}

impl Planner {
    pub fn new(storage: Arc<Storage>, catalog: Option<Catalog>) -> Self {
        Self { storage, catalog, turns: Arc::new(Semaphore::new(CONCURRENT_PLANS)) }
    }

    pub async fn on_table<T: Send + 'static>(
        &self,
        read: &Arc<Read>,
        work: impl Fn(Object, &Read) -> Result<T> + Clone + Send + Sync + 'static,
    ) -> Result<T> {
        let url = storage::parse_folder_url(&read.table)?;
        self.storage.use_vended_credentials(&read.table_name, &url).await?;
        let (root, read) = (self.storage.open(&url).await?, read.clone());
        self.blocking(move || work(root.clone(), &read)).await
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

    /// `scan` is the snapshot for `read`, if it is open already.
    pub async fn plan(&self, read: &Arc<Read>, scan: Option<Arc<Scan>>, limit_by: LimitBy) -> Result<Arc<Plan>> {
        let shared = read.clone();
        let plan = match scan {
            _ if !read.splits.is_empty() => self.blocking(move || Plan::of_splits(&shared, limit_by)).await,
            Some(scan) => self.blocking(move || Plan::new(&scan, &shared, limit_by)).await,
            None => self.on_table(read, move |root, read| Plan::new(&Scan::open(root, read)?, read, limit_by)).await,
        };
        plan.map(Arc::new)
    }

    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl Fn() -> Result<T> + Clone + Send + Sync + 'static,
    ) -> Result<T> {
        while_transient(Duration::from_millis(500), || async {
            let (turn, work) = (self.turns.clone().acquire_owned().await.map_err(Error::internal)?, work.clone());
            let work = move || {
                let _turn = turn;
                catch_bug(|| {
                    panics::planted("plan");
                    work()
                })
            };
            tokio::task::spawn_blocking(work).await?
        })
        .await
    }
}
