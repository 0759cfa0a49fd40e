//! The names of this release, of jobs, and of anything that must differ from all others.

use crate::{Error, Result, names};

/// The version of this build, as servers report it to each other.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Sixteen random hexadecimal digits.
pub fn random_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

/// An id for a job that its user did not name.
pub fn new_job_id() -> String {
    format!("{}-{}", chrono::Utc::now().format("%Y%m%d-%H%M%S"), &random_id()[..8])
}

/// A job's id becomes part of keys in etcd and of folders' names, so it may not hold a slash or be hidden.
pub fn check_job_id(id: &str) -> Result<()> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.:+=@".contains(c);
    if (1..=255).contains(&id.len()) && id.chars().all(allowed) && !id.starts_with('.') {
        return Ok(());
    }
    Err(Error::request(format_args!(
        "\"{}\" cannot be a job's id; use up to 255 letters, digits and - _ . : + = @, not starting with a dot",
        names::excerpt(id)
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_must_be_safe_as_a_key_and_as_a_folder() {
        for id in [&new_job_id(), "é-1_2.3:4+5=6@7", &"x".repeat(255)] {
            assert_eq!(check_job_id(id), Ok(()));
        }
        for id in ["", ".hidden", "a/b", "a b", &"x".repeat(256)] {
            assert!(check_job_id(id).is_err(), "{id}");
        }
    }
}
