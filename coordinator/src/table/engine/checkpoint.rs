//! Parquet checkpoints, decoded only in the rows that the kernel needs.
//!
//! The default engine decodes every column that is asked for in every row, though all but two rows
//! are nothing to a search for the protocol, and most are nothing to a scan of one partition.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::error::ArrowError;
use delta_kernel::engine::arrow_utils::{fixup_parquet_read, parquet_read_plan};
use delta_kernel::engine::parquet_row_group_skipping::ParquetRowGroupSkipping;
use delta_kernel::engine::reader_options;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{EngineData, FileDataReadResultIterator, FileMeta, KernelResult, PredicateRef};
use deltasplit_common::storage::Object;
use futures::StreamExt;
use parquet::arrow::arrow_reader::{
    ArrowPredicateFn, ArrowReaderBuilder, ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowFilter,
};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::schema::types::SchemaDescriptor;

use super::remote::{self, RemoteFile, cause};
use super::sieve::Sieve;
use super::{BATCH_ROWS, block_on, in_turn, json};

/// Which rows are needed.
#[derive(Clone)]
pub enum Rows {
    /// Those that hold any of the actions that are asked for.
    OfRareActions,
    Sifted(Arc<Sieve>),
}

enum Part {
    Local(std::fs::File),
    Remote(RemoteFile),
}

type Batches = Box<dyn Iterator<Item = KernelResult<RecordBatch>> + Send>;

pub fn read(
    files: Vec<(Object, FileMeta)>,
    schema: SchemaRef,
    predicate: Option<PredicateRef>,
    rows: Rows,
) -> FileDataReadResultIterator {
    let remote = files.iter().filter(|(object, _)| object.local_path().is_none());
    let mut remote = remote::open_all(remote.map(|(object, file)| (object.clone(), file.size)).collect());
    in_turn(files, move |(object, FileMeta { location, .. })| {
        let mut part = match object.local_path() {
            Some(path) => Part::Local(json::open(&path)?),
            None => Part::Remote(remote.next().expect("there is one for each remote file")?),
        };
        let metadata = match &mut part {
            Part::Local(file) => ArrowReaderMetadata::load(file, reader_options())?,
            Part::Remote(file) => block_on(ArrowReaderMetadata::load_async(file, reader_options())).map_err(cause)?,
        };
        let (order, mask) = parquet_read_plan(&schema, &metadata)?;
        let mask = mask.unwrap_or_else(ProjectionMask::all);
        let filter = rows.filter(metadata.parquet_schema(), &mask, location.as_str());
        let batches: Batches = match part {
            Part::Local(file) => {
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
                Box::new(narrow(builder, mask, filter, &predicate).build()?.map(|batch| Ok(batch?)))
            }
            Part::Remote(file) => {
                let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(file, metadata);
                let mut stream = narrow(builder, mask, filter, &predicate).with_max_predicate_cache_size(0).build()?;
                Box::new(std::iter::from_fn(move || block_on(stream.next())).map(|batch| batch.map_err(cause)))
            }
        };
        let schema = schema.clone();
        Ok(Box::new(batches.map(move |batch| {
            let data = fixup_parquet_read(batch?, &order, None, Some(location.as_str()), Some(&schema))?;
            Ok(Box::new(data) as Box<dyn EngineData>)
        })))
    })
}

fn narrow<T>(
    builder: ArrowReaderBuilder<T>,
    mask: ProjectionMask,
    filter: Option<RowFilter>,
    predicate: &Option<PredicateRef>,
) -> ArrowReaderBuilder<T> {
    let mut builder = builder.with_projection(mask).with_batch_size(BATCH_ROWS.get());
    if let Some(predicate) = predicate {
        builder = builder.with_row_group_filter(predicate, None);
    }
    if let Some(filter) = filter { builder.with_row_filter(filter) } else { builder }
}

impl Rows {
    fn filter(&self, stored: &SchemaDescriptor, mask: &ProjectionMask, file: &str) -> Option<RowFilter> {
        let predicate = match self {
            Self::OfRareActions => {
                // Any one leaf tells where its action is null, and one outside a list does so soonest.
                let mut leaves: Vec<_> = (0..stored.num_columns()).filter(|leaf| mask.leaf_included(*leaf)).collect();
                leaves.sort_by_key(|leaf| (stored.get_column_root_idx(*leaf), stored.column(*leaf).max_rep_level()));
                leaves.dedup_by_key(|leaf| stored.get_column_root_idx(*leaf));
                if leaves.is_empty() || leaves.iter().any(|leaf| stored.column(*leaf).max_rep_level() > 0) {
                    return None;
                }
                Box::new(ArrowPredicateFn::new(ProjectionMask::leaves(stored, leaves), has_any_action)) as _
            }
            Self::Sifted(sieve) => sieve.predicate(stored, file)?,
        };
        Some(RowFilter::new(vec![predicate]))
    }
}

fn has_any_action(batch: RecordBatch) -> Result<BooleanArray, ArrowError> {
    let mut found = BooleanBuffer::new_unset(batch.num_rows());
    for action in batch.columns() {
        match action.as_struct_opt().and_then(Array::nulls) {
            Some(nulls) => found = &found | nulls.inner(),
            None => found = BooleanBuffer::new_set(batch.num_rows()),
        }
    }
    Ok(found.into())
}
