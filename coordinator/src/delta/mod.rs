//! A Delta table as output: whether a job's rows may go there, and the one commit that adds them.
//!
//! The checks run before anything is written, and again on each snapshot that a commit is tried
//! on. Everything here blocks.

mod fit;
mod properties;
pub mod symlinks;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use deltasplit_common::predicate::{Known, Predicate};
use deltasplit_common::schema::Schema;
use deltasplit_common::storage::Object;
use deltasplit_common::value::Value;
use deltasplit_common::{Error, FailureKind, Result, names};
use deltasplit_proto::{ColumnPath, Job, Mode, Output, Read, StagedFile};
use fit::Fit;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectMeta;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::filter;
use crate::table::transaction::Transaction;
use crate::table::{AsOf, LoggedFile, Table, block_on};

/// Ends the names of our data files.
pub const FILE_SUFFIX: &str = "-deltasplit.parquet";
const MAX_COMMIT_ATTEMPTS: u32 = 200;
const ESCAPED_IN_URIS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');

/// A job's wish to write to a table.
pub struct Target {
    root: Object,
    output: Output,
    now_micros: i64,
    /// The `txn` that makes the job, or its batch, commit once.
    application: String,
    number: i64,
}

/// What workers must know, and what the commit will hold their files to.
#[derive(Clone)]
pub struct Terms {
    pub partition_by: Vec<String>,
    pub required: Vec<ColumnPath>,
    /// The table's version when they were set, if it existed.
    version: Option<u64>,
}

#[derive(Default)]
pub struct Committed {
    /// Nothing if an earlier attempt made the commit.
    pub version: Option<u64>,
    pub warnings: Vec<String>,
}

/// A commit that one snapshot allows.
struct Draft {
    table: Option<Table>,
    fit: Fit,
    /// For an overwrite: which partitions.
    scope: Option<Predicate>,
}

impl Target {
    pub fn new(root: Object, job: &Job, fingerprint: &str) -> Self {
        let output = job.output.clone().unwrap_or_default();
        let (application, number) = match &output.batch {
            Some(batch) => (format!("deltasplit-state:{}", batch.state_id), batch.number as i64),
            // The number tells this job from another that is given the same id.
            None => (format!("deltasplit-job:{}", job.id), i64::from_str_radix(&fingerprint[..12], 16).unwrap_or(0)),
        };
        Self { root, output, now_micros: job.read.as_ref().map_or(0, |read| read.now_micros), application, number }
    }

    /// The same for every attempt that makes the same commit.
    pub fn key(&self) -> String {
        format!("{} {}", self.application, self.number)
    }

    /// Nothing if the commit has been made already.
    pub fn terms(&self, rows: &SchemaRef) -> Result<Option<Terms>> {
        let Some(draft) = self.draft(rows)? else { return Ok(None) };
        self.transaction(&draft)?.check()?;
        let Draft { table, fit, .. } = draft;
        Ok(Some(Terms {
            partition_by: fit.partition_by,
            required: fit.required,
            version: table.map(|table| table.version()),
        }))
    }

    /// Refuses what `commit` would refuse now.
    pub fn check_files(&self, rows: &SchemaRef, terms: &Terms, files: &[StagedFile]) -> Result<()> {
        self.draft(rows)?.map_or(Ok(()), |draft| self.check_conflicts(&draft, terms, &mut files.iter()))
    }

    /// `files` are in place, at these paths.
    pub fn commit(&self, rows: &SchemaRef, terms: &Terms, files: &[(String, StagedFile)]) -> Result<Committed> {
        let logged: Vec<_> = files
            .iter()
            .map(|(path, file)| (utf8_percent_encode(path, ESCAPED_IN_URIS).to_string(), file.clone()))
            .collect();
        for attempt in 0..MAX_COMMIT_ATTEMPTS {
            let Some(draft) = self.draft(rows)? else { return Ok(Committed::default()) };
            self.check_conflicts(&draft, terms, &mut files.iter().map(|(_, file)| file))?;
            let mut touched: BTreeSet<_> = files.iter().map(|(_, file)| file.partition_values.clone()).collect();
            let mut in_scope = |file: &dyn LoggedFile| {
                let values = draft.partition_of(file);
                let in_scope = draft.covers(&values)?;
                touched.extend(in_scope.then_some(values));
                Ok(in_scope)
            };
            let removing = draft.scope.is_some().then_some(&mut in_scope as _);
            if let Some(version) = self.transaction(&draft)?.commit(&logged, removing)? {
                return Ok(Committed { version: Some(version), warnings: self.tidy(version, &touched) });
            }
            std::thread::sleep(Duration::from_millis(rand::random_range(0..10 << attempt.min(6))));
        }
        Err(Error::busy(format_args!(
            "other writers took {MAX_COMMIT_ATTEMPTS} versions of {} in a row; try again later",
            self.root
        )))
    }

