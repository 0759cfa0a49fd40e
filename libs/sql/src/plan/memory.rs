//! How a stage's operators share its memory.

use std::sync::{Mutex, MutexGuard, PoisonError};

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

/// DataFusion's name for the part of a sort that merges its runs.
const MERGE: &str = "ExternalSorterMerge";
/// Enough for a few batches of two runs.
const MIN_MERGE_BYTES: usize = 8 << 20;

/// Operators that can spill divide what the others leave, and each sort's merge has such a share of its own.
///
/// In DataFusion's own pools, one sort can take everything first. The merge with which it or another one spills then
/// finds no room, and the query fails.
#[derive(Debug)]
pub struct Pool {
    limit_bytes: usize,
    held: Mutex<Held>,
}

#[derive(Debug, Default)]
struct Held {
    spillers: usize,
    spillable_bytes: usize,
    fixed_bytes: usize,
}

impl Held {
    fn bytes_like(&mut self, reservation: &MemoryReservation) -> &mut usize {
        let consumer = reservation.consumer();
        if consumer.can_spill() || consumer.name().contains("Merge") {
            &mut self.spillable_bytes
        } else {
            &mut self.fixed_bytes
        }
    }
}

impl Pool {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, held: Mutex::default() }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Display for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.limit_bytes)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "stage"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.held().spillers += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.held().spillers -= usize::from(consumer.can_spill());
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        *self.held().bytes_like(reservation) += bytes;
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        *self.held().bytes_like(reservation) -= bytes;
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut held = self.held();
        let left = self.limit_bytes.saturating_sub(held.fixed_bytes);
        let share = left.max(self.limit_bytes / 2) / held.spillers.max(1);
        let fits = match reservation.consumer().can_spill() {
            // One that holds nothing has nothing to spill, and needs a batch to get on.
            true if reservation.size() == 0 => bytes <= self.limit_bytes,
            true => reservation.size() + bytes <= share,
            false if reservation.consumer().name().starts_with(MERGE) => {
                reservation.size() + bytes <= share.max(MIN_MERGE_BYTES)
            }
            // It holds a batch or two of each thread, but is counted with all the strings that those share with others.
            false if reservation.consumer().name().starts_with("SortPreservingMerge") => true,
            false => bytes <= left,
        };
        if !fits {
            return resources_err!("{}", reservation.consumer().name());
        }
        *held.bytes_like(reservation) += bytes;
        Ok(())
    }

    fn reserved(&self) -> usize {
        let held = self.held();
        held.spillable_bytes + held.fixed_bytes
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes)
    }
}
