//! A job whose rows the workers write to a folder. It needs no client, and any leader can continue it.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use deltasplit_common::terms::{COUNT, FILE_SIZE, KEEP_PARTITION_COLUMNS, OUTPUT, PARTITION_BY};
use deltasplit_common::{Error, FailureKind, Result, names, random_id};
use deltasplit_formats::encode;
use deltasplit_proto::{Format, Job, Mode, Output, Read, Task};
use deltasplit_storage::{self as storage, Object};
use futures::FutureExt;
use tokio::time::Instant;

use super::Leader;
use super::lifecycle::{Handle, fingerprint};
use super::progress::{Progress, Splits, Stage};
use super::rollup::{Scratch, row_tasks};
use crate::delta::Target;
use crate::folder::{Folder, Opened, RunRecord, Winner, batch};
use crate::plan::{LimitBy, Plan, Scan};
use crate::scheduler::Delivery;

/// The most finished work that a crash can lose.
const JOURNAL_INTERVAL: Duration = Duration::from_millis(400);
/// S3 copies at most 5 GiB in one request, and a file may overshoot its target.
const MAX_FILE_BYTES: u64 = 4 << 30;

/// Refuses a wrong request without touching the folder. Returns the snapshot that it opened.
pub async fn check(leader: &Leader, job: &Job) -> Result<Option<Arc<Scan>>> {
    let (read, output) = (Arc::new(job.read.clone().unwrap_or_default()), job.output.clone().unwrap_or_default());
    if read.count {
        return Err(Error::request(format_args!(
            "{COUNT} prints one number, so it cannot go to a folder; leave out {OUTPUT}"
        )));
    }
    if output.file_size_bytes.is_some_and(|bytes| bytes == 0 || bytes > MAX_FILE_BYTES) {
        return Err(Error::request(format_args!("{FILE_SIZE} must be above 0 and at most 4GiB")));
    }
    if output.format() == Format::Delta && output.keep_partition_columns {
        return Err(Error::request(format_args!(
            "a Delta table keeps partition values in its log; leave out {KEEP_PARTITION_COLUMNS}"
        )));
    }
    encode::validate(output.format(), output.compression())?;
    let folder = open_folder(leader, &output).await?;
    let (schema, scan) = if read.splits.is_empty() {
        check_apart(&read.table, &folder)?;
        let scan = leader.0.planner.on_table(&read, Scan::open).await?;
        (scan.output_schema.clone(), Some(Arc::new(scan)))
    } else {
        let plan = leader.0.planner.plan(&read, None, LimitBy::OneSplit).await?;
        plan.table_roots().try_for_each(|root| check_apart(root, &folder))?;
        (plan.output_schema.clone(), None)
    };
    for_workers(&output, &schema)?;
    if output.format() == Format::Delta {
        let target = Arc::new(Target::new(folder, job, &fingerprint(job)));
        leader.0.planner.blocking(move || target.terms(&schema)).await?;
    }
    Ok(scan)
}

async fn open_folder(leader: &Leader, output: &Output) -> Result<Object> {
    leader.0.settings.stores.output.open(&storage::parse_folder_url(&output.folder)?).await
}

fn check_apart(table: &str, folder: &Object) -> Result<()> {
    let table = storage::parse_folder_url(table)?;
    if storage::contains(&table, &folder.url) && storage::contains(&folder.url, &table) {
        return Err(Error::request(format_args!("{folder} is the table that is being read; write elsewhere")));
    } else if storage::contains(&table, &folder.url) {
        let table = storage::display(&table);
        return Err(Error::request(format_args!(
            "{folder} is inside the table {table}, where VACUUM would delete the output; write elsewhere"
        )));
    }
    Ok(())
}

/// `output` with its partition columns spelled as the schema spells them.
pub(super) fn for_workers(output: &Output, schema: &Schema) -> Result<Output> {
    let columns = || schema.fields().iter().map(|field| field.name().as_str());
    let mut partition_by = Vec::new();
    for name in &output.partition_by {
        let field = names::position(name, columns()).map(|index| schema.field(index)).ok_or_else(|| {
            let hint = names::nearest(name, columns())
                .map_or("it must be among the columns read".to_owned(), |near| format!("did you mean \"{near}\"?"));
            Error::request(format_args!("{PARTITION_BY}: unknown column \"{}\"; {hint}", names::excerpt(name)))
        })?;
        if field.data_type().is_nested() || partition_by.contains(field.name()) {
            return Err(Error::request(format_args!(
                "{PARTITION_BY}: \"{name}\" is nested or named twice; give distinct columns of plain types"
            )));
        }
        partition_by.push(field.name().clone());
    }
    if partition_by.len() == schema.fields().len() && !output.keep_partition_columns {
        return Err(Error::request(format_args!(
            "{PARTITION_BY} leaves no column for the files; add {KEEP_PARTITION_COLUMNS}"
        )));
    }
    Ok(Output { partition_by, ..output.clone() })
}

