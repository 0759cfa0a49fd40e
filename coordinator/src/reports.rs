//! The answers that come from the log alone, as JSON documents. Blocks.

use deltasplit_catalog::Catalog;
use deltasplit_common::schema::{Schema, Type};
use deltasplit_common::terms::{CATALOG, CATALOG_VARIABLE, COUNT_SPLITS, SCAN_CHANGES};
use deltasplit_common::{Error, Result};
use deltasplit_delta::table::{AsOf, Table, history};
use deltasplit_proto::{DeltaSplit, InspectRequest, Read, Report};
use deltasplit_storage::Object;
use serde_json::{Value as Json, json};

use crate::delta::symlinks;
use crate::plan::{LimitBy, Plan, Scan, as_of, batches, select};

pub type Lines = Box<dyn Iterator<Item = String> + Send>;

/// `request.read` is not used, but `read`.
pub fn produce(request: &InspectRequest, root: Object, read: &Read) -> Result<Lines> {
    let one = |document: Json| Box::new(std::iter::once(document.to_string()));
    Ok(match request.report() {
        Report::Describe => one(Table::open(root, as_of(read)?)?.describe()?),
        Report::Version => {
            let table = Table::open(root, as_of(read)?)?;
            one(json!({"table": table.root.url, "id": table.id(), "version": table.version()}))
        }
        Report::Schema => one(json!(DeltaSplit { state: Some(Scan::open(root, read)?.state), files: Vec::new() })),
        Report::Batches => one(json!(batches::divide(
            &Scan::open(root, read)?,
            read,
            request.max_batch_files,
            request.max_batch_bytes
        )?)),
        Report::Manifest => one(symlinks::write(&Table::open(root, AsOf::Latest)?, None)?),
        Report::Catalog => return Err(Error::internal("a catalog is not a table")),
        Report::Explain => one(explain(&Scan::open(root, read)?, read)?),
        Report::Plan if read.count => {
            return Err(Error::request(format_args!(
                "a count has no splits of its own; pipe the plan into {COUNT_SPLITS}"
            )));
        }
        Report::Plan => {
            let plan = Plan::new(&Scan::open(root, read)?, read, LimitBy::OneSplit)?;
            if read.changes && plan.buckets.is_some() {
                return Err(Error::request(format_args!(
                    "these changes come from comparing rewritten files, which no one split can do; use {SCAN_CHANGES}"
                )));
            }
            // With nothing to read there is still one split, without files, to carry the schema.
            let numbers = 0..plan.len().max(1);
            Box::new(
                numbers.map(move |number| serde_json::to_string(&plan.split(number)).expect("a split is plain data")),
            )
        }
        Report::Files => {
            let (selected, _) = select::select(&Scan::open(root, read)?, read, true)?;
            Box::new(selected.into_iter().filter_map(|selected| selected.report).map(String::from))
        }
        Report::History => {
            let up_to = match as_of(read)? {
                AsOf::Latest => None,
                AsOf::Version(version) => Some(version),
                by_time => Some(Table::open(root.clone(), by_time)?.version()),
            };
            Box::new(history::commits(&root, up_to, read.limit)?.into_iter().map(|commit| commit.to_string()))
        }
    })
}

pub async fn catalog(catalog: Option<&Catalog>) -> Result<Lines> {
    let catalog = catalog
        .ok_or_else(|| Error::request(format_args!("there is no catalog; give {CATALOG} or set {CATALOG_VARIABLE}")))?;
    Ok(Box::new(
        catalog
            .list()
            .await?
            .into_iter()
            .map(|(name, location)| json!({"name": name, "location": location}).to_string()),
    ))
}

fn explain(scan: &Scan, read: &Read) -> Result<Json> {
    let plan = Plan::new(scan, read, LimitBy::Coordinator)?;
    let mut columns_read = Vec::new();
    let stored =
        scan.projection.iter().chain(scan.residual.columns()).filter(|column| !scan.table.is_partition(column));
    name_kept(&scan.table.schema.pruned_to(stored), &scan.table.schema, "", &mut columns_read);
    let sql =
        |predicate: &deltasplit_common::predicate::Predicate| (!predicate.is_true()).then(|| predicate.to_string());
    Ok(json!({
        "table": scan.table.root.to_string(),
        "version": scan.table.version(),
        "since_version": scan.since,
        "columns": scan.projection.iter().map(|column| column.label()).collect::<Vec<_>>(),
        "columns_read": columns_read,
        "predicate": sql(&scan.predicate),
        "residual": sql(&scan.residual),
        "total": plan.tally.total,
        "pruned_by_partition": plan.tally.pruned_by_partition,
        "pruned_by_statistics": plan.tally.pruned_by_statistics,
        "in_other_shards": plan.tally.in_other_shards,
        "kept": plan.tally.kept,
        "splits": plan.len(),
        "rows_counted_from_log": read.count.then_some(plan.rows_counted),
    }))
}

/// Names a struct by itself if all of it is kept, and otherwise by its kept fields.
fn name_kept(kept: &Schema, whole: &Schema, prefix: &str, names: &mut Vec<String>) {
    for field in &kept.fields {
        let name = format!("{prefix}{}", field.name);
        match (&field.kind, whole.fields.iter().find(|other| other.name == field.name).map(|other| &other.kind)) {
            (Type::Struct(some), Some(Type::Struct(all))) if some != all => {
                name_kept(
                    &Schema { fields: some.clone() },
                    &Schema { fields: all.clone() },
                    &format!("{name}."),
                    names,
                );
            }
            _ => names.push(name),
        }
    }
}
