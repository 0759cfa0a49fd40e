//! `plan`, `explain`, `describe`, `files`, `history` and the like: JSON from the coordinator, printed as it is or for eyes.

use std::collections::HashMap;

use bytesize::ByteSize;
use deltasplit_common::{Error, FailAs, FailureKind};
use deltasplit_proto::{InspectRequest, Read, Report};
use serde_json::Value as Json;

use crate::args::ReportArgs;
use crate::connect::{self, Embedded};
use crate::exit::{Outcome, say};
use crate::output::grid::{Grid, width_of};
use crate::output::print;
use crate::status::counted;
use crate::terminal::printable;

pub async fn run(report: Report, read: Read, args: ReportArgs) -> Outcome {
    let client = connect::client(&args.connection, Embedded::default()).await?;
    let read = Some(client.locate(read).await?);
    let documents = client.inspect(InspectRequest { report: report.into(), read, ..InspectRequest::default() }).await?;
    let parsed = || {
        documents
            .iter()
            .map(|document| serde_json::from_str(document).fail_as(FailureKind::Internal))
            .collect::<Result<Vec<Json>, _>>()
    };
    let only = || parsed()?.pop().ok_or_else(|| Error::internal("the report is empty"));
    if report == Report::Describe {
        only()?["warnings"]
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|warning| say(format_args!("warning: {}", plain(warning))));
    }
    match (report, args.json) {
        (Report::Plan, _) => print(documents.join("\n") + "\n"),
        // These are not parsed, which would round the statistics.
        (Report::Files | Report::History | Report::Catalog, true) => print(format!("[{}]\n", documents.join(",\n"))),
        (_, true) => print(format!("{:#}\n", only()?)),
        (Report::Describe, _) => describe(only()?),
        (Report::Explain, _) => explain(only()?),
        (Report::Files, _) => {
            let mut files = parsed()?;
            files.iter_mut().for_each(|file| file["deleted_rows"] = file["deletion_vector"]["cardinality"].clone());
            print_grid(
                &["path", "size_bytes", "rows", "deleted_rows", "partition_values", "min_values", "max_values"],
                &files,
            )
        }
        (Report::History, _) => print_grid(
            &["version", "timestamp", "operation", "operationParameters", "operationMetrics", "userMetadata"],
            &parsed()?,
        ),
        (Report::Catalog, _) => print_grid(&["name", "location"], &parsed()?),
        _ => print_pairs(&only()?),
    }
}

fn plain(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        Json::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Json::Object(members) => {
            members.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}

pub fn print_grid(keys: &[&str], rows: &[Json]) -> Outcome {
    let mut grid = Grid::new(keys.iter().map(|key| (*key, rows.iter().any(|row| row[key].is_number()))));
    rows.iter().for_each(|row| grid.push(keys.iter().map(|key| plain(&row[key]))));
    print(grid.render(width_of(&std::io::stdout())))
}

/// An object's members, one to a line, without the empty ones.
pub fn print_pairs(object: &Json) -> Outcome {
    let pairs = object.as_object().into_iter().flatten().map(|(key, value)| (key, plain(value)));
    let pairs: Vec<_> = pairs.filter(|(_, value)| !value.is_empty()).collect();
    let width = pairs.iter().map(|(key, _)| key.chars().count()).max().unwrap_or(0);
    print(pairs.iter().map(|(key, value)| printable(&format!("{key:width$}  {value}")) + "\n").collect::<String>())
}

fn describe(mut table: Json) -> Outcome {
    let [mut columns, protocol, properties, mut statistics, _, _] =
        ["columns", "protocol", "properties", "statistics", "schema", "warnings"].map(|key| table[key].take());
    let by_column = statistics.get_mut("columns").map(Json::take).unwrap_or_default();
    for (key, value) in [protocol, statistics].iter().filter_map(Json::as_object).flatten() {
        table[key] = value.clone();
    }
    print_pairs(&table)?;
    print("\n")?;
    let columns = columns.as_array_mut().map_or(&mut [][..], Vec::as_mut_slice);
    let by_name: HashMap<_, _> =
        by_column.as_array().into_iter().flatten().map(|found| (&found["name"], found)).collect();
    for column in &mut *columns {
        if let Some(found) = by_name.get(&column["name"]).copied() {
            ["min", "max", "nulls", "distinct"].into_iter().for_each(|key| column[key] = found[key].clone());
        }
    }
    let mut keys = vec!["name", "type", "nullable", "min", "max", "nulls", "distinct", "comment"];
    keys.retain(|key| *key != "distinct" || table.get("analyzed_version").is_some());
    print_grid(&keys, columns)?;
    if properties.as_object().is_some_and(|properties| !properties.is_empty()) {
        print("\n")?;
        print_pairs(&properties)?;
    }
    Ok(())
}

fn explain(mut scan: Json) -> Outcome {
    for key in ["total", "pruned_by_partition", "pruned_by_statistics", "in_other_shards", "kept"] {
        let [files, bytes] = ["files", "bytes"].map(|unit| scan[key][unit].as_u64().unwrap_or(0));
        let shown = files > 0 || key != "in_other_shards";
        scan[key] = shown.then(|| format!("{}, {}", counted(files, "file"), ByteSize(bytes))).into();
    }
    if scan["residual"].is_null() {
        scan["residual"] = "none".into();
    }
    print_pairs(&scan)
}
