//! Commit files, read on the caller's thread, without parsing the file actions and statistics that are not asked for.

use std::fs::File;
use std::io::Cursor;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use deltasplit_common::{Error, Result};
use deltasplit_storage::Object;
use futures::{StreamExt, stream};
use memchr::memmem::Finder;
use object_store::ObjectStoreExt;

use super::batches::{BATCH_ROWS, FilesBatches, in_turn};
use super::conform::{conform, relaxed};
use super::documents::{Documents, Input};
use super::files::{block_on, local_error, store_error};

const FILES_IN_FLIGHT: u64 = 32;
const BYTES_IN_FLIGHT: u64 = 64 << 20;

/// Reads the actions of JSON `files`, each of which is given with its size in bytes. A commit's actions come last
/// first, unless only `commitInfo` is asked for.
pub fn read(files: Vec<(Object, u64)>, schema: SchemaRef, are_commits: bool) -> FilesBatches {
    let names = || schema.fields().iter().map(|action| action.name().as_str());
    let wants_files = names().any(|name| name == "add" || name == "remove");
    let wanted: Option<Arc<[_]>> =
        (!wants_files).then(|| names().map(|name| Finder::new(&format!("\"{name}\"")).into_owned()).collect());
    let wants_statistics = schema.fields().iter().any(|action| {
        matches!(action.data_type(), DataType::Struct(fields) if fields.find("stats").is_some() && action.name() == "add")
    });
    let open = if !are_commits || names().eq(["commitInfo"]) { Documents::forward } else { Documents::backward };
    let (stored, mut inputs) = (Arc::new(Schema::new(relaxed(schema.fields()))), inputs(&files));
    in_turn(files, move || {
        let input = inputs.next().ok_or_else(|| Error::internal("a commit was not fetched"))??;
        let mut documents = open(input).map_err(local_error)?;
        let builder = ReaderBuilder::new(stored.clone()).with_batch_size(BATCH_ROWS).with_coerce_primitive(true);
        let (mut decoder, wanted, schema) = (builder.build_decoder()?, wanted.clone(), schema.clone());
        let (mut line, mut used) = (Vec::new(), 0);
        let mut next = move || -> Result<_> {
            loop {
                if used == line.len() {
                    if decoder.has_partial_record() {
                        return Err(Error::table("an action is cut short"));
                    }
                    used = 0;
                    documents.next(&mut line).map_err(local_error)?;
                    if line.is_empty() {
                        break;
                    }
                    if wanted.as_deref().is_some_and(|wanted| is_only_a_file(&line, wanted)) {
                        line.splice(.., *b"{}");
                    } else if let Some(statistics) = (!wants_statistics).then(|| find_statistics(&line)).flatten() {
                        line.drain(statistics);
                    }
                }
                used += decoder.decode(&line[used..])?;
                if used < line.len() {
                    break;
                }
            }
            Ok(decoder.flush()?.map(|batch| conform(&batch, &schema)).transpose()?)
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    })
}

/// Opens `files` in order. Remote ones are fetched ahead, whole.
fn inputs(files: &[(Object, u64)]) -> Box<dyn Iterator<Item = Result<Box<dyn Input>>> + Send> {
    let objects: Vec<_> = files.iter().map(|(file, _)| file.clone()).collect();
    if let Some(paths) = objects.iter().map(Object::local_path).collect::<Option<Vec<_>>>() {
        return Box::new(paths.into_iter().map(|path| Ok(Box::new(File::open(path).map_err(local_error)?) as _)));
    }
    let fetch = |file: Object| async move {
        let bytes = async { file.store.get(&file.path).await?.bytes().await }.await;
        Ok(Box::new(Cursor::new(bytes.map_err(|error| store_error(&file, error))?)) as _)
    };
    let largest = files.iter().map(|(_, size)| *size).max().unwrap_or(0);
    let in_flight = (BYTES_IN_FLIGHT / largest.max(1)).clamp(1, FILES_IN_FLIGHT);
    let mut fetched = stream::iter(objects).map(fetch).buffered(in_flight as usize).boxed();
    Box::new(std::iter::from_fn(move || block_on(fetched.next())))
}

/// Whether the line is a whole `add` or `remove` that nowhere mentions a wanted action.
fn is_only_a_file(line: &[u8], wanted: &[Finder]) -> bool {
    (line.starts_with(br#"{"add":{"#) || line.starts_with(br#"{"remove":{"#))
        && line.trim_ascii_end().ends_with(b"}}")
        && wanted.iter().all(|name| name.find(line).is_none())
}

/// Finds an `add`'s `stats` member with its comma, so that it can be cut out before parsing: statistics are most of a
/// commit. Returns `None` unless its extent is certain.
fn find_statistics(line: &[u8]) -> Option<Range<usize>> {
    // Match only after a boolean (`true` or `false`), which a partition value or a tag named "stats" cannot follow.
    static START: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#"e,"stats":"{"#));
    static END: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#"}""#));
    let start = START.find(line).filter(|_| line.starts_with(br#"{"add":{"#))?;
    let text_start = start + START.needle().len();
    let end = text_start + END.find(&line[text_start..])?;
    let bytes = line[text_start - 2..end].iter().zip(&line[text_start - 1..end]).zip(&line[text_start..end]);
    let may_end_sooner = bytes.fold(false, |found, ((first, second), third)| {
        found | ((*third == b'"') & ((*second != b'\\') | (*first == b'\\')))
    });
    (!may_end_sooner).then_some(start + 1..end + 2)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_an_add_s_own_statistics_are_cut() {
        let texts =
            [r#"{"a":{"b":1}}"#, "{}", r#"{"a":"}"}"#, r#"{"a":"\\"}"#, r#"{"cut":1"#, r"{\", "", r#"e,"stats":"{}"#];
        let mut cuts = 0;
        for (statistics, other) in texts.into_iter().flat_map(|a| texts.map(|b| (a, b))) {
            let values = json!({"name": "e", "stats": other});
            let mut add =
                json!({"add": {"partitionValues": values, "dataChange": true, "stats": statistics, "tags": values}});
            let mut line = add.to_string().into_bytes();
            if let Some(found) = find_statistics(&line) {
                line.drain(found);
                add["add"].as_object_mut().unwrap().remove("stats");
                cuts += 1;
            }
            assert_eq!(serde_json::from_slice::<Value>(&line).unwrap(), add);
        }
        assert!(cuts >= 2 * texts.len());
    }
}
