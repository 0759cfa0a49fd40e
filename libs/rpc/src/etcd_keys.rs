//! A view of some of etcd's keys that stays current.

use std::time::Duration;

use deltasplit_common::Result;
use etcd_client::{GetOptions, KeyValue, WatchOptions};
use tokio::time::{sleep, timeout};

use crate::MAX_REQUEST_BYTES;
use crate::etcd::{Etcd, RETRY_DELAY};

/// The keys are read again this often, since a watch on an etcd member that is cut off goes silent instead of failing.
const REREAD_INTERVAL: Duration = Duration::from_secs(2);
const PAGE_KEYS: i64 = 500;

/// Reads every key that starts with `prefix` at one revision, which it also returns.
pub async fn read_all(etcd: &Etcd, prefix: &str) -> Result<(Vec<KeyValue>, i64)> {
    let mut end = prefix.as_bytes().to_vec();
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    let mut kv = etcd.client().kv_client().max_decoding_message_size(MAX_REQUEST_BYTES);
    let (mut found, mut from, mut revision) = (Vec::<KeyValue>::new(), prefix.as_bytes().to_vec(), 0);
    loop {
        let options = GetOptions::new().with_range(end.clone()).with_limit(PAGE_KEYS).with_revision(revision);
        let mut page = etcd.call(kv.get(from, Some(options))).await?;
        if revision == 0 {
            revision = page.header().map_or(0, |header| header.revision());
        }
        found.extend(page.take_kvs());
        match found.last() {
            Some(last) if page.more() => from = [last.key(), b"\0"].concat(),
            _ => return Ok((found, revision)),
        }
    }
}

/// Returns when a key under `prefix` may have changed since `revision`.
pub async fn changed(etcd: &Etcd, prefix: &str, revision: i64) {
    let watch = async {
        let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
        if let Ok(mut stream) = etcd.client().watch(prefix, Some(options)).await {
            while let Ok(Some(reply)) = stream.message().await {
                if !reply.events().is_empty() {
                    return;
                }
                if reply.canceled() {
                    break;
                }
            }
        }
        sleep(RETRY_DELAY).await;
    };
    _ = timeout(REREAD_INTERVAL, watch).await;
}
