//! Telling the leader who its workers are, from etcd or from a fixed list.

use std::sync::Arc;
use std::time::Duration;

use deltasplit_common::Error;
use deltasplit_proto::worker_client::WorkerClient;
use deltasplit_proto::{DescribeWorkerRequest, WorkerInfo};
use deltasplit_rpc::etcd::{self, Etcd};
use deltasplit_rpc::{Security, etcd_keys};
use futures::StreamExt;
use prost::Message;
use tokio::time::{sleep, timeout};

use crate::Leader;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const POLL_TIMEOUT: Duration = Duration::from_secs(5);

fn set_workers(leader: &Leader, workers: Vec<WorkerInfo>, security: &Security) {
    leader.set_workers(workers, |info| Ok(Arc::new(deltasplit_rpc::RemoteWorker::new(info, security)?)));
}

/// Keeps the leader's workers in step with etcd, and never returns. Calls `ready` once the first list is read.
pub async fn follow_etcd(leader: &Leader, etcd: &Etcd, security: &Security, ready: impl FnOnce()) {
    let (prefix, mut ready) = (etcd.workers_key(""), Some(ready));
    loop {
        let (entries, revision) = etcd::retry_forever("read the workers", || etcd_keys::read_all(etcd, &prefix)).await;
        set_workers(
            leader,
            entries.iter().filter_map(|entry| WorkerInfo::decode(entry.value()).ok()).collect(),
            security,
        );
        if let Some(ready) = ready.take() {
            ready();
        }
        etcd_keys::changed(etcd, &prefix, revision).await;
    }
}

/// Polls the workers at `urls`, and never returns. A worker is a member while it answers. Calls `ready` once each has
/// been asked.
pub async fn poll_fixed(leader: &Leader, urls: &[String], security: &Security, ready: impl FnOnce()) {
    let workers = urls.iter().filter_map(|url| Some((url.clone(), security.connect(url).ok()?)));
    let answers = workers.enumerate().map(|(index, worker)| {
        let polls = futures::stream::unfold((worker, true), move |((address, connection), first)| async move {
            if !first {
                sleep(POLL_INTERVAL).await;
            }
            let mut client = WorkerClient::new(connection.clone());
            let info = match timeout(POLL_TIMEOUT, client.describe(DescribeWorkerRequest {})).await {
                Ok(Ok(info)) => Ok(WorkerInfo { address: address.clone(), ..info.into_inner() }),
                Ok(Err(status)) => Err(Error::from(status)),
                Err(_) => Err(Error::unreachable("it did not answer")),
            };
            if let (Err(error), true) = (&info, first) {
                tracing::warn!(worker = address, %error, "cannot reach a worker yet");
            }
            Some(((index, info.ok()), ((address, connection), false)))
        });
        polls.boxed()
    });
    let mut answers = futures::stream::select_all(answers);
    let (mut members, mut ready) = (std::collections::BTreeMap::new(), Some(ready));
    while let Some((index, info)) = answers.next().await {
        if members.insert(index, info.clone()) != Some(info) {
            set_workers(leader, members.values().flatten().cloned().collect(), security);
        }
        if let Some(ready) = ready.take_if(|_| members.len() == urls.len()) {
            ready();
        }
    }
}
