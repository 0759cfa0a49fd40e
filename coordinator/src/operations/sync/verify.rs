//! Compares a target with the source at the version, and under the definition, that the target records.

use deltasplit_common::terms::{RESYNC, SYNC};
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_delta::table::{AsOf, Table};
use deltasplit_proto::{DatabaseTable, Detail, TargetKind};
use deltasplit_sinks::delta::Decision;
use deltasplit_sinks::sync::{Batch, Found, Policy, Work, open_database};
use deltasplit_storage::{Connections, Object};

use super::delta::{inspect, rows_of};
use super::netting::{Net, Rows};
use super::planning::batch_to;
use super::report::SyncReport;
use super::source::{Source, open_table};
use crate::operations::statement::Run;

fn compare(
    run: &Run,
    found: &Found,
    kind: TargetKind,
    target: impl FnOnce(&Batch) -> Result<Rows>,
) -> Result<SyncReport> {
    let unsynced = || Error::request(format_args!("no sync has written the target; check its name, or run {SYNC}"));
    let position = found.position.clone().ok_or_else(unsynced)?;
    let table = open_table(run, AsOf::Latest)?;
    if table.id() != position.source_id || table.version() < position.version {
        let why = format_args!(
            "the target is a copy of another table than {}, or that was replaced; run {SYNC} with {RESYNC}",
            table.root
        );
        return Err(Error::table(why));
    }
    let is_behind = table.version() > position.version;
    let expired = |error: Error| match error.kind {
        FailureKind::Request | FailureKind::Table if is_behind => {
            error.with_remedy(format_args!("If the target's version has expired from the source, first run {SYNC}"))
        }
        _ => error,
    };
    let table = if is_behind { open_table(run, AsOf::Version(position.version)).map_err(expired)? } else { table };
    let source = Source::bind(run, table, &position.definition)?;
    let mut report =
        SyncReport { source_id: position.source_id.clone(), version: position.version, ..SyncReport::default() };
    let batch = batch_to(position, Work::Compare, &source, found, kind, Policy::Fail)?;
    // Without a key, only the rows themselves can say which differ.
    let detail = if batch.layout.key.is_empty() { Detail::Rows } else { Detail::Digests };
    let net = Net::of(run, &run.scratch, vec![source.snapshot()?, target(&batch)?], &batch.layout, detail)
        .map_err(expired)?;
    let differences = net.count(run)?;
    report.count(&differences);
    report.keep_keys(&differences);
    Ok(report)
}

fn decided(report: SyncReport) -> Decision {
    Decision { result: report.to_result(), ..Decision::default() }
}

pub fn delta(run: &Run, root: Object) -> Result<Decision> {
    let table = Table::open(root, AsOf::Latest)?;
    compare(run, &inspect(&table)?, TargetKind::Delta, |batch| rows_of(run, &table, batch)).map(decided)
}

pub fn database(run: &Run, target: &DatabaseTable, connections: &Connections) -> Result<Decision> {
    let mut database = open_database(target, connections)?;
    let found = database.freeze().and_then(|()| database.inspect())?;
    let moving =
        || Error::busy(format_args!("a batch is being written to the target; let {SYNC} finish it, and try again"));
    if found.pending.is_some() && database.shows_pending() {
        return Err(moving());
    }
    let kind = database.kind();
    let report = compare(run, &found, kind, |batch| Ok(Rows::of_database(database.readers(batch)?, &batch.layout)))?;
    // A target that cannot be frozen may have been read half-way through another batch.
    if report.differences() > 0 && database.inspect()?.stamp != found.stamp {
        return Err(moving());
    }
    Ok(decided(report))
}
