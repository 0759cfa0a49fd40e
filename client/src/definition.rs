//! What a state records of its read, so that a run which asks for other rows or columns is told so.

use std::collections::BTreeMap;

use deltasplit_common::names;
use deltasplit_common::terms::{CHANGES, COLUMNS, FILTER, RESET_STATE, SAMPLE, SELECT, WHERE, word};
use deltasplit_proto::Read;

/// By the option's name.
pub type Definition = BTreeMap<String, String>;

/// A state is rewritten with every batch, so longer text is known by its start and its hash.
const MAX_TEXT_BYTES: usize = 1000;

pub fn of(read: &Read) -> Definition {
    let spec = read.spec_json.as_deref().and_then(|spec| deltasplit_druid::parse_json(spec).ok());
    let options = [
        ("where", read.where_sql.as_ref().map(|text| text.trim().to_owned())),
        ("filter", read.filter_json.as_ref().map(|text| text.trim().to_owned())),
        ("columns", Some(read.columns.join(",")).filter(|columns| !columns.is_empty())),
        ("select", read.select.as_ref().map(|text| text.trim().to_owned())),
        ("changes", read.changes.then(|| "true".to_owned())),
        ("sample", read.sample.map(|sample| format!("{} with the seed {}", sample.fraction, sample.seed))),
        // The rest of a spec does not shape its rows.
        (
            "spec",
            spec.map(|spec| if spec["spec"].is_object() { &spec["spec"] } else { &spec }["dataSchema"].to_string()),
        ),
    ];
    let brief = |text: String| match text.len() {
        ..=MAX_TEXT_BYTES => text,
        _ => format!("{} ({:016x})", names::excerpt(&text), twox_hash::XxHash3_64::oneshot(text.as_bytes())),
    };
    options.into_iter().filter_map(|(name, text)| Some((name.to_owned(), brief(text?)))).collect()
}

/// A warning, unless the two are the same.
pub fn difference(old: &Definition, new: &Definition) -> Option<String> {
    let change = |(name, option): (&str, String)| {
        let shown = |text: Option<&String>| {
            text.map_or("not given".to_owned(), |text| format!("`{}`", text.replace('\n', " ")))
        };
        match (name, old.get(name), new.get(name)) {
            (_, old, new) if old == new => None,
            ("spec", Some(_), Some(_)) => Some("the spec's dataSchema has changed".to_owned()),
            ("spec" | "changes", _, new) => {
                Some(format!("{option} is {} given", if new.is_some() { "now" } else { "no longer" }))
            }
            (_, old, new) => Some(format!("{option} was {} and is now {}", shown(old), shown(new))),
        }
    };
    let options = [WHERE, FILTER, COLUMNS, SELECT, CHANGES, SAMPLE].map(|term| (term.name, term.to_string()));
    let changes: Vec<_> = options.into_iter().chain([("spec", "a spec".to_owned())]).filter_map(change).collect();
    (!changes.is_empty()).then(|| {
        let changes = changes.join(", and ");
        word(format_args!(
            "since this state's last run, {changes}. Earlier batches stay as they are; {RESET_STATE} starts afresh"
        ))
    })
}
