//! The spec with which Druid loads our output: no transforms, and aggregators that combine ours.

use deltasplit_common::terms::{KEEP_PARTITION_COLUMNS, word};
use deltasplit_proto::Format;
use deltasplit_storage as storage;
use serde_json::{Value as Json, json};

use crate::dimension::{Handling, Kind};
use crate::vector::druid_type;
use crate::{Ingestion, TIME};

impl Ingestion {
    /// Why Druid could not load a folder of these parts, if it could not. `lacks_columns` says that some of
    /// the columns are only in the names of its subfolders.
    pub fn unloadable(&self, format: Format, lacks_columns: bool) -> Option<String> {
        let has_nested = self.schema().fields().iter().any(|field| field.data_type().is_nested());
        let why = match format {
            Format::Arrow => "Druid does not read Arrow",
            Format::CsvExcel => "csv-excel changes values",
            Format::Csv if has_nested => "Druid would read CSV's lists and objects as text",
            _ if lacks_columns => &word(format_args!("Druid needs {KEEP_PARTITION_COLUMNS}")),
            _ => return None,
        };
        Some(why.to_owned())
    }

    /// The spec that loads `parts`, which are paths in the folder at the URL `folder`. If `increment` is set, it
    /// appends to what Druid already has.
    pub fn load_spec(&self, folder: &str, format: Format, parts: &[String], increment: bool) -> Json {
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
        let input_format = match format {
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
                    "inputSource": input_source(folder, parts),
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
    // List `objects`, which take names as they are. `uris` would need escapes.
    json!({"type": kind, "objects": parts.iter().map(|part| json!({"bucket": bucket, "path": format!("{prefix}{part}")})).collect::<Json>()})
}
