//! Tries a sync again after a passing fault, or after another runner has got in its way.

use std::time::Duration;

use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_sinks::sync::Found;

use crate::operations::statement::Run;

const MAX_TRIES: u32 = 20;
const MAX_PASSING_FAULTS: u32 = 4;
const FIRST_DELAY: Duration = Duration::from_millis(200);

/// Whether the same work may succeed another time.
pub fn may_pass(error: &Error) -> bool {
    use FailureKind::*;
    matches!(error.kind, Transient | Unreachable | Busy | Cancelled | TimedOut | StorageDenied)
}

/// `work` keeps the stamp of what was found as it has left it. Another runner's batch can make any step of ours fail, so
/// no error counts until the target has been seen not to have moved.
pub fn until_settled<T, R>(
    run: &Run,
    open: impl Fn() -> Result<(T, Found)>,
    mut work: impl FnMut(T, &mut Found) -> Result<R>,
) -> Result<R> {
    let (mut tries, mut faults, mut doubted) = (0, 0, None::<(Error, String)>);
    loop {
        let (error, stamp) = match (open(), doubted.take()) {
            (Ok((_, found)), Some((error, stamp))) if found.stamp == stamp => return Err(error),
            (Err(_), Some((error, _))) => return Err(error),
            (Err(error), None) => (error, None),
            (Ok((target, mut found)), _) => match work(target, &mut found) {
                Ok(done) => return Ok(done),
                Err(error) => (error, Some(found.stamp)),
            },
        };
        run.check_wanted()?;
        tries += 1;
        match (error.kind, stamp) {
            _ if tries == MAX_TRIES => return Err(error),
            (FailureKind::Busy, _) => std::thread::sleep(FIRST_DELAY.mul_f64(rand::random())),
            (FailureKind::Transient, _) if faults < MAX_PASSING_FAULTS => {
                std::thread::sleep(FIRST_DELAY * (1 << faults));
                faults += 1;
            }
            (_, Some(stamp)) => doubted = Some((error, stamp)),
            (_, None) => return Err(error),
        }
    }
}
