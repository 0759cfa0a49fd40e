//! One attempt at one commit, through the kernel.
//!
//! The kernel checks the transaction and makes its actions, row ids and timestamps included. Our
//! committer adds what its API has no place for, and writes the file with a conditional put.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, MapBuilder, MapFieldNames, RecordBatch, StringArray, StringBuilder, StructArray,
};
use delta_kernel::committer::{CommitMetadata, CommitResponse, Committer, PublishMetadata};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine::to_json_bytes;
use delta_kernel::engine_data::FilteredEngineData;
use delta_kernel::transaction::create_table::create_table;
use delta_kernel::transaction::data_layout::DataLayout;
use delta_kernel::transaction::{CommitResult, UpdateTableOperation};
use delta_kernel::{Engine, EngineData, FileMeta, KernelError, KernelResult, KernelResultIterator};
use deltasplit_common::storage::Object;
use deltasplit_common::{Error, FailureKind, RELEASE, Result};
use deltasplit_proto::StagedFile;
use object_store::PutMode;
use serde_json::{Value as Json, json};

use super::commits::commit_file;
use super::engine::{self, LogEngine};
use super::{LoggedFile, Table, block_on};

/// Says which of a table's files a commit removes.
pub type Scope<'a> = &'a mut dyn FnMut(&dyn LoggedFile) -> Result<bool>;

pub struct Transaction<'a> {
    pub root: &'a Object,
    /// Nothing for a table that this commit creates.
    pub table: Option<&'a Table>,
    /// The application's id and its version.
    pub id: (&'a str, i64),
    pub second_id: Option<(String, i64)>,
    /// The whole schema, if it is new or has grown.
    pub schema: Option<&'a Json>,
    pub partition_by: &'a [String],
    /// Properties that the kernel must see, because they turn on features, and those that it need not.
    pub features: HashMap<String, String>,
    pub properties: HashMap<String, String>,
    pub parameters: Vec<(&'static str, String)>,
    pub user_metadata: Option<&'a str>,
}

struct Finisher {
    root: Object,
    statistics: HashMap<String, String>,
    user_metadata: Option<String>,
    properties: HashMap<String, String>,
    /// For an existing table, whose metadata changes.
    metadata: Option<Json>,
    second_id: Option<(String, i64)>,
}

impl Transaction<'_> {
    /// Has the kernel check all that it can without files.
    pub fn check(&self) -> Result<()> {
        self.run(None, None).map(drop)
    }

    /// `files` are pairs of a path, as the log spells it, and a file. Nothing if the version was taken.
    pub fn commit(&self, files: &[(String, StagedFile)], removing: Option<Scope>) -> Result<Option<u64>> {
        self.run(Some(files), removing)
    }

    fn run(&self, files: Option<&[(String, StagedFile)]>, removing: Option<Scope>) -> Result<Option<u64>> {
        let (writer, added) = (format!("deltasplit/{RELEASE}"), files.unwrap_or_default());
        let finisher = Box::new(self.finisher(added)?);
        let engine = self.table.map_or_else(|| LogEngine::new(self.root, true), |table| table.engine.clone());
        let parameters = self.parameters.iter().map(|(key, value)| (*key, Some(value)));
        let total =
            |amount: fn(&StagedFile) -> u64| Some(added.iter().map(|(_, file)| amount(file)).sum::<u64>().to_string());
        let metrics = [
            ("numFiles", total(|_| 1)),
            ("numOutputRows", total(|file| file.rows)),
            ("numOutputBytes", total(|file| file.size_bytes)),
        ];
        let adds = (!added.is_empty()).then(|| add_actions(added, self.partition_by)).transpose()?;
        let attempt = || match self.table {
            None => {
                let schema = serde_json::from_value(self.schema.cloned().unwrap_or_default())?;
                // Our engine and committer know the place; the kernel would want a local folder to exist.
                let mut builder =
                    create_table("memory:///", Arc::new(schema), writer, true).with_table_properties(&self.features);
                if !self.partition_by.is_empty() {
                    builder = builder.with_data_layout(DataLayout::partitioned(self.partition_by));
                }
                let builder = builder.with_operation_parameters(parameters).with_operation_metrics(metrics);
                let mut transaction = builder.with_transaction_id(self.id.0, self.id.1).build(&*engine, finisher)?;
                adds.into_iter().for_each(|adds| transaction.add_files(adds));
                files.map(|_| committed(transaction.commit(&*engine)?)).transpose()
            }
            Some(table) => {
                let mut builder = table.snapshot.clone().update_table(UpdateTableOperation::Write, writer, true);
                if removing.is_none() && finisher.metadata.is_none() && adds.is_some() {
                    builder = builder.with_blind_append();
                }
                let builder = builder.with_operation_parameters(parameters).with_operation_metrics(metrics);
                let mut transaction = builder.with_transaction_id(self.id.0, self.id.1).build(&*engine, finisher)?;
                adds.into_iter().for_each(|adds| transaction.add_files(adds));
                if let Some(scope) = removing {
                    // No row is copied, so there are no row ids to keep.
                    transaction.ack_row_tracking_preservation();
                    let removed = table.pick_files(|file| scope(file)).map_err(KernelError::generic_err)?;
                    removed.into_iter().for_each(|files| transaction.remove_files(files));
                }
                files.map(|_| committed(transaction.commit(&*engine)?)).transpose()
            }
        };
        match attempt().map_err(engine::unwrapped) {
            Ok(version) => Ok(version.flatten()),
            Err(KernelError::TableAlreadyExistsAtPath(_)) => Ok(None),
            Err(error @ (KernelError::GenericError { .. } | KernelError::ObjectStore(_))) => {
                Err(engine::failure(self.root, error))
            }
            Err(refusal) => {
                let kind = if self.table.is_some() { FailureKind::Table } else { FailureKind::Request };
                Err(Error::new(kind, format_args!("cannot write to {}: {refusal}", self.root)))
            }
        }
    }

    fn finisher(&self, files: &[(String, StagedFile)]) -> Result<Finisher> {
        let changed = self.table.filter(|_| self.schema.is_some() || !self.properties.is_empty());
        let mut metadata = changed.map(Table::metadata).transpose()?;
        if let Some((metadata, schema)) = metadata.as_mut().zip(self.schema) {
            metadata["schemaString"] = schema.to_string().into();
        }
        // A reader that expects bounds for a column may skip a file that has them only for others.
        let lacks_some = self.table.is_some_and(Table::may_index_later_columns);
        let statistics = |file: &StagedFile| match lacks_some {
            true => json!({"numRecords": file.rows}).to_string(),
            false => file.statistics.clone(),
        };
        Ok(Finisher {
            root: self.root.clone(),
            statistics: files.iter().map(|(path, file)| (path.clone(), statistics(file))).collect(),
            user_metadata: self.user_metadata.map(String::from),
            properties: self.properties.clone(),
            metadata,
            second_id: self.second_id.clone(),
        })
    }
}

