//! Gathers what a task has to tell its coordinator into chunks.

use std::rc::Rc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use bytes::Bytes;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_druid::{Ingestion, Shaped};
use deltasplit_proto::{Chunk, Counters, Cursor};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::mpsc::Sender;

/// Batches travel together up to this size, since each chunk wakes several threads.
const CHUNK_BYTES: usize = 1 << 20;
/// Copying a smaller piece costs less than carrying it.
const SMALL_PIECE_BYTES: usize = 8 << 10;
/// Rows and news of progress are sent after the first step that ends this long after the last chunk.
const CHUNK_DELAY: Duration = Duration::from_millis(50);
const MAX_LOGGED_PARSE_ERRORS: usize = 20;

/// Says that a task is alive during a long step. Fails once the task has been stopped.
pub type Pulse = Rc<dyn Fn() -> Result<()>>;

pub struct Outbox<'a> {
    pub chunk: Chunk,
    sender: &'a Sender<Result<Chunk>>,
    rows_sent: &'a Counter,
    /// Whether the task counts only as a whole, so that its counters must wait for the last chunk.
    all_or_nothing: bool,
    /// Small pieces that come after those in `chunk`.
    joined: Vec<u8>,
    data_bytes: usize,
    sent_at: Instant,
    parse_errors: u64,
}

fn stopped() -> Error {
    Error::new(FailureKind::Cancelled, "the task was stopped")
}

impl<'a> Outbox<'a> {
    pub fn new(sender: &'a Sender<Result<Chunk>>, rows_sent: &'a Counter, all_or_nothing: bool) -> Self {
        Self {
            chunk: Chunk::default(),
            sender,
            rows_sent,
            all_or_nothing,
            joined: Vec::new(),
            data_bytes: 0,
            sent_at: Instant::now(),
            parse_errors: 0,
        }
    }

    pub fn pulse(&self) -> Pulse {
        let (sender, last) = (self.sender.clone(), std::cell::Cell::new(Instant::now()));
        Rc::new(move || {
            if last.get().elapsed() >= CHUNK_DELAY {
                last.set(Instant::now());
                _ = sender.try_send(Ok(Chunk::default()));
            }
            if sender.is_closed() { Err(stopped()) } else { Ok(()) }
        })
    }

    pub fn add_data(&mut self, encode: impl FnOnce(&mut Vec<Bytes>) -> Result<()>) -> Result<()> {
        let mut pieces = Vec::new();
        encode(&mut pieces)?;
        for piece in pieces {
            self.data_bytes += piece.len();
            if piece.len() < SMALL_PIECE_BYTES {
                self.joined.extend_from_slice(&piece);
            } else {
                self.end_joined();
                self.chunk.data.push(piece);
            }
        }
        Ok(())
    }

    fn end_joined(&mut self) {
        if !self.joined.is_empty() {
            self.chunk.data.push(std::mem::take(&mut self.joined).into());
        }
    }

    /// Applies a spec to a batch, and keeps its counters and complaints for the coordinator.
    pub fn shape(&mut self, ingestion: &Ingestion, batch: &RecordBatch) -> Result<Shaped> {
        let (mut shaped, tuning) = (ingestion.shape(batch)?, &ingestion.tuning);
        Counters::add(&mut self.chunk.counters, Some(shaped.counters));
        self.parse_errors += shaped.counters.parse_errors();
        let verdict = tuning.check_parse_errors(self.parse_errors, shaped.parse_errors.first());
        if tuning.log_parse_errors {
            shaped
                .parse_errors
                .iter()
                .for_each(|error| tracing::warn!(input = error.input, cause = error.message, "parse error"));
            let room = MAX_LOGGED_PARSE_ERRORS.saturating_sub(self.chunk.warnings.len());
            self.chunk.warnings.extend(shaped.parse_errors.iter().take(room).map(|error| error.message.clone()));
        }
        // One is always kept, to show with the counts.
        let room = tuning.saved_parse_errors.max(1).saturating_sub(self.chunk.parse_errors.len());
        self.chunk.parse_errors.extend(shaped.parse_errors.drain(..).take(room));
        let ignored_zone = "a zone name after a timestamp is ignored, as in Druid, and the time is taken as UTC; a pattern with z or ZZZ reads it";
        if shaped.saw_zone_name && !self.chunk.warnings.iter().any(|warning| warning == ignored_zone) {
            self.chunk.warnings.push(ignored_zone.to_owned());
        }
        if verdict.is_err() {
            // The job's report should show what failed it.
            let Chunk { counters, parse_errors, warnings, .. } = std::mem::take(&mut self.chunk);
            _ = self.sender.blocking_send(Ok(Chunk { counters, parse_errors, warnings, ..Chunk::default() }));
        }
        verdict.map(|()| shaped)
    }

    /// `position` is the cursor and the bytes done, after everything that has been added.
    pub fn send_if_due(&mut self, position: (Cursor, u64)) -> Result<()> {
        if self.data_bytes < CHUNK_BYTES && self.sent_at.elapsed() < CHUNK_DELAY {
            return if self.sender.is_closed() { Err(stopped()) } else { Ok(()) };
        }
        self.send(position)
    }

    pub fn send(&mut self, position: (Cursor, u64)) -> Result<()> {
        self.end_joined();
        let chunk = match self.all_or_nothing {
            true => Chunk { rows: std::mem::take(&mut self.chunk.rows), ..Chunk::default() },
            false => std::mem::take(&mut self.chunk),
        };
        self.deliver(chunk, position)
    }

    pub fn send_last(&mut self, position: (Cursor, u64)) -> Result<()> {
        self.end_joined();
        let chunk = Chunk { last: true, ..std::mem::take(&mut self.chunk) };
        self.deliver(chunk, position)
    }

    fn deliver(&mut self, chunk: Chunk, (cursor, bytes_done): (Cursor, u64)) -> Result<()> {
        self.rows_sent.inc_by(chunk.rows);
        self.sender.blocking_send(Ok(Chunk { cursor: Some(cursor), bytes_done, ..chunk })).map_err(|_| stopped())?;
        (self.data_bytes, self.sent_at) = (0, Instant::now());
        Ok(())
    }
}
