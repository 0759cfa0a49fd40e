//! The kernel's default engine, made to keep to the allowed locations, to do without `_last_checkpoint`,
//! and to decode no more of the log than it must.

mod checkpoint;
mod json;
mod remote;
mod sieve;

use std::num::NonZero;
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use checkpoint::Rows;
use delta_kernel::engine::arrow_expression::ArrowEvaluationHandler;
use delta_kernel::engine_data::FilteredEngineData;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSlice, JsonHandler, KernelError,
    KernelResult, KernelResultIterator, KernelResultIteratorStatic as Items, ParquetFooter, ParquetHandler,
    PredicateRef, StorageHandler,
};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use deltasplit_common::storage::Object;
use deltasplit_common::{Error, FailureKind, Result};
use futures::TryStreamExt;
use object_store::ObjectMeta;
pub use sieve::Sieve;
use tokio::runtime::{Builder, Handle, Runtime};
use url::Url;

const BATCH_ROWS: NonZero<usize> = NonZero::new(8192).unwrap();
const FILES_IN_FLIGHT: NonZero<usize> = NonZero::new(32).unwrap();

/// The kernel decodes checkpoints on its runtime, which must not be the one that renews leases.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).thread_name("delta-log").enable_all().build().expect("threads start")
});

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Like `block_on`, but a local store's short calls start no threads: ours has some for blocking already.
fn wait<T>(root: &Object, future: impl Future<Output = T>) -> T {
    match Handle::try_current() {
        Ok(runtime) if root.url.scheme() == "file" => runtime.block_on(future),
        _ => block_on(future),
    }
}

pub(super) struct LogEngine(Arc<Handlers>);

#[derive(Clone)]
struct Handlers {
    root: Object,
    use_hint: bool,
    sieve: Option<Arc<Sieve>>,
    /// Made on first use, since reading a local log needs none of its threads.
    default: Arc<OnceLock<Box<dyn Engine>>>,
}

impl LogEngine {
    pub fn new(root: &Object, use_hint: bool) -> Arc<Self> {
        Arc::new(Self(Arc::new(Handlers { root: root.clone(), use_hint, sieve: None, default: Arc::default() })))
    }

    /// For one scan.
    pub fn with_sieve(&self, sieve: Option<Arc<Sieve>>) -> Self {
        Self(Arc::new(Handlers { sieve, ..Handlers::clone(&self.0) }))
    }
}

impl Engine for LogEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        Arc::new(ArrowEvaluationHandler)
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.0.clone()
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.0.clone()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        self.0.clone()
    }
}

impl Handlers {
    fn check(&self, url: &Url) -> KernelResult<Object> {
        self.root.sibling(url).map_err(KernelError::generic_err)
    }

    fn default(&self) -> &dyn Engine {
        &**self.default.get_or_init(|| {
            let builder = DefaultEngineBuilder::new(self.root.store.clone())
                .with_task_executor(Arc::new(TokioMultiThreadExecutor::new(RUNTIME.handle().clone())));
            Box::new(builder.with_batch_size(BATCH_ROWS).with_buffer_size(FILES_IN_FLIGHT).build())
        })
    }
}

/// Each file's batches, opening it when the one before has ended, and nothing after an error.
fn in_turn<T: Send + 'static>(
    files: Vec<T>,
    mut open: impl FnMut(T) -> KernelResult<FileDataReadResultIterator> + Send + 'static,
) -> FileDataReadResultIterator {
    let all = files
        .into_iter()
        .flat_map(move |file| open(file).unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))));
    Box::new(
        all.scan(false, |has_failed, batch| (!std::mem::replace(has_failed, batch.is_err())).then_some(batch)).fuse(),
    )
}

/// The files directly in the log whose names sort after `after`, in order.
pub(super) fn list_log(root: &Object, after: &str) -> Result<Vec<(Object, ObjectMeta)>> {
    let log = root.child("_delta_log")?;
    let listing = || log.store.list_with_offset(Some(&log.path), &log.path.clone().join(after)).try_collect();
    let mut found: Vec<ObjectMeta> = wait(root, async { listing().await })
        .map_err(|error| log.failure(&error, FailureKind::Table).context(format_args!("cannot list {log}")))?;
    found.retain(|meta| meta.location.parent().as_ref() == Some(&log.path));
    found.sort_unstable_by(|a, b| a.location.cmp(&b.location));
    found.into_iter().map(|meta| Ok((log.listed(&meta.location)?, meta))).collect()
}

impl StorageHandler for Handlers {
    /// The default handler's URLs break on a `%` in the table's path.
    fn list_from(&self, from: &Url) -> KernelResult<Items<FileMeta>> {
        let after = from.path().rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("0");
        let files = list_log(&self.root, after).map_err(KernelError::generic_err)?;
        let root = self.root.url.clone();
        Ok(Box::new(files.into_iter().map(move |(file, meta)| {
            // The kernel compares URLs, so the root must stay spelled as it was given.
            let name = file.url.path().rsplit('/').next().unwrap_or_default();
            let location = root.join(&format!("_delta_log/{name}"))?;
            Ok(FileMeta { location, last_modified: meta.last_modified.timestamp_millis(), size: meta.size })
        })))
    }

