//! Waiting for a sync's source to move, and the calls about a cluster's standing syncs.

use std::time::Duration;

use deltasplit_common::Result;
use deltasplit_coordinator::operations::SyncReport;
use deltasplit_proto::{Read, SyncStatus, SyncsRequest, syncs_request};

use crate::client::Client;

impl Client {
    /// Returns once the table is no longer as `synced` found it.
    pub async fn await_commit(&self, read: &Read, synced: &SyncReport, poll_interval: Duration) -> Result<()> {
        loop {
            let latest = self.latest(read).await?;
            if (&latest.id, latest.version as u64) != (&synced.source_id, synced.version) {
                return Ok(());
            }
            tokio::time::sleep(poll_interval).await;
        }
    }

    pub async fn syncs(&self, call: syncs_request::Call) -> Result<Vec<SyncStatus>> {
        let request = &SyncsRequest { call: Some(call) };
        self.call(|api| async move { api.syncs(request.clone()).await }).await
    }
}
