//! The messages and services of the `.proto` files beside this crate.

include!(concat!(env!("OUT_DIR"), "/deltasplit.v1.rs"));

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl ScanFile {
    /// The bytes of the file that this split answers for.
    pub fn byte_range(&self) -> std::ops::Range<u64> {
        self.range.map_or(0..self.size_bytes, |range| range.start..range.end)
    }

    pub fn range_bytes(&self) -> u64 {
        let range = self.byte_range();
        range.end.saturating_sub(range.start)
    }
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Position {
    /// Takes note of rows that the client has received.
    pub fn advance(&mut self, rows: &Rows) {
        for unseen in self.splits_seen..rows.split {
            self.open.insert(unseen, Cursor::default());
        }
        self.splits_seen = self.splits_seen.max(rows.split + 1);
        self.rows += rows.rows;
        Counters::add(&mut self.counters, rows.counters);
        match rows.cursor {
            Some(cursor) => self.open.insert(rows.split, cursor),
            None => self.open.remove(&rows.split),
        };
    }
}

impl Counters {
    pub fn add(total: &mut Option<Self>, more: Option<Self>) {
        if let Some(more) = more {
            let total = total.get_or_insert_default();
            total.processed += more.processed;
            total.processed_with_error += more.processed_with_error;
            total.thrown_away += more.thrown_away;
            total.unparseable += more.unparseable;
        }
    }

    /// What Druid's `maxParseExceptions` limits.
    pub fn parse_errors(&self) -> u64 {
        self.processed_with_error + self.unparseable
    }
}
