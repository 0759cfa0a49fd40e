//! Symlink manifests: lists of a table's live files, for Presto and Athena. The functions here block.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use deltasplit_common::schema::{ColumnMapping, Type};
use deltasplit_common::terms::EXPORT;
use deltasplit_common::{Error, FailureKind, Result, names};
use deltasplit_storage as storage;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use percent_encoding::percent_decode_str;
use serde_json::{Value as Json, json};

use crate::table::{Detail, LoggedFile, Table, block_on};

const FOLDER: &str = "_symlink_format_manifest";
const IN_FLIGHT: usize = 16;

/// Writes all manifests, or if some exist, only those of the partitions with the `touched` values.
pub fn write(table: &Table, touched: Option<&BTreeSet<Vec<String>>>) -> Result<Json> {
    let mut manifests = list_files(table)?;
    let folder = table.root.child(&format!("{FOLDER}/"))?;
    let failure = |error| folder.failure(error, FailureKind::Output).context(format_args!("cannot write {folder}"));
    let listed: Vec<_> = block_on(folder.store.list(Some(&folder.path)).try_collect()).map_err(failure)?;
    let relative = |meta: &object_store::ObjectMeta| {
        let parts: Vec<_> = meta.location.prefix_match(&folder.path)?.map(|part| part.as_ref().to_owned()).collect();
        (parts.last()? == "manifest").then(|| parts.join("/"))
    };
    let existing: Vec<_> = listed.iter().filter_map(relative).collect();
    let touched: Option<BTreeSet<_>> = touched
        .filter(|_| !existing.is_empty())
        .map(|touched| touched.iter().map(|values| path_of(table, values.iter().map(String::as_str))).collect());
    let is_due = |path: &String| touched.as_ref().is_none_or(|touched| touched.contains(path));
    let vanished: Vec<_> = existing.iter().filter(|path| is_due(path) && !manifests.contains_key(*path)).collect();
    manifests.retain(|path, _| is_due(path));

    let put = async |(path, files): (&String, &Vec<String>)| {
        let (manifest, text) = (folder.child(path)?, files.iter().flat_map(|file| [file, "\n"]).collect::<String>());
        manifest.store.put(&manifest.path, text.into()).await.map(drop).map_err(failure)
    };
    block_on(stream::iter(&manifests).map(put).buffer_unordered(IN_FLIGHT).try_collect::<()>())?;
    for path in &vanished {
        let manifest = folder.child(path)?;
        match block_on(manifest.store.delete(&manifest.path)) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(failure(error)),
        }
        // Remove the local folders that are now empty. This stops at the first one that still holds something.
        let folders = manifest.local_path().unwrap_or_default();
        _ = folders.ancestors().skip(1).take(path.matches('/').count()).try_for_each(std::fs::remove_dir);
    }
    Ok(json!({
        "table": table.root.to_string(),
        "version": table.version(),
        "manifests": manifests.len(),
        "removed": vanished.len(),
        "files": manifests.values().map(Vec::len).sum::<usize>(),
    }))
}

fn path_of<'a>(table: &Table, values: impl Iterator<Item = &'a str>) -> String {
    let folders =
        table.partition_columns().zip(values).map(|(field, value)| names::partition_folder(&field.name, value) + "/");
    folders.chain(["manifest".to_owned()]).collect()
}

/// Each manifest's lines, by its path.
fn list_files(table: &Table) -> Result<BTreeMap<String, Vec<String>>> {
    let refuse = |why: &str| {
        Error::table(format_args!(
            "{} {why}, so engines that follow a manifest would get wrong rows; export it with {EXPORT}",
            table.root
        ))
    };
    table.check_readable()?;
    if table.mapping != ColumnMapping::None {
        return Err(refuse("uses column mapping"));
    } else if table.has_field_with("delta.typeChanges") {
        return Err(refuse("has columns with widened types"));
    } else if table.schema.fields.iter().any(|field| field.kind.holds(&|kind| *kind == Type::Variant)) {
        return Err(refuse("has a variant column"));
    }
    let mut manifests =
        BTreeMap::from_iter(table.partition_fields.is_empty().then(|| ("manifest".to_owned(), Vec::new())));
    table.for_each_file(Detail::Brief, None, |file| {
        let url = storage::resolve(&table.root.url, file.path())?;
        // Hadoop writes a local path with one slash.
        let line = percent_decode_str(url.as_str()).decode_utf8_lossy().replacen("file:///", "file:/", 1);
        if file.deletion_vector().is_some() {
            return Err(refuse("has deletion vectors"));
        } else if line.contains(['\n', '\r']) {
            return Err(refuse("has a line break in a file's name"));
        }
        let values = table.partition_columns().map(|field| file.partition_value(&field.name));
        manifests.entry(path_of(table, values)).or_insert_with(Vec::new).push(line);
        Ok(ControlFlow::Continue(()))
    })?;
    manifests.values_mut().for_each(|files| files.sort_unstable());
    Ok(manifests)
}
