//! The table features that deltasplit supports. The kernel's own check covers only what the kernel can do.

use delta_kernel::table_features::TableFeature;
use deltasplit_common::schema::{Field, Type};
use deltasplit_common::terms::VERSION;
use deltasplit_common::{Error, Result};

use super::Table;
use super::definition::is_widening;

pub(crate) const READER_FEATURES: [&str; 11] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

/// The features that only writers must know.
pub(crate) const WRITER_FEATURES: [&str; 11] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "clustering",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "inCommitTimestamp",
    "invariants",
    "rowTracking",
];

pub(super) fn names(features: Option<&[TableFeature]>) -> Vec<String> {
    let name = |feature: &TableFeature| Some(serde_json::to_value(feature).ok()?.as_str()?.to_owned());
    features.unwrap_or_default().iter().map(|feature| name(feature).unwrap_or_else(|| format!("{feature:?}"))).collect()
}

impl Table {
    pub fn check_readable(&self) -> Result<()> {
        let protocol = self.snapshot.table_configuration().protocol();
        let mut unknown = names(protocol.reader_features());
        unknown.retain(|name| !READER_FEATURES.contains(&name.as_str()));
        let need = match protocol.min_reader_version() {
            version @ 4.. => format!("reader version {version}"),
            _ if !unknown.is_empty() => format!("the reader feature {}", unknown.join(", ")),
            _ => return self.schema.fields.iter().try_for_each(check_type_changes),
        };
        Err(Error::table(format_args!(
            "{} needs {need}, which deltasplit does not have; upgrade deltasplit, or read a {VERSION} from before it was added",
            self.root
        )))
    }

    pub fn has_writer_feature(&self, name: &str) -> bool {
        names(self.snapshot.table_configuration().protocol().writer_features()).iter().any(|feature| feature == name)
    }

    /// The `protocol` action.
    pub fn protocol(&self) -> serde_json::Value {
        serde_json::json!(self.snapshot.table_configuration().protocol())
    }

    pub fn check_writable(&self) -> Result<()> {
        self.check_readable()?;
        let protocol = self.snapshot.table_configuration().protocol();
        let mut unknown = names(protocol.writer_features());
        unknown.retain(|name| !WRITER_FEATURES.contains(&name.as_str()) && !READER_FEATURES.contains(&name.as_str()));
        let need = match protocol.min_writer_version() {
            version @ 8.. => format!("writer version {version}"),
            _ if !unknown.is_empty() => format!("the writer feature {}", unknown.join(", ")),

            _ => return Ok(()),
        };
        Err(Error::table(format_args!(
            "{} needs {need}, which deltasplit cannot honour; write to another table",
            self.root
        )))
    }

    /// Whether a field at any depth has this key in its metadata.
    pub fn has_field_with(&self, key: &str) -> bool {
        let has_key = |kind: &Type| matches!(kind, Type::Struct(fields) if fields.iter().any(|field| field.metadata.contains_key(key)));
        Type::Struct(self.schema.fields.clone()).holds(&has_key)
    }
}

fn check_type_changes(field: &Field) -> Result<()> {
    let changes = field.metadata.get("delta.typeChanges").and_then(|changes| changes.as_array());
    for change in changes.into_iter().flatten() {
        let [from, to] = ["fromType", "toType"].map(|key| Type::from_name(change[key].as_str().unwrap_or("unknown")));
        if !is_widening(&from, &to) {
            return Err(Error::table(format_args!(
                "column \"{}\" was changed from {from} to {to}, which type widening does not allow; rewrite the table",
                field.name
            )));
        }
    }
    check_nested(&field.kind)
}

fn check_nested(kind: &Type) -> Result<()> {
    match kind {
        Type::Struct(fields) => fields.iter().try_for_each(check_type_changes),
        Type::Array(element) => check_nested(element),
        Type::Map(key, value) => check_nested(key).and_then(|()| check_nested(value)),
        _ => Ok(()),
    }
}
