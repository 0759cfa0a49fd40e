//! The stages that every target shares: reading rows, cancelling the equal ones, and giving each key's change.

use std::sync::Arc;

use deltasplit_aggregate::Scratch;
use deltasplit_common::Result;
use deltasplit_delta::plan::SplitPlan;
use deltasplit_proto::{
    Conform, CountSink, DatabaseRows, Detail, Differences, KeyedBucket, Task, Weigh, sink, source, step,
};
use deltasplit_sinks::runs::Runs;
use deltasplit_sinks::sync::{Layout, add_differences};

use crate::operations::operation::{Role, Stage};
use crate::operations::rollup::runs_sinks;
use crate::operations::statement::Run;

const TASKS_PER_BUCKET: u32 = 2;
const MAX_BUCKETS: u32 = 256;
/// A stage that reads no more than this is over in a moment, and need not wait for a large job.
const SMALL_BYTES: u64 = 8 << 20;
/// For the job's progress, what a task is taken to read of a database.
const READER_BYTES: u64 = 32 << 20;

/// Rows that numbered tasks can read.
#[derive(Clone)]
pub struct Rows {
    pub tasks: u32,
    pub source: Arc<dyn Fn(u32) -> source::Kind + Send + Sync>,
    size_bytes: Arc<dyn Fn(u32) -> u64 + Send + Sync>,
    /// The same whenever the tasks are.
    pub digest: String,
    /// As in `Conform` and `Weigh`.
    columns: Vec<String>,
    weight: i32,
}

/// What is left of some rows once the equal ones have cancelled.
pub struct Net {
    runs: Arc<Runs>,
    pub buckets: u32,
    layout: Layout,
    is_small: bool,
}

fn stage(
    run: &Run,
    tasks: u32,
    task: impl Fn(u32) -> Task + Send + 'static,
    size_bytes: impl Fn(u32) -> u64 + Send + 'static,
) -> Stage {
    let (memory_bytes, is_small) =
        (run.request.memory_bytes(), (0..tasks).map(&size_bytes).sum::<u64>() <= SMALL_BYTES);
    let (task, task_bytes) = (Box::new(move |number| Task { memory_bytes, ..task(number) }), Box::new(size_bytes));
    Stage { role: Role::Intermediate, tasks, task, task_bytes, max_running: None, max_attempts: None, is_small }
}

impl Rows {
    pub fn of_splits(splits: SplitPlan, columns: Vec<String>, weight: i32) -> Self {
        let (tasks, digest, splits) = (splits.split_count(), splits.id.digest.clone(), Arc::new(splits));
        let sizes = splits.clone();
        let source = Arc::new(move |number| source::Kind::Split(splits.split(number)));
        Self { tasks, source, size_bytes: Arc::new(move |number| sizes.split_bytes(number)), digest, columns, weight }
    }

    /// They count against the source's.
    pub fn of_database(readers: Vec<DatabaseRows>, layout: &Layout) -> Self {
        Self {
            tasks: readers.len() as u32,
            source: Arc::new(move |number| source::Kind::Database(readers[number as usize].clone())),
            size_bytes: Arc::new(|_| READER_BYTES),
            digest: String::new(),
            columns: layout.names().map(String::from).collect(),
            weight: -1,
        }
    }

    fn conform(&self, layout: &Layout) -> Conform {
        Conform { layout: layout.to_message(), columns: self.columns.clone() }
    }

    /// A stage of only the tasks with these `numbers`, which give their rows conformed. `end` is given the same numbers.
    pub fn conformed(
        &self,
        run: &Run,
        layout: &Layout,
        numbers: Vec<u32>,
        end: impl Fn(u32, Task) -> Task + Send + 'static,
    ) -> Stage {
        let (Self { source, size_bytes, .. }, conform) = (self.clone(), step::Kind::Conform(self.conform(layout)));
        let sizes = Vec::from_iter(numbers.iter().map(|number| size_bytes(*number)));
        let task = move |at: u32| {
            end(numbers[at as usize], Task::new(source(numbers[at as usize])).with_steps([conform.clone()]))
        };
        stage(run, sizes.len() as u32, task, move |at| sizes[at as usize])
    }
}

impl Net {
    pub fn of(run: &Run, scratch: &Scratch, sides: Vec<Rows>, layout: &Layout, detail: Detail) -> Result<Self> {
        let weighed = |rows: Rows| {
            let weigh = Weigh { conform: Some(rows.conform(layout)), weight: rows.weight, detail: detail.into() };
            (rows, step::Kind::Weigh(weigh))
        };
        let sides: Arc<[_]> = sides.into_iter().map(weighed).collect();
        let places: Arc<[_]> = sides
            .iter()
            .enumerate()
            .flat_map(|(side, (rows, _))| (0..rows.tasks).map(move |own| (side, own)))
            .collect();
        let sizes = Vec::from_iter(places.iter().map(|(side, own)| (sides[*side].0.size_bytes)(*own)));
        let tasks = places.len() as u32;
        let buckets = tasks.div_ceil(TASKS_PER_BUCKET).min(MAX_BUCKETS);
        let sink = runs_sinks(buckets, tasks, run.request.memory_bytes(), scratch);
        let task = move |number: u32| {
            let (side, own) = places[number as usize];
            let (rows, weigh) = &sides[side];
            Task::new((rows.source)(own)).with_steps([weigh.clone()]).with_sink(sink::Kind::Runs(sink()))
        };
        let weighing = stage(run, tasks, task, move |number| sizes[number as usize]);
        let (is_small, results) = (weighing.is_small, run.stage(weighing)?);
        let used = if results.iter().all(|chunk| chunk.runs.is_empty()) { 0 } else { buckets };
        let runs = Arc::new(Runs::collect(results, buckets, scratch.folder_url().unwrap_or_default())?);
        Ok(Self { runs, buckets: used, layout: layout.reduced(detail), is_small })
    }

    /// A task for each bucket, which gives its changes.
    pub fn changes(&self, run: &Run) -> Stage {
        let (runs, layout) = (self.runs.clone(), self.layout.to_message());
        let bucket = move |number| KeyedBucket { layout: layout.clone(), merge: Some(runs.bucket(number)) };
        let task = move |number| Task::new(source::Kind::KeyedChanges(bucket(number)));
        Stage { is_small: self.is_small, ..stage(run, self.buckets, task, |_| 0) }
    }

    pub fn counted_changes(&self, run: &Run) -> Stage {
        let count = counting(&self.layout);
        self.changes(run).ending_in(move |_, task| task.with_steps([count.clone()]))
    }

    pub fn count(&self, run: &Run) -> Result<Differences> {
        let stage = self.counted_changes(run).ending_in(|_, task| task.with_sink(sink::Kind::Count(CountSink {})));
        Ok(add_differences(&run.stage(stage)?))
    }

    /// Fails on a null or a repeated key, and on a value that the target cannot hold.
    pub fn check_keys(run: &Run, scratch: &Scratch, rows: Rows, layout: &Layout) -> Result<()> {
        let stage = Self::of(run, scratch, vec![rows], layout, Detail::Keys)?.changes(run);
        run.stage(stage.ending_in(|_, task| task.with_sink(sink::Kind::Count(CountSink {})))).map(drop)
    }
}

pub fn counting(layout: &Layout) -> step::Kind {
    step::Kind::CountChanges(layout.to_message().unwrap_or_default())
}
