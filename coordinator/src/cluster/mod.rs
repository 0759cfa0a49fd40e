//! A coordinator among its peers: electing a leader, and finding that leader its workers.

mod election;
mod membership;
mod role;
mod route;

use deltasplit_rpc::Security;
use deltasplit_rpc::etcd::Etcd;
pub use role::Role;
pub use route::LeaderRoute;
pub(crate) use route::leader_changed;
pub(crate) use route::while_leading;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Leader, Settings};

/// How a coordinator finds its workers and the other coordinators.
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
