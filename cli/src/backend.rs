//! Who does a client's work: an engine in this process, or whichever of a cluster's coordinators answers.

use std::collections::BTreeSet;
use std::os::unix::fs::DirBuilderExt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use deltasplit_catalog::Catalog;
use deltasplit_common::{Error, FailureKind, Result, random_id};
use deltasplit_coordinator::{Leader, Settings};
use deltasplit_proto::{InspectRequest, Read};
use deltasplit_rpc::{CoordinatorApi, RemoteCoordinator};
use deltasplit_storage::{self as storage, Allowed, Object, Options, Storage, Stores};
use deltasplit_worker::Worker;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::de::DeserializeOwned;

use crate::args::Connection;

/// Short, since a cluster that was never reached is more likely mistyped than restarting.
const FIRST_CONTACT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_LEADERS_LOST: u32 = 3;

/// Counts the leaders that died while they planned one request, so that it is not brought to all the others.
#[derive(Default)]
pub struct LostLeaders(AtomicU32);

impl LostLeaders {
    pub fn count<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.judge(error))
    }

    /// The same error, or at the last loss one that is not retried.
    pub fn judge(&self, error: Error) -> Error {
        if !error.is_connection_lost || self.0.fetch_add(1, Ordering::Relaxed) + 1 < MAX_LEADERS_LOST {
            return error;
        }
        Error::internal(format_args!(
            "{MAX_LEADERS_LOST} leaders in a row were lost while they planned this request, so it is not sent again \
             (the last: {error}). See why in their logs; if they ran out of memory, give them more or read fewer files"
        ))
    }

    /// A leader has lived through the planning.
    pub fn forget(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}

pub struct Backend {
    coordinators: Vec<Arc<dyn CoordinatorApi>>,
    /// Empty for the embedded engine.
    urls: Vec<String>,
    reconnect_timeout: Duration,
    reached: AtomicBool,
    /// Whether the last that we heard of the cluster was an answer.
    is_connected: AtomicBool,
    catalog: Option<Catalog>,
}

/// Settings for the engine in this process, which a cluster does not use.
#[derive(Default)]
pub struct Embedded<'a> {
    pub slots: u32,
    pub may_spill: bool,
    pub scratch: Option<&'a str>,
}