pub fn start(leader: &Leader, handle: Arc<Handle>, job: Job, scan: Option<Arc<Scan>>) {
    let runner = leader.clone();
    leader.0.tasks.spawn(async move {
        let export = Export { leader: &runner, handle: &handle, fingerprint: fingerprint(&job), job };
        let outcome = export.run(scan).await;
        // Otherwise the next leader could run a job again whose output has been announced, and taken away.
        runner.record_end(&handle, &outcome);
        match &outcome {
            Ok(()) if runner.0.stepping_down.run_until_cancelled(export.saved()).await.is_none() => return,
            // A leader that was frozen may have lost the folder to its successor, for whom the job goes on.
            Err(error) if error.kind != FailureKind::Cancelled => _ = export.still_leading().await,
            _ => {}
        }
        runner.conclude(&handle, outcome);
    });
}

pub(super) struct Export<'a> {
    pub leader: &'a Leader,
    pub handle: &'a Arc<Handle>,
    pub job: Job,
    pub fingerprint: String,
}

impl Export<'_> {
    async fn run(&self, scan: Option<Arc<Scan>>) -> Result<()> {
        let output = self.job.output.clone().unwrap_or_default();
        let root = open_folder(self.leader, &output).await?;
        // Nothing is written for a job that etcd does not have, or by a leader that has been deposed.
        self.still_leading().await?;
        if output.format() == Format::Delta {
            return self.to_table(root, scan).await;
        }
        let root = batch::folder_of(root, &output).await?;
        let (record, is_new) = match self.open(root.clone()).await? {
            Opened::Finished(record) => (*record, false),
            Opened::Owned(folder) => (self.to_folder(folder, output.clone(), scan.clone()).await?, true),
        };
        let wanted = scan.map(|scan| scan.table.version()).filter(|version| *version != record.version);
        if output.batch.as_ref().is_some_and(|batch| record.batch_range_hash != Some(batch.range_hash)) {
            return Err(Error::output(format_args!(
                "{root} already holds another batch, up to version {}; the state is an old copy, so use the current one",
                record.version
            )));
        }
        self.leader.report(self.handle, |status| {
            (status.version, status.rows) = (Some(record.version), record.rows);
            (status.parts, status.bytes_written) = (record.parts, record.size_bytes);
            status.counters = record.counters;
            status.is_repeat = !is_new && self.may_be_repeat();
            status.splits_total = status.splits_total.max(record.splits);
            status.splits_done = status.splits_total;
            status.warnings.extend(wanted.filter(|_| !is_new).map(|latest| {
                format!(
                    "job {} wrote version {} earlier, so version {latest} was not written",
                    self.job.id, record.version
                )
            }));
        });
        Ok(())
    }

    /// A batch or a new leader may well find its own work done, and that is no news to the user.
    pub fn may_be_repeat(&self) -> bool {
        !self.handle.is_resumed && self.job.output.as_ref().is_none_or(|output| output.batch.is_none())
    }

    pub async fn open(&self, root: Object) -> Result<Opened> {
        let mut job = self.job.clone();
        // These folders are ours alone, and the mode is about what lies around them.
        if let Some(output) =
            job.output.as_mut().filter(|output| output.batch.is_some() || output.format() == Format::Delta)
        {
            output.set_mode(Mode::Append);
        }
        Folder::open(root, &job, &self.fingerprint, self.leader.0.records.term()).await
    }

    async fn to_folder(&self, mut folder: Box<Folder>, output: Output, scan: Option<Arc<Scan>>) -> Result<RunRecord> {
        let mut scratch = Scratch::new(folder.staging().ok(), &self.job.id);
        let outcome = async {
            let plan = self.plan(&mut folder, scan).await?;
            let output = for_workers(&output, &plan.output_schema)?;
            let mut progress = Progress::new(self.leader, self.handle, &plan, warnings(&folder, &plan, &output));
            let template = Task { output: Some(output.clone()), ..Task::default() };
            self.stage(&mut folder, &plan, template, &mut progress, &mut scratch).await?;
            folder.while_renewing(self.still_leading()).await?;
            folder.commit(&output, &plan, progress.counters()).await
        };
        let outcome = outcome.await;
        scratch.clear().await;
        folder.release(outcome.as_ref().is_err_and(|error| error.kind == FailureKind::Table)).await;
        outcome
    }

    /// Waits out an absence of etcd.
    async fn saved(&self) {
        while self.leader.0.records.saved().await.is_err() {}
    }

    pub async fn still_leading(&self) -> Result<()> {
        self.unless_interrupted(self.saved().map(Ok)).await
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
    pub async fn plan(&self, folder: &mut Folder, scan: Option<Arc<Scan>>) -> Result<Arc<Plan>> {
        let requested = self.job.read.clone().unwrap_or_default();
        let make = |read: Read, scan| async move {
            let now_micros = read.now_micros;
            let read = Arc::new(read);
            let planning = self.leader.0.planner.plan(&read, scan, LimitBy::OneSplit);
            let plan = self.unless_interrupted(self.leader.at_own_risk(self.handle, planning)).await?;
            Ok((plan, now_micros))
        };
        let mut planned = None;
        if let Some((version, now_micros)) = folder.pinned(&self.fingerprint) {
            let pinned = Read { version: Some(version), timestamp_micros: None, now_micros, ..requested.clone() };
            match folder.while_renewing(make(pinned, None)).await {
                Err(error) if error.kind == FailureKind::Request => {
                    folder.warnings.push(format!("starting over: {error}"))
                }
                resumed => {
                    planned = Some(resumed?);
                    if let Some(latest) =
                        scan.as_ref().map(|scan| scan.table.version()).filter(|latest| *latest != version)
                    {
                        folder.warnings.push(format!(
                            "resuming an unfinished run at version {version}, although the table is now at {latest}"
                        ));
                    }
                }
            }
        }
        let (plan, now_micros) = match planned {
            Some(planned) => planned,
            None => folder.while_renewing(make(requested, scan)).await?,
        };
        folder.begin(&self.job, &self.fingerprint, &plan.id, now_micros).await?;
        Ok(plan)
    }

    /// Has every split staged, and its winner journalled. `writing` has the output, and what its rows must keep to.
    pub async fn stage(
        &self,
        folder: &mut Folder,
        plan: &Arc<Plan>,
        writing: Task,
        progress: &mut Progress,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let mut done = vec![false; plan.row_splits() as usize];
        for (split, winner) in folder.winners() {
            *done
                .get_mut(split as usize)
                .ok_or_else(|| Error::output("the folder's journal does not fit its plan"))? = true;
            progress.add(0, &winner.files, winner.counters)?;
            progress.warn(&winner.warnings);
        }
        let task = folder.while_renewing(self.unless_interrupted(row_tasks(plan, progress, scratch))).await?;
        let (staging, limit) = (folder.staging()?.url, plan.limit);
        let make_task = move |split| Task {
            limit,
            required: writing.required.clone(),
            text_lengths: writing.text_lengths.clone(),
            output: writing.output.clone(),
            staging_prefix: format!("{staging}/_{split}-{}-", random_id()),
            ..task(split)
        };
        let mut stage =
            Stage::start(progress, plan.shape(Delivery::Staged, done), None, Box::new(make_task), Splits::Rows);

        let mut interruption = std::pin::pin!(self.leader.interruption(self.handle, self.job.timeout_ms));
        let (mut winners, mut journalled) = (Vec::new(), Instant::now());
        let outcome = loop {
            let step = tokio::select! {
                biased;
                why = &mut interruption => Err(why),
                step = stage.next() => step,
            };
            match step {
                Ok(Some(Some((split, chunk)))) if chunk.last => winners
                    .push((split, Winner { files: chunk.staged, counters: chunk.counters, warnings: chunk.warnings })),
                Ok(Some(_)) => {}
                Ok(None) => break Ok(()),
                Err(error) => break Err(error),
            }
            if journalled.elapsed() >= JOURNAL_INTERVAL {
                folder.record(std::mem::take(&mut winners)).await?;
                journalled = Instant::now();
            }
        };
        drop(stage);
        let recorded = folder.record(winners).await;
        outcome.and(recorded)
    }
}

fn warnings(folder: &Folder, plan: &Plan, output: &Output) -> Vec<String> {
    let columns = plan.output_schema.fields().iter().map(|field| field.name());
    let changed = output.mode() == Mode::Append && folder.earlier_columns().is_some_and(|earlier| !columns.eq(earlier));
    let hidden = output.partition_by.iter().find(|name| name.starts_with(['_', '.']));
    let unloadable = plan.ingestion.as_ref().and_then(|ingestion| ingestion.unloadable(output));
    let more = [
        changed.then(|| "the new parts have other columns than the earlier ones".to_owned()),
        hidden.map(|name| {
            format!("many readers skip folders whose names start like {name}=; read the parts that _SUCCESS lists")
        }),
        unloadable.map(|why| format!("no spec for Druid to load this output is written: {why}")),
    ];
    folder.warnings.iter().cloned().chain(more.into_iter().flatten()).collect()
}
