//! Keeps a worker's entry in etcd for as long as the worker lives.

use deltasplit_rpc::etcd::{self, Etcd};
use etcd_client::PutOptions;
use prost::Message;
use tokio::sync::watch;

use crate::Worker;

/// Registers again whenever the lease is lost, and removes the entry when `stop` completes.
pub async fn stay_registered(
    worker: &Worker,
    etcd: &Etcd,
    address: &str,
    registered: &watch::Sender<bool>,
    stop: impl Future<Output = ()>,
) {
    let mut held = None;
    let register = async {
        loop {
            let lease = etcd.grant_lease().await;
            held = Some(lease);
            let publish = || async {
                let (key, info) = (etcd.workers_key(&worker.id), worker.info(address).encode_to_vec());
                etcd.call(etcd.client().put(key, info, Some(PutOptions::new().with_lease(lease)))).await
            };
            let announce = async {
                etcd::retry_forever("register", publish).await;
                tracing::info!(id = worker.id, address, "registered");
                registered.send_replace(true);
                worker.draining.cancelled().await;
                etcd::retry_forever("announce the drain", publish).await;
                std::future::pending().await
            };
            tokio::select! {
                () = announce => {}
                () = etcd.keep_alive(lease) => tracing::warn!("the lease expired; registering again"),
            }
            registered.send_replace(false);
        }
    };
    tokio::select! {
        _ = register => {}
        () = stop => {}
    }
    if let Some(lease) = held {
        etcd.revoke_lease(lease).await;
    }
}
