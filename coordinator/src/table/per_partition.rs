//! Remembers what has been worked out for a partition, since many files share one.

use foldhash::HashMap;

const MAX_REMEMBERED: usize = 100_000;

pub struct PerPartition<T> {
    remembered: HashMap<Vec<u8>, T>,
    key: Vec<u8>,
}

impl<T> Default for PerPartition<T> {
    fn default() -> Self {
        Self { remembered: HashMap::default(), key: Vec::new() }
    }
}

impl<T: Clone> PerPartition<T> {
    pub fn get<'a>(&mut self, values: impl Iterator<Item = &'a str>, work_out: impl FnOnce() -> T) -> T {
        self.key.clear();
        for value in values {
            self.key.extend_from_slice(value.as_bytes());
            // No UTF-8 text holds this byte.
            self.key.push(0xff);
        }
        if let Some(known) = self.remembered.get(&self.key) {
            return known.clone();
        }
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.entry(self.key.clone()).or_insert(work_out()).clone()
    }
}
