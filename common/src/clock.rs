//! What `now()` means in a request.

use crate::{Error, Result};

/// In place of a time, for a definition whose rows must be the same whenever it is evaluated.
pub const NO_CLOCK: i64 = i64::MIN;

/// Call it wherever a user's text asks for the time.
pub fn now(now_micros: i64) -> Result<i64> {
    match now_micros {
        NO_CLOCK => Err(Error::request(
            "a sync cannot use the present time, since rows would then change without a commit; give a fixed one",
        )),
        micros => Ok(micros),
    }
}
