//! How the scheduler names moments, jobs and attempts.

use std::time::Duration;

/// Since any fixed moment.
pub type Time = Duration;

/// One stage of a job, for as long as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKey(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId(pub(super) u64);
