//! What `describe` shows: a snapshot's definition, its retention, and its files' statistics added up.

use std::ops::ControlFlow;

use deltasplit_common::schema::{Field, Type};
use deltasplit_common::value::Value;
use deltasplit_common::{Result, text};
use deltasplit_proto::{Bounds, Estimates};
use serde_json::{Value as Json, json};

use super::distinct_counts::DistinctCounts;
use super::properties::{FILE_RETENTION, LOG_CLEANUP, LOG_RETENTION, TRANSACTION_RETENTION};
use super::statistics::Statistics;
use super::unsafe_paths::UnsafePaths;
use super::{Detail, LoggedFile, Table, diagnose, features};

/// For files whose rows nobody has counted.
pub const ASSUMED_ROW_BYTES: u64 = 32;

/// A leaf column's statistics so far.
struct Totals<'a> {
    name: String,
    /// The physical names that lead to the column.
    path: Vec<&'a str>,
    kind: &'a Type,
    is_partition: bool,
    /// The lowest and the highest value, each with its text.
    bounds: [Option<(Value, String)>; 2],
    /// Whether each bound is known. It is not once a file with values has lacked it.
    bounded: [bool; 2],
    nulls: Option<u64>,
}

impl Table {
    pub fn describe(&self) -> Result<Json> {
        let configuration = self.snapshot.table_configuration();
        let (metadata, protocol) = (configuration.metadata(), configuration.protocol());
        let column = |field: &Field| json!({"name": field.name, "type": field.kind.to_string(), "nullable": field.nullable, "comment": field.metadata.get("comment")});
        let (properties, mut unsafe_paths) = (&self.properties, UnsafePaths::default());
        // A table that we cannot list is still worth describing.
        let statistics = self.check_readable().ok().map(|()| self.totals(&mut unsafe_paths)).transpose()?;
        Ok(json!({
            "table": self.root.to_string(),
            "id": metadata.id(),
            "name": metadata.name(),
            "description": metadata.description(),
            "version": self.version(),
            "oldest_version": diagnose::oldest(&self.root)?.0,
            "timestamp": self.timestamp_ms().ok().map(text::of_millis),
            "created": metadata.created_time().map(text::of_millis),
            "columns": self.schema.fields.iter().map(column).collect::<Vec<_>>(),
            "partition_columns": self.metadata["partitionColumns"],
            "protocol": {
                "min_reader_version": protocol.min_reader_version(),
                "min_writer_version": protocol.min_writer_version(),
                "reader_features": features::names(protocol.reader_features()),
                "writer_features": features::names(protocol.writer_features()),
            },
            "retention": {
                "deleted_files": properties.get(FILE_RETENTION).unwrap_or("interval 1 week"),
                "log": properties.get(LOG_RETENTION).unwrap_or("interval 30 days"),
                "transactions": properties.get(TRANSACTION_RETENTION),
                "log_cleanup": properties.flag(LOG_CLEANUP).unwrap_or(true),
                "checkpoint_interval": properties.checkpoint_interval(),
            },
            "statistics": statistics,
            "properties": properties.0,
            "schema": self.metadata["schemaString"].as_str().and_then(|text| serde_json::from_str::<Json>(text).ok()),
            "warnings": Vec::from_iter(unsafe_paths.warning(&self.root)),
        }))
    }

    /// What a query's planner guesses the sizes of joins by.
    pub fn estimates(&self) -> Result<Estimates> {
        let (_, bytes, rows, columns) = self.add_up(&mut UnsafePaths::default())?;
        let bounds = |column: Totals| match column.bounds {
            [Some((Value::Int(min), _)), Some((Value::Int(max), _))] => {
                Some((column.name, Bounds { min: min as f64, max: max as f64 }))
            }
            _ => None,
        };
        Ok(Estimates {
            rows: rows.unwrap_or(bytes / ASSUMED_ROW_BYTES),
            bounds: columns.into_iter().filter_map(bounds).collect(),
        })
    }

