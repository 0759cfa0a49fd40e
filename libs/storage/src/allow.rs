//! The locations that a server may touch.

use deltasplit_common::terms::ALLOW;
use deltasplit_common::{Error, FailureKind, Result};
use url::{Position, Url};

use super::location::{display, local_path, object_path, real_path};

/// The folders that may be used, with everything in them. An empty list allows everything.
#[derive(Debug, Default)]
pub struct Allowed(pub Vec<Url>);

impl Allowed {
    pub(super) fn check(&self, url: &Url) -> Result<()> {
        if self.0.is_empty() || self.0.iter().any(|folder| contains(folder, url)) {
            return Ok(());
        }
        let message =
            format_args!("{} is outside the allowed locations; add it with the servers' {ALLOW}", display(url));
        Err(Error::new(FailureKind::Denied, message))
    }
}

/// Whether `url` lies in `folder`. It follows links and compares whole segments, so `/data` does not contain
/// `/data-private`.
pub fn contains(folder: &Url, url: &Url) -> bool {
    if let (Some(folder), Some(path)) = (local_path(folder), local_path(url)) {
        return real_path(&path).starts_with(real_path(&folder));
    }
    folder[..Position::BeforePath] == url[..Position::BeforePath]
        && matches!((object_path(folder), object_path(url)), (Ok(folder), Ok(path)) if path.prefix_matches(&folder))
}
