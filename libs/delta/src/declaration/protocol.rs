//! A `protocol` action, and raising it no further than a feature needs.

use std::collections::BTreeSet;

use deltasplit_common::{Error, Result, names};
use serde_json::{Value as Json, json};

use crate::table::features::{READER_FEATURES, WRITER_FEATURES};

/// The features that came before the lists did, each with the writer version that implies it.
const LEGACY_FEATURES: [(&str, u64); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    ("columnMapping", 5),
    ("identityColumns", 6),
];
const LISTING_READER: u64 = 3;
const LISTING_WRITER: u64 = 7;

#[derive(Clone, Debug, PartialEq)]
pub struct Protocol {
    reader: u64,
    writer: u64,
    /// Those that are listed. Every reader feature is a writer feature too.
    features: BTreeSet<String>,
}

impl Default for Protocol {
    fn default() -> Self {
        Self { reader: 1, writer: 2, features: BTreeSet::new() }
    }
}

impl Protocol {
    pub fn of(action: &Json) -> Self {
        let listed =
            ["readerFeatures", "writerFeatures"].into_iter().filter_map(|key| action[key].as_array()).flatten();
        let [reader, writer] = ["minReaderVersion", "minWriterVersion"].map(|key| action[key].as_u64().unwrap_or(1));
        Self { reader, writer, features: listed.filter_map(|name| Some(name.as_str()?.to_owned())).collect() }
    }

    pub fn to_json(&self) -> Json {
        let for_readers: Vec<_> =
            self.features.iter().filter(|name| READER_FEATURES.contains(&name.as_str())).collect();
        json!({
            "minReaderVersion": self.reader,
            "minWriterVersion": self.writer,
            "readerFeatures": (self.reader >= LISTING_READER).then_some(for_readers),
            "writerFeatures": (self.writer >= LISTING_WRITER).then_some(&self.features),
        })
    }

    fn supported(&self) -> impl Iterator<Item = &str> {
        let is_implied = |(name, writer): &(&str, u64)| {
            (*writer..LISTING_WRITER).contains(&self.writer) && (*name != "columnMapping" || self.reader > 1)
        };
        LEGACY_FEATURES
            .into_iter()
            .filter(is_implied)
            .map(|(name, _)| name)
            .chain(self.features.iter().map(String::as_str))
    }

    pub fn has(&self, feature: &str) -> bool {
        self.supported().any(|name| name.trim_end_matches("-preview") == feature || name == feature)
    }

    /// Finds a feature that we can write, in any letter case.
    pub fn feature_called(name: &str) -> Result<&'static str> {
        let all = || READER_FEATURES.into_iter().chain(WRITER_FEATURES);
        all().find(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let hint = names::nearest(name, all()).map_or(String::new(), |near| format!("; did you mean {near}?"));
            Error::request(format_args!(
                "deltasplit cannot write tables with the feature {}{hint}",
                names::excerpt(name)
            ))
        })
    }

    pub fn require(&mut self, feature: &str) {
        if self.has(feature) {
            return;
        }
        match LEGACY_FEATURES.into_iter().find(|(name, _)| *name == feature) {
            Some((_, writer)) if self.writer < LISTING_WRITER => self.writer = self.writer.max(writer),
            _ => {
                self.raise(1, LISTING_WRITER);
                self.features.insert(feature.to_owned());
            }
        }
        match feature {
            "columnMapping" => self.reader = self.reader.max(2),
            "rowTracking" | "clustering" => self.require("domainMetadata"),
            _ if READER_FEATURES.contains(&feature) => self.raise(LISTING_READER, LISTING_WRITER),
            _ => {}
        }
    }

    /// It never lowers a version.
    pub fn raise(&mut self, reader: u64, writer: u64) {
        let writer = if reader >= LISTING_READER { LISTING_WRITER } else { writer };
        if writer >= LISTING_WRITER {
            self.features = self.supported().map(String::from).collect();
        }
        (self.reader, self.writer) = (self.reader.max(reader), self.writer.max(writer));
    }

    pub fn merge(&mut self, other: &Self) {
        other.supported().for_each(|feature| self.require(feature));
    }

    /// Only for a feature that readers need not know, since older versions of the table may still use it.
    pub fn remove(&mut self, feature: &str) {
        self.raise(1, LISTING_WRITER);
        self.features.remove(feature);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_feature_keeps_those_that_the_version_implied() {
        let mut protocol = Protocol::default();
        protocol.require("columnMapping");
        assert_eq!((protocol.reader, protocol.writer), (2, 5));
        protocol.require("deletionVectors");
        assert_eq!(protocol.to_json()["readerFeatures"], json!(["columnMapping", "deletionVectors"]));
        assert!(protocol.has("changeDataFeed") && !protocol.has("identityColumns"));
    }
}
