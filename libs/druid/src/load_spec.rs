//! The spec with which Druid loads our output: no transforms, and aggregators that combine ours.

use arrow::array::{AsArray, RecordBatch};
use deltasplit_common::terms::{FORMAT_NDJSON, KEEP_PARTITION_COLUMNS, word};
use deltasplit_proto::{Format, Output};
use deltasplit_storage as storage;
use serde_json::{Value as Json, json};

use crate::dimension::{Handling, Kind};
use crate::vector::druid_type;
use crate::{Ingestion, TIME};

/// For rows that go to CSV, which Druid reads a line at a time whatever is quoted.
pub fn line_break_warning(rows: &RecordBatch) -> Option<String> {
    let mut columns = rows.schema_ref().fields().iter().zip(rows.columns());
    let (field, _) = columns.find(|(_, column)| {
        column.as_string_view_opt().is_some_and(|texts| texts.iter().flatten().any(|text| text.contains(['\n', '\r'])))
    })?;
    Some(word(format_args!(
        "a value of \"{}\" has a line break, at which Druid would split its row when it loads this CSV; \
         use {FORMAT_NDJSON} or parquet",
        field.name()
    )))
}

impl Ingestion {
    /// Why Druid could not load this output as it is, if it could not.
    pub fn unloadable(&self, output: &Output) -> Option<String> {
        let has_nested = self.schema().fields().iter().any(|field| field.data_type().is_nested());
        let why = match output.format() {
            Format::Arrow => "Druid does not read Arrow",
            Format::Delta => "Druid's own Delta input source reads it",
            Format::CsvExcel => "csv-excel changes values",
            Format::Csv if has_nested => "Druid would read CSV's lists and objects as text",
            _ if !output.partition_by.is_empty() && !output.keep_partition_columns => {
                &word(format_args!("Druid needs {KEEP_PARTITION_COLUMNS}"))
            }
            _ => return None,
        };
        Some(why.to_owned())
    }

    /// `parts` are paths in `output.folder`. An `increment` joins what Druid already has.
    pub fn load_spec(&self, output: &Output, parts: &[String], increment: bool) -> Json {
        let dimension =
            |(dimension, field): (&crate::dimension::Dimension, &arrow::datatypes::FieldRef)| match dimension.kind {
                // The lists are in their final order already.
                Kind::String(Handling::Array) => {
                    json!({"type": "string", "name": dimension.name, "multiValueHandling": "ARRAY"})
                }
                Kind::String(_) => json!({"type": "string", "name": dimension.name}),
                Kind::Auto(_) => json!({"type": "auto", "name": dimension.name}),
                _ => json!({"type": druid_type(field), "name": dimension.name}),
            };
        let metric = |metric: &crate::metric::Metric| {
            let mut aggregator =
                json!({"type": metric.combining_type, "name": metric.field.name(), "fieldName": metric.field.name()});
            if metric.combining_type.starts_with("string") {
                aggregator["maxStringBytes"] = metric.max_string_bytes.into();
            }
            aggregator
        };
        let input_format = match output.format() {
            Format::Parquet => json!({"type": "parquet"}),
            Format::Ndjson => json!({"type": "json"}),
            _ => json!({"type": "csv", "findColumnsFromHeader": true}),
        };
        json!({
            "type": "index_parallel",
            "spec": {
                "dataSchema": {
                    "dataSource": self.data.data_source,
                    "timestampSpec": {"column": TIME, "format": "auto"},
                    "dimensionsSpec": {"dimensions": self.dimensions.iter().zip(&self.schema().fields()[1..]).map(dimension).collect::<Json>()},
                    "metricsSpec": self.data.metrics.iter().map(metric).collect::<Json>(),
                    "granularitySpec": self.data.granularity_json.clone().unwrap_or(json!({})),
                },
                "ioConfig": {
                    "type": "index_parallel",
                    "inputSource": input_source(&output.folder, parts),
                    "inputFormat": input_format,
                    "appendToExisting": increment || self.tuning.appends,
                },
                "tuningConfig": {"type": "index_parallel"},
            },
        })
    }
}

fn input_source(folder: &str, parts: &[String]) -> Json {
    let Ok(url) = storage::parse_folder_url(folder) else { return Json::Null };
    let (shown, host) = (storage::display(&url), url.host_str().unwrap_or_default());
    let Some((_, in_store)) = shown.split_once("://") else {
        return json!({"type": "local", "files": parts.iter().map(|part| format!("{shown}/{part}")).collect::<Json>()});
    };
    let path = in_store.split_once('/').map(|(_, path)| format!("{path}/")).unwrap_or_default();
    let (kind, bucket, prefix) = match url.scheme() {
        "s3" => ("s3", host, path),
        "gs" => ("google", host, path),
        "az" => ("azure", host, path),
        _ => ("azureStorage", host.split('.').next().unwrap_or(host), format!("{}/{path}", url.username())),
    };
    // Objects take names as they are, where URIs would need escapes.
    json!({"type": kind, "objects": parts.iter().map(|part| json!({"bucket": bucket, "path": format!("{prefix}{part}")})).collect::<Json>()})
}
