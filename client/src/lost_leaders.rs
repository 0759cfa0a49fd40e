//! Keeps a request whose planning kills a leader from being brought to all the others.

use std::sync::atomic::{AtomicU32, Ordering};

use deltasplit_common::{Error, Result};

const MAX_LEADERS_LOST: u32 = 3;

/// Counts the leaders that died while they planned one request.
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

#[cfg(test)]
mod tests {
    use deltasplit_common::FailureKind::{Internal, Unreachable};

    use super::*;

    #[test]
    fn only_broken_connections_in_a_row_count() {
        let leaders = LostLeaders::default();
        let judge = |is_lost| leaders.judge(Error::unreachable("gone").with_connection_lost(is_lost)).kind;
        assert_eq!([true, false, false, true].map(judge), [Unreachable; 4]);
        leaders.forget();
        assert_eq!([true; 3].map(judge), [Unreachable, Unreachable, Internal]);
    }
}
