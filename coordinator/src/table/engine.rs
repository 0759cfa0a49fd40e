//! The kernel's default engine, made to keep to the allowed locations and to do without `_last_checkpoint`.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSlice, JsonHandler, KernelError,
    KernelResult, KernelResultIteratorStatic as Items, ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use deltasplit_common::storage::Object;
use deltasplit_common::{Error, FailureKind, Result};
use futures::TryStreamExt;
use object_store::ObjectMeta;
use tokio::runtime::{Builder, Runtime};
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

pub(super) struct LogEngine {
    inner: Box<dyn Engine>,
    guard: Arc<Guard>,
}

struct Guard {
    root: Object,
    use_hint: bool,
    storage: Arc<dyn StorageHandler>,
    parquet: Arc<dyn ParquetHandler>,
}

impl LogEngine {
    pub fn new(root: &Object, use_hint: bool) -> Arc<Self> {
        let inner = DefaultEngineBuilder::new(root.store.clone())
            .with_task_executor(Arc::new(TokioMultiThreadExecutor::new(RUNTIME.handle().clone())))
            .with_batch_size(BATCH_ROWS)
            .with_buffer_size(FILES_IN_FLIGHT)
            .build();
        let guard =
            Guard { root: root.clone(), use_hint, storage: inner.storage_handler(), parquet: inner.parquet_handler() };
        Arc::new(Self { inner: Box::new(inner), guard: Arc::new(guard) })
    }
}

impl Engine for LogEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.inner.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.guard.clone()
    }

    /// JSON files are found by listing, which is guarded.
    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.inner.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        self.guard.clone()
    }
}

impl Guard {
    fn check(&self, url: &Url) -> KernelResult<Object> {
        self.root.sibling(url).map_err(KernelError::generic_err)
    }
}

/// The files directly in the log whose names sort after `after`, in order.
pub(super) fn list_log(root: &Object, after: &str) -> Result<Vec<(Object, ObjectMeta)>> {
    let log = root.child("_delta_log")?;
    let listing = log.store.list_with_offset(Some(&log.path), &log.path.clone().join(after));
    let mut found: Vec<ObjectMeta> = block_on(listing.try_collect())
        .map_err(|error| log.failure(&error, FailureKind::Table).context(format_args!("cannot list {log}")))?;
    found.retain(|meta| meta.location.parent().as_ref() == Some(&log.path));
    found.sort_unstable_by(|a, b| a.location.cmp(&b.location));
    found.into_iter().map(|meta| Ok((log.listed(&meta.location)?, meta))).collect()
}

impl StorageHandler for Guard {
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
        self.storage.read_files(files)
    }

    fn head(&self, url: &Url) -> KernelResult<FileMeta> {
        self.storage.head(&self.check(url)?.url)
    }

    fn copy_atomic(&self, from: &Url, to: &Url) -> KernelResult<()> {
        self.storage.copy_atomic(&self.check(from)?.url, &self.check(to)?.url)
    }

    fn put(&self, url: &Url, data: Bytes, overwrite: bool) -> KernelResult<()> {
        self.storage.put(&self.check(url)?.url, data, overwrite)
    }

    fn delete(&self, url: &Url) -> KernelResult<()> {
        self.storage.delete(&self.check(url)?.url)
    }
}

/// A checkpoint may name its sidecars by absolute URLs.
impl ParquetHandler for Guard {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        files.iter().try_for_each(|file| self.check(&file.location).map(drop))?;
        self.parquet.read_parquet_files(files, schema, predicate)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        self.check(&file.location)?;
        self.parquet.read_parquet_footer(file)
    }

    fn write_parquet_file(&self, url: Url, data: Items<Box<dyn EngineData>>) -> KernelResult<u64> {
        self.parquet.write_parquet_file(self.check(&url)?.url, data)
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
