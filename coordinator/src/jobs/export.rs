//! A job whose rows the workers write to a folder. It needs no client, and any leader can continue it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use deltasplit_common::storage::{self, Object};
use deltasplit_common::{Error, FailureKind, Result, encode, names, random_id};
use deltasplit_proto::{Job, Output, Read, StagedFile, Task};
use futures::FutureExt;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::Leader;
use super::lifecycle::{Handle, fingerprint};
use super::progress::{Progress, REPORT_INTERVAL};
use crate::dispatch::Event;
use crate::folder::{Folder, Opened, RunRecord};
use crate::plan::{LimitBy, Plan, Scan};
use crate::scheduler::{Delivery, JobShape};

/// The most finished work that a crash can lose.
const JOURNAL_INTERVAL: Duration = Duration::from_millis(400);
/// S3 copies at most 5 GiB in one request, and a file may overshoot its target.
const MAX_FILE_BYTES: u64 = 4 << 30;

/// Refuses a wrong request without touching the folder. Returns the snapshot that it opened.
pub async fn check(leader: &Leader, job: &Job) -> Result<Option<Arc<Scan>>> {
    let (read, output) = (Arc::new(job.read.clone().unwrap_or_default()), job.output.clone().unwrap_or_default());
    if read.count {
        return Err(Error::request("--count prints one number, so it cannot go to a folder; leave out --output"));
    }
    if output.file_size_bytes.is_some_and(|bytes| bytes == 0 || bytes > MAX_FILE_BYTES) {
        return Err(Error::request("--file-size must be above 0 and at most 4GiB"));
    }
    encode::validate(output.format(), output.compression())?;
    let folder = open_folder(leader, &output).await?;
    if !read.splits.is_empty() {
        let plan = leader.0.planner.plan(&read, None, LimitBy::OneSplit).await?;
        plan.table_roots().try_for_each(|root| check_apart(root, &folder))?;
        return for_workers(&output, &plan.output_schema).map(|_| None);
    }
    check_apart(&read.table, &folder)?;
    let scan = leader.0.planner.on_table(&read, Scan::open).await?;
    for_workers(&output, &scan.output_schema)?;
    Ok(Some(Arc::new(scan)))
}

async fn open_folder(leader: &Leader, output: &Output) -> Result<Object> {
    leader.0.settings.stores.output.open(&storage::parse_folder_url(&output.folder)?).await
}

fn check_apart(table: &str, folder: &Object) -> Result<()> {
    let table = storage::parse_folder_url(table)?;
    if storage::contains(&table, &folder.url) {
        let table = storage::display(&table);
        return Err(Error::request(format_args!(
            "{folder} is inside the table {table}, where VACUUM would delete the output; write elsewhere"
        )));
    }
    Ok(())
}

/// `output` with its partition columns spelled as the schema spells them.
fn for_workers(output: &Output, schema: &Schema) -> Result<Output> {
    let columns = || schema.fields().iter().map(|field| field.name().as_str());
    let mut partition_by = Vec::new();
    for name in &output.partition_by {
        let field = names::position(name, columns()).map(|index| schema.field(index)).ok_or_else(|| {
            let hint = names::nearest(name, columns())
                .map_or("it must be among the columns read".to_owned(), |near| format!("did you mean \"{near}\"?"));
            Error::request(format_args!("--partition-by: unknown column \"{}\"; {hint}", names::excerpt(name)))
        })?;
        if field.data_type().is_nested() || partition_by.contains(field.name()) {
            return Err(Error::request(format_args!(
                "--partition-by: \"{name}\" is nested or named twice; give distinct columns of plain types"
            )));
        }
        partition_by.push(field.name().clone());
    }
    if partition_by.len() == schema.fields().len() && !output.keep_partition_columns {
        return Err(Error::request("--partition-by leaves no column for the files; add --keep-partition-columns"));
    }
    Ok(Output { partition_by, ..output.clone() })
}

pub fn start(leader: &Leader, handle: Arc<Handle>, job: Job, scan: Option<Arc<Scan>>) {
    let runner = leader.clone();
    leader.0.tasks.spawn(async move {
        let export = Export { leader: &runner, handle: &handle, fingerprint: fingerprint(&job), job };
        let outcome = export.run(scan).await.map(|record| {
            runner.report(&handle, |status| {
                (status.version, status.rows) = (Some(record.version), record.rows);
                (status.parts, status.bytes_written) = (record.parts, record.size_bytes);
                (status.splits_total, status.splits_done) = (record.splits, record.splits);
            });
        });
        runner.conclude(&handle, outcome);
    });
}

struct Export<'a> {
    leader: &'a Leader,
    handle: &'a Arc<Handle>,
    job: Job,
    fingerprint: String,
}