    /// The commit stands whatever happens here. Returns warnings.
    fn tidy(&self, version: u64, touched: &BTreeSet<Vec<String>>) -> Vec<String> {
        let open = |as_of| Table::open(self.root.clone(), as_of);
        let table = match open(AsOf::Version(version)) {
            Ok(table) => table,
            Err(error) => return vec![format!("the commit was made, but cannot be read back: {error}")],
        };
        let checkpoint = table.checkpoint_if_due().err().map(|error| format!("no checkpoint was written: {error}"));
        let manifests =
            table.is_enabled(symlinks::PROPERTY).then(|| symlinks::write(&open(AsOf::Latest)?, Some(touched)));
        let stale =
            manifests.and_then(Result::err).map(|error| format!("the symlink manifests are out of date: {error}"));
        checkpoint.into_iter().chain(stale).collect()
    }

    fn draft(&self, rows: &SchemaRef) -> Result<Option<Draft>> {
        let (root, output) = (&self.root, &self.output);
        let table = self.open()?;
        let recorded = table.as_ref().map(|table| table.transaction_version(&self.application)).transpose()?.flatten();
        match (recorded, &output.batch) {
            (Some(number), _) if number == self.number && self.has_same_range(table.as_ref())? => return Ok(None),
            (Some(_), None) => {
                return Err(Error::request(format_args!(
                    "another job with this id wrote to {root}; choose a new --job-id"
                )));
            }
            (Some(number), Some(batch)) if number >= self.number => {
                return Err(Error::output(format_args!(
                    "{root} already has batch {number} of this state, which has done only {}; the state is an old copy, \
                     so use the current one, or `deltasplit state reset` and --mode overwrite",
                    batch.number - 1
                )));
            }
            _ => {}
        }
        let mode = match (&output.batch, output.mode()) {
            (Some(_), _) if recorded.is_some() => Mode::Append,
            (Some(batch), Mode::Error | Mode::Overwrite) if batch.number > 1 => {
                return Err(Error::request(format_args!(
                    "{root} does not hold this state's earlier batches; use --mode append to go on without them, \
                     or `deltasplit state reset` to copy the table afresh"
                )));
            }
            _ if output.replace_where.is_some() => Mode::Overwrite,
            (_, mode) => mode,
        };
        if let Some(table) = &table {
            table.check_writable()?;
            let obstacle = ["delta.appendOnly", "delta.enableChangeDataFeed"]
                .into_iter()
                .find(|property| table.is_enabled(property));
            match (mode, obstacle) {
                (Mode::Error, _) => {
                    return Err(Error::request(format_args!(
                        "{root} is a Delta table already; use --mode append or --mode overwrite"
                    )));
                }
                (Mode::Overwrite, Some(property)) => {
                    return Err(Error::table(format_args!(
                        "{root} has {property} set, under which deltasplit cannot overwrite; use --mode append"
                    )));
                }
                _ => {}
            }
        }
        let fit = Fit::new(rows, table.as_ref(), output)?;
        let scope = (mode == Mode::Overwrite).then(|| self.scope(&fit)).transpose()?;
        Ok(Some(Draft { table, fit, scope }))
    }

    /// A second `txn`, for a batch.
    fn range(&self) -> Option<(String, i64)> {
        self.output.batch.as_ref().map(|batch| (format!("{}:range", self.application), batch.range_hash))
    }

    fn has_same_range(&self, table: Option<&Table>) -> Result<bool> {
        let Some(((application, range), table)) = self.range().zip(table) else { return Ok(true) };
        Ok(table.transaction_version(&application)? == Some(range))
    }

    /// Nothing if there is no table yet, and nothing in the way of one.
    fn open(&self) -> Result<Option<Table>> {
        let root = &self.root;
        let sample = |folder: &Object, count, wanted: fn(&ObjectMeta) -> bool| {
            let listed = folder.store.list(Some(&folder.path)).try_filter(|meta| std::future::ready(wanted(meta)));
            block_on(listed.take(count).try_collect::<Vec<_>>()).map_err(|error| {
                folder.failure(&error, FailureKind::Output).context(format_args!("cannot list {folder}"))
            })
        };
        // Other writers leave markers in the log's folder.
        let is_logged = |meta: &ObjectMeta| {
            meta.location.filename().is_some_and(|name| name.starts_with(|c: char| c.is_ascii_digit()))
        };
        if !sample(&root.child("_delta_log")?, 1, is_logged)?.is_empty() {
            return Table::open(root.clone(), AsOf::Latest).map(Some);
        }
        let is_foreign = |path: &&object_store::path::Path| {
            let first = path.prefix_match(&root.path).and_then(|mut parts| parts.next());
            first.is_some_and(|first| !first.as_ref().starts_with(['_', '.'])) && !path.as_ref().ends_with(FILE_SUFFIX)
        };
        match sample(root, 1000, |_| true)?.iter().map(|meta| &meta.location).find(is_foreign) {
            Some(path) => Err(Error::request(format_args!(
                "{root} is not a Delta table, and holds files such as {}, which VACUUM would delete; use an empty folder",
                path.filename().unwrap_or_default()
            ))),
            None => Ok(None),
        }
    }

