//! A Delta table as output: whether a job's rows may go there, and the one commit that adds them.
//!
//! The checks run before anything is written, and again on each snapshot that a commit is tried
//! on. Everything here blocks.

mod committing;
mod create;
mod fit;
mod properties;
pub mod repair;
pub mod symlinks;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use arrow::datatypes::SchemaRef;
use deltasplit_common::predicate::{Known, Predicate};
use deltasplit_common::schema::{Field, INDEXED_COLUMNS, Schema, Type};
use deltasplit_common::terms::{JOB_ID, MODE_APPEND, MODE_OVERWRITE, REPLACE_WHERE, RESET_STATE, WHERE};
use deltasplit_common::value::{MICROS_PER_DAY, PORTABLE_DAYS, Value};
use deltasplit_common::{Error, FailureKind, Result, names};
use deltasplit_delta::table::actions::FileAction;
use deltasplit_delta::table::paths::{self, FILE_SUFFIX};
use deltasplit_delta::table::properties::{APPEND_ONLY, CHANGE_DATA_FEED, INDEXED_COLUMN_COUNT, INDEXED_COLUMN_NAMES};
use deltasplit_delta::table::transaction::Transaction;
use deltasplit_delta::table::{AsOf, Detail, LoggedFile, Table, block_on};
use deltasplit_proto::{ColumnPath, Job, Mode, Output, Read, StagedFile, TextLength};
use deltasplit_storage::Object;
use fit::SchemaMatch;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::filter;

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
    pub text_lengths: Vec<TextLength>,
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
    fit: SchemaMatch,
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
        self.transaction(&draft, &[])?;
        let Draft { table, fit, .. } = draft;
        Ok(Some(Terms {
            partition_by: fit.partition_by,
            required: fit.required,
            text_lengths: fit.text_lengths,
            version: table.map(|table| table.version()),
        }))
    }

    /// Refuses what `commit` would refuse now.
    pub fn check_files(&self, rows: &SchemaRef, terms: &Terms, files: &[StagedFile]) -> Result<()> {
        self.draft(rows)?.map_or(Ok(()), |draft| self.check_conflicts(&draft, terms, &mut files.iter()))
    }

    /// `files` are in place, at these paths.
    pub fn commit(&self, rows: &SchemaRef, terms: &Terms, files: &[(String, StagedFile)]) -> Result<Committed> {
        committing::until_committed(&self.root, || {
            let Some(draft) = self.draft(rows)? else { return Ok(Some(Committed::default())) };
            self.check_conflicts(&draft, terms, &mut files.iter().map(|(_, file)| file))?;
            let transaction = Transaction { removes: draft.overwritten()?, ..self.transaction(&draft, files)? };
            let Some(version) = transaction.commit(&self.root, draft.table.as_ref())? else { return Ok(None) };
            let changed = transaction.adds.iter().chain(&transaction.removes);
            let touched: BTreeSet<_> = changed.map(|file| draft.partition_of(file)).collect();
            let warnings = committing::after_commit(&self.root, version, Some(&touched));
            Ok(Some(Committed { version: Some(version), warnings }))
        })
    }

    fn draft(&self, rows: &SchemaRef) -> Result<Option<Draft>> {
        let (root, output) = (&self.root, &self.output);
        let table = self.open()?;
        let recorded = table.as_ref().map(|table| table.transaction_version(&self.application)).transpose()?.flatten();
        match (recorded, &output.batch) {
            (Some(number), _) if number == self.number && self.has_same_range(table.as_ref())? => {
                return committing::flush_log(root).map(|()| None);
            }
            (Some(_), None) => {
                return Err(Error::request(format_args!(
                    "another job with this id wrote to {root}; choose a new {JOB_ID}"
                )));
            }
            (Some(number), Some(batch)) if number >= self.number => {
                return Err(Error::output(format_args!(
                    "{root} already has batch {number} of this state, which has done only {}; the state is an old copy, \
                     so use the current one, or {RESET_STATE} and {MODE_OVERWRITE}",
                    batch.number - 1
                )));
            }
            _ => {}
        }
        let mode = match (&output.batch, output.mode()) {
            (Some(_), _) if recorded.is_some() => Mode::Append,
            (Some(batch), Mode::Error | Mode::Overwrite) if batch.number > 1 => {
                return Err(Error::request(format_args!(
                    "{root} does not hold this state's earlier batches; use {MODE_APPEND} to go on without them, \
                     or {RESET_STATE} to copy the table afresh"
                )));
            }
            _ if output.replace_where.is_some() => Mode::Overwrite,
            (_, mode) => mode,
        };
        if let Some(table) = &table {
            table.check_writable()?;
            let obstacle =
                [APPEND_ONLY, CHANGE_DATA_FEED].into_iter().find(|property| table.properties.is_enabled(property));
            match (mode, obstacle) {
                (Mode::Error, _) => {
                    return Err(Error::request(format_args!(
                        "{root} is a Delta table already; use {MODE_APPEND} or {MODE_OVERWRITE}"
                    )));
                }
                (Mode::Overwrite, Some(property)) => {
                    return Err(Error::table(format_args!(
                        "{root} has {property} set, under which deltasplit cannot overwrite; use {MODE_APPEND}"
                    )));
                }
                _ => {}
            }
        }
        let fit = SchemaMatch::new(rows, table.as_ref(), output)?;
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
        match Table::open(root.clone(), AsOf::Latest) {
            Err(error) if error.kind == FailureKind::Request && !Table::has_log(root)? => {}
            // It may have been created just now.
            Err(error) if error.kind == FailureKind::Request => {
                return Table::open(root.clone(), AsOf::Latest).map(Some);
            }
            opened => return opened.map(Some),
        }
        let sample: Vec<_> = block_on(root.store.list(Some(&root.path)).take(1000).try_collect())
            .map_err(|error| root.failure(error, FailureKind::Output).context(format_args!("cannot list {root}")))?;
        let is_foreign = |path: &&object_store::path::Path| {
            let first = path.prefix_match(&root.path).and_then(|mut parts| parts.next());
            first.is_some_and(|first| !first.as_ref().starts_with(['_', '.'])) && !path.as_ref().ends_with(FILE_SUFFIX)
        };
        match sample.iter().map(|meta| &meta.location).find(is_foreign) {
            Some(path) => Err(Error::request(format_args!(
                "{root} is not a Delta table, and holds files such as {}, which VACUUM would delete; use an empty folder",
                path.filename().unwrap_or_default()
            ))),
            None => Ok(None),
        }
    }

    fn scope(&self, fit: &SchemaMatch) -> Result<Predicate> {
        let read =
            Read { where_sql: self.output.replace_where.clone(), now_micros: self.now_micros, ..Read::default() };
        filter::bind(&read, &fit.partitions).map_err(|error| {
            let why = error.to_string().replacen(&deltasplit_common::terms::word(format_args!("{WHERE}: ")), "", 1);
            Error::request(format_args!(
                "{REPLACE_WHERE} takes only the partition columns [{}]: {why}",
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
        let required: BTreeSet<_> = terms.required.iter().map(|path| &path.names).collect();
        if draft.fit.partition_by != terms.partition_by
            || draft.fit.required.iter().any(|path| !required.contains(&path.names))
            || draft.fit.text_lengths != terms.text_lengths
        {
            return conflict("changed the schema of".to_owned());
        }
        let is_required = |column: &String| draft.fit.required.iter().any(|path| path.names == [column.clone()]);
        for file in files {
            draft.fit.partitions.fields.iter().zip(&file.partition_values).try_for_each(check_partition_value)?;
            let mut values = draft.fit.partition_by.iter().zip(&file.partition_values);
            if let Some((column, _)) = values.find(|(column, value)| value.is_empty() && is_required(column)) {
                return Err(Error::new(
                    FailureKind::Rows,
                    format_args!(
                        "\"{column}\" is NOT NULL, and an empty partition value is null in Delta; leave those rows out with {WHERE}"
                    ),
                ));
            }
            if draft.scope.is_some() && !draft.covers(&file.partition_values)? {
                return Err(Error::new(
                    FailureKind::Rows,
                    format_args!(
                        "rows in the partition {} are outside {REPLACE_WHERE}, so nothing was committed; give {WHERE} the same condition",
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
            for file in commit.files.iter().filter(|change| change.changes_data()).map(|change| &change.file) {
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

    /// All but its removes. `files` are at these paths.
    fn transaction(&self, draft: &Draft, files: &[(String, StagedFile)]) -> Result<Transaction> {
        let (Draft { table, fit, .. }, now_ms) = (draft, chrono::Utc::now().timestamp_millis());
        let properties = properties::to_set(&self.output.properties, table.as_ref())?;
        let (protocol, metadata) = match table {
            None => Some(create::definition(fit, properties)?).unzip(),
            Some(_) if fit.new_schema.is_none() && properties.0.is_empty() => (None, None),
            Some(table) => {
                let (mut metadata, mut all) = (table.metadata.clone(), table.properties.0.clone());
                all.extend(properties.0);
                metadata["configuration"] = json!(all);
                fit.new_schema.iter().for_each(|schema| metadata["schemaString"] = schema.to_string().into());
                (None, Some(metadata))
            }
        };
        // A reader that expects bounds for a column may skip a file that has them only for others.
        let lacks_some = table.as_ref().is_some_and(may_index_later_columns);
        let add = |(path, file): &(String, StagedFile)| {
            let values =
                file.partition_values.iter().map(|value| Some(value.clone()).filter(|value| !value.is_empty()));
            FileAction {
                path: paths::as_uri(path),
                partition_values: Some(fit.partition_by.iter().cloned().zip(values).collect()),
                size: Some(file.size_bytes),
                modification_time: Some(now_ms),
                stats: Some(if lacks_some {
                    json!({"numRecords": file.rows}).to_string()
                } else {
                    file.statistics.clone()
                }),
                ..FileAction::default()
            }
        };
        let total = |amount: fn(&StagedFile) -> u64| files.iter().map(|(_, file)| amount(file)).sum();
        let mode = if draft.scope.is_some() {
            "Overwrite"
        } else if draft.table.is_some() {
            "Append"
        } else {
            "ErrorIfExists"
        };
        let mut parameters = vec![("mode", mode.to_owned()), ("partitionBy", json!(fit.partition_by).to_string())];
        parameters.extend(self.output.replace_where.clone().map(|predicate| ("predicate", predicate)));
        Ok(Transaction {
            id: uuid::Uuid::new_v4().to_string(),
            operation: if table.is_some() { "WRITE" } else { "CREATE TABLE" },
            parameters,
            metrics: vec![
                ("numFiles", total(|_| 1)),
                ("numOutputRows", total(|file| file.rows)),
                ("numOutputBytes", total(|file| file.size_bytes)),
            ],
            user_metadata: self.output.user_metadata.clone(),
            is_blind_append: draft.scope.is_none() && metadata.is_none() && !files.is_empty(),
            protocol,
            metadata,
            applications: [(self.application.clone(), self.number)].into_iter().chain(self.range()).collect(),
            adds: files.iter().map(add).collect(),
            removes: Vec::new(),
            changes_data: true,
        })
    }
}

fn may_index_later_columns(table: &Table) -> bool {
    fn leaves(field: &Field) -> usize {
        if let Type::Struct(fields) = &field.kind { fields.iter().map(leaves).sum() } else { 1 }
    }
    let count = table.properties.get(INDEXED_COLUMN_COUNT).map(|count| count.parse::<usize>());
    let is_set = count.is_some_and(|count| !count.is_ok_and(|count| count <= INDEXED_COLUMNS))
        || table.properties.get(INDEXED_COLUMN_NAMES).is_some();
    is_set && table.schema.fields.iter().map(leaves).sum::<usize>() > INDEXED_COLUMNS
}

/// One value that a reader cannot parse makes the whole table unreadable to it.
fn check_partition_value((column, text): (&Field, &String)) -> Result<()> {
    let is_portable = match (Value::from_partition(text, &column.kind), &column.kind) {
        (Ok(Some(Value::Int(days))), Type::Date) => PORTABLE_DAYS.contains(&days),
        (Ok(Some(Value::Int(micros))), Type::Timestamp | Type::TimestampNtz) => {
            PORTABLE_DAYS.contains(&micros.div_euclid(MICROS_PER_DAY.into()))
        }
        (parsed, _) => parsed.is_ok(),
    };
    if is_portable {
        return Ok(());
    }
    Err(Error::new(
        FailureKind::Rows,
        format_args!(
            "\"{}\" cannot be a partition value of \"{}\", since readers take only the years 1 to 9999 there; \
             nothing was committed, so leave such rows out with {WHERE}, or partition by another column",
            names::excerpt(text),
            column.name
        ),
    ))
}

impl Draft {
    /// The live files that the commit removes.
    fn overwritten(&self) -> Result<Vec<FileAction>> {
        let mut files = Vec::new();
        if let (Some(table), Some(_)) = (&self.table, &self.scope) {
            // Other engines would go on reading a file that a misspelt `remove` missed, so it goes too.
            table.for_each_add(Detail::Whole, None, |file, _| {
                files.extend(self.covers(&self.partition_of(&file))?.then(|| file.to_action()));
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(files)
    }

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