pub fn cores() -> usize {
    // Asking reads several files.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// With an object store, a slot spends much of its time waiting.
pub fn embedded_slots(all_local: bool) -> u32 {
    cores() as u32 * if all_local { 1 } else { 3 }
}

pub fn stores(
    table_options: &[String],
    output_options: &[String],
    allowed: Allowed,
    catalog: Option<&Catalog>,
) -> Result<Stores> {
    let (allowed, vendor) = (Arc::new(allowed), catalog.and_then(Catalog::vendor));
    let storage =
        |options, vendor| Ok::<_, Error>(Arc::new(Storage::new(Options::parse(options)?, allowed.clone(), vendor)));
    // Credentials that a catalog vends are only for reading.
    let is_shared = output_options.is_empty() && vendor.is_none();
    let tables = storage(table_options, vendor)?;
    let output_options = if output_options.is_empty() { table_options } else { output_options };
    Ok(Stores { output: if is_shared { tables.clone() } else { storage(output_options, None)? }, tables })
}

/// Without a location, a private temporary folder that goes when the process ends.
pub async fn scratch(stores: &Stores, location: Option<&str>) -> Result<Object> {
    let temporary = std::env::temp_dir().join(format!("deltasplit-{}", random_id()));
    if location.is_none() {
        // If this fails, a rollup that needs the folder says so.
        _ = std::fs::DirBuilder::new().mode(0o700).create(&temporary);
        crate::exit::remove_at_exit(temporary.clone());
    }
    stores.output.open(&storage::parse_location(location.unwrap_or(&temporary.to_string_lossy()))?).await
}

impl Backend {
    pub async fn new(connection: &Connection, engine: Embedded<'_>) -> Result<Self> {
        let urls: Vec<_> =
            connection.coordinator.iter().map(|url| url.trim().to_owned()).filter(|url| !url.is_empty()).collect();
        let coordinators = if urls.is_empty() {
            vec![embedded(connection, engine).await?]
        } else if connection.storage_option.is_empty()
            && connection.output_option.is_empty()
            && engine.scratch.is_none()
        {
            let security = connection.credentials.to_security()?;
            urls.iter().map(|url| Ok(Arc::new(RemoteCoordinator::new(url, &security)?) as _)).collect::<Result<_>>()?
        } else {
            return Err(Error::request(
                "a cluster uses its own storage settings; give --storage-option, --output-option and --scratch to the servers",
            ));
        };
        Ok(Self {
            coordinators,
            urls,
            reconnect_timeout: connection.reconnect_timeout,
            reached: AtomicBool::new(false),
            is_connected: AtomicBool::new(false),
            catalog: connection.catalog.to_catalog()?,
        })
    }

    /// For the commands that make no sense embedded.
    pub async fn cluster(connection: &Connection, command: &str) -> Result<Self> {
        let backend = Self::new(connection, Embedded::default()).await?;
        if backend.urls.is_empty() {
            return Err(Error::request(format_args!(
                "`{command}` needs a cluster; give --coordinator URL or set DELTASPLIT_COORDINATOR"
            )));
        }
        Ok(backend)
    }

    pub fn is_embedded(&self) -> bool {
        self.urls.is_empty()
    }

    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    /// Settles whether a table that was given as a bare word is a name or a folder.
    pub async fn locate(&self, mut read: Read) -> Result<Read> {
        let name = std::mem::take(&mut read.table_name);
        let is_folder = std::path::Path::new(&name).exists();
        match &self.catalog {
            _ if name.is_empty() => {}
            Some(catalog) => match catalog.find(&name).await? {
                Some(url) => {
                    (read.table, read.table_name) =
                        (url.into(), if catalog.vendor().is_some() { name } else { String::new() })
                }
                None if is_folder => {}
                None => return Err(catalog.unknown(&name)),
            },
            None if is_folder || self.is_embedded() => {}
            None => (read.table, read.table_name) = (String::new(), name),
        }
        Ok(read)
    }

    pub async fn inspect(&self, request: InspectRequest) -> Result<Vec<String>> {
        let (request, lost) = (&request, &LostLeaders::default());
        self.call(|api| async move { lost.count(api.whole_report(request.clone()).await) }).await
    }

    /// A report that is one document.
    pub async fn ask<T: DeserializeOwned>(&self, request: InspectRequest) -> Result<T> {
        serde_json::from_str(&self.inspect(request).await?.concat()).map_err(Error::internal)
    }

    /// Repeats `call` until a coordinator answers it. Every call of theirs can be repeated safely.
    pub async fn call<T, F>(&self, call: impl Fn(Arc<dyn CoordinatorApi>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (start, mut lost_since) = (Instant::now(), None);
        loop {
            match async { call(self.pick().await?).await }.await {
                Err(error) if error.kind == FailureKind::Unreachable && !self.urls.is_empty() => {
                    self.is_connected.store(false, Ordering::Relaxed);
                    let deadline = match self.reached.load(Ordering::Relaxed) {
                        true => *lost_since.get_or_insert_with(Instant::now) + self.reconnect_timeout,
                        false => start + FIRST_CONTACT,
                    };
                    if Instant::now() >= deadline {
                        let urls = self.urls.join(", ");
                        return Err(Error::unreachable(format_args!(
                            "no coordinator answered at {urls} ({error}); check the address and its scheme, and that one is running"
                        )));
                    }
                }
                answer => return answer,
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Passes an error on, unless it is only a lost coordinator, whom the next call can replace.
    pub async fn ride_out(&self, error: Error) -> Result<()> {
        if error.kind != FailureKind::Unreachable || self.urls.is_empty() {
            return Err(error);
        }
        self.is_connected.store(false, Ordering::Relaxed);
        tokio::time::sleep(RETRY_DELAY).await;
        Ok(())
    }

    /// A coordinator that has just answered. So a call that breaks off has lost one, and is no mistyped address.
    async fn pick(&self) -> Result<Arc<dyn CoordinatorApi>> {
        let picked = match &self.coordinators[..] {
            [only] if self.is_embedded() || self.is_connected.load(Ordering::Relaxed) => only.clone(),
            _ => self.probe().await?,
        };
        self.reached.store(true, Ordering::Relaxed);
        self.is_connected.store(true, Ordering::Relaxed);
        Ok(picked)
    }

    /// Asks all at once, because a frozen coordinator takes seconds to fail.
    async fn probe(&self) -> Result<Arc<dyn CoordinatorApi>> {
        let probe = |at: usize, delay| async move {
            tokio::time::sleep(delay).await;
            (at, self.coordinators[at].list_workers().await)
        };
        let mut unheard: BTreeSet<_> = (0..self.coordinators.len()).collect();
        let mut probes: FuturesUnordered<_> = unheard.iter().map(|at| probe(*at, Duration::ZERO)).collect();
        let (mut silence, mut refusal) = (None, None);
        loop {
            match probes.next().await.ok_or_else(|| Error::internal("there is no coordinator"))? {
                // One that refuses us, perhaps over its own certificate, does not speak for the others.
                (at, Err(error)) if matches!(error.kind, FailureKind::Unreachable | FailureKind::Denied) => {
                    unheard.remove(&at);
                    if error.kind == FailureKind::Unreachable {
                        silence = Some(error.clone());
                        probes.push(probe(at, RETRY_DELAY));
                    } else {
                        refusal = Some(error.clone());
                    }
                    if unheard.is_empty() {
                        return Err(match (silence, refusal) {
                            (Some(silence), Some(refusal)) => {
                                Error::unreachable(format_args!("{silence}; and {refusal}"))
                            }
                            _ => error,
                        });
                    }
                }
                (at, answer) => return answer.map(|_| self.coordinators[at].clone()),
            }
        }
    }
}

async fn embedded(connection: &Connection, engine: Embedded<'_>) -> Result<Arc<dyn CoordinatorApi>> {
    let catalog = connection.catalog.to_catalog()?;
    let stores = stores(&connection.storage_option, &connection.output_option, Allowed::default(), catalog.as_ref())?;
    let worker = Worker::new(stores.clone(), engine.slots.max(1));
    let scratch = if engine.may_spill { Some(scratch(&stores, engine.scratch).await?) } else { None };
    let leader = Leader::alone(Settings {
        stores,
        catalog,
        policy: Default::default(),
        max_jobs: usize::MAX,
        job_retention: Duration::MAX,
        worker_wait: Duration::MAX,
        scratch,
        metrics: Default::default(),
    });
    leader.set_workers(vec![worker.info("embedded")], |_| Ok(Arc::new(worker.clone())));
    Ok(Arc::new(leader))
}