    fn scope(&self, fit: &Fit) -> Result<Predicate> {
        let read =
            Read { where_sql: self.output.replace_where.clone(), now_micros: self.now_micros, ..Read::default() };
        filter::bind(&read, &fit.partitions).map_err(|error| {
            let why = error.message.trim_start_matches("--where: ");
            Error::request(format_args!(
                "--replace-where takes only the partition columns [{}]: {why}",
                fit.partition_by.join(", ")
            ))
        })
    }

    fn check_conflicts(
        &self,
        draft: &Draft,
        terms: &Terms,
        files: &mut dyn Iterator<Item = &StagedFile>,
    ) -> Result<()> {
        let conflict = |what: String| {
            Err(Error::table(format_args!(
                "while the job ran, another writer {what} {}; nothing was committed, so run it again",
                self.root
            )))
        };
        if draft.fit.partition_by != terms.partition_by
            || draft.fit.required.iter().any(|path| !terms.required.contains(path))
        {
            return conflict("changed the schema of".to_owned());
        }
        let is_required = |column: &String| draft.fit.required.iter().any(|path| path.names == [column.clone()]);
        for file in files {
            let mut values = draft.fit.partition_by.iter().zip(&file.partition_values);
            if let Some((column, _)) = values.find(|(column, value)| value.is_empty() && is_required(column)) {
                return Err(Error::new(
                    FailureKind::Rows,
                    format_args!(
                        "\"{column}\" is NOT NULL, and an empty partition value is null in Delta; leave those rows out with --where"
                    ),
                ));
            }
            if draft.scope.is_some() && !draft.covers(&file.partition_values)? {
                return Err(Error::new(
                    FailureKind::Rows,
                    format_args!(
                        "rows in the partition {} are outside --replace-where, so nothing was committed; give --where the same condition",
                        names::excerpt(file.partition.trim_end_matches('/'))
                    ),
                ));
            }
        }
        let (Some(table), Some(_)) = (&draft.table, &draft.scope) else { return Ok(()) };
        for commit in table.commits(terms.version.map_or(0, |version| version + 1)..=table.version()) {
            let commit = commit?;
            if commit.definition.is_some() {
                return conflict(format!("changed, in version {}, the metadata of", commit.version));
            }
            for file in commit.added.iter().chain(&commit.removed) {
                if draft.covers(&draft.partition_of(file))? {
                    return conflict(format!(
                        "changed, in version {}, rows that this job would overwrite in",
                        commit.version
                    ));
                }
            }
        }
        Ok(())
    }

    fn transaction<'a>(&'a self, draft: &'a Draft) -> Result<Transaction<'a>> {
        let (features, properties): (HashMap<_, _>, _) =
            properties::to_set(&self.output.properties, draft.table.as_ref())?;
        let mode = if draft.scope.is_some() {
            "Overwrite"
        } else if draft.table.is_some() {
            "Append"
        } else {
            "ErrorIfExists"
        };
        let mut parameters =
            vec![("mode", mode.to_owned()), ("partitionBy", serde_json::json!(draft.fit.partition_by).to_string())];
        parameters.extend(self.output.replace_where.clone().map(|predicate| ("predicate", predicate)));
        Ok(Transaction {
            root: &self.root,
            table: draft.table.as_ref(),
            id: (&self.application, self.number),
            second_id: self.range(),
            schema: draft.fit.new_schema.as_ref(),
            partition_by: &draft.fit.partition_by,
            features,
            properties,
            parameters,
            user_metadata: self.output.user_metadata.as_deref(),
        })
    }
}

impl Draft {
    fn partition_of(&self, file: &dyn LoggedFile) -> Vec<String> {
        self.fit.partition_by.iter().map(|column| file.partition_value(column).to_owned()).collect()
    }

    /// Whether the partition with these values is overwritten.
    fn covers(&self, values: &[String]) -> Result<bool> {
        let (Some(scope), Schema { fields }) = (&self.scope, &self.fit.partitions) else { return Ok(false) };
        let known = fields
            .iter()
            .zip(values)
            .map(|(field, text)| Value::from_partition(text, &field.kind).map(Known::Constant));
        let known = known.collect::<Result<Vec<_>>>()?;
        Ok(scope.simplify(&mut |column| known.get(column.indexes[0]).unwrap_or(&Known::NOTHING)).is_true())
    }
}
