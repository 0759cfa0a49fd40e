//! Whether this coordinator leads.

use std::sync::Arc;

use deltasplit_rpc::RemoteCoordinator;

use crate::Leader;

/// Who answers for this coordinator now.
#[derive(Clone, Default)]
pub enum Role {
    /// There is no leader, or we have not heard of one.
    #[default]
    Waiting,
    Leading(Leader),
    Standby(Arc<RemoteCoordinator>),
}
