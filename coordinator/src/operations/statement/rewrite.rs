//! Copies rows of the target's files into new ones, which is most of a long statement's work, and resumes that work.
//!
//! Such a task depends on nothing but its files, which never change, and on the table's declaration. So its result holds
//! for any later run that comes to the same task, whatever else has happened to the table.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltasplit_common::digest::Digest;
use deltasplit_common::{Error, RELEASE, Result, random_id};
use deltasplit_delta::table::block_on;
use deltasplit_proto::Chunk;
use deltasplit_sinks::delta::{Destiny, TableWriting};
use serde_json::json;

use super::edit::Edit;
use super::sources::Piece;
use crate::operations::query::PlannedQuery;

impl Edit<'_> {
    /// `plan` must give one task for each of the splits that it is asked for. `order` names the order that it puts rows in.
    pub fn rewrite(
        &mut self,
        splits: Vec<Vec<Piece>>,
        order: &str,
        (writing, destiny): (TableWriting, Destiny),
        plan: impl FnOnce(&Self, &[Vec<Piece>]) -> Result<PlannedQuery>,
    ) -> Result<Vec<Chunk>> {
        // Nobody can ask for a job again without its id.
        if !self.run.request.statement.is_named || self.is_dry_run() {
            return self.write(plan(self, &splits)?, writing, destiny, |task, _, _| task);
        }
        let (folder_url, staging) =
            (self.scratch()?.folder_url().unwrap_or_default(), self.run.request.handover.lock().staging.clone());
        let staging = staging.ok_or_else(|| Error::internal("the statement has no staging folder"))?;
        let declaration = &self.declaration;
        let common = json!([RELEASE, declaration.schema, declaration.partition_by, declaration.properties.0, order]);
        let common = Digest::default().add(&format!("{common} {destiny:?}")).finish();
        let key_of = |pieces: &Vec<Piece>| {
            let pieces = Vec::from_iter(pieces.iter().map(|piece| (&piece.file, &piece.only_rows)));
            Digest::default().add(&common).add(&json!(pieces).to_string()).finish()
        };
        let keys = Vec::from_iter(splits.iter().map(key_of));
        let earlier = block_on(staging.take_over(&keys))?;
        let (keys, splits): (Vec<_>, Vec<_>) =
            keys.into_iter().zip(splits).zip(&earlier).filter(|(_, done)| done.is_none()).map(|(task, _)| task).unzip();
        let mut results = Vec::from_iter(earlier.into_iter().flatten());
        self.resumed_tasks += results.len();
        if splits.is_empty() {
            return Ok(results);
        }

        let query = Arc::new(plan(self, &splits)?);
        if query.plan.stages.len() != 1 || query.tasks(0) as usize != keys.len() {
            return Err(Error::internal("a rewrite was planned with other tasks than its splits"));
        }
        let stage = query.stage(0, &random_id(), &BTreeMap::new());
        let stage = stage.ending_in(move |_, task| task.with_sink(writing.sink(&folder_url, destiny)));
        results.extend(
            self.run.stage_with(stage, |task, staged| block_on(staging.mark_finished(&keys[task as usize], staged)))?,
        );
        Ok(results)
    }
}
