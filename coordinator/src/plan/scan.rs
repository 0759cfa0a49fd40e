//! A request bound to a snapshot: its columns, its predicate, and the state that its splits carry.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use deltasplit_common::predicate::Predicate;
use deltasplit_common::schema::{Column, Schema};
use deltasplit_common::split::{FORMAT_VERSION, ScanState};
use deltasplit_common::storage::Object;
use deltasplit_common::{Error, Result, names};
use deltasplit_ingest::{Ingestion, Spec};
use deltasplit_proto::{self as proto, ColumnPath, Read};

use crate::filter;
use crate::table::{AsOf, Table};

pub struct Scan {
    pub table: Table,
    pub predicate: Predicate,
    /// What is left for workers: all but the conditions on partition columns alone.
    pub residual: Predicate,
    pub projection: Vec<Column>,
    pub state: proto::ScanState,
    pub output_schema: SchemaRef,
    /// The physical names of `state.partition_columns`.
    pub partition_keys: Vec<String>,
    pub ingestion: Option<Arc<Ingestion>>,
    /// Rules out the files that the spec would keep no row of. No row is tested against it.
    pub spec_pruning: Predicate,
    pub warnings: Vec<String>,
}

pub fn as_of(read: &Read) -> Result<AsOf> {
    match (read.version, read.timestamp_micros) {
        (Some(_), Some(_)) => Err(Error::request("--version and --timestamp both name a snapshot; choose one")),
        (Some(version), None) => Ok(AsOf::Version(version)),
        (None, Some(micros)) => Ok(AsOf::TimestampMicros(micros)),
        (None, None) => Ok(AsOf::Latest),
    }
}

impl Scan {
    /// Blocks.
    pub fn open(root: Object, read: &Read) -> Result<Self> {
        check_options(read)?;
        let spec = read.spec_json.as_deref().map(Spec::parse).transpose()?;
        let table = Table::open(root, as_of(read)?)?;
        table.check_readable()?;
        let mut projection = projection(&table.schema, &read.columns)?;
        let (mut ingestion, mut spec_pruning, mut warnings) = (None, Predicate::TRUE, Vec::new());
        if let Some(spec) = spec {
            warnings.clone_from(&spec.warnings);
            let bound = Ingestion::new(spec, &table.schema, read.now_micros)?;
            warnings.extend(bound.data.warnings(&table.schema));
            (projection, spec_pruning) = (bound.data.columns(&table.schema), bound.data.pruning(&table.schema));
            ingestion = Some(Arc::new(bound));
        } else if read.count {
            projection.clear();
        }
        let predicate = filter::bind(read, &table.schema)?;
        let needs_rows = |part: &&Predicate| part.columns().iter().any(|column| !table.is_partition(column));
        let residual = Predicate::and(predicate.conjuncts().iter().filter(needs_rows).cloned());

        let schema = table.schema.pruned_to(projection.iter().chain(residual.columns()));
        let partitions: Vec<_> = (table.partition_fields.iter().map(|index| &table.schema.fields[*index]))
            .filter(|field| schema.fields.iter().any(|kept| kept.name == field.name))
            .collect();
        let state = proto::ScanState {
            format_version: FORMAT_VERSION,
            table_root: table.root.url.to_string(),
            table_id: table.id().to_owned(),
            version: table.version(),
            schema: schema.to_json().to_string(),
            column_mapping: table.mapping.name().to_owned(),
            partition_columns: partitions.iter().map(|field| field.name.clone()).collect(),
            projection: projection.iter().map(|column| ColumnPath { names: column.names.clone() }).collect(),
            residual: residual.to_nodes(),
            limit: None,
        };
        let partition_keys = partitions.iter().map(|field| field.physical_name(table.mapping).to_owned()).collect();
        let read_schema = ScanState::new(&state)?.output_schema();
        let output_schema = ingestion.as_ref().map_or(read_schema, |ingestion| ingestion.schema().clone());
        Ok(Self {
            table,
            predicate,
            residual,
            projection,
            state,
            output_schema,
            partition_keys,
            ingestion,
            spec_pruning,
            warnings,
        })
    }
}

impl Table {
    pub fn is_partition(&self, column: &Column) -> bool {
        self.partition_fields.contains(&column.indexes[0])
    }
}

fn check_options(read: &Read) -> Result<()> {
    let problem = match read.shard {
        Some(shard) if shard.index >= shard.count => "--shard I/N counts from 0, so I must be below N",
        Some(_) if read.version.is_none() => {
            "--shard needs --version, so that every shard sees one snapshot; `deltasplit describe` shows the latest"
        }
        _ if read.split_size_bytes == Some(0) => "--split-size must be above 0",
        _ if read.split_files == Some(0) => "--split-files must be above 0",
        _ => return Ok(()),
    };
    Err(Error::request(problem))
}

fn projection(schema: &Schema, wanted: &[String]) -> Result<Vec<Column>> {
    if wanted.is_empty() {
        return Ok((0..schema.fields.len()).map(|index| schema.column_at(index)).collect());
    }
    // A name that is no path may still be a column with a dot or a backtick in it.
    let find = |name: &String| schema.column(&path_of(name)).or_else(|error| schema.column(&[name]).map_err(|_| error));
    let columns = wanted.iter().map(find).collect::<Result<Vec<_>>>().map_err(|error| error.context("--columns"))?;
    let mut seen = std::collections::HashSet::new();
    match columns.iter().find(|column| !seen.insert(column.label())) {
        Some(twice) => {
            Err(Error::request(format_args!("--columns names \"{}\" twice", names::excerpt(&twice.label()))))
        }
        None => Ok(columns),
    }
}

/// Splits at the dots that are outside backticks.
fn path_of(name: &str) -> Vec<String> {
    let (mut path, mut current, mut quoted) = (Vec::new(), String::new(), false);
    let mut chars = name.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '`' if quoted && chars.next_if_eq(&'`').is_some() => current.push('`'),
            '`' => quoted = !quoted,
            '.' if !quoted => path.push(std::mem::take(&mut current)),
            _ => current.push(c),
        }
    }
    path.push(current);
    path
}
