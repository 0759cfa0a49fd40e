//! The two stages of a rollup: splits are aggregated into runs, and then each bucket of those is merged.

use deltasplit_aggregate::Scratch;
use deltasplit_common::random_id;
use deltasplit_proto::{
    Aggregate, Bucket, DeltaSplit, IngestionSpec, Merge, RollupBucket, ScanState, Task, sink, source, step,
};

/// For all of a job's splits together, so that one task can still carry them.
const MAX_INLINE_BYTES: u64 = 128 << 20;

/// What is rolled up.
#[derive(Clone)]
pub enum Rollup {
    /// A spec's rows, by its dimensions.
    Spec(IngestionSpec),
    /// The whole rows of rewritten files, so that those which were only copied cancel.
    Changes,
}

impl Rollup {
    /// A task of the first stage.
    pub fn aggregate(&self, split: DeltaSplit, runs: Aggregate) -> Task {
        let task = match self {
            Self::Spec(spec) => {
                Task::new(source::Kind::Split(split)).with_steps([step::Kind::ShapeForRollup(spec.clone())])
            }
            Self::Changes => Task::new(source::Kind::WeightedChanges(split)),
        };
        task.with_sink(sink::Kind::Runs(runs))
    }

    /// A task of the second stage. `state` is that of the first stage's splits.
    pub fn merge(&self, state: ScanState, merge: Merge) -> Task {
        let bucket = Bucket { state: Some(state), merge: Some(merge) };
        Task::new(match self {
            Self::Spec(spec) => source::Kind::Rollup(RollupBucket { bucket: Some(bucket), spec: Some(spec.clone()) }),
            Self::Changes => source::Kind::NetChanges(bucket),
        })
    }
}

/// Gives each attempt of a stage its sink: a share of the coordinator's memory, and names to spill under.
pub fn runs_sinks(buckets: u32, tasks: u32, memory_bytes: u64, scratch: &Scratch) -> impl Fn() -> Aggregate + use<> {
    let prefix = scratch.url_prefix();
    let share = if prefix.is_some() { memory_bytes / 4 } else { memory_bytes };
    let inline_bytes = share.min(MAX_INLINE_BYTES) / u64::from(tasks.max(1));
    move || {
        let scratch_prefix = prefix.as_ref().map(|prefix| format!("{prefix}{}-", random_id())).unwrap_or_default();
        Aggregate { buckets, inline_bytes, scratch_prefix }
    }
}
