//! How the scheduler names moments, stages and attempts.

use std::time::Duration;

/// A moment, as the time since any fixed starting point.
pub type Time = Duration;

/// One stage of a job, for as long as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageKey(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId(pub(super) u64);
