//! The protocol and the metadata of a new table.

use deltasplit_common::schema::Type;
use deltasplit_common::split::{CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION};
use deltasplit_common::{Error, Result};
use deltasplit_delta::table::properties::{CHANGE_DATA_FEED, Properties, ROW_TRACKING};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::schema_match::SchemaMatch;

/// Those of the features that we turn on which readers must know too.
const READER_FEATURES: [&str; 5] = ["deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint", "variantType"];

pub fn definition(matched: &SchemaMatch, mut properties: Properties) -> Result<(Json, Json)> {
    let is_reserved = |name: &&String| {
        [CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP].iter().any(|own| own.eq_ignore_ascii_case(name))
    };
    let mut names = matched.rows.fields.iter().map(|field| &field.name);
    if let Some(name) = names.find(is_reserved).filter(|_| properties.is_enabled(CHANGE_DATA_FEED)) {
        return Err(Error::request(format_args!(
            "{CHANGE_DATA_FEED} reserves the column name \"{name}\"; leave out the property"
        )));
    }
    let mut features: Vec<_> = super::properties::features(&properties).collect();
    for (wanted, feature) in [(Type::TimestampNtz, "timestampNtz"), (Type::Variant, "variantType")] {
        features.extend(
            matched.rows.fields.iter().any(|field| field.kind.holds(&|kind| *kind == wanted)).then_some(feature),
        );
    }
    if properties.is_enabled(ROW_TRACKING) {
        features.push("domainMetadata");
        for (key, start) in [("RowId", "_row-id-col"), ("RowCommitVersion", "_row-commit-version-col")] {
            properties.0.insert(
                format!("delta.rowTracking.materialized{key}ColumnName"),
                format!("{start}-{}", Uuid::new_v4()),
            );
        }
    }
    let for_readers: Vec<_> = features.iter().filter(|feature| READER_FEATURES.contains(feature)).collect();
    // Older engines refuse a protocol with lists of features, even empty ones.
    let protocol = json!({
        "minReaderVersion": if for_readers.is_empty() { 1 } else { 3 },
        "minWriterVersion": if features.is_empty() { 2 } else { 7 },
        "readerFeatures": (!for_readers.is_empty()).then_some(&for_readers),
        "writerFeatures": (!features.is_empty()).then_some(&features),
    });
    let metadata = json!({
        "id": Uuid::new_v4().to_string(),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": matched.rows.to_json().to_string(),
        "partitionColumns": matched.partition_by,
        "createdTime": chrono::Utc::now().timestamp_millis(),
        "configuration": properties.0,
    });
    Ok((protocol, metadata))
}
