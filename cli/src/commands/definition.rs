//! What a state records of its read, so that a run which asks for other rows or columns is told so.

use std::collections::BTreeMap;

use deltasplit_common::names;
use deltasplit_proto::Read;

/// By the option's name, without its dashes.
pub type Definition = BTreeMap<String, String>;

/// A state is rewritten with every batch, so longer text is known by its start and its hash.
const MAX_TEXT_BYTES: usize = 1000;

pub fn of(read: &Read) -> Definition {
    let spec = read.spec_json.as_deref().and_then(|spec| deltasplit_druid::parse_json(spec).ok());
    let options = [
        ("where", read.where_sql.as_ref().map(|text| text.trim().to_owned())),
        ("filter", read.filter_json.as_ref().map(|text| text.trim().to_owned())),
        ("columns", Some(read.columns.join(",")).filter(|columns| !columns.is_empty())),
        ("changes", read.changes.then(|| "true".to_owned())),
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
    let change = |name: &str| {
        let shown = |text: Option<&String>| {
            text.map_or("not given".to_owned(), |text| format!("`{}`", text.replace('\n', " ")))
        };
        match (name, old.get(name), new.get(name)) {
            (_, old, new) if old == new => None,
            ("spec", Some(_), Some(_)) => Some("the spec's dataSchema has changed".to_owned()),
            ("spec" | "changes", _, new) => {
                let what = if name == "spec" { "a spec" } else { "--changes" };
                Some(format!("{what} is {} given", if new.is_some() { "now" } else { "no longer" }))
            }
            (_, old, new) => Some(format!("--{name} was {} and is now {}", shown(old), shown(new))),
        }
    };
    let changes: Vec<_> = ["where", "filter", "columns", "changes", "spec"].into_iter().filter_map(change).collect();
    (!changes.is_empty()).then(|| {
        format!(
            "since this state's last run, {}. Earlier batches stay as they are; `deltasplit state reset` starts afresh",
            changes.join(", and ")
        )
    })
}