fn committed<S>(result: CommitResult<S>) -> KernelResult<Option<u64>> {
    match result {
        CommitResult::Committed(commit) => Ok(Some(commit.commit_version())),
        CommitResult::Conflicted(_) => Ok(None),
        CommitResult::Retryable(failed) => {
            Err(KernelError::generic_err(Error::new(FailureKind::Transient, failed.error)))
        }
    }
}

fn add_actions(files: &[(String, StagedFile)], partition_by: &[String]) -> Result<Box<dyn EngineData>> {
    let names = MapFieldNames { entry: "key_value".into(), key: "key".into(), value: "value".into() };
    let mut partitions = MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new());
    for (_, file) in files {
        for (column, value) in partition_by.iter().zip(&file.partition_values) {
            partitions.keys().append_value(column);
            partitions.values().append_option(Some(value).filter(|value| !value.is_empty()));
        }
        partitions.append(true)?;
    }
    let now = chrono::Utc::now().timestamp_millis();
    let longs = |value: &dyn Fn(&StagedFile) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(files.iter().map(|(_, file)| value(file))))
    };
    let counts = RecordBatch::try_from_iter_with_nullable([("numRecords", longs(&|file| file.rows as i64), true)])?;
    let batch = RecordBatch::try_from_iter_with_nullable([
        ("path", Arc::new(StringArray::from_iter_values(files.iter().map(|(path, _)| path))) as ArrayRef, false),
        ("partitionValues", Arc::new(partitions.finish()), false),
        ("size", longs(&|file| file.size_bytes as i64), false),
        ("modificationTime", longs(&|_| now), false),
        ("stats", Arc::new(StructArray::from(counts)), true),
    ])?;
    Ok(Box::new(ArrowEngineData::new(batch)))
}

impl Finisher {
    fn finish(&self, action: &mut Json) {
        if let Some(add) = action.get_mut("add") {
            add["stats"] = add["path"].as_str().and_then(|path| self.statistics.get(path)).cloned().into();
        } else if let Some((info, text)) = action.get_mut("commitInfo").zip(self.user_metadata.as_deref()) {
            info["userMetadata"] = text.into();
        } else if let Some(metadata) = action.get_mut("metaData") {
            self.properties.iter().for_each(|(key, value)| metadata["configuration"][key] = value.as_str().into());
        } else if let Some(protocol) = action.get_mut("protocol") {
            // The kernel always asks for table features, which older readers refuse even when none is used.
            if protocol["writerFeatures"] == json!([]) {
                *protocol = json!({"minReaderVersion": 1, "minWriterVersion": 2});
            } else if protocol["readerFeatures"] == json!([]) {
                *protocol =
                    json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": protocol["writerFeatures"]});
            }
        }
    }
}

impl Committer for Finisher {
    fn commit(
        &self,
        _: &dyn Engine,
        actions: KernelResultIterator<'_, FilteredEngineData>,
        commit: CommitMetadata,
    ) -> KernelResult<CommitResponse> {
        let (actions, mut bytes) = (to_json_bytes(actions)?, Vec::new());
        let metadata = self.metadata.as_ref().map(|metadata| Ok(json!({"metaData": metadata})));
        let now = commit.in_commit_timestamp();
        let second_id = self
            .second_id
            .as_ref()
            .map(|(id, version)| Ok(json!({"txn": {"appId": id, "version": version, "lastUpdated": now}})));
        for action in serde_json::Deserializer::from_slice(&actions).into_iter().chain(metadata).chain(second_id) {
            let mut action = action?;
            self.finish(&mut action);
            serde_json::to_writer(&mut bytes, &action)?;
            bytes.push(b'\n');
        }
        let (version, size) = (commit.version(), bytes.len() as u64);
        let file = commit_file(&self.root, version).map_err(KernelError::generic_err)?;
        match block_on(file.store.put_opts(&file.path, bytes.into(), PutMode::Create.into())) {
            Ok(_) => {
                let file_meta = FileMeta::new(commit.published_commit_path()?, now, size);
                Ok(CommitResponse::Committed { file_meta })
            }
            // A put that was retried may have met itself, which the transaction's id will show.
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                Ok(CommitResponse::Conflict { version })
            }
            Err(error) => Err(KernelError::generic_err(
                file.failure(&error, FailureKind::Output).context(format_args!("cannot write {file}")),
            )),
        }
    }

    fn is_catalog_committer(&self) -> bool {
        false
    }

    fn publish(&self, _: &dyn Engine, _: PublishMetadata) -> KernelResult<()> {
        Ok(())
    }
}
