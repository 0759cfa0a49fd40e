//! Local commit files, read on the caller's thread, without parsing the file actions and statistics that are not asked for.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use arrow::json::ReaderBuilder;
use delta_kernel::engine::arrow_utils::{build_json_reorder_indices, fixup_json_read, json_arrow_schema};
use delta_kernel::schema::SchemaRef;
use delta_kernel::{EngineData, FileDataReadResultIterator, KernelError, KernelResult};
use memchr::memmem::Finder;
use url::Url;

use super::{BATCH_ROWS, in_turn};

pub fn read(files: Vec<(Url, PathBuf)>, schema: &SchemaRef) -> KernelResult<FileDataReadResultIterator> {
    let (stored, order) = (Arc::new(json_arrow_schema(schema)?), Arc::new(build_json_reorder_indices(schema)?));
    let wants_files = schema.contains("add") || schema.contains("remove");
    let wanted: Option<Arc<[_]>> = (!wants_files)
        .then(|| schema.fields().map(|field| Finder::new(&format!("\"{}\"", field.name())).into_owned()).collect());
    let wants_statistics = stored.fields().iter().any(|action| {
        matches!(action.data_type(), DataType::Struct(fields) if fields.find("stats").is_some() && action.name() == "add")
    });
    Ok(in_turn(files, move |(url, path)| {
        let mut input = BufReader::with_capacity(64 << 10, open(&path)?);
        let builder = ReaderBuilder::new(stored.clone()).with_batch_size(BATCH_ROWS.get()).with_coerce_primitive(true);
        let (mut decoder, wanted, order) = (builder.build_decoder()?, wanted.clone(), order.clone());
        let (mut line, mut used) = (Vec::new(), 0);
        let mut next = move || {
            loop {
                if used == line.len() {
                    line.clear();
                    used = 0;
                    if input.read_until(b'\n', &mut line)? == 0 {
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
            let batch = decoder.flush()?.map(|batch| fixup_json_read(batch, &order, url.as_str())).transpose()?;
            Ok(batch.map(|batch| Box::new(batch) as Box<dyn EngineData>))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }))
}

pub(super) fn open(path: &Path) -> KernelResult<File> {
    File::open(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => KernelError::ObjectStore(object_store::Error::NotFound {
            path: path.display().to_string(),
            source: error.into(),
        }),
        _ => KernelError::ObjectStore(object_store::Error::Generic { store: "LocalFileSystem", source: error.into() }),
    })
}

/// Whether the line is a whole `add` or `remove` that nowhere mentions a wanted action.
fn is_only_a_file(line: &[u8], wanted: &[Finder]) -> bool {
    (line.starts_with(br#"{"add":{"#) || line.starts_with(br#"{"remove":{"#))
        && line.trim_ascii_end().ends_with(b"}}")
        && wanted.iter().all(|name| name.find(line).is_none())
}

/// An `add`'s `stats` member with its comma, if that is certain. They are most of a commit.
fn find_statistics(line: &[u8]) -> Option<Range<usize>> {
    // It follows a boolean, which no partition value or tag of that name can.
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
