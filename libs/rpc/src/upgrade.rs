//! The refusal to send a server a request that it would only half understand.

use deltasplit_common::{Error, FailureKind, RELEASE};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the {role} at {address} lacks \"{capability}\", which this request needs; upgrade it to {RELEASE} or later")]
pub struct NeedsUpgrade {
    /// "coordinator" or "worker".
    pub role: &'static str,
    pub address: String,
    pub capability: &'static str,
}

impl From<NeedsUpgrade> for Error {
    fn from(error: NeedsUpgrade) -> Self {
        Self::of(FailureKind::Request, error)
    }
}