impl Export<'_> {
    async fn run(&self, scan: Option<Arc<Scan>>) -> Result<RunRecord> {
        let output = self.job.output.clone().unwrap_or_default();
        let root = open_folder(self.leader, &output).await?;
        // Nothing is written for a job that etcd does not have, or by a leader that has been deposed.
        self.still_leading().await?;
        let mut folder = match Folder::open(root, &self.job, &self.fingerprint, self.leader.0.records.term()).await? {
            Opened::Finished(record) => return Ok(record),
            Opened::Owned(folder) => folder,
        };
        let outcome = async {
            let plan = self.plan(&mut folder, scan).await?;
            self.leader.report(self.handle, |status| status.warnings.clone_from(&folder.warnings));
            self.stage(&mut folder, &plan, for_workers(&output, &plan.output_schema)?).await?;
            folder.while_renewing(self.still_leading()).await?;
            folder
                .commit(
                    &output,
                    &storage::display(&storage::parse_folder_url(plan.table_roots().next().unwrap_or_default())?),
                )
                .await
        };
        let outcome = outcome.await;
        folder.release(outcome.as_ref().is_err_and(|error| error.kind == FailureKind::Table)).await;
        outcome
    }

    /// Waits out an absence of etcd.
    async fn still_leading(&self) -> Result<()> {
        self.unless_interrupted(async {
            while self.leader.0.records.saved().await.is_err() {}
            Ok(())
        })
        .await
    }

    /// For steps that can be dropped half-way. Writes to the journal cannot.
    async fn unless_interrupted<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            why = self.leader.interruption(self.handle, self.job.timeout_ms) => Err(why),
            result = step => result,
        }
    }

    /// Plans at the version that an unfinished run of this job pinned, if there is one.
    async fn plan(&self, folder: &mut Folder, scan: Option<Arc<Scan>>) -> Result<Arc<Plan>> {
        let requested = self.job.read.clone().unwrap_or_default();
        let make = |read: Read, scan| async move {
            let now_micros = read.now_micros;
            let plan =
                self.unless_interrupted(self.leader.0.planner.plan(&Arc::new(read), scan, LimitBy::OneSplit)).await?;
            Ok((plan, now_micros))
        };
        let mut planned = None;
        if let Some((version, now_micros)) = folder.pinned(&self.fingerprint) {
            let pinned = Read { version: Some(version), timestamp_micros: None, now_micros, ..requested.clone() };
            match folder.while_renewing(make(pinned, None)).await {
                Err(error) if error.kind == FailureKind::Request => {
                    folder.warnings.push(format!("starting over: {error}"))
                }
                resumed => planned = Some(resumed?),
            }
        }
        let (plan, now_micros) = match planned {
            Some(planned) => planned,
            None => folder.while_renewing(make(requested, scan)).await?,
        };
        folder.begin(&self.job, &self.fingerprint, &plan.id, now_micros).await?;
        Ok(plan)
    }

    /// Has every split staged, and its winner journalled.
    async fn stage(&self, folder: &mut Folder, plan: &Arc<Plan>, output: Output) -> Result<()> {
        let mut done = vec![false; plan.len() as usize];
        for (split, _) in folder.winners() {
            *done
                .get_mut(split as usize)
                .ok_or_else(|| Error::output("the folder's journal does not fit its plan"))? = true;
        }
        let mut progress = Progress::new(plan, &self.leader.0.settings.metrics, &done);
        folder.winners().for_each(|(_, files)| progress.add_files(files));
        let (staging, splits) = (folder.staging_url()?, plan.clone());
        let memory_bytes = self.job.read.as_ref().and_then(|read| read.memory_bytes).unwrap_or(0);
        let make_task = move |split| Task {
            split: Some(splits.split(split)),
            limit: splits.limit,
            output: Some(output.clone()),
            staging_prefix: format!("{staging}_{split}-{}-", random_id()),
            memory_bytes,
            cursor: None,
        };
        let shape = JobShape { delivery: Delivery::Staged, done, cursors: BTreeMap::new(), max_running: None };
        let mut work = self.leader.0.dispatcher.run(&self.handle.id, shape, None, Box::new(make_task));

        let mut stop = std::pin::pin!(self.unless_interrupted(self.leader.out_of_workers(self.handle).map(Err)));
        let mut reports = interval(REPORT_INTERVAL);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut winners, mut journalled) = (Vec::<(u32, Vec<StagedFile>)>::new(), Instant::now());
        let outcome = loop {
            tokio::select! {
                event = work.next() => match event {
                    Ok(Some(Event::Chunk { split, worker, chunk, .. })) => {
                        progress.advance(split, worker, &chunk);
                        winners.extend(chunk.last.then_some((split, chunk.staged)));
                    }
                    Ok(Some(Event::Retrying)) => progress.retried(),
                    Ok(None) => break Ok(()),
                    Err(error) => break Err(error),
                },
                _ = reports.tick() => {
                    if journalled.elapsed() >= JOURNAL_INTERVAL {
                        folder.record(std::mem::take(&mut winners)).await?;
                        journalled = Instant::now();
                    }
                    self.leader.report(self.handle, |status| progress.write_to(status));
                }
                stopped = &mut stop => break stopped,
            }
        };
        drop(work);
        self.leader.report(self.handle, |status| progress.write_to(status));
        let recorded = folder.record(winners).await;
        outcome.and(recorded)
    }
}
