//! The questions that a coordinator answers from a table's log, without a job.

use deltasplit_common::{FailAs, FailureKind, Result};
use deltasplit_proto::{InspectRequest, Read, RepairRequest, Report};
use futures::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::client::Client;
use crate::lost_leaders::LostLeaders;

/// A table as it is now.
#[derive(Deserialize)]
pub struct Latest {
    /// Its URL.
    pub table: String,
    pub id: String,
    pub version: i64,
}

impl Client {
    /// A report's JSON documents, all of them or an error.
    pub async fn inspect(&self, request: InspectRequest) -> Result<Vec<String>> {
        let (request, lost) = (&request, &LostLeaders::default());
        self.call(|api| async move { lost.count(api.whole_report(request.clone()).await) }).await
    }

    /// A report that is one document.
    pub(crate) async fn ask<T: DeserializeOwned>(&self, request: InspectRequest) -> Result<T> {
        serde_json::from_str(&self.inspect(request).await?.concat()).fail_as(FailureKind::Internal)
    }

    /// Of `read`, only the table counts.
    pub async fn latest(&self, read: &Read) -> Result<Latest> {
        let read = Read { table: read.table.clone(), table_name: read.table_name.clone(), ..Read::default() };
        self.ask(InspectRequest { report: Report::Version.into(), read: Some(read), ..InspectRequest::default() }).await
    }

    /// Says what was renamed and removed.
    pub async fn repair(&self, request: &RepairRequest) -> Result<serde_json::Value> {
        let lost = &LostLeaders::default();
        let pages = self.call(|api| async move {
            lost.count(async { api.repair(request.clone()).await?.map_ok(|page| page.json).try_concat().await }.await)
        });
        serde_json::from_str(&pages.await?.concat()).fail_as(FailureKind::Internal)
    }
}
