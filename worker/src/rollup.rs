//! A rollup's I/O on a worker: sending runs to the coordinator or to scratch storage, and reading them back.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use deltasplit_aggregate::{Blocks, GroupTable, Grouping, Merger};
use deltasplit_common::terms::{MEMORY, SCRATCH};
use deltasplit_common::{Error, FailureKind, RELEASE, Result};
use deltasplit_delta::SplitReader;
use deltasplit_proto::{Aggregate, Cursor, Merge, Segment, SortedRun};
use deltasplit_storage::{self as storage, Object, Storage};
use object_store::ObjectStoreExt;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::outbox::{Outbox, Pulse};
use crate::write::{Upload, Workspace, write_error};

const BLOCK_BYTES: Range<u64> = 4 << 10..4 << 20;
const BLOCKS_IN_FLIGHT: usize = 32;
/// Groups are numbered in 32 bits.
const MAX_TABLE_BYTES: u64 = 64 << 30;

/// The first stage.
pub fn aggregate(
    mut reader: SplitReader,
    grouping: &Grouping,
    add: impl Fn(&mut GroupTable, &RecordBatch, &mut Outbox) -> Result<()>,
    stage: &Aggregate,
    storage: &Storage,
    budget_bytes: u64,
    mut outbox: Outbox,
) -> Result<()> {
    let scratch =
        (!stage.scratch_prefix.is_empty()).then(|| Workspace::open(storage, &stage.scratch_prefix)).transpose()?;
    let mut runs = Runs {
        scratch,
        buckets: stage.buckets.max(1),
        inline_room: stage.inline_bytes as usize,
        pulse: outbox.pulse(),
    };
    let mut table = GroupTable::new(grouping)?;
    while let Some(batch) = reader.next_batch()? {
        add(&mut table, &batch, &mut outbox)?;
        if table.size_bytes() as u64 > budget_bytes.min(MAX_TABLE_BYTES) && !table.is_empty() {
            outbox.chunk.runs.push(runs.drain(&mut table)?);
        }
        outbox.send_if_due((reader.cursor(), reader.bytes_done()))?;
    }
    if !table.is_empty() {
        outbox.chunk.runs.push(runs.drain(&mut table)?);
    }
    outbox.send_last((reader.cursor(), reader.bytes_done()))?;
    runs.scratch.iter_mut().for_each(Workspace::hand_over);
    Ok(())
}

struct Runs {
    scratch: Option<Workspace>,
    buckets: u32,
    inline_room: usize,
    pulse: Pulse,
}

impl Runs {
    /// A run stays in memory until it outgrows the room there.
    fn drain(&mut self, table: &mut GroupTable) -> Result<SortedRun> {
        let (mut inline, mut spilled) = (Vec::new(), None);
        let ends = table.drain(self.buckets, |piece| {
            (self.pulse)()?;
            inline.extend_from_slice(piece);
            if spilled.is_none() && inline.len() > self.inline_room {
                let no_scratch = || Error::output(format_args!("the rollup has outgrown {MEMORY}; give the coordinator a {SCRATCH} location that all workers share"));
                let (name, object) = self.scratch.as_mut().ok_or_else(no_scratch)?.new_file()?;
                spilled = Some((Upload::create(&object).map_err(|error| write_error(&object, error))?, name, object));
            }
            if let Some((upload, _, object)) = &mut spilled {
                upload.write_all(&inline).map_err(|error| write_error(object, error))?;
                inline.clear();
            }
            Ok(())
        })?;
        let file = spilled
            .map(|(upload, name, object)| upload.finish().map(|_| name).map_err(|error| write_error(&object, error)));
        self.inline_room -= inline.len();
        let data = inline.into_boxed_slice().into();
        Ok(SortedRun { data, file: file.transpose()?.unwrap_or_default(), ends, release: RELEASE.to_owned() })
    }
}

/// The second stage's groups.
pub fn merge(grouping: &Grouping, stage: Merge, storage: &Storage, budget_bytes: u64, pulse: Pulse) -> Result<Merger> {
    if let Some(other) = stage.releases.iter().find(|release| *release != RELEASE) {
        return Err(Error::output(format_args!(
            "a rollup cannot mix workers of releases {other} and {RELEASE}; run it again when all have the same"
        )));
    }
    // Each segment holds one block. The next, which is on its way, takes the reader's half of the slot's memory.
    let block_bytes = (budget_bytes / stage.segments.len().max(1) as u64).clamp(BLOCK_BYTES.start, BLOCK_BYTES.end);
    let turns = Arc::new(Semaphore::new(BLOCKS_IN_FLIGHT));
    let blocks = |segment: Segment| -> Result<Blocks> {
        let Some(range) = segment.range else { return Ok(Box::new(std::iter::once(Ok(segment.data)))) };
        let object = Handle::current()
            .block_on(storage.open(&storage::parse_folder_url(&stage.scratch_folder)?))?
            .child(&segment.file)?;
        let (pulse, turns) = (pulse.clone(), turns.clone());
        let mut fetches = (range.start..range.end).step_by(block_bytes as usize).map(move |start| {
            AbortOnDropHandle::new(tokio::spawn(fetch(
                object.clone(),
                start..range.end.min(start + block_bytes),
                turns.clone(),
            )))
        });
        let mut ahead = fetches.next();
        Ok(Box::new(std::iter::from_fn(move || {
            let due = std::mem::replace(&mut ahead, fetches.next())?;
            Some(pulse().and_then(|()| Handle::current().block_on(due)?))
        })))
    };
    let segments = stage.segments.into_iter().map(blocks).collect::<Result<_>>()?;
    Merger::new(grouping, segments)
}

async fn fetch(object: Object, wanted: Range<u64>, turns: Arc<Semaphore>) -> Result<Bytes> {
    let _turn = turns.acquire().await;
    let whole = match object.store.get_range(&object.path, wanted.clone()).await {
        Ok(block) if block.len() as u64 == wanted.end - wanted.start => Ok(block),
        Ok(_) => Err(Error::output("it is cut short")),
        Err(error) => Err(object.failure(error, FailureKind::Output)),
    };
    whole.map_err(|error| error.context(format_args!("cannot read {object}, which all workers must share")))
}

/// The second stage's rows. Its cursor counts them, in the order of their keys.
pub struct BucketReader {
    batches: Box<dyn FnMut() -> Result<Option<RecordBatch>>>,
    rows_read: u64,
    rows_to_skip: u64,
}

impl BucketReader {
    pub fn new(cursor: Cursor, batches: impl FnMut() -> Result<Option<RecordBatch>> + 'static) -> Self {
        Self { batches: Box::new(batches), rows_read: 0, rows_to_skip: cursor.row }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(batch) = (self.batches)()? else { return Ok(None) };
        let skipped = self.rows_to_skip.saturating_sub(self.rows_read).min(batch.num_rows() as u64) as usize;
        self.rows_read += batch.num_rows() as u64;
        Ok(Some(batch.slice(skipped, batch.num_rows() - skipped)))
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { file: 0, row: self.rows_read.max(self.rows_to_skip) }
    }
}
