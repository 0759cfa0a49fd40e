//! A checkpoint in an object store, as the parquet crate's reader wants it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::KernelError;
use deltasplit_common::storage::Object;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use object_store::ObjectStoreExt;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

const FOOTER_BYTES: usize = 64 << 10;

pub struct RemoteFile {
    pub object: Object,
    pub size_bytes: u64,
}

fn external(error: object_store::Error) -> ParquetError {
    ParquetError::External(error.into())
}

/// Brings storage's error back out, so that a passing fault stays one.
pub fn cause(error: ParquetError) -> KernelError {
    match error {
        ParquetError::External(source) => source
            .downcast()
            .map_or_else(|other| ParquetError::External(other).into(), |error| KernelError::ObjectStore(*error)),
        other => other.into(),
    }
}

impl AsyncFileReader for RemoteFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.object.store.get_range(&self.object.path, range).map_err(external).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move { self.object.store.get_ranges(&self.object.path, &ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let (reader, size_bytes) =
            (ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_BYTES)), self.size_bytes);
        reader.load_and_finish(self, size_bytes).map_ok(Arc::new).boxed()
    }
}
