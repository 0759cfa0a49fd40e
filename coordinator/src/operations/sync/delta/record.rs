//! What a Delta target records of its sync.
//!
//! The version is a `txn`, which also makes two runners' commits conflict. The rest is a property, and changes only with
//! the columns or the definition, since a change of the metadata would fail the table's other writers.

use deltasplit_common::positions::IS_PARTITION;
use deltasplit_common::schema::Field;
use deltasplit_common::terms::RESYNC;
use deltasplit_common::{Error, Result};
use deltasplit_delta::plan::LimitBy;
use deltasplit_delta::table::Table;
use deltasplit_proto::Read;
use deltasplit_sinks::sync::{Batch, Found, Position, TargetColumn};

use crate::operations::binding::BoundRead;
use crate::operations::statement::{Edit, Run};
use crate::operations::sync::netting::Rows;

const PROPERTY: &str = "deltasplit.sync";
const SOURCE_VERSION: &str = "deltasplit-sync";
/// It is -1 if that is not known.
const SOURCE_DIGEST: &str = "deltasplit-sync-digest";
/// The target's own version that the last batch was to get.
const OWN_VERSION: &str = "deltasplit-sync-commit";

pub fn inspect(table: &Table) -> Result<Found> {
    let recorded = table.properties.get(PROPERTY).map(Position::parse).transpose()?.flatten();
    let position = recorded.zip(table.transaction_version(SOURCE_VERSION)?);
    let commit_digest = table.transaction_version(SOURCE_DIGEST)?.filter(|digest| *digest >= 0);
    let column = |(at, field): (usize, &Field)| {
        let mut field = field.clone();
        field.metadata.extend(table.partition_fields.contains(&at).then(|| (IS_PARTITION.to_owned(), true.into())));
        TargetColumn { declared: field.kind.to_string(), field, also_holds: |_| false }
    };
    Ok(Found {
        columns: Some(table.schema.fields.iter().enumerate().map(column).collect()),
        has_rows: position.is_none() && !table.files(|_| Ok(true))?.is_empty(),
        position: position.map(|(position, version)| Position { version: version as u64, commit_digest, ..position }),
        pending: None,
        stamp: table.version().to_string(),
    })
}

/// `RESTORE` takes rows back, and leaves every `txn` where it is.
pub fn check_not_restored(table: &Table) -> Result<()> {
    let last = table.transaction_version(OWN_VERSION)?.unwrap_or(0) as u64;
    if last >= table.version() {
        return Ok(());
    }
    for commit in table.commits(last.max(table.oldest_commit()?.unwrap_or(0))..=table.version()) {
        let commit = commit?;
        if commit.info["operation"] == "RESTORE" || commit.info["operation"] == "CLONE" {
            let why = format_args!(
                "{} was restored or replaced in its version {}; give {RESYNC}",
                table.root, commit.version
            );
            return Err(Error::table(why));
        }
    }
    Ok(())
}

pub fn move_position(edit: &mut Edit, to: &Position) {
    edit.declaration
        .properties
        .0
        .insert(PROPERTY.to_owned(), Position { version: 0, commit_digest: None, ..to.clone() }.to_text());
    let own_version = edit.table.as_ref().map_or(0, |table| table.version() + 1);
    let applications = [
        (SOURCE_VERSION, to.version as i64),
        (SOURCE_DIGEST, to.commit_digest.unwrap_or(-1)),
        (OWN_VERSION, own_version as i64),
    ];
    edit.transaction.applications = applications.map(|(id, version)| (id.to_owned(), version)).into();
    (edit.transaction.keeps_applications, edit.always_commits) = (true, true);
}

/// The target's rows, which count against the source's.
pub fn rows_of(run: &Run, table: &Table, batch: &Batch) -> Result<Rows> {
    let Read { split_size_bytes, split_files, .. } = run.request.read;
    let columns = batch.fit.held_as.iter().flatten().map(|name| format!("`{}`", name.replace('`', "``"))).collect();
    let read = Read { columns, split_size_bytes, split_files, ..Read::default() };
    let splits = BoundRead::of(table.clone(), &read)?.splits(&read, LimitBy::Coordinator, true)?;
    Ok(Rows::of_splits(splits, batch.fit.held_as.iter().map(|name| name.clone().unwrap_or_default()).collect(), -1))
}
