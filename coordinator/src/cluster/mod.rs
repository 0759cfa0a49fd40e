//! A coordinator as a server: finding its workers, electing a leader, and its gRPC front and client.

mod election;
mod membership;
mod service;

use std::sync::Arc;

pub use deltasplit_rpc::RemoteCoordinator;
use deltasplit_rpc::Security;
use deltasplit_rpc::etcd::Etcd;
pub use service::{Front, grpc_service};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Leader, Settings};

/// Who answers for this coordinator now.
#[derive(Clone, Default)]
pub enum Role {
    /// There is no leader, or we have not heard of one.
    #[default]
    Waiting,
    Leading(Leader),
    Standby(Arc<RemoteCoordinator>),
}

pub enum Peers {
    /// Workers' URLs, and no other coordinator.
    Fixed(Vec<String>),
    Etcd {
        etcd: Box<Etcd>,
        advertised: String,
    },
}

/// Keeps `role` current until `stop` is cancelled, and then hands over.
pub async fn serve(
    peers: Peers,
    settings: Settings,
    security: Security,
    role: watch::Sender<Role>,
    stop: CancellationToken,
) {
    match peers {
        Peers::Etcd { etcd, advertised } => {
            election::Candidate { etcd: *etcd, advertised, settings, security, role }.run(stop).await
        }
        Peers::Fixed(urls) => {
            settings.metrics.leader.set(1);
            let leader = Leader::alone(settings);
            let lead = || _ = role.send_replace(Role::Leading(leader.clone()));
            stop.run_until_cancelled(membership::poll_fixed(&leader, &urls, &security, lead)).await;
            role.send_replace(Role::Waiting);
            leader.step_down().await;
        }
    }
}