    fn read_files(&self, files: Vec<FileSlice>) -> KernelResult<Items<Bytes>> {
        for (url, _) in &files {
            self.check(url)?;
            if !self.use_hint && url.path().ends_with("/_last_checkpoint") {
                return Ok(Box::new(std::iter::once(Err(KernelError::file_not_found(url)))));
            }
        }
        if let [(url, None)] = &files[..]
            && let Some(path) = self.check(url)?.local_path()
        {
            let read = std::fs::read(path).map(Bytes::from).map_err(|error| match error.kind() {
                std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory | std::io::ErrorKind::IsADirectory => {
                    KernelError::file_not_found(url)
                }
                _ => error.into(),
            });
            return Ok(Box::new(std::iter::once(read)));
        }
        self.default().storage_handler().read_files(files)
    }

    fn head(&self, url: &Url) -> KernelResult<FileMeta> {
        self.default().storage_handler().head(&self.check(url)?.url)
    }

    fn copy_atomic(&self, from: &Url, to: &Url) -> KernelResult<()> {
        self.default().storage_handler().copy_atomic(&self.check(from)?.url, &self.check(to)?.url)
    }

    fn put(&self, url: &Url, data: Bytes, overwrite: bool) -> KernelResult<()> {
        self.default().storage_handler().put(&self.check(url)?.url, data, overwrite)
    }

    fn delete(&self, url: &Url) -> KernelResult<()> {
        self.default().storage_handler().delete(&self.check(url)?.url)
    }
}

/// JSON files are found by listing, which is guarded.
impl JsonHandler for Handlers {
    fn parse_json(&self, texts: Box<dyn EngineData>, schema: SchemaRef) -> KernelResult<Box<dyn EngineData>> {
        self.default().json_handler().parse_json(texts, schema)
    }

    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let local = |file: &FileMeta| Some((file.location.clone(), file.location.to_file_path().ok()?));
        let batches = match files.iter().map(local).collect::<Option<_>>().filter(|_| self.root.url.scheme() == "file")
        {
            Some(files) => json::read(files, &schema)?,
            None => self.default().json_handler().read_json_files(files, schema, predicate)?,
        };
        let sieve = self.sieve.clone();
        Ok(Box::new(
            batches.inspect(move |batch| sieve.iter().zip(batch).for_each(|(sieve, batch)| sieve.see_commit(&**batch))),
        ))
    }

    fn write_json_file(
        &self,
        url: &Url,
        data: KernelResultIterator<'_, FilteredEngineData>,
        overwrite: bool,
    ) -> KernelResult<u64> {
        self.default().json_handler().write_json_file(url, data, overwrite)
    }
}

/// A checkpoint may name its sidecars by absolute URLs.
impl ParquetHandler for Handlers {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let located = files.iter().map(|file| Ok((self.check(&file.location)?, file.clone())));
        let located = located.collect::<KernelResult<Vec<_>>>()?;
        let rows = match &self.sieve {
            _ if schema.metadata_columns().next().is_some() => None,
            Some(sieve) if schema.contains("add") => Some(Rows::Sifted(sieve.clone())),
            _ => (!schema.contains("add") && !schema.contains("remove")).then_some(Rows::OfRareActions),
        };
        if let Some(rows) = rows {
            return Ok(checkpoint::read(located, schema, predicate, rows));
        }
        self.default().parquet_handler().read_parquet_files(files, schema, predicate)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        self.check(&file.location)?;
        self.default().parquet_handler().read_parquet_footer(file)
    }

    fn write_parquet_file(&self, url: Url, data: Items<Box<dyn EngineData>>) -> KernelResult<u64> {
        self.default().parquet_handler().write_parquet_file(self.check(&url)?.url, data)
    }
}

pub(super) fn unwrapped(mut error: KernelError) -> KernelError {
    while let KernelError::Backtraced { source, .. } = error {
        error = *source;
    }
    error
}

/// Finds our own error, or storage's, among the causes, so that a passing fault stays one.
pub(super) fn failure(root: &Object, error: KernelError) -> Error {
    let error = unwrapped(error);
    let mut cause: Option<&(dyn std::error::Error + 'static)> = match &error {
        KernelError::GenericError { source } => Some(&**source),
        KernelError::ObjectStore(source) => Some(source),
        KernelError::Arrow(source) => Some(source),
        KernelError::MaxCatalogVersion(_) => {
            return Error::table(format_args!(
                "{root} has the feature catalogManaged, so only its catalog knows its latest commits; \
                 deltasplit cannot read such tables"
            ));
        }
        other => Some(other),
    };
    let what = format_args!("cannot read the log of {root}");
    while let Some(current) = cause {
        if let Some(ours) = current.downcast_ref::<Error>() {
            return ours.clone();
        }
        match current.downcast_ref() {
            Some(object_store::Error::NotFound { path, .. }) => {
                return Error::table(format_args!("{path} does not exist")).context(what);
            }
            Some(from_store) => return root.failure(from_store, FailureKind::Table).context(what),
            None => cause = current.source(),
        }
    }
    // A nested error may end in a backtrace.
    Error::table(error.to_string().lines().next().unwrap_or_default()).context(what)
}