    /// The live files, their bytes, their rows if every one counts them, and each leaf column's totals.
    fn add_up(&self, unsafe_paths: &mut UnsafePaths) -> Result<(u64, u64, Option<u64>, Vec<Totals<'_>>)> {
        let mut columns = Vec::new();
        for (index, field) in self.schema.fields.iter().enumerate() {
            self.add_leaves(field, "", &[], self.partition_fields.contains(&index), &mut columns);
        }
        let (mut files, mut bytes, mut rows) = (0u64, 0u64, Some(0u64));
        self.for_each_add(Detail::Statistics, None, |file, missed_by| {
            unsafe_paths.count(&file, missed_by.is_some());
            if missed_by.is_some() {
                return Ok(ControlFlow::Continue(()));
            }
            let statistics = Statistics::parse(file.statistics());
            let deleted = file.deletion_vector().map_or(0, |vector| vector.cardinality);
            let live = statistics.num_records.and_then(|rows| rows.checked_sub(deleted));
            (files, bytes, rows) = (files + 1, bytes.saturating_add(file.size_bytes()), sum(rows, live));
            columns.iter_mut().for_each(|column| column.add(&file, &statistics, live));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((files, bytes, rows, columns))
    }

    fn totals(&self, unsafe_paths: &mut UnsafePaths) -> Result<Json> {
        let (files, bytes, rows, columns) = self.add_up(unsafe_paths)?;
        let analyzed = DistinctCounts::stored(self);
        let column = |column: &Totals| {
            let [min, max] =
                [0, 1].map(|side| column.bounds[side].as_ref().filter(|_| column.bounded[side]).map(|(_, text)| text));
            let mut shown = json!({"name": column.name, "min": min, "max": max, "nulls": column.nulls});
            analyzed.iter().for_each(|counts| shown["distinct"] = counts.of_column(&column.path).into());
            shown
        };
        let columns: Json = columns.iter().map(column).collect();
        let mut totals = json!({"files": files, "bytes": bytes, "rows": rows, "columns": columns});
        analyzed.iter().for_each(|counts| totals["analyzed_version"] = counts.version.into());
        Ok(totals)
    }

    fn add_leaves<'a>(
        &self,
        field: &'a Field,
        prefix: &str,
        parents: &[&'a str],
        is_partition: bool,
        leaves: &mut Vec<Totals<'a>>,
    ) {
        let (name, path) =
            (format!("{prefix}{}", field.name), [parents, &[field.physical_name(self.mapping)]].concat());
        match &field.kind {
            Type::Struct(children) => {
                children.iter().for_each(|child| self.add_leaves(child, &format!("{name}."), &path, false, leaves));
            }
            kind => {
                // For lists and maps, some writers count the nulls inside.
                let (bounded, nulls) = ([kind.is_primitive(); 2], kind.is_primitive().then_some(0));
                leaves.push(Totals { name, path, kind, is_partition, bounds: [None, None], bounded, nulls });
            }
        }
    }
}

fn sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a?.checked_add(b?)
}

impl Totals<'_> {
    fn add(&mut self, file: &dyn LoggedFile, statistics: &Statistics, live_rows: Option<u64>) {
        if self.bounded == [false; 2] && self.nulls.is_none() {
            return;
        }
        let (all_null, nulls, bounds) = if self.is_partition {
            let text = file.partition_value(self.path[0]);
            let bound = Value::from_partition(text, self.kind).ok().flatten().map(|value| (value, text));
            (text.is_empty(), Some(0), [bound.clone(), bound])
        } else {
            let nulls = statistics.nulls(&self.path);
            let is_exact = nulls == Some(0) || live_rows == statistics.num_records;
            (
                nulls.is_some() && nulls == statistics.num_records,
                nulls.filter(|_| is_exact),
                statistics.bounds(&self.path, self.kind),
            )
        };
        self.nulls = sum(self.nulls, if all_null { live_rows } else { nulls });
        for (side, bound) in bounds.into_iter().enumerate().filter(|_| !all_null) {
            let Some((value, text)) = bound else {
                self.bounded[side] = false;
                continue;
            };
            if self.bounds[side]
                .as_ref()
                .is_none_or(|(known, _)| if side == 0 { value < *known } else { value > *known })
            {
                let unquoted = (!self.is_partition).then(|| serde_json::from_str(text).ok()).flatten();
                self.bounds[side] = Some((value, unquoted.unwrap_or_else(|| text.to_owned())));
            }
        }
    }
}
